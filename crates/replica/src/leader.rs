//! A leader's view of its followers, for one leader epoch.

use crate::LogView;
use crate::cursor::{Carrying, Cursor, Sending, Stream, Traffic};
use minikafka_types::internal::*;
use minikafka_types::when_broken;
use minikafka_types::{BrokerEpoch, Millis, NodeId, Offset};

pub struct Leader {
    id: NodeId,
    /// As the controller last confirmed it.
    state: Partition,
    min_isr: usize,
    /// The end of the log when this epoch began.
    epoch_start: Offset,
    followers: Vec<FollowerState>,
    cursors: Vec<Cursor>,
    /// Sent or about to be. Only a new partition epoch ends it, since a lost answer proves nothing.
    pending: Option<IsrChange>,
}

/// How far one follower has come.
struct FollowerState {
    id: NodeId,
    broker_epoch: BrokerEpoch,
    position: Option<ReplicaPosition>,
    behind: Option<Behind>,
}

/// An end of the log that a follower has not reached, and since when.
#[derive(Clone, Copy)]
struct Behind {
    end: Offset,
    since: Millis,
}

/// What a follower's position calls for.
#[derive(Debug, Default, PartialEq)]
pub struct PositionEffects {
    /// The stream has something to send.
    pub send: bool,
    /// The position counts, so the high watermark may move.
    pub advance: bool,
    /// The follower may be fit for the ISR.
    pub review: bool,
}

impl FollowerState {
    fn is_behind_for(&self, span: Millis, now: Millis) -> bool {
        self.behind.is_some_and(|behind| now >= behind.since + span)
    }

    fn safe_offset(&self) -> Offset {
        self.position.map_or(Offset::NONE, |position| position.safe_offset)
    }
}

/// What a leader knows of a follower's broker, whatever the partition.
#[derive(Clone, Copy, Default)]
pub struct Peer {
    /// Absent while it is fenced.
    pub live_epoch: Option<BrokerEpoch>,
    /// It answers, and has room for records. If it is behind, it is only slow.
    pub is_copying: bool,
    /// Its disk was full when it last asked for records.
    pub is_full: bool,
}

impl Leader {
    pub fn new(id: NodeId, state: &Partition, min_isr: usize, log_end: Offset, now: Millis) -> Self {
        let others = state.replicas.len().saturating_sub(1);
        let mut leader = Self {
            id,
            state: state.clone(),
            min_isr,
            epoch_start: log_end,
            followers: Vec::with_capacity(others),
            cursors: Vec::with_capacity(others),
            pending: None,
        };
        leader.update(state, min_isr, log_end, now);
        leader
    }

    /// Takes in a confirmed state of the same leader epoch.
    pub fn update(&mut self, state: &Partition, min_isr: usize, log_end: Offset, now: Millis) {
        self.pending.take_if(|pending| pending.partition_epoch != state.partition_epoch);
        self.followers.retain(|follower| state.replicas.contains(&follower.id));
        for &id in state.replicas.iter().filter(|id| **id != self.id) {
            match self.followers.iter_mut().find(|follower| follower.id == id) {
                None => self.followers.push(FollowerState {
                    id,
                    broker_epoch: BrokerEpoch::default(),
                    position: None,
                    behind: Some(Behind { end: log_end, since: now }),
                }),
                Some(outsider) if !self.state.isr.contains(&id) => {
                    outsider.behind = outsider.behind.map(|_| Behind { end: log_end, since: now })
                }
                Some(_) => {}
            }
        }
        self.state = state.clone();
        self.min_isr = min_isr;
    }

    pub fn on_append(&mut self, log_end: Offset, now: Millis) {
        for follower in &mut self.followers {
            follower.behind.get_or_insert(Behind { end: log_end, since: now });
        }
    }

    /// Absent if the position is not meant for this leader.
    pub fn on_position(
        &mut self,
        stream: Stream,
        position: ReplicaPosition,
        log: &LogView,
        now: Millis,
    ) -> Option<PositionEffects> {
        let mut is_current = position.leader_epoch == self.state.leader_epoch;
        when_broken!(CheckLeaderEpoch => is_current = true);
        if !is_current || !self.state.replicas.contains(&stream.follower) {
            return None;
        }
        let mut effects = PositionEffects::default();
        if position.restart {
            self.close_stream(stream);
            self.cursors.push(Cursor::after_check(stream, &position, log));
            effects.send = true;
        }
        if self.cursors.iter().any(|cursor| cursor.stream == stream && cursor.confirms(&position)) {
            self.on_progress(stream.follower, stream.broker_epoch, position, log.end, now);
            effects.advance = true;
            effects.review = !self.is_in_sync(stream.follower) && position.safe_offset >= log.marks.high_watermark;
        }
        Some(effects)
    }

