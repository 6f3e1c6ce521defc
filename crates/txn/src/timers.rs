//! The timeouts of transactions, and the expiry of ids.

use crate::{Coordinator, Now};
use minikafka_types::Millis;
use minikafka_types::api::TransactionState;
use minikafka_types::internal::StoredTransaction;
use minikafka_types::when_broken;

impl Coordinator {
    /// A deadline is set once, on the monotonic clock. Only a successor has to trust the wall clock for the time so far.
    pub(crate) fn keep_deadline(&mut self, id: &str, transaction: Option<&StoredTransaction>, now: Now) {
        let Some(open) = transaction.filter(|transaction| transaction.state == TransactionState::Ongoing) else {
            self.deadlines.remove(id);
            return;
        };
        let age = open.started_at.map_or(0, |start| now.wall_ms.saturating_sub(start).max(0) as Millis);
        self.deadlines.entry(id.into()).or_insert(now.ms + Millis::from(open.timeout_ms).saturating_sub(age));
    }

    /// Aborts the transactions whose time is up, and returns their ids. Their producers may go on.
    pub fn tick(&mut self, now: Now) -> Vec<String> {
        when_broken!(AbortOnTimeout => return Vec::new());
        let due = self.deadlines.iter().filter(|(_, deadline)| now.ms >= **deadline);
        let due: Vec<String> = due.map(|(id, _)| id.clone()).collect();
        for id in &due {
            let open = self.by_id[id].clone();
            let producer = open.producer;
            self.fence(id, open, Some(producer), now);
        }
        due
    }

    /// Forgets the ids that have long had no transaction.
    pub fn clean_up(&mut self, now: Now) {
        let oldest_kept = now.wall_ms.saturating_sub(self.limits.id_expiration_ms as i64);
        let idle =
            self.by_id.iter().filter(|(_, known)| !known.state.is_unfinished() && known.updated_at <= oldest_kept);
        for id in idle.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            self.forget(&id, now);
        }
    }
}
