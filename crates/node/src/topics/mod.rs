//! Creating many topics: some thousand partitions to a commit, each made by the brokers before the next is begun.

mod calls;
mod metadata;

use crate::access::Authorizer;
use crate::call::MAX_WAIT_MS;
use crate::caller::Caller;
use crate::context::Context;
use crate::controller::Admin;
use crate::forwarding::Forwarder;
use crate::quotas::Quotas;
use minikafka_runtime::{now_ms, within};
use minikafka_types::api::{CreateTopicRequest, CreateTopicsRequest, CreateTopicsResponse, TopicOutcome};
use minikafka_types::rpc::Call;
use minikafka_types::{Result, error};
use std::collections::VecDeque;
use std::sync::Arc;

/// Brokers take on no other metadata, a failover included, while they make these.
const PARTITIONS_AT_ONCE: usize = 2000;

struct Pending {
    /// In the request.
    place: usize,
    topic: CreateTopicRequest,
}

#[derive(Clone)]
pub struct Topics {
    pub(crate) context: Arc<Context>,
    pub(crate) authorizer: Authorizer,
    pub(crate) forwarder: Forwarder,
    pub(crate) quotas: Arc<Quotas>,
    pub(crate) admin: Admin,
}

impl Topics {
    pub(crate) async fn create_topics(&self, caller: &Caller, request: CreateTopicsRequest) -> CreateTopicsResponse {
        let timeout_ms = if request.timeout_ms == 0 { MAX_WAIT_MS } else { request.timeout_ms.into() };
        let deadline = now_ms() + timeout_ms;
        let late = error!(TimedOut, "it was not made within the request's timeout of {timeout_ms} ms");
        let mut outcomes = vec![TopicOutcome::from(Err(late)); request.topics.len()];
        let mut pending = VecDeque::new();
        for (place, topic) in request.topics.into_iter().enumerate() {
            let admit = |()| {
                self.quotas
                    .admit_mutation(caller, if topic.validate_only { 0 } else { self.quotas.partitions_asked(&topic) })
            };
            match self.authorizer.permit_creation(caller, &topic.name).and_then(admit) {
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
            partitions += self.quotas.partitions_asked(topic);
            partitions <= PARTITIONS_AT_ONCE
        });
        fitting.count().max(1)
    }

    async fn create_together(&self, caller: &Caller, topics: Vec<CreateTopicRequest>) -> Result<Vec<TopicOutcome>> {
        if caller.forwarded {
            return self.admin.create_topics(&topics).await;
        }
        let together = CreateTopicsRequest { topics, timeout_ms: 0 };
        Ok(CreateTopicsRequest::unwrap(self.forwarder.ask_controller(caller, together.into()).await?)?.topics)
    }
}
