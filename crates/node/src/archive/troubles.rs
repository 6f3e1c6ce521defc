//! What keeps failing, for the cluster's status.

use minikafka_runtime::now_ms;
use minikafka_types::internal::PartitionKey;
use minikafka_types::{Millis, Result, text::printable};
use parking_lot::Mutex;
use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Activity {
    Joining,
    Resuming(PartitionKey),
    Uploading(PartitionKey),
    Backup,
    Collecting,
}

struct Trouble {
    since: Millis,
    cause: String,
}

#[derive(Default)]
pub struct Troubles(Mutex<BTreeMap<Activity, Trouble>>);

impl Troubles {
    /// Says whether it went well.
    pub fn note(&self, activity: Activity, outcome: Result<()>) -> bool {
        let all = &mut *self.0.lock();
        match outcome {
            Ok(()) => drop(all.remove(&activity)),
            Err(error) => {
                tracing::debug!("{activity:?} has failed: {}", printable(&error.message));
                all.entry(activity).or_insert(Trouble { since: now_ms(), cause: String::new() }).cause = error.message;
            }
        }
        !all.contains_key(&activity)
    }

    pub fn retain(&self, is_still_tried: impl Fn(Activity) -> bool) {
        self.0.lock().retain(|activity, _| is_still_tried(*activity));
    }

    /// The first that is `wanted` and has failed for `span_ms`, with its latest cause.
    pub fn lasting(&self, span_ms: Millis, wanted: impl Fn(Activity) -> bool) -> Option<(Activity, String)> {
        let all = self.0.lock();
        let found = all.iter().find(|(activity, trouble)| wanted(**activity) && now_ms() >= trouble.since + span_ms);
        found.map(|(activity, trouble)| (*activity, trouble.cause.clone()))
    }
}
