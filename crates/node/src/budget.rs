//! Bounds the bytes that all clients together keep in memory, by sending or reading them slowly.

use minikafka_runtime::{now_ms, within};
use minikafka_types::Millis;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use tokio::sync::Notify;

/// A connection may always hold this much, so heartbeats and small requests never meet the limit.
pub const FREE_BYTES: usize = 64 << 10;
/// When the budget is used up, whoever has held a part of it for this long loses it.
const STALLED_MS: Millis = 3000;

pub struct Budget {
    limit: usize,
    ledger: Mutex<Ledger>,
    released: Notify,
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
        Arc::new(Self { limit, ledger: Mutex::default(), released: Notify::new() })
    }

    pub fn account(self: &Arc<Self>) -> Arc<Account> {
        Arc::new(Account { budget: self.clone(), held: AtomicUsize::new(0), evicted: Notify::new() })
    }

    /// Returns once there is room, which is never later than the oldest holder's eviction.
    pub async fn room(&self) {
        loop {
            let released = self.released.notified();
            if self.make_room() {
                return;
            }
            let oldest = self.ledger.lock().entries.first_key_value().map_or(0, |(_, oldest)| oldest.since);
            within((oldest + STALLED_MS).saturating_sub(now_ms()) + 1, released).await;
        }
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

    /// A charge for bytes that are yet to be taken. A large one waits for room, for as long as its caller lets it.
    pub async fn reserve(self: &Arc<Self>, bytes: usize) -> Charge {
        if bytes > FREE_BYTES {
            self.budget.room().await;
        }
        self.charge(bytes)
    }

    /// Returns when the connection has to be closed.
    pub async fn evicted(&self) {
        self.evicted.notified().await
    }
}

impl Charge {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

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
            let budget = &self.account.budget;
            let ledger = &mut *budget.ledger.lock();
            ledger.used -= ledger.entries.remove(&ticket).map_or(0, |entry| entry.bytes);
            budget.released.notify_waiters();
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
