//! Takes out of an answer what differs between any two runs, and the fields that differ by choice.

use super::value::Value;
use kafka_protocol::messages::{FetchResponse, ShareFetchResponse};
use minikafka_record::batch;
use minikafka_record::control::Marker;
use minikafka_server::kafka::Api;
use std::any::Any;

pub const FRESH: &str = "fresh-";

/// Only whether these are set is compared.
const ARBITRARY: [&str; 20] = [
    "session_id",
    "last_timestamp",
    "transaction_start_time_ms",
    "cluster_id",
    "topic_id",
    "member_id",
    "leader",
    "producer_id",
    "log_append_time_ms",
    "log_dir",
    "total_bytes",
    "usable_bytes",
    "last_fetch_timestamp",
    "last_caught_up_timestamp",
    "log_end_offset",
    "finalized_features_epoch",
    "port",
    "controller_id",
    "host",
    "client_host",
];

/// Texts for people, and tagged fields that are newer than any version that is asked for.
const IGNORED: [&str; 6] = [
    "error_message",
    "acknowledge_error_message",
    "status_detail",
    "batch_index_error_message",
    "documentation",
    "unknown_tagged_fields",
];

fn describe_batches(response: &mut FetchResponse) {
    for data in response.responses.iter_mut().flat_map(|topic| &mut topic.partitions) {
        let Some(records) = &mut data.records else { continue };
        // Kafka also names transactions that begin after what it returns.
        let end = batch::headers(records).last().map_or(0, |last| last.end_offset().0);
        if let Some(aborted) = &mut data.aborted_transactions {
            aborted.retain(|aborted| aborted.first_offset < end);
        }
        let each = batch::split(records.clone()).map_while(Result::ok).map(|(header, batch)| {
            let codec = header.compression().unwrap().name();
            let time = match Marker::parse(&header, &batch) {
                Some(marker) => {
                    format!("{:?} in {} by {}", marker.outcome, marker.producer.epoch, marker.coordinator_epoch)
                }
                None if header.append_time().is_some() => "appended".into(),
                None => header.max_timestamp.to_string(),
            };
            format!("{}+{} epoch {} {codec} {time};", header.base_offset, header.count, header.leader_epoch)
        });
        *records = each.collect::<String>().into();
    }
}

pub fn text(api: Api, mut response: impl std::fmt::Debug + 'static) -> String {
    if let Some(fetched) = (&mut response as &mut dyn Any).downcast_mut() {
        describe_batches(fetched);
    }
    if let Some(shared) = (&mut response as &mut dyn Any).downcast_mut::<ShareFetchResponse>() {
        for data in shared.responses.iter_mut().flat_map(|topic| &mut topic.partitions) {
            let Some(records) = &mut data.records else { continue };
            *records =
                String::from_iter(batch::headers(records).map(|one| format!("{}+{};", one.base_offset, one.count)))
                    .into();
        }
    }
    let mut answer = Value::of(&response);
    answer.edit_fields(&mut |field, value| {
        super::chosen::mask(api, field, value);
        let is_unset = value.is_blank() || matches!(value, Value::Atom(text) if text == "-1" || text == "None");
        let counts_metadata = api == Api::DescribeQuorum && ["high_watermark", "leader_epoch"].contains(&field);
        let is_acl = matches!(api, Api::DescribeAcls | Api::DeleteAcls);
        let is_producer = field == "producer_id" && !matches!(value, Value::Atom(text) if text == "-1");
        if IGNORED.contains(&field) {
            *value = Value::List(Vec::new());
        } else if is_producer || (!is_unset && !is_acl && (ARBITRARY.contains(&field) || counts_metadata)) {
            *value = Value::Atom("*".into());
        } else if let Value::Atom(text) = value
            && let Some(at) = text.find(FRESH)
        {
            text.replace_range(at..at + FRESH.len() + 5, "fresh");
        }
    });
    answer.to_string()
}
