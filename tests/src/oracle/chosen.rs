//! Where minikafka answers otherwise than Kafka on purpose. `docs/clients.md` gives the reasons, under the same names.

use super::value::Value;
use minikafka_server::kafka::Api;

pub struct Difference {
    pub name: &'static str,
    /// Parts of the questions whose answers differ.
    pub questions: &'static [&'static str],
}

/// Those without questions are in [`mask`] or [`is_refused_twice`].
pub const DIFFERENCES: &[Difference] = &[
    Difference { name: "Texts", questions: &[] },
    Difference { name: "APIs and features", questions: &[] },
    Difference { name: "Defaults", questions: &["DescribeConfigs: type 4, \"\""] },
    Difference {
        name: "Ranges",
        questions: &["values for segment.bytes", "values for remote.", "values for local.", "values for errors."],
    },
    Difference {
        name: "Named causes",
        questions: &[
            "an unknown codec",
            "false gzip",
            "IncrementalAlterConfigs: operation 9",
            "CreateAcls: any ",
            "DescribeTopicPartitions: \"\"",
        ],
    },
    Difference {
        name: "More is taken",
        questions: &[
            "a name that collides",
            "Metadata: by ",
            "OffsetCommit: a member that the server assigns to",
            "OffsetCommit: a later member epoch",
            "ShareFetch: max_bytes of -1",
        ],
    },
    Difference { name: "Less is taken", questions: &[": no group", "FindCoordinator: \"\"", "a host name"] },
    Difference {
        name: "Groups",
        questions: &[
            "Heartbeat: a beat",
            "OffsetCommit: a member of an unknown group",
            "GroupHeartbeat: a member of an unknown group",
        ],
    },
    Difference { name: "Transactions", questions: &["InitProducerId: an open transaction"] },
    Difference {
        name: "Share fetches",
        questions: &["ShareFetch: batch_size of ", "ShareFetch: waiting while its topic is deleted"],
    },
    Difference { name: "Order of checks", questions: &[] },
    Difference {
        name: "Beside the point",
        questions: &["Stranger ListPartitionReassignments: an unknown", "Stranger DescribeUserScram"],
    },
];

/// A request that is both wrong and not allowed gets either error.
pub fn is_refused_twice(one: &str, other: &str) -> bool {
    let has_any = |text: &str, codes: &[i16]| {
        let given = text.split("error_code=").skip(1).filter_map(|rest| rest.split([' ', '}']).next()?.parse().ok());
        given.into_iter().any(|code: i16| codes.contains(&code))
    };
    let is_denied = |text| has_any(text, &[29, 30, 31, 53]);
    let is_wrong = |text| has_any(text, &[17, 21, 23, 24, 35, 42, 76, 87, 92]);
    (is_denied(one) && is_wrong(other)) || (is_wrong(one) && is_denied(other))
}

/// Takes out single fields that differ by choice, so that the rest of the answer is still compared.
pub fn mask(api: Api, field: &str, value: &mut Value) {
    let has_failed = |item: &&mut Value| item.field("error_code") != Some("0");
    match (api, field, value) {
        (Api::Metadata | Api::DescribeTopicPartitions, "topics", Value::List(topics)) => {
            topics.retain(|topic| !topic.field("name").is_some_and(|name| name.starts_with("\"__")));
        }
        (Api::ApiVersions, "api_keys" | "supported_features" | "finalized_features", Value::List(all)) => all.clear(),
        (_, "configs", Value::List(settings)) => {
            settings.retain(|one| {
                !matches!(one.field("name"), Some("\"flush.messages\"" | "\"flush.ms\"" | "\"min.insync.replicas\""))
            });
        }
        (_, "synonyms", Value::List(synonyms)) => synonyms.retain(|synonym| synonym.field("source") != Some("5")),
        (_, "member_epoch" | "group_epoch" | "assignment_epoch", Value::Atom(epoch))
            if epoch.parse().is_ok_and(|epoch: i32| epoch > 0) =>
        {
            *epoch = "*".into();
        }
        (Api::Produce, "partition_responses", Value::List(all)) | (Api::Fetch, "partitions", Value::List(all)) => {
            for failed in all.iter_mut().filter(has_failed) {
                failed.remove(&["log_start_offset", "aborted_transactions"]);
            }
        }
        // For a retry, Kafka gives the time of the batch.
        (Api::Produce, "log_append_time_ms", Value::Atom(time)) if time.starts_with("17000000") => *time = "-1".into(),
        (Api::DescribeTopicPartitions, "last_known_elr", value)
        | (Api::DescribeQuorum, "replica_directory_id", value) => *value = Value::List(Vec::new()),
        _ => {}
    }
}
