//! Warning of a record that will expire as it arrives.

use crate::ask;
use crate::wording::words::span;
use minikafka_runtime::wall_ms;
use minikafka_types::api::DescribeSettingsRequest;
use minikafka_types::{Millis, rpc::Calls};

const PATIENCE_MS: Millis = 2000;

/// A topic's `retention.ms`, if it has one that the caller may see.
#[derive(Clone, Copy, Default)]
pub struct Retention(Option<i64>);

impl Retention {
    pub async fn of(calls: &impl Calls, topic: &str) -> Self {
        let request = DescribeSettingsRequest { topic: topic.into(), ..Default::default() };
        let settings = ask(calls, request, PATIENCE_MS).await.unwrap_or_default().settings;
        let value =
            |name: &str| settings.iter().find(|setting| setting.name == name).map_or("", |setting| &setting.value);
        let applies = value("cleanup.policy").contains("delete") && value("message.timestamp.type") == "CreateTime";
        Self(value("retention.ms").parse().ok().filter(|millis| applies && *millis >= 0))
    }

    pub fn warning(self, timestamp: Option<i64>) -> Option<String> {
        let retention_ms = self.0?;
        let age_ms = wall_ms() - timestamp.filter(|at| *at >= 0)?;
        (age_ms > retention_ms).then(|| {
            format!(
                "a record is dated {} ago, and the topic keeps records for {}, so it can be deleted at once: \
                 raise retention.ms, or leave the timestamp out",
                span(age_ms),
                span(retention_ms)
            )
        })
    }
}
