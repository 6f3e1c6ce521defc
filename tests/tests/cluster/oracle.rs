//! The node answers as Apache Kafka did when `make oracle` last asked it.

use crate::*;
use minikafka_tests::oracle::{self, RECORDED, Setup, Side, chosen::DIFFERENCES};

fn answers_as_recorded(setup: Setup) {
    let kafka = oracle::read(&std::fs::read_to_string(project_path(RECORDED)).unwrap());
    let ours = setup.answers(Side::Minikafka);
    assert!(ours.len() > 30);
    let complaints = oracle::compare(&kafka, &ours);
    assert!(complaints.is_empty(), "{}", complaints.join("\n"));
}

#[test]
fn answers_are_kafka_s() {
    answers_as_recorded(Setup::Open);
}

#[test]
fn answers_under_acls_are_kafka_s() {
    answers_as_recorded(Setup::WithAcls);
}

#[test]
fn answers_through_a_restart_are_kafka_s() {
    answers_as_recorded(Setup::Restarts);
}

#[test]
fn answers_to_requests_that_wait_or_have_odd_limits_are_kafka_s() {
    answers_as_recorded(Setup::Waiting);
}

#[test]
fn every_api_is_asked_about_and_every_difference_has_its_reason() {
    let recorded = std::fs::read_to_string(project_path(RECORDED)).unwrap();
    for (key, ..) in minikafka_server::kafka::API_VERSIONS {
        let api = minikafka_server::kafka::Api::with_key(*key).unwrap();
        assert!(recorded.contains(&format!("Anyone {api:?}:")), "nothing is asked of {api:?}");
    }
    let manual = std::fs::read_to_string(project_path("docs/clients.md")).unwrap();
    for difference in DIFFERENCES {
        assert!(manual.contains(&format!("**{}.**", difference.name)), "{}", difference.name);
        assert!(difference.questions.iter().all(|part| recorded.contains(part)), "{}", difference.name);
    }
}
