//! The audit trail through faults.

use crate::*;
use minikafka_types::AUDIT_TOPIC;

/// Like [`scenario`], with the trail on.
fn with_trail(shape: Shape, script: impl AsyncFnOnce(&Arc<World>, &Client)) {
    simulate(1, shape, async |world| {
        world.edit_settings(|config| config.audits = true);
        script(&world, &with_topic(&world, &[]).await).await;
    });
}

async fn entries(client: &Client) -> Vec<serde_json::Value> {
    let records = read_all(client, AUDIT_TOPIC, 0).await.unwrap();
    records.iter().map(|record| serde_json::from_slice(record.value.as_ref().unwrap()).unwrap()).collect()
}

async fn audited(client: &Client) -> Vec<String> {
    entries(client)
        .await
        .iter()
        .map(|entry| format!("{} {}", entry["action"].as_str().unwrap(), entry["resource"].as_str().unwrap()))
        .collect()
}

#[test]
fn a_change_that_was_answered_is_in_the_trail_after_a_power_cut() {
    for shape in [Shape::Combined, Shape::Split] {
        with_trail(shape, async |world, client| {
            client.delete_topic("t").await.unwrap();
            cut_power_everywhere(world).await;
            assert_eq!(audited(client).await, ["create_topic t", "delete_topic t"]);
        });
    }
}

#[test]
fn a_trail_that_cannot_be_written_holds_no_change_up_and_catches_up() {
    with_trail(Shape::Split, async |world, client| {
        world.kill(2);
        world.kill(3);
        minikafka_runtime::sleep_ms(3000).await;
        client.delete_topic("t").await.unwrap();
        world.settle().await;
        until(30_000, async || {
            let trail = audited(client).await;
            trail.contains(&"delete_topic t".into()).then_some(()).ok_or(format!("{trail:?}"))
        })
        .await;
    });
}

#[test]
fn a_caller_who_hangs_up_is_named_whatever_floods_the_trail() {
    with_trail(Shape::Split, async |world, client| {
        for number in 0..100 {
            client.create_topic(&format!("bad name {number}"), 1).await.unwrap_err();
        }
        // The deletion waits for a broker that cannot answer.
        world.block(&[3], &world.ids());
        let controller = world.image().controller.id.0;
        let node = world.node(controller).unwrap();
        let hang_up = async move {
            let deletion = DeleteTopicRequest { name: "t".into() };
            minikafka_runtime::within(20, node.call(&Caller { forwarded: true, ..Caller::default() }, deletion)).await
        };
        assert!(world.host(controller).unwrap().spawn(hang_up).await.unwrap().is_none());
        world.settle().await;
        assert!(world.image().topic("t").is_err());
        until(30_000, async || {
            let deletion = entries(client).await.pop().unwrap();
            let is_it = deletion["resource"] == "t" && deletion["error"].to_string().contains("did not wait");
            is_it.then_some(()).ok_or(deletion.to_string())
        })
        .await;
    });
}

#[test]
fn an_abort_has_the_values_before_and_after() {
    with_trail(Shape::Split, async |_, client| {
        let mut producer = transactions::producer(client, "a").await;
        transactions::put(&mut producer, "t", "open").await;
        client.call(AbortTransactionRequest { transactional_id: "a".into(), started_at: None }).await.unwrap();
        let abort = entries(client).await.pop().unwrap();
        assert_eq!(abort["before"]["state"], "TRANSACTION_STATE_ONGOING");
        assert!(abort["after"]["state"].as_str().unwrap().contains("ABORT"), "{abort}");
    });
}
