//! The node's API. Front ends translate to and from it, and hold no rule of their own.

#[path = "../access/mod.rs"]
mod access;
#[path = "../cluster.rs"]
mod cluster;
#[path = "../coordinator/locator.rs"]
mod coordinators;
#[path = "../topics/mod.rs"]
mod create_topics;
#[path = "../transactions/enlisting.rs"]
mod enlisting;
#[path = "../fetch/mod.rs"]
mod fetch;
#[path = "../fetch/sessions.rs"]
mod fetch_sessions;
#[path = "../groups/mod.rs"]
mod groups;
#[path = "../log_levels.rs"]
mod log_levels;
#[path = "../mirrors/admin.rs"]
mod mirrors;
#[path = "../transactions/open.rs"]
mod open_transactions;
#[path = "../produce.rs"]
mod produce;
#[path = "../quotas/mod.rs"]
mod quotas;
#[path = "../fetch/reading.rs"]
mod reading;
#[path = "../settings.rs"]
mod settings;
#[path = "../shares/mod.rs"]
mod share;
#[path = "../groups/streams.rs"]
mod streams;
#[path = "../transactions/mod.rs"]
mod transactions;
#[path = "../access/visibility.rs"]
mod visibility;

pub use coordinators::Coordination;
pub use enlisting::Named;
pub use fetch_sessions::{FetchSessions, Naming, SessionAnswer, SessionRequest};
pub use groups::{fresh_member_id, whole_name_pattern};
pub use log_levels::LogLevels;
pub use open_transactions::watch as watch_transactions;
pub use produce::PendingProduce;
pub use reading::{Source, Terms, TopicRef, Wanted};
pub use share::{Errand, ShareAnswer, ShareRequest, ShareSessions, Shared, deliver_dead_letters};

use crate::broker::Replica;
use crate::{Node, budget::FREE_BYTES, peers::unexpected};
use futures::future::BoxFuture;
use minikafka_metadata::{Image, quotas::Allowance};
use minikafka_runtime::{now_ms, within};
use minikafka_types::api::*;
use minikafka_types::internal::{Forwarded, ForwardedAnswer, peer_request::Body, peer_response::Body as Answer};
use minikafka_types::rpc::{Call, Calls, Request, Response};
use minikafka_types::{Millis, NodeId, Result, ensure, error};
use std::sync::{Arc, OnceLock, atomic::AtomicU64};

/// No call waits longer than this, whatever it asks for.
const MAX_WAIT_MS: Millis = 60_000;
const DEFAULT_WAIT_MS: Millis = 30_000;
const MAX_CLIENT_ID_BYTES: usize = 128;

/// Who is asking.
#[derive(Clone, Debug, Default)]
pub struct Caller {
    pub principal: String,
    /// A token or a certificate has named it, and no password.
    pub is_vouched_for: bool,
    pub host: String,
    /// The listener that it came in on.
    pub listener: String,
    /// What its connection first called itself.
    pub client_id: OnceLock<String>,
    /// Another node took the call first, so it goes no further.
    pub forwarded: bool,
    /// It finds coordinators by itself, and wants to be told when it has the wrong one.
    pub routes_itself: bool,
    /// Of its connection, if it sends batches as Kafka's producers do.
    pub pipeline: Option<Arc<parking_lot::Mutex<minikafka_replica::Pipeline>>>,
    /// When the quotas that its connection has overspent are paid off.
    pub throttled_until: Arc<AtomicU64>,
}

impl Caller {
    /// The node, acting for itself.
    pub fn node() -> Self {
        Self { principal: access::NODE.into(), ..Self::default() }
    }

    pub fn introduce(&self, client_id: &str) {
        self.client_id.get_or_init(|| client_id[..client_id.floor_char_boundary(MAX_CLIENT_ID_BYTES)].into());
    }

    pub fn client_id(&self) -> &str {
        self.client_id.get().map_or("", String::as_str)
    }
}

