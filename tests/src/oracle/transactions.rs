//! Questions about transactions, in both of their protocols.

use super::groups::fetch_offsets;
use super::logs::{fetch, list_offsets};
use super::make::*;
use super::script::{Member, Script, Topic, produce, versions_of, wait_until};
use kafka_protocol::messages::*;
use minikafka_types::transaction::Protocol::{self, First, Second};

/// Or Kafka would begin a segment at the first marker, which is years later than the records, and end a fetch there.
pub const ONE_SEGMENT: &[(&str, &str)] = &[("segment.ms", "9000000000000")];

/// A transactional producer, and the topic that it writes to.
#[derive(Clone)]
pub struct Writer {
    id: TransactionalId,
    producer_id: ProducerId,
    epoch: i16,
    topic: Topic,
}

fn init(id: &TransactionalId) -> InitProducerIdRequest {
    message!(InitProducerIdRequest { transactional_id: Some(id.clone()), transaction_timeout_ms: 600_000 })
}

fn end_version(protocol: Protocol) -> i16 {
    if protocol == First { 4 } else { 5 }
}

fn protocol_since(version: i16, first_of_second: i16) -> Protocol {
    if version < first_of_second { First } else { Second }
}

impl Writer {
    pub fn new(script: &mut Script, topic: &Topic) -> Self {
        let id = TransactionalId(text(&script.fresh_name()));
        let given = script.admin.call(4, &init(&id));
        assert_eq!(given.error_code, 0);
        Self { id, producer_id: given.producer_id, epoch: given.producer_epoch, topic: topic.clone() }
    }

    fn add_partition(&self, topic: &TopicName, partition: i32) -> AddPartitionsToTxnRequest {
        message!(AddPartitionsToTxnRequest {
            v3_and_below_transactional_id: self.id.clone(),
            v3_and_below_producer_id: self.producer_id,
            v3_and_below_producer_epoch: self.epoch,
            v3_and_below_topics: list![{ name: topic.clone(), partitions: vec![partition] }],
        })
    }

    fn add_offsets(&self, group: &GroupId) -> AddOffsetsToTxnRequest {
        message!(AddOffsetsToTxnRequest {
            transactional_id: self.id.clone(),
            producer_id: self.producer_id,
            producer_epoch: self.epoch,
            group_id: group.clone(),
        })
    }

    fn offsets(&self, group: &GroupId) -> TxnOffsetCommitRequest {
        message!(TxnOffsetCommitRequest {
            transactional_id: self.id.clone(),
            producer_id: self.producer_id,
            producer_epoch: self.epoch,
            group_id: group.clone(),
            topics: list![{ name: name("filled"), partitions: list![{ committed_offset: 7 }] }],
        })
    }

    pub fn write(&self, sequence: i32) -> ProduceRequest {
        let batch = batch_with(|header| {
            header.producer_id = self.producer_id.0;
            header.producer_epoch = self.epoch;
            header.base_sequence = sequence;
            header.set_transactional();
        });
        produce(&self.topic, 0, batch).with_transactional_id(Some(self.id.clone()))
    }

    pub fn end(&self, committed: bool) -> EndTxnRequest {
        message!(EndTxnRequest {
            transactional_id: self.id.clone(),
            producer_id: self.producer_id,
            producer_epoch: self.epoch,
            committed: committed,
        })
    }

    fn describe(&self) -> DescribeTransactionsRequest {
        message!(DescribeTransactionsRequest { transactional_ids: vec![self.id.clone()] })
    }

    /// With two records in an open transaction.
    fn opened(self, script: &mut Script, protocol: Protocol) -> Self {
        if protocol == First {
            script.admin.call(3, &self.add_partition(&self.topic.name, 0));
        }
        let written = script.admin.call(if protocol == First { 11 } else { 12 }, &self.write(0));
        assert_eq!(written.responses[0].partition_responses[0].error_code, 0);
        self
    }

    /// As the coordinator has it, once no marker is on its way.
    pub fn settled(&self, script: &mut Script) -> Self {
        let mut epoch = 0;
        wait_until("complete", || {
            let state = script.admin.call(0, &self.describe()).transaction_states.remove(0);
            epoch = state.producer_epoch;
            state.error_code == 0 && !state.transaction_state.starts_with("Prepare")
        });
        Self { epoch, ..self.clone() }
    }

    /// It has not heard the answer.
    fn ended(self, script: &mut Script, protocol: Protocol, committed: bool) -> Self {
        assert_eq!(script.admin.call(end_version(protocol), &self.end(committed)).error_code, 0);
        self.settled(script);
        self
    }
}

type Prepare = fn(&mut Script, Writer, Protocol) -> Writer;