    pub fn next_send(&mut self, stream: Stream, log: &LogView, carrying: Carrying) -> Sending {
        let traffic = if self.is_newcomer(stream.follower) { Traffic::Move } else { Traffic::Replication };
        let cursor = self.cursors.iter_mut().find(|cursor| cursor.stream == stream);
        cursor.map_or(Sending::Nothing, |cursor| cursor.next_send(&self.state, log, traffic, carrying))
    }

    /// Notes that everything before `end` is on its way.
    pub fn on_sent(&mut self, stream: Stream, end: Offset) {
        if let Some(cursor) = self.cursors.iter_mut().find(|cursor| cursor.stream == stream) {
            cursor.on_sent(end);
        }
    }

    pub fn close_stream(&mut self, stream: Stream) {
        self.cursors.retain(|cursor| cursor.stream != stream);
    }

    /// `position` must come from a log that was found to match the leader's.
    fn on_progress(
        &mut self,
        id: NodeId,
        broker_epoch: BrokerEpoch,
        position: ReplicaPosition,
        log_end: Offset,
        now: Millis,
    ) {
        let Some(follower) = self.followers.iter_mut().find(|follower| follower.id == id) else { return };
        if broker_epoch >= follower.broker_epoch {
            follower.broker_epoch = broker_epoch;
            follower.position = Some(position);
            if position.safe_offset >= log_end {
                follower.behind = None;
            } else if follower.behind.is_none_or(|behind| position.safe_offset >= behind.end) {
                follower.behind = Some(Behind { end: log_end, since: now });
            }
        }
    }

    pub fn has_min_isr(&self) -> bool {
        when_broken!(RequireMinIsr => return true);
        self.state.isr.len() >= self.min_isr
    }

    /// The followers that the controller may count as in sync.
    fn counted(&self) -> impl Iterator<Item = &FollowerState> {
        self.followers.iter().filter(|follower| {
            let proposed =
                self.pending.as_ref().map(|pending| pending.isr.iter().any(|member| member.id == follower.id));
            let is_member = self.state.isr.contains(&follower.id);
            when_broken!(WaitForPendingIsr => return proposed.unwrap_or(is_member));
            is_member || proposed == Some(true)
        })
    }

    /// The offset up to which everything is now committed, given how far the leader's own log is safe.
    pub fn committed(&self, own_safe_offset: Offset) -> Option<Offset> {
        when_broken!(AckAfterReplication => return self.has_min_isr().then_some(own_safe_offset));
        self.has_min_isr().then(|| self.counted().map(FollowerState::safe_offset).fold(own_safe_offset, Offset::min))
    }

    /// Earlier leaders may have acknowledged anything before this.
    pub fn epoch_start(&self) -> Offset {
        self.epoch_start
    }

    /// Whether `high_watermark` is known to be no lower than any that an earlier leader showed.
    pub fn can_show(&self, high_watermark: Offset) -> bool {
        when_broken!(HideTrailingWatermark => return true);
        high_watermark >= self.epoch_start
    }

    /// Whether every follower in sync has moved its start up to `offset`.
    pub fn all_start_at(&self, offset: Offset) -> bool {
        self.counted().all(|follower| follower.position.is_some_and(|position| position.start_offset >= offset))
    }

    /// How far every replica, in sync or not, is known to be compacted.
    pub fn all_compacted_to(&self, own: Offset) -> Offset {
        let of_follower = |follower: &FollowerState| follower.position.map_or(Offset::ZERO, |at| at.compacted_to);
        self.followers.iter().map(of_follower).fold(own, Offset::min)
    }

    pub fn worst_lag(&self, log_end: Offset) -> i64 {
        self.followers.iter().map(|follower| log_end - follower.safe_offset().max(Offset::ZERO)).max().unwrap_or(0)
    }

    fn is_in_sync(&self, id: NodeId) -> bool {
        self.counted().any(|follower| follower.id == id)
    }

