//! Power cuts on real ext4 disks, under the same workload and judge as the simulator's.

use crate::chaos::shell;
use minikafka_client::{Client, api::*};
use minikafka_runtime::{now_ms, sleep_ms, within};
use minikafka_tests::processes::{Cluster, SECOND_DISK, project_path};
use minikafka_tests::workload::{Workload, movable, read_all};
use minikafka_tests::{Durability, NodeNumber, OPTED_OUT, Shape, pinned, topic, until};
use minikafka_tests::{bank::Bank, jobs::Jobs};

/// In each topic that is moved or promoted. Those have opted out of syncs.
const OLD_RECORDS: usize = 5000;
const MOVED: &str = "moved";

fn disks_of(cluster: &Cluster, nodes: &[NodeNumber]) -> Vec<String> {
    let count = if cluster.settings.iter().any(|setting| setting == SECOND_DISK) { 2 } else { 1 };
    nodes
        .iter()
        .flat_map(|id| cluster.disks(*id).into_iter().take(count))
        .map(|path| path.display().to_string())
        .collect()
}

fn mount(disk: &str) {
    // With a long commit interval the kernel syncs nothing on the node's behalf.
    shell(&format!("mount -o loop,commit=600 {disk}.img {disk}"));
}

fn cut_power(cluster: &mut Cluster, victims: &[NodeNumber]) {
    let disks = disks_of(cluster, victims);
    shell(&format!("python3 {} {}", project_path("tests/power_cut.py").display(), disks.join(" ")));
    for id in victims {
        cluster.kill(*id);
    }
    for disk in disks {
        shell(&format!("umount {disk}"));
        mount(&disk);
    }
}

async fn fill(client: &Client, name: &str, broker: NodeNumber) {
    client.create_topic_with(pinned(name, &[broker], &[OPTED_OUT])).await.unwrap();
    let records = vec![Record::default(); OLD_RECORDS];
    client.call(ProduceRequest { topic: name.into(), records, ..Default::default() }).await.unwrap();
}

/// Moves the only copy of old records, and a partition under load.
async fn begin_moves(admin: &Client, random: &mut fastrand::Rng) {
    let mut brokers = vec![1, 2, 3, 4];
    random.shuffle(&mut brokers);
    let (loaded, partition) = random.choice(movable()).unwrap();
    for (topic, partition, to) in [(MOVED, 0, &brokers[..1]), (loaded, partition, &brokers[1..])] {
        admin.call(ReassignRequest { topic: topic.into(), partition, to: to.into(), cancel: false }).await.unwrap();
    }
    sleep_ms([random.u64(..50), random.u64(..2000)][random.usize(..2)]).await;
}

async fn promote(admin: &Client, name: &str) {
    until(60_000, async || match admin.call(PromoteMirrorRequest { name: name.into(), ..Default::default() }).await {
        Ok(response) if response.promoted => Ok(()),
        other => Err(format!("{other:?}")),
    })
    .await;
}

/// Copies a new topic from `source`. Half the time it returns before the promotion does.
async fn begin_promotion(admin: &Client, source: &Cluster, name: &str, random: &mut fastrand::Rng) {
    fill(&source.client().await, name, 1).await;
    let source = Some(MirrorSource { brokers: vec![source.address(1)], ..Default::default() });
    let create = CreateMirrorRequest { name: name.into(), source, topic_regex: name.into(), ..Default::default() };
    admin.call(create).await.unwrap();
    within(if random.bool() { random.u64(1900..2100) } else { 60_000 }, promote(admin, name)).await;
}

/// The last things to be acknowledged before a cut: a topic, a record in it, a setting and a commit.
async fn make_changes(admin: &Client, name: &str) {
    admin.create_topic_with(topic(name, 1, &[])).await.unwrap();
    let producer = admin.producer(name, Default::default()).await.unwrap();
    producer.send(Record::default()).await.unwrap().await.unwrap();
    let set = [("retention.bytes".into(), "-1".into())].into();
    admin.call(AlterTopicRequest { name: name.into(), set, ..Default::default() }).await.unwrap();
    let offsets = vec![GroupOffset { topic: name.into(), offset: 1, ..Default::default() }];
    admin.set_group_offsets(name, offsets).await.unwrap();
}

