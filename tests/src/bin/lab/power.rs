//! Power cuts on real ext4 disks, under the same workload and judge as the simulator's.

use crate::chaos::shell;
use minikafka_client::api::*;
use minikafka_runtime::sleep_ms;
use minikafka_tests::NodeNumber;
use minikafka_tests::bank::Bank;
use minikafka_tests::processes::{Cluster, project_path};
use minikafka_tests::workload::{Workload, read_all};
use minikafka_tests::{Shape, topic};

fn mount(cluster: &Cluster, id: NodeNumber) {
    // With a long commit interval the kernel syncs nothing on the node's behalf.
    shell(&format!("mount -o loop,commit=600 {0}.img {0}", cluster.data(id).display()));
}

fn cut_power(cluster: &mut Cluster, victims: &[NodeNumber]) {
    let disks: Vec<String> = victims.iter().map(|id| cluster.data(*id).display().to_string()).collect();
    shell(&format!("python3 {} {}", project_path("tests/power_cut.py").display(), disks.join(" ")));
    for id in victims {
        cluster.kill(*id);
        shell(&format!("umount {}", cluster.data(*id).display()));
        mount(cluster, *id);
    }
}

pub async fn run(shape: Shape, cuts: usize, seed: u64) {
    let mut cluster = Cluster::new(shape);
    let mut random = fastrand::Rng::with_seed(seed);
    let nodes = shape.nodes();
    for id in &nodes {
        let dir = cluster.data(*id);
        shell(&format!("mkdir {0}; truncate -s 512M {0}.img; mkfs.ext4 -q -b 4096 {0}.img", dir.display()));
        mount(&cluster, *id);
    }
    cluster.start_all().await;
    let clients = [cluster.client().await, cluster.client().await];
    let load = Workload::start(&clients, true, 10).await;
    let bank = Bank::start(&clients, true, 20).await;
    let admin = &clients[0];

    let mut everywhere = 0;
    for number in 1..=cuts {
        // The last things to be acknowledged before the cut: a topic, a record in it, a setting and a commit.
        let name = format!("made-{number}");
        admin.create_topic_with(topic(&name, 1, &[("flush.messages", "1")])).await.unwrap();
        let producer = admin.producer(&name, Default::default()).await.unwrap();
        producer.send(Record::default()).await.unwrap().await.unwrap();
        let set = [("retention.bytes".into(), "-1".into())].into();
        admin.call(AlterTopicRequest { name: name.clone(), set, ..Default::default() }).await.unwrap();
        let offsets = vec![GroupOffset { topic: name.clone(), offset: 1, ..Default::default() }];
        admin.set_group_offsets(&name, offsets.clone()).await.unwrap();

        let victims = if number % 2 == 1 { nodes.clone() } else { vec![nodes[random.usize(..nodes.len())]] };
        everywhere += usize::from(victims == nodes);
        eprintln!("{shape:?} {number}/{cuts}: power cut at nodes {victims:?}");
        cut_power(&mut cluster, &victims);
        sleep_ms(random.u64(..300)).await;
        cluster.start_all().await;

        assert_eq!(admin.topic(&name).await.unwrap().configs["retention.bytes"], "-1");
        assert_eq!(read_all(admin, &name, 0).await.unwrap().len(), 1);
        assert_eq!(admin.call(FetchOffsetsRequest { group: name }).await.unwrap().offsets, offsets);
        tokio::join!(load.await_progress(), bank.await_progress());
    }
    println!("{shape:?}: {}", bank.finish(&clients[0]).await);
    let history = load.finish(admin).await;
    println!(
        "{shape:?}: {cuts} power cuts, {everywhere} of them on every node; {} acknowledged writes, none lost",
        history.acknowledged()
    );
    for id in nodes {
        cluster.kill(id);
        shell(&format!("umount {}", cluster.data(id).display()));
    }
}
