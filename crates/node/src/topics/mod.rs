//! Creating many topics: some thousand partitions to a commit, each made by the brokers before the next is begun.

use super::{Caller, MAX_WAIT_MS};
use crate::Node;
use minikafka_runtime::{now_ms, within};
use minikafka_types::api::{CreateTopicRequest, CreateTopicsRequest, CreateTopicsResponse, TopicOutcome};
use minikafka_types::rpc::Call;
use minikafka_types::{Code, Result, error};
use std::collections::VecDeque;

/// Brokers take on no other metadata, a failover included, while they make these.
const PARTITIONS_AT_ONCE: usize = 2000;

struct Pending {
    /// In the request.
    place: usize,
    topic: CreateTopicRequest,
}

impl Node {
    pub(super) async fn create_topics(&self, caller: &Caller, request: CreateTopicsRequest) -> CreateTopicsResponse {
        let timeout_ms = if request.timeout_ms == 0 { MAX_WAIT_MS } else { request.timeout_ms.into() };
        let deadline = now_ms() + timeout_ms;
        let late = error!(TimedOut, "it was not made within the request's timeout of {timeout_ms} ms");
        let mut outcomes = vec![TopicOutcome::from(Err(late)); request.topics.len()];
        let mut pending = VecDeque::new();
        for (place, topic) in request.topics.into_iter().enumerate() {
            let admit =
                |()| self.admit_mutation(caller, if topic.validate_only { 0 } else { self.partitions_asked(&topic) });
            match self.permit_creation(caller, &topic.name).and_then(admit) {
                Ok(()) => pending.push_back(Pending { place, topic }),
                Err(refusal) => outcomes[place] = Err(refusal).into(),
            }
        }
        while !pending.is_empty() && now_ms() < deadline {
            let count = self.count_that_go_together(&pending);
            let (places, topics): (Vec<_>, Vec<_>) = pending.drain(..count).map(|one| (one.place, one.topic)).unzip();
            let Some(answer) = within(deadline.saturating_sub(now_ms()), self.create_together(caller, topics)).await
            else {
                break;
            };
            match answer {
                Ok(made) => {
                    for (place, made) in places.into_iter().zip(made) {
                        outcomes[place] = made;
                    }
                }
                // The rest would wait for the same trouble.
                Err(error) => {
                    for place in places.into_iter().chain(pending.drain(..).map(|one| one.place)) {
                        outcomes[place] = Err(error.clone()).into();
                    }
                }
            }
        }
        CreateTopicsResponse { topics: outcomes }
    }

    fn count_that_go_together(&self, pending: &VecDeque<Pending>) -> usize {
        let mut partitions = 0;
        let fitting = pending.iter().take_while(|Pending { topic, .. }| {
            partitions += self.partitions_asked(topic);
            partitions <= PARTITIONS_AT_ONCE
        });
        fitting.count().max(1)
    }

    async fn create_together(&self, caller: &Caller, topics: Vec<CreateTopicRequest>) -> Result<Vec<TopicOutcome>> {
        let together = CreateTopicsRequest { topics: topics.clone(), timeout_ms: 0 };
        match self.administer(caller, together.into()).await {
            // The controller runs an older release.
            Err(error) if error.code == Code::UnsupportedVersion => {}
            answer => return Ok(CreateTopicsRequest::unwrap(answer?)?.topics),
        }
        let mut outcomes = Vec::new();
        for topic in topics {
            outcomes.push(self.administer(caller, topic.into()).await.and_then(CreateTopicRequest::unwrap).into());
        }
        Ok(outcomes)
    }
}
