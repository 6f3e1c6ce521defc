//! The same questions for Apache Kafka and for minikafka, and the comparison of their answers.
//!
//! `make oracle` asks both, and writes Kafka's scripted answers to [`RECORDED`]. `make test` holds minikafka to those.

mod access;
mod admin;
mod brokers;
pub mod chosen;
mod groups;
pub mod logs;
pub mod make;
mod normal;
mod random;
mod restarts;
pub mod script;
mod settings;
mod shares;
mod streams;
mod topics;
mod transactions;
mod value;
mod waiting;

pub use brokers::Side;

use brokers::Brokers;
use script::{Asker, Script};
use std::collections::BTreeMap;

pub const RECORDED: &str = "tests/fixtures/kafka-answers.txt";

/// For both sides, so that no answer differs only by a default.
const SETTINGS: [&str; 9] = [
    "group.share.heartbeat.interval.ms=5000",
    "group.share.session.timeout.ms=45000",
    "group.streams.heartbeat.interval.ms=5000",
    "group.streams.session.timeout.ms=45000",
    "auto.create.topics.enable=false",
    "group.initial.rebalance.delay.ms=0",
    "group.consumer.heartbeat.interval.ms=5000",
    "group.consumer.session.timeout.ms=45000",
    "group.min.session.timeout.ms=1000",
];
const WITH_ACLS: [&str; 2] = [
    "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "allow.everyone.if.no.acl.found=true",
];

pub struct Answer {
    pub question: String,
    pub version: i16,
    pub text: String,
}

/// Each has brokers of its own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Setup {
    Open,
    WithAcls,
    Restarts,
    /// Topics are made on first use, and the broker has a rack.
    Waiting,
    /// This many seeded runs.
    Seeded(u64),
}

impl Setup {
    pub const SCRIPTED: [Self; 4] = [Self::Open, Self::WithAcls, Self::Restarts, Self::Waiting];

    pub fn answers(self, side: Side) -> Vec<Answer> {
        let mut settings = [&SETTINGS[..], if self == Self::WithAcls { &WITH_ACLS } else { &[] }].concat();
        settings.extend((side == Side::Minikafka).then_some("auto.replica.rebalance.enable=false"));
        if self == Self::Waiting {
            settings.extend(["auto.create.topics.enable=true", "broker.rack=a"]);
        }
        let mut brokers = Brokers::new(side, &settings);
        brokers.start(1);
        let mut script = Script::begin(&brokers.cluster.address(1));
        match self {
            Self::Open | Self::WithAcls => self.ask_everything(&mut script),
            Self::Restarts => restarts::ask(&mut script, &mut brokers),
            Self::Waiting => waiting::ask(&mut script),
            Self::Seeded(count) => {
                transactions::prepare(&mut script);
                for seed in 0..count {
                    random::ask(&mut script, seed);
                    random::ask_of_transactions(&mut script, seed);
                }
            }
        }
        script.answers
    }

    fn ask_everything(self, script: &mut Script) {
        let askers: &[Asker] = if self == Self::Open { &[Asker::Anyone] } else { &[Asker::Onlooker, Asker::Stranger] };
        groups::prepare(script);
        if self == Self::WithAcls {
            access::grant(script);
        }
        for asker in askers {
            script.ask_as(*asker);
            topics::ask_about_all(script);
            groups::ask_about_all(script);
        }
        for asker in askers {
            script.ask_as(*asker);
            for ask in [topics::ask, logs::ask, settings::ask, groups::ask, access::ask] {
                ask(script);
            }
        }
        for asker in askers {
            script.ask_as(*asker);
            for ask in [admin::ask, shares::ask, streams::ask] {
                ask(script);
            }
        }
        transactions::prepare(script);
        for asker in askers {
            script.ask_as(*asker);
            transactions::ask(script);
        }
        if self == Self::WithAcls {
            script.ask_as(Asker::Admin);
            access::ask(script);
        }
    }
}

/// Each question, and under it each answer with the versions that gave it.
pub fn write(answers: &[Answer]) -> String {
    let mut text = String::new();
    for about_one in answers.chunk_by(|one, next| one.question == next.question) {
        text += &format!("{}\n", about_one[0].question);
        for alike in about_one.chunk_by(|one, next| one.text == next.text && one.version + 1 == next.version) {
            text += &format!("  {}-{} {}\n", alike[0].version, alike[alike.len() - 1].version, alike[0].text);
        }
    }
    text
}

pub fn read(text: &str) -> Vec<Answer> {
    let mut answers = Vec::new();
    let mut question = "";
    for line in text.lines().filter(|line| !line.starts_with('#')) {
        let Some((versions, text)) = line.strip_prefix("  ").and_then(|answer| answer.split_once(' ')) else {
            question = line;
            continue;
        };
        let (first, last) = versions.split_once('-').unwrap();
        for version in first.parse().unwrap()..=last.parse().unwrap() {
            answers.push(Answer { question: question.into(), version, text: text.into() });
        }
    }
    answers
}

/// From a little before the first place at which two texts differ.
fn excerpt<'a>(text: &'a str, other: &str) -> &'a str {
    let same = text.bytes().zip(other.bytes()).take_while(|(one, other)| one == other).count();
    let rest = &text[text.floor_char_boundary(same.saturating_sub(60))..];
    &rest[..rest.floor_char_boundary(260)]
}

/// A paragraph for each question that minikafka answers otherwise, unless that is by choice.
pub fn compare(kafka: &[Answer], ours: &[Answer]) -> Vec<String> {
    let expected: BTreeMap<_, _> =
        kafka.iter().map(|answer| ((&answer.question, answer.version), &answer.text)).collect();
    let mut complaints = Vec::new();
    for about_one in ours.chunk_by(|one, next| one.question == next.question) {
        let question = &about_one[0].question;
        let theirs =
            |answer: &Answer| expected.get(&(question, answer.version)).map_or("not asked", |text| text.as_str());
        let differing: Vec<&Answer> = about_one
            .iter()
            .filter(|answer| answer.text != theirs(answer) && !chosen::is_refused_twice(&answer.text, theirs(answer)))
            .collect();
        let mut parts = chosen::DIFFERENCES.iter().flat_map(|difference| difference.questions);
        if let Some(last) = differing.last().filter(|_| !parts.any(|part| question.contains(part))) {
            let versions: Vec<i16> = differing.iter().map(|answer| answer.version).collect();
            let kafka = excerpt(theirs(last), &last.text);
            let ours = excerpt(&last.text, theirs(last));
            complaints.push(format!("{question} {versions:?}\n  Kafka {kafka}\n  ours  {ours}"));
        }
    }
    complaints
}