async fn check_changes(admin: &Client, name: &str) {
    assert_eq!(admin.topic(name).await.unwrap().configs["retention.bytes"], "-1");
    assert_eq!(read_all(admin, name, 0).await.unwrap().len(), 1);
    assert_eq!(admin.call(FetchOffsetsRequest { group: name.into() }).await.unwrap().offsets[0].offset, 1);
}

/// What is going on beside the load when the power fails.
#[derive(Clone, Copy, Debug)]
enum Occasion {
    Changes,
    Moves,
    Promotion,
}

pub async fn run(shape: Shape, durability: Durability, cuts: usize, seed: u64) {
    let source = Cluster::start(Shape::Single, &[]).await;
    let mut cluster = Cluster::new(shape);
    let mut random = fastrand::Rng::with_seed(seed);
    let nodes = [shape.nodes(), vec![4]].concat();
    // One layout has two disks in every node, and the other one.
    cluster.settings.extend((shape == Shape::Combined).then(|| SECOND_DISK.into()));
    for disk in disks_of(&cluster, &nodes) {
        shell(&format!("mkdir {disk}; truncate -s 512M {disk}.img; mkfs.ext4 -q -b 4096 {disk}.img"));
        mount(&disk);
    }
    cluster.members.extend(&nodes);
    cluster.start_all().await;
    let clients = [cluster.client().await, cluster.client().await];
    let admin = &clients[0];
    fill(admin, MOVED, 1).await;
    // A clean stop syncs it.
    cluster.terminate(1).await;
    cluster.start_all().await;
    let load = Workload::start(&clients, durability, 10).await;
    let bank = Bank::start(&clients, durability, 20).await;
    let jobs = Jobs::start(&clients, durability, 20).await;

    let mut everywhere = 0;
    for number in 1..=cuts {
        if durability == Durability::OptedOut {
            sleep_ms(Durability::LAST_SECONDS_MS).await;
        }
        let name = format!("made-{number}");
        let occasion = [Occasion::Changes, Occasion::Moves, Occasion::Promotion][number % 3];
        match occasion {
            Occasion::Changes => make_changes(admin, &name).await,
            Occasion::Moves => begin_moves(admin, &mut random).await,
            Occasion::Promotion => begin_promotion(admin, &source, &name, &mut random).await,
        }
        let victims = if number % 5 == 0 { vec![nodes[random.usize(..nodes.len())]] } else { nodes.clone() };
        everywhere += usize::from(victims == nodes);
        eprintln!("{shape:?} {durability:?} {number}/{cuts}: power cut at nodes {victims:?}, beside {occasion:?}");
        let cut_at = now_ms();
        cut_power(&mut cluster, &victims);
        if durability == Durability::OptedOut {
            load.history.lock().put_at_risk(cut_at - Durability::LAST_SECONDS_MS);
        }
        sleep_ms(random.u64(..300)).await;
        cluster.start_all().await;

        match occasion {
            Occasion::Changes => check_changes(admin, &name).await,
            Occasion::Moves => assert_eq!(read_all(admin, MOVED, 0).await.unwrap().len(), OLD_RECORDS),
            Occasion::Promotion => {
                promote(admin, &name).await;
                assert_eq!(read_all(admin, &name, 0).await.unwrap().len(), OLD_RECORDS);
                admin.call(DeleteMirrorRequest { name, force: false }).await.unwrap();
            }
        }
        tokio::join!(load.await_progress(), bank.await_progress());
    }
    println!("{shape:?} {durability:?}: {}; {}", bank.finish(admin).await, jobs.finish(admin).await);
    let history = load.finish(admin).await;
    println!(
        "{shape:?} {durability:?}: {cuts} power cuts, {everywhere} of them on every node; {} acknowledged writes, {}",
        history.acknowledged(),
        if history.may_have_lost() { "none lost but in the last seconds before a cut" } else { "none lost" }
    );
    for id in nodes {
        cluster.kill(id);
        shell(&format!("umount {}", disks_of(&cluster, &[id]).join(" ")));
    }
}
