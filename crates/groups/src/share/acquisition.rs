//! What one call of a member does to a queue.

use super::queue::{Lock, Queue, Room, Rules};
use minikafka_types::api::Acknowledgement;
use minikafka_types::internal::{QueueCall, QueueOutcome, QueueWork};
use minikafka_types::{Millis, Result, ensure};

const MAX_MEMBER_ID_BYTES: usize = 256;

fn check_order(acknowledgements: &[Acknowledgement]) -> Result<()> {
    let mut before = -1;
    for Acknowledgement { first_offset, last_offset, .. } in acknowledgements {
        let is_in_order = before < *first_offset && first_offset <= last_offset;
        ensure!(is_in_order, InvalidRequest, "acknowledgements come in the order of their offsets, and do not overlap");
        before = *last_offset;
    }
    Ok(())
}

/// One call, as it goes from queue to queue.
pub struct Acquisition<'a> {
    lock: Lock,
    room: Room,
    rules: &'a Rules,
    now: Millis,
}

impl<'a> Acquisition<'a> {
    pub fn new(call: &QueueCall, rules: &'a Rules, now: Millis) -> Result<Self> {
        let fits = (1..=MAX_MEMBER_ID_BYTES).contains(&call.member_id.len());
        ensure!(fits, InvalidRequest, "a member id has 1 to {MAX_MEMBER_ID_BYTES} bytes");
        let holder = call.member_id.as_str().into();
        let lock = Lock { holder, retry_token: call.retry_token, ends_at: now + rules.lock_ms };
        Ok(Self { lock, room: Room::new(call.max_records), rules, now })
    }

    pub fn work_on(&mut self, queue: &mut Queue, work: &QueueWork) -> QueueOutcome {
        let member = &*self.lock.holder;
        for unsent in &work.unsent {
            queue.give_back(member, unsent.first_offset..unsent.end_offset);
        }
        for void in &work.void {
            queue.finish(void.first_offset..void.end_offset);
        }
        let acknowledged = check_order(&work.acknowledgements)
            .and_then(|()| queue.acknowledge(member, &work.acknowledgements, self.rules, self.now));
        let mut outcome = QueueOutcome { refusal: acknowledged.err().map(Into::into), ..Default::default() };
        if work.fetchable.is_some() {
            queue.undo(&self.lock);
        }
        if work.release_rest {
            queue.release_all_of(member);
        }
        queue.give_up_exhausted(self.rules);
        if let Some(fetchable) = work.fetchable.as_ref().filter(|fetchable| !queue.is_past(fetchable)) {
            queue.rewind(&work.losses);
            queue.trim(fetchable.start_offset);
            outcome.deliveries = queue.take(&self.lock, fetchable, &mut self.room, self.rules);
            outcome.has_more = queue.has_more(fetchable, self.rules);
            queue.is_followed &= outcome.deliveries.is_empty();
        }
        outcome
    }
}