/// A node's API as one caller may use it.
#[derive(Clone, Copy)]
pub struct OnBehalf<'a> {
    pub node: &'a Node,
    pub caller: &'a Caller,
}

impl Calls for OnBehalf<'_> {
    fn call<C: Call>(&self, request: C) -> BoxFuture<'_, Result<C::Response>> {
        let answer = self.node.dispatch_boxed(self.caller, request.into());
        Box::pin(async { C::unwrap(answer.await?) })
    }
}

impl Node {
    pub fn on_behalf_of<'a>(&'a self, caller: &'a Caller) -> OnBehalf<'a> {
        OnBehalf { node: self, caller }
    }

    /// So that the whole API is neither compiled again in each crate that calls it, nor part of each caller's future.
    #[inline(never)]
    fn dispatch_boxed<'a>(&'a self, caller: &'a Caller, request: Request) -> BoxFuture<'a, Result<Response>> {
        Box::pin(self.dispatch(caller, request))
    }

    /// Refuses a client that has been talking to another cluster.
    pub fn check_cluster(&self, expected: &str) -> Result<()> {
        let id = self.config().id;
        let ours = self.context.directory.cluster_id();
        ensure!(
            ours.is_empty() || ours == expected,
            InconsistentClusterId,
            "node {id} belongs to cluster {ours:?}, but this client began with cluster {expected:?}"
        );
        Ok(())
    }

    pub async fn call<C: Call>(&self, caller: &Caller, request: C) -> Result<C::Response> {
        C::unwrap(self.dispatch_boxed(caller, request.into()).await?)
    }

    pub async fn dispatch(&self, caller: &Caller, request: Request) -> Result<Response> {
        // Kafka's front end meters whole requests, which may be many calls.
        if caller.routes_itself || self.context.applied.borrow().quotas.is_empty() {
            return self.answer_and_count(caller, request).await;
        }
        let allowance = quotas::allowance_of(&request);
        for allowance in allowance.into_iter().chain([Allowance::RequestTime]) {
            self.await_credit(caller, allowance).await;
        }
        let response = self.timed(caller, Box::pin(self.answer_and_count(caller, request))).await?;
        if allowance == Some(Allowance::FetchedBytes) {
            self.charge(caller, Allowance::FetchedBytes, response.encoded_len() as f64);
        }
        Ok(response)
    }

    async fn answer_and_count(&self, caller: &Caller, request: Request) -> Result<Response> {
        let method = request.method();
        let began = tokio::time::Instant::now();
        let outcome = if may_answer_at_length(&request) {
            self.answer_within_budget(caller, request).await
        } else {
            self.answer(caller, request).await
        };
        // Writes count themselves, since most do not come this way.
        if method != "Produce" {
            self.context.metrics.answered(method, began, &outcome);
        }
        outcome
    }

    /// While the budget for answers is used up, a large one is dropped and made again later.
    async fn answer_within_budget(&self, caller: &Caller, request: Request) -> Result<Response> {
        let budget = self.answer_budget();
        let deadline = now_ms() + DEFAULT_WAIT_MS;
        loop {
            let response = Box::pin(self.answer(caller, request.clone())).await?;
            if budget.make_room() || response.encoded_len() <= FREE_BYTES {
                return Ok(response);
            }
            drop(response);
            let has_room = now_ms() < deadline && within(DEFAULT_WAIT_MS, budget.room()).await.is_some();
            ensure!(has_room, Overloaded, "queued.max.response.bytes is reached; try again");
        }
    }

