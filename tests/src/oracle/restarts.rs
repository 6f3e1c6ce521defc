//! Questions to broker 1 about a partition on broker 2: while that runs, once it is dead, and when it is back.

use super::brokers::Brokers;
use super::make::*;
use super::script::{Script, Topic, produce, wait_until};
use super::{logs, topics};
use kafka_protocol::messages::*;
use minikafka_record::compression::Compression;

fn await_leader(script: &mut Script, leader: i32) {
    wait_until(&format!("led by {leader}"), || {
        let topic = script.admin.call(12, &topics::metadata("far", 12)).topics.remove(0);
        topic.partitions.first().is_some_and(|partition| partition.leader_id == leader)
    });
    script.settle();
}

fn ask_about(script: &mut Script, far: &Topic, case: &str) {
    script.case(case, |_, version| topics::metadata("far", version));
    script.case(case, |_, _| message!(DescribeTopicPartitionsRequest { topics: list![{ name: far.name.clone() }] }));
    script.case(case, |_, _| DescribeClusterRequest::default());
    script.case(case, |_, _| produce(far, 0, batch(TIME, 1, Compression::None)));
    script.case(case, |_, _| logs::fetch(far, 0, 0));
    script.case(case, |_, _| logs::list_offsets(far, 0, -1));
    script.case(case, |_, _| logs::end_of_epoch(far, 0, 0, -1));
    script.case(case, |_, _| {
        message!(ElectLeadersRequest {
            topic_partitions: Some(list![{ topic: far.name.clone(), partitions: vec![0] }])
        })
    });
}

pub fn ask(script: &mut Script, brokers: &mut Brokers) {
    brokers.start(2);
    wait_until("two brokers", || script.admin.call(1, &DescribeClusterRequest::default()).brokers.len() == 2);
    let mut create = topics::create("far", -1, -1);
    create.topics[0].assignments = list![{ broker_ids: vec![BrokerId(2)] }];
    let far = Topic { name: name("far"), id: script.admin.call(7, &create).topics[0].topic_id };
    await_leader(script, 2);
    ask_about(script, &far, "a partition elsewhere");

    brokers.kill(2);
    await_leader(script, -1);
    ask_about(script, &far, "a partition whose broker is dead");
    script.case("a partition whose broker is dead", |_, _| logs::delete_records(&far, 0, 0));

    brokers.start(2);
    await_leader(script, 2);
    ask_about(script, &far, "a partition whose broker is back");
}
