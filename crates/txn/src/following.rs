//! Transactional ids that a mirror brings. Flink commits its last transaction again when it restores a savepoint.
//!
//! The source's producer ids are not this cluster's to give, so such a producer can only be told how its transaction ended.

use crate::{Coordinator, Now, check_id};
use minikafka_types::Result;
use minikafka_types::api::TransactionState::{CompleteAbort, CompleteCommit};
use minikafka_types::internal::{FinishedTransaction, ProducerIdAndEpoch, StoredTransaction};
use minikafka_types::transaction::Protocol;

impl Coordinator {
    /// Absent also for an id that is only known from a mirror.
    pub(crate) fn own(&self, id: &str) -> Option<&StoredTransaction> {
        self.by_id.get(id).filter(|known| !known.followed)
    }

    pub(crate) fn ended_at_source(
        &self,
        id: &str,
        producer: ProducerIdAndEpoch,
        protocol: Protocol,
    ) -> Option<&StoredTransaction> {
        // In the second protocol, the end has raised the epoch.
        let epoch = producer.epoch.saturating_add((protocol == Protocol::Second).into());
        self.by_id.get(id).filter(|known| known.followed && known.producer == ProducerIdAndEpoch { epoch, ..producer })
    }

    /// An id that a producer has taken here stays as it is.
    pub fn follow(&mut self, mirror: &str, finished: &FinishedTransaction, now: Now) -> Result<()> {
        let id = &finished.transactional_id;
        check_id(id)?;
        let producer = ProducerIdAndEpoch { id: finished.producer_id, epoch: finished.producer_epoch };
        let state = if finished.is_committed { CompleteCommit } else { CompleteAbort };
        let owner = format!("Mirror:{mirror}");
        match self.by_id.get(id) {
            Some(known) if !known.followed || (known.producer == producer && known.state == state) => return Ok(()),
            Some(_) => {}
            // It pushes none out, or each round would bring back what the last one had dropped.
            None => self.check_room_for(&owner)?,
        }
        self.store(id, StoredTransaction { producer, state, owner, followed: true, ..Default::default() }, now);
        Ok(())
    }
}

#[test]
fn a_producer_of_the_source_can_repeat_its_end_and_nothing_else() {
    use crate::Progress::{Done, NeedsProducerId};
    use minikafka_types::transaction::Outcome::{Abort, Commit};
    let now = Now::default();
    let at = |epoch| ProducerIdAndEpoch { id: 7, epoch };
    let finished =
        FinishedTransaction { transactional_id: "flink".into(), producer_id: 7, producer_epoch: 3, is_committed: true };
    let mut coordinator = Coordinator::default();
    coordinator.follow("old", &finished, now).unwrap();

    assert_eq!(coordinator.end("flink", at(3), Commit, Protocol::First, now), Ok(Done(at(3))));
    assert_eq!(coordinator.end("flink", at(2), Commit, Protocol::Second, now), Ok(Done(at(3))));
    for (epoch, outcome, protocol) in
        [(3, Abort, Protocol::First), (2, Commit, Protocol::First), (3, Abort, Protocol::Second)]
    {
        assert!(coordinator.end("flink", at(epoch), outcome, protocol, now).is_err());
    }
    let write =
        minikafka_types::internal::Enlist { transactional_id: "flink".into(), producer: at(3), ..Default::default() };
    assert!(coordinator.enlist(&write, now).is_err());

    assert_eq!(coordinator.init("flink", "User:a", 1000, Some(at(3)), now), Ok(NeedsProducerId));
    coordinator.give_producer_id(50);
    coordinator.init("flink", "User:a", 1000, None, now).unwrap();
    coordinator.follow("old", &finished, now).unwrap();
    assert_eq!(coordinator.own("flink").unwrap().producer.id, 50);
}