const SITUATIONS: [(&str, Prepare); 9] = [
    ("a new producer", |_, writer, _| writer),
    ("an open transaction", |script, writer, protocol| writer.opened(script, protocol)),
    ("a committed transaction", |script, writer, protocol| {
        writer.opened(script, protocol).ended(script, protocol, true)
    }),
    ("an aborted transaction", |script, writer, protocol| {
        writer.opened(script, protocol).ended(script, protocol, false)
    }),
    ("the time after a commit", |script, writer, protocol| {
        writer.opened(script, protocol).ended(script, protocol, true).settled(script)
    }),
    ("a zombie", |script, writer, _| {
        assert_eq!(script.admin.call(4, &init(&writer.id)).error_code, 0);
        writer
    }),
    ("a producer of a later epoch", |_, writer, _| Writer { epoch: 9, ..writer }),
    ("another producer", |script, writer, _| Writer { producer_id: script.producer_id().into(), ..writer }),
    ("an unknown transactional id", |script, writer, _| Writer { id: text(&script.fresh_name()).into(), ..writer }),
];

/// Has the coordinators' topic made.
pub fn prepare(script: &mut Script) {
    let find = message!(FindCoordinatorRequest { key: text("first"), key_type: 1 });
    wait_until("a coordinator", || script.admin.call(3, &find).error_code == 0);
    wait_until("loaded", || script.admin.call(4, &init(&text("first").into())).error_code == 0);
}

pub fn ask(script: &mut Script) {
    let topic = script.topic(&[]);
    for (case, prepare) in SITUATIONS {
        in_situation(script, &topic, case, prepare);
    }
    beginning(script, &topic);
    reading(script);
    offsets(script, &topic);
    listing(script, &topic);
    aborting(script);
}

fn in_situation(script: &mut Script, topic: &Topic, case: &str, prepare: Prepare) {
    let writer = |script: &mut Script, topic: &Topic, protocol| {
        let fresh = Writer::new(script, topic);
        prepare(script, fresh, protocol)
    };
    script.case(case, |script, _| {
        let Writer { id, producer_id, epoch, .. } = writer(script, topic, First);
        init(&id).with_producer_id(producer_id).with_producer_epoch(epoch)
    });
    script.case(case, |script, _| writer(script, topic, First).add_partition(&topic.name, 1));
    script.case(case, |script, _| writer(script, topic, First).add_offsets(&script.group()));
    script.case(case, |script, version| writer(script, topic, protocol_since(version, 5)).offsets(&script.group()));
    for (what, committed) in [("a commit", true), ("an abort", false)] {
        script.case(&format!("{what} of {case}"), |script, version| {
            writer(script, topic, protocol_since(version, 5)).end(committed)
        });
    }
    for protocol in [First, Second] {
        script.case(&format!("{case}, {protocol:?}"), |script, _| writer(script, topic, protocol).describe());
    }
    for version in [10, 11, *versions_of::<ProduceRequest>().end()] {
        let own = script.topic(&[]);
        let writer = writer(script, &own, protocol_since(version, 12));
        let has_written = script.admin.call(7, &list_offsets(&own, 0, -1)).topics[0].partitions[0].offset > 0;
        let goes_on = has_written && !(version >= 12 && case.contains("after"));
        script.ask(case, version, &writer.write(if goes_on { 2 } else { 0 }));
    }
}

fn beginning(script: &mut Script, topic: &Topic) {
    script.case("a transactional id", |_, version| {
        message!(FindCoordinatorRequest {
            key: when(version < 4, text("t")),
            coordinator_keys: when(version >= 4, vec![text("t")]),
            key_type: 1
        })
    });
    script.case("a new transactional id", |script, _| init(&text(&script.fresh_name()).into()));
    script.case("a successor", |script, _| init(&Writer::new(script, topic).id));
    for timeout in [0, -5, 900_001] {
        script.case(&format!("a timeout of {timeout}"), |_, _| {
            init(&text("t").into()).with_transaction_timeout_ms(timeout)
        });
    }
    for (other, partition) in [("unknown", 0), ("filled", 2), ("__consumer_offsets", 0)] {
        script.case(&format!("a partition, and {other}/{partition}"), |script, _| {
            let writer = Writer::new(script, topic);
            let mut request = writer.add_partition(&topic.name, 0);
            request.v3_and_below_topics.extend(writer.add_partition(&name(other), partition).v3_and_below_topics);
            request
        });
    }
    script.newest("a transactional batch without its id", |script, _| {
        Writer::new(script, topic).write(0).with_transactional_id(None)
    });
    script.newest("a plain batch in an open transaction", |script, _| {
        let writer = Writer::new(script, topic).opened(script, Second);
        produce(topic, 0, sequenced(writer.producer_id.0, writer.epoch, 2))
    });
    script.newest("a retry in an open transaction", |script, _| {
        let own = script.topic(&[]);
        Writer::new(script, &own).opened(script, Second).write(0)
    });
}

fn describe_producers(topic: &Topic, partition: i32) -> DescribeProducersRequest {
    message!(DescribeProducersRequest {
        topics: list![{ name: topic.name.clone(), partition_indexes: vec![partition] }]
    })
}

