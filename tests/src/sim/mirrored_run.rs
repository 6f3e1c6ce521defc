//! One seed's worth of random faults in two clusters, of which one mirrors the other under load.

use super::random_run::{Faults, draw_durability};
use super::{MIRROR, Trace, World, beside, simulate};
use crate::bank::{Bank, FLEETING};
use crate::workload::{Workload, read_all};
use crate::{Durability, Shape, until};
use minikafka_client::{Client, api::*};
use minikafka_runtime::sleep_ms;
use std::collections::BTreeMap;
use std::{sync::Arc, time::Duration};

const FAULTS: usize = 16;

pub fn mirrored_run(seed: u64) -> Trace {
    simulate(seed, Shape::Combined, async |source| beside(&source.clone(), async |copy| run(source, copy).await).await)
}

/// It is called "m".
pub async fn create_mirror(client: &Client, topic_regex: &str) {
    let source = Some(MirrorSource { brokers: vec!["n1:9092".into()], ..Default::default() });
    let request = CreateMirrorRequest {
        name: "m".into(),
        source,
        topic_regex: topic_regex.into(),
        retry_token: 1,
        ..Default::default()
    };
    client.call(request).await.unwrap();
}

pub async fn promote(client: &Client) {
    until(120_000, async || match client.call(PromoteMirrorRequest { name: "m".into(), ..Default::default() }).await {
        Ok(response) if response.promoted => Ok(()),
        other => Err(format!("{other:?}")),
    })
    .await;
}

async fn run(source: Arc<World>, copy: Arc<World>) {
    let durability = draw_durability(&source);
    let clients = [source.client(Duration::from_secs(30)).await, source.client(Duration::from_secs(3)).await];
    let here = copy.client(Duration::from_secs(30)).await;
    source.settle().await;
    copy.settle().await;
    let load = Workload::start(&clients, durability, 60).await;
    let bank = Bank::start(&clients, durability, 200).await;
    sleep_ms(source.draw(|random| random.u64(..8000))).await;
    let names = clients[0].topics().await.unwrap().into_iter().map(|topic| topic.name);
    create_mirror(&here, &Vec::from_iter(names.filter(|name| name != "churn")).join("|")).await;

    // A copy is synced, whatever its settings say.
    let mut faults = [Faults::new(&source, &clients[1], durability), Faults::new(&copy, &here, Durability::Default)];
    for _ in 0..FAULTS {
        sleep_ms(source.draw(|random| [random.u64(..30), random.u64(..500), random.u64(..3000)][random.usize(..3)]))
            .await;
        match source.draw(|random| random.usize(..8)) {
            0 => source.split(&[MIRROR], &source.ids()[..source.draw(|random| random.usize(1..=3))]),
            1 => source.break_connections(MIRROR),
            side => faults[side % 2].inject().await,
        }
    }
    for world in [&source, &copy] {
        world.heal();
        world.settle().await;
    }
    tokio::join!(load.finish(&clients[0]), bank.finish(&clients[0]));
    let outrun = promote_outrun(&here).await;
    let cut_power = async |after_ms| {
        sleep_ms(after_ms).await;
        for id in copy.ids() {
            copy.cut_power(id);
        }
        copy.settle().await;
    };
    tokio::join!(promote(&here), cut_power(copy.draw(|random| random.u64(..3000))));
    cut_power(0).await;
    let compared = compare_topics(&clients[0], &here, &outrun).await;
    compare_groups(&clients[0], &here).await;
    copy.note(format!("{compared} records are the same at the same offsets"));
}

/// Promotes the fleeting topics, and returns those that had stopped since the source dropped a marker before it was copied.
async fn promote_outrun(copy: &Client) -> Vec<String> {
    let stopped = until(120_000, async || {
        let attempt =
            PromoteMirrorRequest { name: "m".into(), topics: FLEETING.map(String::from).into(), ..Default::default() };
        if copy.call(attempt).await.is_ok_and(|response| response.promoted) {
            return Ok(Vec::new());
        }
        let mirror =
            copy.call(DescribeMirrorsRequest::default()).await.map_err(|error| error.message)?.mirrors.remove(0);
        let stopped = Vec::from_iter(mirror.topics_in(MirrorState::Stopped).cloned());
        if stopped.is_empty() { Err(format!("{mirror:?}")) } else { Ok(stopped) }
    })
    .await;
    if stopped.is_empty() {
        return Vec::new();
    }
    for MirroredTopic { name, reason, .. } in &stopped {
        assert!(FLEETING.contains(&name.as_str()) && reason.contains("the end of the transaction"), "{name}: {reason}");
    }
    let mut outrun = Vec::from_iter(stopped.into_iter().map(|topic| topic.name));
    // What the source has beyond a stopped copy would hold the groups' offsets back for ever.
    copy.call(AlterMirrorRequest { name: "m".into(), accept_late: Some(true), ..Default::default() }).await.unwrap();
    copy.call(PromoteMirrorRequest { name: "m".into(), topics: outrun.clone(), force: true, leave_hidden: false })
        .await
        .unwrap();
    outrun.extend(Box::pin(promote_outrun(copy)).await);
    outrun
}

/// What is left of the records once each key has only its latest.
fn latest(records: &[Record]) -> BTreeMap<&[u8], &Record> {
    records.iter().map(|record| (record.key.as_deref().unwrap_or_default(), record)).collect()
}

async fn compare_topics(source: &Client, copy: &Client, outrun: &[String]) -> usize {
    let mut compared = 0;
    for topic in source.topics().await.unwrap().into_iter().filter(|topic| !topic.internal && topic.name != "churn") {
        for partition in 0..topic.partitions.len() as i32 {
            let place = format!("{}/{partition}", topic.name);
            let read = async |client| {
                until(60_000, async || read_all(client, &topic.name, partition).await.map_err(|error| error.message))
                    .await
            };
            let (theirs, ours) = (read(source).await, read(copy).await);
            let by_offset = BTreeMap::from_iter(theirs.iter().map(|record| (record.offset, record)));
            for record in &ours {
                assert!(
                    by_offset.get(&record.offset).is_none_or(|original| *original == record),
                    "{place} differs at {}",
                    record.offset
                );
            }
            if outrun.contains(&topic.name) {
                continue;
            }
            if topic.configs.contains_key("cleanup.policy") {
                assert_eq!(latest(&theirs), latest(&ours), "{place}");
            } else if topic.configs.contains_key("retention.bytes") {
                assert_eq!(theirs.last(), ours.last(), "{place}");
            } else {
                assert_eq!(theirs.len(), ours.len(), "{place}");
                assert!(
                    ours.iter().all(|record| by_offset.contains_key(&record.offset)),
                    "{place} has a record that the source hides"
                );
            }
            compared += ours.len();
        }
    }
    assert!(compared > 0);
    compared
}

async fn compare_groups(source: &Client, copy: &Client) {
    let offsets = async |client: &Client, group: &str| {
        let found = client.call(FetchOffsetsRequest { group: group.into() }).await.unwrap().offsets;
        Vec::from_iter(found.into_iter().map(|one| (one.topic, one.partition, one.offset)))
    };
    let groups = source.call(ListGroupsRequest::default()).await.unwrap().groups;
    assert!(groups.len() > 2);
    for GroupInfo { group, .. } in groups {
        let mut expected = offsets(source, &group).await;
        for (topic, partition, offset) in &mut expected {
            *offset = source.offsets(topic, &[*partition], Seek::End, 0).await.unwrap()[0].min(*offset);
        }
        assert_eq!(offsets(copy, &group).await, expected, "group {group}");
    }
}
