//! What the tellers were told, and a judge of it that knows nothing of how the cluster works.

use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Transfer {
    pub teller: u32,
    pub number: u64,
}

/// One side of a transfer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Entry {
    pub transfer: Transfer,
    pub amount: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Told {
    Committed,
    /// Also one for which no commit was sent.
    Aborted,
    Unknown,
}

#[derive(Default, Hash)]
pub struct Books {
    pub transfers: BTreeMap<Transfer, Told>,
    /// What readers of committed records have seen, in any topic.
    pub read: BTreeSet<Transfer>,
    /// What a client noticed by itself.
    pub complaints: Vec<String>,
}

/// The committed records at the end, each partition in its order.
#[derive(Clone, Default)]
pub struct Final {
    pub debits: Vec<Entry>,
    pub credits: Vec<Entry>,
    /// Compacted by teller.
    pub latest: Vec<Entry>,
    /// The auditors' copy of the debits and credits.
    pub audited: Vec<Entry>,
}

fn last_by_teller(entries: &[Entry]) -> BTreeMap<u32, Transfer> {
    entries.iter().map(|entry| (entry.transfer.teller, entry.transfer)).collect()
}

impl std::fmt::Display for Books {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let [committed, aborted, unknown] = [Told::Committed, Told::Aborted, Told::Unknown]
            .map(|wanted| self.transfers.values().filter(|told| **told == wanted).count());
        write!(out, "{committed} transfers were committed, {aborted} aborted and {unknown} in doubt")
    }
}

impl Books {
    /// Every broken promise.
    pub fn judge(&self, end: &Final) -> Vec<String> {
        let mut faults = self.complaints.clone();
        let mut ledger = [&end.debits[..], &end.credits].concat();
        let mut amounts = BTreeMap::<Transfer, Vec<i64>>::new();
        for entry in &ledger {
            amounts.entry(entry.transfer).or_default().push(entry.amount);
        }
        for (transfer, amounts) in &amounts {
            if self.transfers.get(transfer).is_none_or(|told| *told == Told::Aborted) {
                faults.push(format!("aborted, yet in the ledger: {transfer:?}"));
            } else if !matches!(amounts[..], [debit, credit] if debit + credit == 0) {
                faults.push(format!("torn: {transfer:?} has the amounts {amounts:?}"));
            }
        }
        let committed = self.transfers.iter().filter(|(_, told)| **told == Told::Committed);
        for (transfer, _) in committed.filter(|(transfer, _)| !amounts.contains_key(transfer)) {
            faults.push(format!("lost: {transfer:?} was committed"));
        }
        let seen = self.read.iter().chain(end.latest.iter().map(|entry| &entry.transfer));
        for transfer in seen.filter(|transfer| !amounts.contains_key(transfer)) {
            faults.push(format!("read, yet never committed: {transfer:?}"));
        }
        let (kept, last) = (last_by_teller(&end.latest), last_by_teller(&end.debits));
        if kept != last {
            faults.push(format!("compacted to {kept:?}, but the last transfers are {last:?}"));
        }
        let mut audited = end.audited.clone();
        audited.sort();
        ledger.sort();
        if audited != ledger {
            let first = audited.iter().zip(&ledger).find(|(copy, entry)| copy != entry);
            faults.push(format!(
                "not copied once: {} copies of {} entries, from {first:?}",
                audited.len(),
                ledger.len()
            ));
        }
        faults
    }
}

#[test]
fn the_judge_finds_each_kind_of_fault() {
    let entry = |number, amount| Entry { transfer: Transfer { teller: 0, number }, amount };
    let ending_with = |numbers: &[u64]| {
        let [debits, credits] =
            [-5, 5].map(|amount| Vec::from_iter(numbers.iter().map(|number| entry(*number, amount))));
        Final { audited: [&debits[..], &credits].concat(), latest: debits.clone(), debits, credits }
    };
    let told = [Told::Committed, Told::Unknown, Told::Aborted, Told::Unknown];
    let transfers = (0..).zip(told).map(|(number, told)| (entry(number, 0).transfer, told)).collect();
    let books = Books { transfers, read: [entry(1, 0).transfer].into(), complaints: Vec::new() };
    let sound = ending_with(&[0, 1]);
    assert_eq!(books.judge(&sound), [""; 0]);
    let cases = [
        (ending_with(&[0, 1, 2]), "aborted"),
        (ending_with(&[0, 1, 1]), "torn"),
        (Final { credits: vec![entry(0, 5)], ..sound.clone() }, "torn"),
        (ending_with(&[1]), "lost"),
        (ending_with(&[0]), "read"),
        (Final { latest: vec![entry(0, -5)], ..sound.clone() }, "compacted"),
        (Final { audited: [&sound.audited[..], &sound.debits].concat(), ..sound.clone() }, "not copied"),
    ];
    for (end, expected) in cases {
        let faults = books.judge(&end);
        assert!(faults.first().is_some_and(|fault| fault.starts_with(expected)), "{expected}: {faults:?}");
    }
}
