//! A form that is sent twice, as by a double click, takes effect once.

use crate::{PageRequest, Params};
use minikafka_types::Result;
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use tokio::sync::OnceCell;

/// It has a random value each time that its form is shown.
pub const FIELD: &str = "once";
const REMEMBERED: usize = 1000;

struct Posting {
    /// Of who sent what, and where to.
    hash: u64,
    /// Where it led.
    next: Arc<OnceCell<String>>,
}

#[derive(Default)]
pub struct Repeats {
    hasher: RandomState,
    latest: Mutex<VecDeque<Posting>>,
}

impl Repeats {
    fn outcome_of(&self, hash: u64) -> Arc<OnceCell<String>> {
        let mut latest = self.latest.lock();
        if let Some(earlier) = latest.iter().find(|posting| posting.hash == hash) {
            return earlier.next.clone();
        }
        latest.truncate(REMEMBERED - 1);
        latest.push_front(Posting { hash, next: Arc::default() });
        latest[0].next.clone()
    }

    /// A repeat goes where the first went. One that was refused may be tried again.
    pub async fn once(
        &self,
        page_request: &PageRequest<'_>,
        form: &Params,
        change: impl Future<Output = Result<String>>,
    ) -> Result<String> {
        if !form.has(FIELD) {
            return change.await;
        }
        let hash =
            self.hasher.hash_one((&page_request.calls.caller.principal, page_request.path, Vec::from_iter(form.all())));
        self.outcome_of(hash).get_or_try_init(|| change).await.cloned()
    }
}
