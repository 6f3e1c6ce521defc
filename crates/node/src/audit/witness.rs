//! Making the entries of a call that changes something.

use super::watched::look_up;
use crate::call::{Audited, Change};
use crate::caller::Caller;
use crate::context::Context;
use crate::trail::{Trail, entry_of};
use minikafka_inspect::audit::Entry;
use minikafka_types::rpc::{Calls, Response};
use minikafka_types::{Code, Error, Result};
use serde_json::Value;

/// In place of a value that could not be looked up.
const UNKNOWN: &str = "unknown";

pub struct Witness<'a, C> {
    pub context: &'a Context,
    /// With the node's own rights.
    pub calls: C,
    pub caller: &'a Caller,
    pub method: &'static str,
}

/// A caller who hangs up ends its call, but must not escape the trail by that.
struct Unanswered<'a> {
    trail: &'a Trail,
    entries: Vec<Entry>,
    is_routine: bool,
}

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        for entry in self.entries.drain(..) {
            let error = Some("the caller did not wait for the outcome, so it may have been done".into());
            let keep = if self.is_routine { Trail::count } else { Trail::store };
            keep(self.trail, Entry { error, ..entry });
        }
    }
}

/// Leaves out what both have alike.
fn keep_differences(before: &mut Value, after: &mut Value) {
    if let (Value::Object(before), Value::Object(after)) = (before, after) {
        before.retain(|key, value| after.get(key) != Some(value) || after.shift_remove(key).is_none());
    }
}

/// A refusal by a rule of the cluster, as opposed to a mistake or a fault.
fn is_refusal(error: &Error) -> bool {
    use Code::*;
    matches!(
        error.code,
        TopicAuthorizationFailed
            | GroupAuthorizationFailed
            | ClusterAuthorizationFailed
            | SubjectAuthorizationFailed
            | TransactionalIdAuthorizationFailed
            | PolicyViolation
            | TopicDeletionDisabled
    )
}

/// That of the whole call, or of the item at `place`.
fn failure_in(outcome: &Result<Response>, place: usize) -> Option<Error> {
    let error = match outcome {
        Err(error) => return Some(error.clone()),
        Ok(Response::CreateTopics(answer)) => &answer.topics.get(place)?.error,
        Ok(Response::CommitOffsets(answer) | Response::DeleteOffsets(answer) | Response::ResetShareOffsets(answer)) => {
            answer.outcomes.iter().map(|outcome| &outcome.error).find(|error| error.is_some())?
        }
        Ok(_) => return None,
    };
    Error::check(error.clone()).err()
}

impl<C: Calls> Witness<'_, C> {
    async fn look(&self, changes: &[&dyn Change]) -> Vec<Value> {
        let mut seen = Vec::new();
        for change in changes {
            seen.push(look_up(self.context, &self.calls, &change.watched()).await.unwrap_or_else(|_| UNKNOWN.into()));
        }
        seen
    }

    /// Has `serve` make the change that `audited` declares, and answers once that is in the trail.
    pub async fn attend(
        &self,
        audited: Audited<'_>,
        serve: impl Future<Output = Result<Response>>,
    ) -> Result<Response> {
        let trail = &self.context.trail;
        let changes = audited.changes();
        let is_routine = matches!(audited, Audited::Routine(_));
        let watched = if is_routine { &[] } else { &changes[..] };
        let mut before = self.look(watched).await.into_iter();
        let entry_for = |change: &&dyn Change| Entry {
            request: change.asked(),
            ..entry_of(self.caller, change.action(self.method), &change.resource())
        };
        let mut unanswered = Unanswered { trail, entries: changes.iter().map(entry_for).collect(), is_routine };
        let outcome = serve.await;
        let mut after = self.look(if outcome.is_ok() { watched } else { &[] }).await.into_iter();
        let mut done = Vec::new();
        for (place, (change, mut entry)) in changes.iter().zip(std::mem::take(&mut unanswered.entries)).enumerate() {
            let [mut old, mut new] = [before.next(), after.next()].map(Option::unwrap_or_default);
            let is_unchanged = old == new && old != UNKNOWN;
            if let Some(error) = failure_in(&outcome, place) {
                // A call with several items may fail for some.
                let may_be_done = error.outcome_unknown || (outcome.is_ok() && !is_unchanged && !is_refusal(&error));
                let will_be_repeated = error.code.is_retriable();
                entry = Entry { allowed: !is_refusal(&error), error: Some(error.message), ..entry };
                if !may_be_done {
                    if !will_be_repeated {
                        trail.count(entry);
                    }
                    continue;
                }
            }
            if is_routine {
                trail.count(entry);
            } else if !(is_unchanged && change.is_only_a_lookup_if_unchanged()) {
                keep_differences(&mut old, &mut new);
                done.push(Entry { before: old, after: if outcome.is_ok() { new } else { UNKNOWN.into() }, ..entry });
            }
        }
        if !done.is_empty() {
            trail.record(done).await;
        }
        outcome
    }

    pub fn is_needed(&self, audited: &Audited) -> bool {
        !matches!(audited, Audited::No) && self.context.trail.watches(self.caller)
    }
}
