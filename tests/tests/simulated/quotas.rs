//! Quotas, on a clock that lets rates be exact.

use crate::*;
use minikafka_client::Code;
use minikafka_runtime::now_ms;
use minikafka_tests::topic;

const RATE: f64 = 20_000.0;

async fn limit(client: &Client, client_id: &str, key: &str, value: f64) {
    let entity = vec![EntityPart { kind: "client-id".into(), name: Some(client_id.into()) }];
    client.call(AlterQuotaRequest { entity, set: [(key.into(), value)].into(), ..Default::default() }).await.unwrap();
}

fn caller(client_id: &str) -> Caller {
    Caller { principal: "User:ann".into(), client_id: client_id.to_owned().into(), ..Default::default() }
}

#[test]
fn each_client_gets_its_own_rate_also_through_a_broker_that_passes_calls_on() {
    scenario(Shape::Combined, &[], async |world, client| {
        limit(client, "slow", "producer_byte_rate", RATE).await;
        limit(client, "slow", "consumer_byte_rate", 2.0 * RATE).await;
        for id in [1, 2] {
            let node = world.node(id).unwrap();
            let measure = async move {
                let mut seconds = Vec::new();
                for caller in ["slow", "free"].map(caller) {
                    let began = now_ms();
                    for _ in 0..200 {
                        node.call(&caller, write_of(&"x".repeat(10_000))).await.unwrap();
                    }
                    let written = now_ms();
                    let mut offset = 0;
                    while offset < 200 {
                        let fetch = FetchRequest { topic: "t".into(), offset, ..Default::default() };
                        offset = node.call(&caller, fetch).await.unwrap().next_offset;
                    }
                    seconds.extend([written - began, now_ms() - written].map(|millis| millis / 1000));
                }
                seconds
            };
            let seconds = world.host(id).unwrap().spawn(measure).await.unwrap();
            assert!(matches!(seconds[..], [95..=105, 47..=53, 0..=2, 0..=2]), "{seconds:?}");
        }
    });
}

#[test]
fn topic_changes_beyond_the_quota_are_refused_until_it_is_paid_off() {
    scenario(Shape::Combined, &[], async |world, client| {
        limit(client, "slow", "controller_mutation_rate", 1.0).await;
        let node = world.node(1).unwrap();
        let create = async move {
            let topics = ["a", "b", "c"].map(|name| topic(name, 8, &[])).into();
            let made = node.call(&caller("slow"), CreateTopicsRequest { topics, timeout_ms: 0 }).await.unwrap().topics;
            let codes = made.into_iter().map(|outcome| outcome.into_result().err().map(|error| error.code));
            assert_eq!(Vec::from_iter(codes), [None, None, Some(Code::Overloaded)]);
            let began = now_ms();
            node.call(&caller("slow"), topic("c", 8, &[])).await.unwrap();
            assert!((4000..6000).contains(&(now_ms() - began)));
        };
        world.host(1).unwrap().spawn(create).await.unwrap();
    });
}

#[test]
fn an_address_gets_its_rate_of_connections_and_a_flood_is_turned_away() {
    scenario(Shape::Combined, &[], async |world, client| {
        let entity = vec![EntityPart { kind: "ip".into(), name: Some("10.0.0.9".into()) }];
        let set = [("connection_creation_rate".into(), 2.0)].into();
        client.call(AlterQuotaRequest { entity, set, ..Default::default() }).await.unwrap();
        let node = world.node(1).unwrap();
        let connect = async move {
            let caller = Caller { host: "10.0.0.9".into(), ..caller("") };
            let began = now_ms();
            for _ in 0..42 {
                node.quotas.admit_connection(&caller).await.unwrap();
            }
            assert!((19_500..=21_000).contains(&(now_ms() - began)), "{}", now_ms() - began);
            let flood = futures::future::join_all((0..20).map(|_| node.quotas.admit_connection(&caller))).await;
            assert_eq!(flood.iter().flatten().count(), 2, "only those that would wait a second at most");
        };
        world.host(1).unwrap().spawn(connect).await.unwrap();
    });
}
