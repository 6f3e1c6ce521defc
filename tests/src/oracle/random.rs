//! Seeded runs of requests that meet each other's effects.

use super::make::*;
use super::script::{Script, Topic, commit, produce, versions_of};
use super::transactions::{ONE_SEGMENT, Writer};
use super::{groups, logs, settings, topics};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;
use minikafka_record::compression::Compression;

const STEPS: usize = 150;

struct Run<'a> {
    script: &'a mut Script,
    random: fastrand::Rng,
    case: String,
}

impl Run<'_> {
    fn ask<R: Request<Response: std::fmt::Debug + 'static>>(&mut self, request: impl FnOnce(i16) -> R) {
        let version = self.random.i16(versions_of::<R>());
        self.script.ask(&self.case, version, &request(version));
    }

    fn look_up(&mut self, topic: &str) -> Topic {
        let found = self.script.admin.call(12, &topics::metadata(topic, 12)).topics.remove(0);
        Topic { name: name(topic), id: if found.error_code == 0 { found.topic_id } else { Topic::unknown().id } }
    }

    fn step(&mut self, topic_name: &str, group: &GroupId, producer_id: i64) {
        let topic = self.look_up(topic_name);
        let partition = self.random.i32(0..5) / 2;
        let offset = self.random.i64(-1..12);
        let time = TIME + self.random.i64(0..300);
        let small = self.random.i32(0..4);
        let codec = Compression::ALL[self.random.usize(..4)];
        match self.random.u8(..20) {
            0 | 1 => self.ask(|_| {
                let mut request = topics::create(topic_name, small, 1);
                request.topics[0].configs = list![{ name: text("retention.ms"), value: Some(text("-1")) }];
                request
            }),
            2 if small == 0 => self.ask(|version| topics::delete(&topic.name, version)),
            2 => self.ask(|_| topics::grow(&topic.name, small)),
            3 => self.ask(|version| topics::metadata(topic_name, version)),
            4..=7 => self.ask(|_| produce(&topic, partition, batch(time, i64::from(small) + 1, codec))),
            // By choice, a refused first batch holds later ones back.
            8 | 9 if topic.id == Topic::unknown().id || partition > 0 => {}
            8 | 9 => self.ask(|_| produce(&topic, partition, sequenced(producer_id, (offset / 10) as i16, 2 * small))),
            10 | 11 => self.ask(|_| logs::fetch(&topic, partition, offset)),
            12 => self.ask(|_| logs::list_offsets(&topic, partition, [-1, -2, time, time][small as usize])),
            13 => self.ask(|_| logs::delete_records(&topic, partition, offset)),
            14 => self.ask(|_| commit(group, &topic.name, partition, offset)),
            15 => self.ask(|version| groups::fetch_offsets(group, Some(topic_name), version)),
            16 => self.ask(|_| groups::delete_offset(group, topic_name, partition)),
            17 => self.ask(|_| message!(DeleteGroupsRequest { groups_names: vec![group.clone()] })),
            18 => {
                let value = ["gzip", "snappy", "uncompressed", "producer"][small as usize];
                self.ask(|_| {
                    settings::alter(settings::TOPIC, topic_name, settings::SET, "compression.type", Some(value))
                });
            }
            _ => self.ask(|_| settings::describe(settings::TOPIC, topic_name, &["compression.type"])),
        }
    }
}

pub fn ask(script: &mut Script, seed: u64) {
    let topics = [script.fresh_name(), script.fresh_name()];
    let groups = [script.group(), script.group()];
    let producer_id = script.producer_id();
    let mut run = Run { script, random: fastrand::Rng::with_seed(seed), case: String::new() };
    for step in 0..STEPS {
        run.case = format!("seed {seed}, step {step}");
        let topic = &topics[run.random.usize(..4) / 3];
        let group = &groups[run.random.usize(..2)];
        run.step(topic, group, producer_id);
    }
}

/// Two producers whose transactions overlap in one partition, and readers of it.
pub fn ask_of_transactions(script: &mut Script, seed: u64) {
    let topic = script.topic(ONE_SEGMENT);
    let mut writers = [(); 2].map(|()| (Writer::new(script, &topic), 0));
    let mut run = Run { script, random: fastrand::Rng::with_seed(seed), case: String::new() };
    for step in 0..STEPS / 3 {
        run.case = format!("seed {seed}, transactions, step {step}");
        let (writer, sequence) = &mut writers[run.random.usize(..2)];
        let level = run.random.i8(0..2);
        let offset = run.random.i64(0..=step as i64);
        match run.random.u8(..8) {
            0..3 => {
                run.script.ask(&run.case, 12, &writer.write(*sequence));
                *sequence += 2;
            }
            3 | 4 => {
                run.script.ask(&run.case, 5, &writer.end(run.random.bool()));
                *writer = writer.settled(run.script);
                *sequence = 0;
            }
            5 => run.ask(|_| logs::list_offsets(&topic, 0, -1).with_isolation_level(level)),
            _ => run.ask(|_| logs::fetch(&topic, 0, offset).with_isolation_level(level)),
        }
    }
}
