//! UnregisterBroker, UnregisterController, AddRaftVoter and RemoveRaftVoter.

use super::{Exchange, wire::*};
use kafka_protocol::messages::*;
use kafka_protocol::messages::{UnregisterControllerRequest, UnregisterControllerResponse};
use kafka_protocol::protocol::StrBytes;
use minikafka_types::api::{self, ChangeQuorumRequest, Operation, QuorumMember};
use minikafka_types::{Code, NodeId, Result, ensure, error};

/// These four answers have the same fields.
macro_rules! answer {
    ($kind:ident, $exchange:expr, $outcome:expr) => {{
        let outcome: Result<()> = $outcome.await;
        build!($kind { error_code: $exchange.code(&outcome), error_message: message(&outcome) })
    }};
}

/// The voter with this id, for a caller who may change the quorum.
async fn voter(exchange: &Exchange, cluster_id: Option<&StrBytes>, id: i32) -> Result<Option<QuorumMember>> {
    exchange.node.authorizer.require_on_cluster(&exchange.caller, Operation::Alter)?;
    cluster_id.map_or(Ok(()), |expected| exchange.node.check_cluster(expected))?;
    Ok(exchange.call(api::QuorumStatusRequest {}).await?.voters.into_iter().find(|voter| voter.id == id))
}

/// Kafka would leave the broker's partitions a replica short. Here they are moved off first.
pub async fn unregister_broker(exchange: Exchange, request: UnregisterBrokerRequest) -> UnregisterBrokerResponse {
    let broker = request.broker_id.0;
    let drained = async {
        exchange.node.authorizer.require_on_cluster(&exchange.caller, Operation::Alter)?;
        let is_known = exchange.node.image().brokers.contains_key(&NodeId(broker));
        ensure!(is_known, BrokerIdNotRegistered, "broker {broker} is unknown");
        exchange.call(api::DrainRequest { broker }).await.map(drop)
    };
    answer!(UnregisterBrokerResponse, exchange, drained)
}

pub async fn unregister_controller(
    exchange: Exchange,
    request: UnregisterControllerRequest,
) -> UnregisterControllerResponse {
    let id = request.controller_id;
    let refusal = async {
        ensure!(voter(&exchange, None, id).await?.is_none(), InvalidRequest, "node {id} is a voter; remove it as that");
        Err(error!(ControllerIdNotRegistered, "nothing is kept of node {id}, or of any controller that does not vote"))
    };
    answer!(UnregisterControllerResponse, exchange, refusal)
}

/// The controller itself tells the quorum which directory it has.
pub async fn add_voter(exchange: Exchange, request: AddRaftVoterRequest) -> AddRaftVoterResponse {
    let id = request.voter_id;
    let added = async {
        let known = voter(&exchange, request.cluster_id.as_ref(), id).await?;
        ensure!(known.is_none(), DuplicateVoter, "node {id} is a voter already");
        let first = request.listeners.first().ok_or_else(|| error!(InvalidRequest, "a voter needs a listener"))?;
        let host = if first.host.contains(':') { format!("[{}]", first.host) } else { first.host.to_string() };
        exchange.call(ChangeQuorumRequest { id, address: Some(format!("{host}:{}", first.port)) }).await.map(drop)
    };
    answer!(AddRaftVoterResponse, exchange, added)
}

pub async fn remove_voter(exchange: Exchange, request: RemoveRaftVoterRequest) -> RemoveRaftVoterResponse {
    /// For the election after the active controller has handed over.
    const HANDOVER_MS: u64 = 10_000;
    let id = request.voter_id;
    let removed = async {
        let known = voter(&exchange, request.cluster_id.as_ref(), id).await?;
        let is_meant = known.is_some_and(|voter| uuid(voter.directory_id) == request.voter_directory_id);
        ensure!(is_meant, VoterNotFound, "no voter has the id {id} and this directory id");
        let deadline = minikafka_runtime::now_ms() + HANDOVER_MS;
        loop {
            match exchange.call(ChangeQuorumRequest { id, address: None }).await {
                Err(error) if error.code == Code::NotController && minikafka_runtime::now_ms() < deadline => {}
                outcome => return outcome.map(drop),
            }
        }
    };
    answer!(RemoveRaftVoterResponse, exchange, removed)
}