    async fn answer(&self, caller: &Caller, request: Request) -> Result<Response> {
        self.permit(caller, &request)?;
        self.admit_change(caller, &request)?;
        if let Some(group) = groups::group_of(&request).cloned() {
            return Box::pin(self.coordinate(caller, group, request)).await;
        }
        if let Some(id) = transactions::transactional_id_of(&request).map(String::from) {
            return Box::pin(self.coordinate_transaction(caller, &id, request)).await;
        }
        Ok(match request {
            Request::ListTransactions(request) => {
                Response::ListTransactions(Box::pin(self.list_transactions(caller, request)).await?)
            }
            Request::DescribeProducers(request) => {
                Response::DescribeProducers(Box::pin(self.describe_producers(caller, request)).await?)
            }
            Request::AbortInPartition(request) => {
                Response::AbortInPartition(Box::pin(self.abort_in_partition(caller, request)).await?)
            }
            Request::ListGroups(request) => Response::ListGroups(Box::pin(self.list_groups(caller, request)).await?),
            Request::DescribeSettings(request) => Response::DescribeSettings(self.describe_settings(&request)?),
            Request::Produce(request) => Response::Produce(self.begin_produce(caller, request).await?.finish().await?),
            Request::Fetch(request) => Response::Fetch(self.fetch(caller, request).await?),
            Request::FetchBatches(request) => Response::FetchBatches(self.fetch_batches(caller, request).await),
            Request::ShareFetch(request) => Response::ShareFetch(Box::pin(self.share_fetch(caller, request)).await?),
            Request::ShareAcknowledge(request) => {
                Response::ShareAcknowledge(Box::pin(self.share_acknowledge(caller, request)).await?)
            }
            Request::ListUsers(_) => Response::ListUsers(self.list_users()?),
            Request::ListAcls(_) => Response::ListAcls(self.list_acls()?),
            Request::ListQuotas(_) => {
                Response::ListQuotas(ListQuotasResponse { quotas: self.known_image()?.listed_quotas().collect() })
            }
            Request::ListOffsets(request) => Response::ListOffsets(self.list_offsets(caller, request).await),
            Request::LogLevels(request) => Response::LogLevels(Box::pin(self.log_levels(caller, request)).await?),
            Request::Trim(request) => Response::Trim(self.trim(caller, request).await?),
            Request::Metadata(request) => Response::Metadata(self.metadata(caller, &request).await?),
            Request::InitProducer(_) => {
                Response::InitProducer(InitProducerResponse { producer_id: self.broker()?.next_producer_id().await? })
            }
            Request::ClusterStatus(_) => Response::ClusterStatus(self.cluster_status(caller)),
            Request::ListEvents(request) => Response::ListEvents(self.list_events(caller, request).await),
            Request::DescribeReplicas(request) => {
                Response::DescribeReplicas(self.describe_replicas(caller, request).await?)
            }
            Request::DescribeTraffic(request) => {
                Response::DescribeTraffic(Box::pin(self.describe_traffic(caller, request)).await?)
            }
            Request::CreateTopics(request) => {
                Response::CreateTopics(Box::pin(self.create_topics(caller, request)).await)
            }
            Request::CreateMirror(request) => Response::CreateMirror(Box::pin(self.create_mirror(request)).await?),
            Request::CheckMirror(request) => Response::CheckMirror(Box::pin(self.check_mirror(caller, request)).await?),
            Request::ReadMirrorSource(request) => {
                Response::ReadMirrorSource(Box::pin(self.mirrors()?.link(&request.name)?.read_source(&request)).await?)
            }
            Request::AlterMirror(request) => Response::AlterMirror(Box::pin(self.alter_mirror(request)).await?),
            Request::DeleteMirror(request) => Response::DeleteMirror(Box::pin(self.delete_mirror(request)).await?),
            Request::PromoteMirror(request) => {
                Response::PromoteMirror(Box::pin(self.promote_mirror(caller, request)).await?)
            }
            Request::DescribeMirrors(request) => {
                Response::DescribeMirrors(Box::pin(self.describe_mirrors(caller, request)).await?)
            }
            request => self.administer(caller, request).await?,
        })
    }

    /// Has the active controller answer.
    async fn administer(&self, caller: &Caller, request: Request) -> Result<Response> {
        if !caller.forwarded {
            return self.ask_controller(caller, request).await;
        }
        let not_one = || error!(NotController, "node {} is not a controller", self.config().id);
        self.controller.as_ref().ok_or_else(not_one)?.administer(caller, request).await
    }

