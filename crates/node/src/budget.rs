//! Bounds the bytes that all clients together keep in memory, by sending or reading them slowly.

use minikafka_runtime::now_ms;
use minikafka_types::Millis;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use tokio::sync::Notify;

/// A connection may always hold this much, so heartbeats and small requests never meet the limit.
const FREE_BYTES: usize = 64 << 10;
/// When the budget is used up, whoever has held a part of it for this long loses it.
const STALLED_MS: Millis = 3000;

pub struct Budget {
    limit: usize,
    ledger: Mutex<Ledger>,
}

#[derive(Default)]
struct Ledger {
    used: usize,
    tickets: u64,
    /// The oldest first.
    entries: BTreeMap<u64, Entry>,
}

struct Entry {
    since: Millis,
    bytes: usize,
    account: Arc<Account>,
}

/// One connection's standing with a budget.
pub struct Account {
    budget: Arc<Budget>,
    held: AtomicUsize,
    evicted: Notify,
}

/// Bytes that count until this is dropped.
pub struct Charge {
    account: Arc<Account>,
    bytes: usize,
    ticket: Option<u64>,
}

impl Budget {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, ledger: Mutex::default() })
    }

    pub fn account(self: &Arc<Self>) -> Arc<Account> {
        Arc::new(Account { budget: self.clone(), held: AtomicUsize::new(0), evicted: Notify::new() })
    }

    /// Evicts stalled connections, as far as it takes.
    pub fn make_room(&self) -> bool {
        let Ledger { used, entries, .. } = &mut *self.ledger.lock();
        while *used >= self.limit
            && let Some(oldest) = entries.first_entry().filter(|oldest| oldest.get().since + STALLED_MS <= now_ms())
        {
            let Entry { bytes, account, .. } = oldest.remove();
            *used -= bytes;
            account.evicted.notify_one();
        }
        *used < self.limit
    }
}

impl Account {
    /// A charge for bytes that exist already, and so cannot be refused.
    pub fn charge(self: &Arc<Self>, bytes: usize) -> Charge {
        let mut charge = Charge { account: self.clone(), bytes: 0, ticket: None };
        let _ = charge.grow(bytes);
        charge
    }

    /// Returns when the connection has to be closed.
    pub async fn evicted(&self) {
        self.evicted.notified().await
    }
}

impl Charge {
    /// Adds `bytes`, and says whether the budget had room before that.
    #[must_use]
    pub fn grow(&mut self, bytes: usize) -> bool {
        self.bytes += bytes;
        if self.account.held.fetch_add(bytes, Relaxed) + bytes <= FREE_BYTES {
            return true;
        }
        let had_room = self.account.budget.make_room();
        let Ledger { used, tickets, entries } = &mut *self.account.budget.ledger.lock();
        let ticket = *self.ticket.get_or_insert_with(|| {
            *tickets += 1;
            entries.insert(*tickets, Entry { since: now_ms(), bytes: 0, account: self.account.clone() });
            *tickets
        });
        let Some(entry) = entries.get_mut(&ticket) else { return false };
        *used += self.bytes - std::mem::replace(&mut entry.bytes, self.bytes);
        had_room
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.account.held.fetch_sub(self.bytes, Relaxed);
        if let Some(ticket) = self.ticket {
            let ledger = &mut *self.account.budget.ledger.lock();
            ledger.used -= ledger.entries.remove(&ticket).map_or(0, |entry| entry.bytes);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use futures::FutureExt;

    #[tokio::test(start_paused = true)]
    async fn a_full_budget_refuses_large_charges_until_the_oldest_holder_has_stalled() {
        let budget = Budget::new(1 << 20);
        let [first, second, third] = [(); 3].map(|()| budget.account());
        let held = [first.charge(600_000), second.charge(600_000)];
        assert_eq!([FREE_BYTES, FREE_BYTES + 1].map(|bytes| third.charge(0).grow(bytes)), [true, false]);

        minikafka_runtime::sleep_ms(STALLED_MS).await;
        assert!(third.charge(0).grow(FREE_BYTES + 1));
        assert_eq!([first, second, third].map(|own| own.evicted().now_or_never().is_some()), [true, false, false]);
        drop(held);
        assert_eq!(budget.ledger.lock().used, 0);
    }
}