    /// Whether a follower that is copied to belongs to a move, and not to the partition's present replicas.
    fn is_newcomer(&self, id: NodeId) -> bool {
        !self.state.origin.is_empty() && !self.state.origin.contains(&id) && !self.is_in_sync(id)
    }

    /// Whether a follower outside the ISR has been heard from under the current state.
    pub fn has_candidate(&self) -> bool {
        let current = |position: ReplicaPosition| position.partition_epoch == self.state.partition_epoch;
        self.followers
            .iter()
            .any(|follower| !self.state.isr.contains(&follower.id) && follower.position.is_some_and(current))
    }

    /// Whether time alone can bring about a proposal.
    pub fn needs_review(&self) -> bool {
        self.pending.is_some() || self.counted().any(|follower| follower.behind.is_some())
    }

    /// The followers in sync that have been behind for `span` or longer.
    pub fn behind_for(&self, span: Millis, now: Millis) -> impl Iterator<Item = NodeId> {
        self.in_sync().filter(move |follower| follower.is_behind_for(span, now)).map(|follower| follower.id)
    }

    fn in_sync(&self) -> impl Iterator<Item = &FollowerState> {
        self.followers.iter().filter(|follower| self.state.isr.contains(&follower.id))
    }

    fn may_join(&self, follower: &FollowerState, high_watermark: Offset, peer: Peer) -> bool {
        let mut floor = high_watermark.max(self.epoch_start);
        when_broken!(JoinAtEpochStart => floor = high_watermark);
        let current = follower.position.is_some_and(|position| position.partition_epoch == self.state.partition_epoch);
        // With a full disk it would hold up the next write, unless the minimum lets none through anyway.
        let is_of_use = !peer.is_full || self.state.isr.len() < self.min_isr;
        current && is_of_use && follower.safe_offset() >= floor && peer.live_epoch == Some(follower.broker_epoch)
    }

    /// The followers that should be in the ISR.
    fn wanted(
        &self,
        high_watermark: Offset,
        max_lag: Millis,
        now: Millis,
        peer: impl Fn(NodeId) -> Peer,
    ) -> Vec<NodeId> {
        // One that is dropped for being slow may still be at the high watermark, and must not come straight back.
        let belongs = |follower: &&FollowerState| {
            let is_member = self.state.isr.contains(&follower.id);
            !follower.is_behind_for(max_lag, now)
                && (is_member || self.may_join(follower, high_watermark, peer(follower.id)))
        };
        let mut wanted: Vec<NodeId> = self.followers.iter().filter(belongs).map(|follower| follower.id).collect();

        // Dropping a slow follower that the minimum needs would commit nothing sooner. And the controller takes that,
        // like the loss of all of several followers at once, for a sign that the leader is cut off.
        let needed = self.min_isr.saturating_sub(1).max(usize::from(self.state.isr.len() > 2));
        let is_slow = |follower: &&FollowerState| follower.is_behind_for(max_lag, now) && peer(follower.id).is_copying;
        let mut slow: Vec<&FollowerState> = self.in_sync().filter(is_slow).collect();
        slow.sort_by_key(|follower| follower.safe_offset());
        when_broken!(KeepSlowFollowers => slow.clear());
        while wanted.len() < needed
            && let Some(furthest) = slow.pop()
        {
            wanted.push(furthest.id);
        }
        wanted
    }