    async fn ask_controller(&self, caller: &Caller, request: Request) -> Result<Response> {
        opened(
            request.method(),
            Box::pin(self.context.ask_controller(&self.context.data_peers, envelope(caller, &request))).await?,
        )
    }

    pub(crate) async fn serve_forwarded(&self, call: Forwarded) -> Result<ForwardedAnswer> {
        let Forwarded { method, request, principal, host, listener, client_id, is_vouched_for } = call;
        let caller = Caller {
            principal,
            is_vouched_for,
            host,
            listener,
            client_id: client_id.into(),
            forwarded: true,
            ..Caller::default()
        };
        Ok(ForwardedAnswer { response: self.dispatch(&caller, Request::decode(&method, request)?).await?.encode() })
    }

    /// Has another broker answer `request`.
    async fn forward<C: Call>(&self, caller: &Caller, to: NodeId, request: C) -> Result<C::Response> {
        C::unwrap(Box::pin(self.pass_on(caller, to, request.into())).await?)
    }

    async fn pass_on(&self, caller: &Caller, to: NodeId, request: Request) -> Result<Response> {
        let context = &self.context;
        let answer =
            context.ask_broker(&context.data_peers, to, envelope(caller, &request), MAX_WAIT_MS + 5000).await?;
        opened(request.method(), answer)
    }

    /// The image, unless the node is too new to know of any topic.
    pub fn known_image(&self) -> Result<Arc<Image>> {
        let image = self.image();
        ensure!(
            image.version > 0,
            LeaderNotAvailable,
            "node {} has not reached a quorum since it started",
            self.config().id
        );
        Ok(image)
    }

    /// The replica of a partition that this broker leads, for a caller who may do `operation` with it.
    fn led(&self, caller: &Caller, operation: Operation, topic: &str, partition: i32) -> Result<Arc<Replica>> {
        self.require(caller, operation, Resource::Topic, topic)?;
        self.led_replica(topic, partition)
    }

    /// For a caller whose access has been checked.
    fn led_replica(&self, topic: &str, partition: i32) -> Result<Arc<Replica>> {
        let image = self.known_image()?;
        let topic = image.topic(topic)?;
        self.broker()?.led(&image, topic, topic.partition(partition)?)
    }

    /// The broker to pass a call on to, if another one leads the partition.
    fn other_leader(&self, caller: &Caller, topic: &str, partition: i32) -> Option<NodeId> {
        let leader = self.image().topic(topic).ok()?.partition(partition).ok()?.leader;
        leader.filter(|leader| *leader != self.config().id && !caller.forwarded)
    }
}

/// Whether it changes nothing, and can get an answer that is far larger than itself. Raw fetches count for themselves.
fn may_answer_at_length(request: &Request) -> bool {
    matches!(
        request,
        Request::Fetch(FetchRequest { raw: false, .. })
            | Request::Metadata(_)
            | Request::FetchOffsets(_)
            | Request::DescribeGroup(_)
            | Request::ListGroups(_)
            | Request::ListTransactions(_)
            | Request::DescribeTransaction(_)
            | Request::DescribeProducers(_)
            | Request::DescribeReplicas(_)
            | Request::DescribeTraffic(_)
            | Request::DescribeMirrors(_)
            | Request::ReadMirrorSource(_)
            | Request::ListEvents(_)
            | Request::ListQuotas(_)
            | Request::ListUsers(_)
            | Request::ListAcls(_)
            | Request::Rebalance(RebalanceRequest { execute: false })
    )
}

fn envelope(caller: &Caller, request: &Request) -> Body {
    let Caller { principal, host, listener, .. } = caller.clone();
    Body::Forwarded(Forwarded {
        method: request.method().into(),
        request: request.encode(),
        principal,
        host,
        listener,
        client_id: caller.client_id().into(),
        is_vouched_for: caller.is_vouched_for,
    })
}

fn opened(method: &str, answer: Answer) -> Result<Response> {
    let Answer::Forwarded(answer) = answer else { return Err(unexpected()) };
    Response::decode(method, answer.response)
}