fn reading(script: &mut Script) {
    // Committed at 0, aborted at 3, open at 6, and plain at 8.
    let topic = script.topic(ONE_SEGMENT);
    let mut writer = Writer::new(script, &topic);
    for committed in [true, false] {
        writer = writer.opened(script, Second).ended(script, Second, committed).settled(script);
    }
    script.case("a producer after its marker", |_, _| describe_producers(&topic, 0));
    writer.opened(script, Second);
    script.write(&topic, batch(TIME + 500, 2, Default::default()));
    script.case("a producer in a transaction", |_, _| describe_producers(&topic, 0));
    script.case("no producers", |_, _| describe_producers(&topic, 1));
    script.case("partition 2", |_, _| describe_producers(&topic, 2));
    script.case("an unknown topic", |_, _| describe_producers(&Topic::unknown(), 0));
    for level in [0, 1] {
        for offset in [0, 4, 6, 9] {
            script.case(&format!("transactions from {offset}, isolation {level}"), |_, _| {
                fetch(&topic, 0, offset).with_isolation_level(level)
            });
        }
        script.case(&format!("the end of transactions, isolation {level}"), |_, _| {
            list_offsets(&topic, 0, -1).with_isolation_level(level)
        });
    }
}

fn offsets(script: &mut Script, topic: &Topic) {
    let with_group = |script: &mut Script, group: &GroupId| {
        let writer = Writer::new(script, topic);
        assert_eq!(script.admin.call(3, &writer.add_offsets(group)).error_code, 0);
        writer
    };
    type Join = fn(&mut Script) -> Member;
    let members: [(&str, Join); 4] = [
        ("a member", |script| script.synced(None)),
        ("a member before its assignment", |script| script.joined(None)),
        ("a member of a later generation", |script| Member { generation: 7, ..script.synced(None) }),
        ("an unknown member", |script| Member { id: text("nobody"), ..script.synced(None) }),
    ];
    for (case, join) in members {
        script.case(case, |script, version| {
            let Member { group, id, generation } = join(script);
            let request = with_group(script, &group).offsets(&group);
            if version < 3 {
                request
            } else {
                request.with_member_id(id).with_generation_id_or_member_epoch(generation)
            }
        });
    }
    script.case("an unknown topic", |script, _| {
        let group = script.group();
        let mut request = with_group(script, &group).offsets(&group);
        request.topics[0].name = name("unknown");
        request
    });
    for (case, end) in [("pending", None), ("committed", Some(true)), ("aborted", Some(false))] {
        let group = script.group_with_offset();
        let writer = with_group(script, &group);
        assert_eq!(script.admin.call(3, &writer.offsets(&group)).topics[0].partitions[0].error_code, 0);
        if let Some(committed) = end {
            writer.ended(script, First, committed);
        }
        for stable in [false, true] {
            script.case(&format!("a {case} offset, stable {stable}"), |_, version| {
                fetch_offsets(&group, Some("filled"), version).with_require_stable(stable)
            });
        }
        script.newest(&format!("all, with a {case} offset"), |_, version| {
            fetch_offsets(&group, None, version).with_require_stable(true)
        });
    }
}

fn listing(script: &mut Script, topic: &Topic) {
    let writer = Writer::new(script, topic).opened(script, Second);
    let own = || message!(ListTransactionsRequest { producer_id_filters: vec![writer.producer_id] });
    script.case("one producer", |_, _| own());
    for state in ["Ongoing", "Empty", "Dead", "ongoing"] {
        script.case(&format!("state {state}"), |_, _| own().with_state_filters(vec![text(state)]));
    }
    script.case("older than an hour", |_, _| own().with_duration_filter(3_600_000));
    for pattern in ["fresh.*", "fresh", "("] {
        script.case(&format!("pattern {pattern}"), |_, _| own().with_transactional_id_pattern(Some(text(pattern))));
    }
    script.case("no id", |_, _| Writer { id: text("").into(), ..writer.clone() }.describe());
}

fn aborting(script: &mut Script) {
    let marker = |writer: &Writer, coordinator_epoch| {
        message!(WriteTxnMarkersRequest {
            markers: list![{
                producer_id: writer.producer_id,
                producer_epoch: writer.epoch,
                coordinator_epoch: coordinator_epoch,
                topics: list![{ name: writer.topic.name.clone(), partition_indexes: vec![0] }],
            }],
        })
    };
    let topic = script.topic(&[]);
    let writer = Writer::new(script, &topic).opened(script, Second).ended(script, Second, true).settled(script);
    let writer = writer.opened(script, Second);
    script.case("an old epoch", |_, _| marker(&Writer { epoch: 0, ..writer.clone() }, 0));
    script.case("an old coordinator", |_, _| marker(&writer, -1));
    script.case("an unknown topic", |_, _| marker(&Writer { topic: Topic::unknown(), ..writer.clone() }, 0));
    script.case("an abort", |_, _| marker(&writer, 0));
    script.newest("after an operator's abort", |_, _| list_offsets(&topic, 0, -1).with_isolation_level(1));
}
