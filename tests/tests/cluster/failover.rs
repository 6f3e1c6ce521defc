use crate::*;
use std::io::Write;
use std::process::Stdio;

async fn kill_everyone_in_turn(shape: Shape) {
    let mut cluster = Cluster::start(shape, &[]).await;
    let verify = cluster.verify("load").await;
    for step in 0..2 + shape.nodes().len() {
        let victim = match step {
            0 => cluster.leader("load").await,
            1 => cluster.json("quorum status")["leader"].as_i64().unwrap() as i32,
            _ => shape.nodes()[step - 2],
        };
        cluster.kill(victim);
        cluster.await_writes("load").await;
        cluster.start_all().await;
    }
    for id in shape.nodes() {
        cluster.kill(id);
    }
    cluster.start_all().await;
    cluster.await_writes("load").await;
    assert_eq!(verify.finish()["lost"], 0);
}

#[tokio::test]
async fn combined_nodes_lose_nothing_when_the_leader_the_controller_each_node_and_all_are_killed() {
    kill_everyone_in_turn(Shape::Combined).await;
}

#[tokio::test]
async fn split_roles_lose_nothing_when_the_leader_the_controller_each_node_and_all_are_killed() {
    kill_everyone_in_turn(Shape::Split).await;
}

#[tokio::test]
async fn a_file_comes_back_byte_for_byte_although_its_leader_and_bootstrap_broker_is_killed() {
    for shape in [Shape::Combined, Shape::Split] {
        let mut cluster = Cluster::start(shape, &[]).await;
        let file = lines(100_000);
        cluster.text("topic create t");
        let leader = cluster.leader("t").await;
        let mut produce = cluster
            .command(&format!("produce t -b {}", cluster.address(leader)))
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();
        let mut stdin = produce.stdin.take().unwrap();
        stdin.write_all(&file[..file.len() / 2]).unwrap();
        cluster.kill(leader);
        stdin.write_all(&file[file.len() / 2..]).unwrap();
        drop(stdin);
        assert!(produce.wait().unwrap().success());
        assert!(cluster.cli("consume t -e", b"") == file);
    }
}

#[tokio::test]
async fn a_rolling_restart_hands_over_first_and_leaders_return() {
    let mut cluster = Cluster::start(Shape::Combined, &["leader.imbalance.check.interval.seconds=1"]).await;
    let verify = cluster.verify("load").await;
    for id in 1..=3 {
        cluster.terminate(id).await;
        assert!(cluster.text("cluster events").contains(&format!("broker {id} was fenced: it is shutting down")));
        cluster.start_all().await;
    }
    let preferred = |partition: &serde_json::Value| partition["leader"] == partition["replicas"][0];
    eventually("preferred leaders", || {
        cluster.json("topic describe load")["partitions"].as_array().unwrap().iter().all(preferred)
    })
    .await;
    verify.finish();
}

#[tokio::test]
async fn without_a_quorum_status_explains_reads_go_on_and_all_resumes() {
    let mut cluster = Cluster::start(Shape::Split, &[]).await;
    cluster.text("topic create t");
    cluster.cli("produce t", b"kept\n");
    for id in [11, 12] {
        cluster.kill(id);
    }
    eventually("no quorum", || {
        String::from_utf8_lossy(&run(&mut cluster.command("cluster status"), b"").stdout).contains("there is no quorum")
    })
    .await;
    cluster.refuses("topic create u --timeout 5s", b"", "there is no quorum");
    assert_eq!(cluster.text("consume t -e"), "kept\n");
    cluster.start_all().await;
    cluster.text("topic create u");
}

#[tokio::test]
async fn sighup_hands_over_first_unless_it_is_ignored() {
    let mut cluster = Cluster::start(Shape::Combined, &[]).await;
    cluster.signal(1, rustix::process::Signal::HUP);
    eventually("it exits", || !cluster.is_running(1)).await;
    assert!(cluster.text("cluster events").contains("broker 1 was fenced: it is shutting down"));

    cluster.spawn_node(1, cluster.node_command_after(1, "trap '' HUP"));
    cluster.start_all().await;
    cluster.signal(1, rustix::process::Signal::HUP);
    cluster.text("topic create t --replica-assignment 1");
    cluster.cli("produce t", b"still here\n");
}