    /// The change to ask the controller for.
    pub fn propose(
        &mut self,
        high_watermark: Offset,
        max_lag: Millis,
        now: Millis,
        peer: impl Fn(NodeId) -> Peer,
    ) -> Option<&IsrChange> {
        if self.pending.is_none() {
            let wanted = self.wanted(high_watermark, max_lag, now, &peer);
            let is_placed =
                |follower: &FollowerState| wanted.contains(&follower.id) == self.state.isr.contains(&follower.id);
            if self.followers.iter().all(is_placed) {
                return None;
            }
            let members = wanted.into_iter().chain([self.id]);
            let isr =
                members.map(|id| IsrMember { id, broker_epoch: peer(id).live_epoch.unwrap_or_default() }).collect();
            let Partition { leader_epoch, partition_epoch, .. } = self.state;
            self.pending = Some(IsrChange { key: self.state.key(), leader_epoch, partition_epoch, isr });
        }
        self.pending.as_ref()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use minikafka_types::guards::{Guard, proven_by};

    /// Broker 1 takes over at offset 10.
    fn leader(isr: &[i32]) -> Leader {
        Leader::new(
            NodeId(1),
            &Partition { replicas: NodeId::all(&[1, 2, 3]), isr: NodeId::all(isr), ..Default::default() },
            2,
            Offset(10),
            0,
        )
    }

    fn reach(leader: &mut Leader, id: i32, safe_offset: i64, log_end: i64) {
        leader.on_progress(
            NodeId(id),
            BrokerEpoch(1),
            ReplicaPosition { safe_offset: Offset(safe_offset), ..Default::default() },
            Offset(log_end),
            0,
        );
    }

    fn proposed(leader: &mut Leader, high_watermark: i64, now: Millis) -> Option<Vec<i32>> {
        leader
            .propose(Offset(high_watermark), 1000, now, |_| Peer {
                live_epoch: Some(BrokerEpoch(1)),
                is_copying: true,
                is_full: false,
            })
            .map(|change| change.isr.iter().map(|member| member.id.0).collect())
    }

    #[test]
    fn nothing_is_committed_before_every_member_has_it() {
        proven_by(Guard::AckAfterReplication, "left: Some(20)", || {
            let mut leader = leader(&[1, 2]);
            reach(&mut leader, 2, 12, 20);
            assert_eq!(leader.committed(Offset(20)), Some(Offset(12)));
        });
    }

    #[test]
    fn nothing_is_committed_below_the_minimum_isr() {
        proven_by(Guard::RequireMinIsr, "left: Some(20)", || assert_eq!(leader(&[1]).committed(Offset(20)), None));
    }

    #[test]
    fn r4_a_follower_holds_the_watermark_until_its_removal_is_confirmed() {
        proven_by(Guard::WaitForPendingIsr, "left: Some(20)", || {
            let mut leader = leader(&[1, 2, 3]);
            reach(&mut leader, 2, 20, 20);
            reach(&mut leader, 3, 12, 20);
            assert_eq!(proposed(&mut leader, 12, 1000), Some(vec![2, 1]));
            assert_eq!(leader.committed(Offset(20)), Some(Offset(12)));
            leader.update(
                &Partition { isr: NodeId::all(&[1, 2]), partition_epoch: 1, ..leader.state.clone() },
                2,
                Offset(20),
                0,
            );
            assert_eq!(leader.committed(Offset(20)), Some(Offset(20)));
        });
    }

    #[test]
    fn r4_a_follower_holds_the_watermark_as_soon_as_its_return_is_proposed() {
        let mut leader = leader(&[1, 2]);
        reach(&mut leader, 2, 10, 10);
        reach(&mut leader, 3, 10, 10);
        assert_eq!(proposed(&mut leader, 10, 0), Some(vec![2, 3, 1]));
        reach(&mut leader, 2, 20, 20);
        assert_eq!(leader.committed(Offset(20)), Some(Offset(10)));
    }

    #[test]
    fn r7_a_trailing_watermark_is_not_shown() {
        proven_by(Guard::HideTrailingWatermark, "left: [true, true]", || {
            assert_eq!([9, 10].map(|mark| leader(&[1, 2]).can_show(Offset(mark))), [false, true])
        });
    }

    #[test]
    fn r8_a_follower_joins_only_at_the_start_of_the_epoch() {
        proven_by(Guard::JoinAtEpochStart, "left: Some([2, 3, 1])", || {
            let mut leader = leader(&[1, 2]);
            reach(&mut leader, 3, 8, 10);
            assert_eq!(proposed(&mut leader, 5, 0), None);
            reach(&mut leader, 3, 10, 10);
            assert!(proposed(&mut leader, 5, 0).is_some());
        });
    }

    #[test]
    fn r14_of_two_slow_followers_the_one_that_the_minimum_needs_stays() {
        proven_by(Guard::KeepSlowFollowers, "left: Some([1])", || {
            let mut leader = leader(&[1, 2, 3]);
            reach(&mut leader, 2, 12, 90);
            reach(&mut leader, 3, 14, 90);
            assert_eq!(proposed(&mut leader, 12, 1000), Some(vec![3, 1]));
        });
    }

    #[test]
    fn an_idle_partition_needs_no_attention() {
        let mut leader = leader(&[1, 2, 3]);
        reach(&mut leader, 2, 10, 10);
        reach(&mut leader, 3, 10, 10);
        assert!(!leader.needs_review());
        assert_eq!(proposed(&mut leader, 10, 1_000_000), None);
    }
}
