//! `quorum recover`.

use minikafka_client::api::{NodePresence, PossibleLoss, Presence, RecoverQuorumResponse};
use serde::Serialize;

/// `quorum recover`. After a retry it has only `recovered`, and the rest is empty.
#[derive(Serialize)]
pub struct Recovery<'a> {
    pub recovered: bool,
    pub cluster_id: &'a str,
    pub nodes: Vec<SurveyedNode<'a>>,
    /// The one whose metadata is taken. Null if the bucket's is newer still.
    pub newest_node: Option<i32>,
    /// The first voter of the new quorum.
    pub founder: Option<i32>,
    /// When a survivor saw the quorum end. Null if none did.
    pub ended_at: Option<i64>,
    pub losses: Vec<Loss<'a>>,
    /// How many partitions get records from there.
    pub from_bucket: u32,
    /// How many acknowledge writes with fewer copies than usual, until their brokers are back.
    pub short_of_copies: u32,
    pub warnings: &'a [String],
}

#[derive(Serialize)]
pub struct SurveyedNode<'a> {
    pub id: i32,
    pub roles: &'a [String],
    /// `survived`, `empty`, `down` or `outdated`.
    pub state: &'a str,
    pub metadata_version: Option<u64>,
}

#[derive(Serialize)]
pub struct Loss<'a> {
    pub topic: &'a str,
    pub partition: i32,
    /// Every record before this is kept.
    pub from_offset: i64,
    pub end_offset: i64,
    pub why: &'a str,
}

pub fn presence(node: &NodePresence) -> &'static str {
    match node.presence() {
        Presence::Down => "down",
        Presence::Empty => "empty",
        Presence::Survived => "survived",
        Presence::Outdated => "outdated",
    }
}

impl<'a> From<&'a RecoverQuorumResponse> for Recovery<'a> {
    fn from(plan: &'a RecoverQuorumResponse) -> Self {
        let node = |node: &'a NodePresence| SurveyedNode {
            id: node.id,
            roles: &node.roles,
            state: presence(node),
            metadata_version: node.metadata_version,
        };
        let loss = |loss: &'a PossibleLoss| Loss {
            topic: &loss.topic,
            partition: loss.partition,
            from_offset: loss.from_offset,
            end_offset: loss.end_offset,
            why: &loss.why,
        };
        Self {
            recovered: plan.recovered,
            cluster_id: &plan.cluster_id,
            nodes: plan.nodes.iter().map(node).collect(),
            newest_node: plan.newest_node,
            founder: (!plan.nodes.is_empty()).then_some(plan.founder),
            ended_at: plan.ended_at,
            losses: plan.losses.iter().map(loss).collect(),
            from_bucket: plan.from_bucket,
            short_of_copies: plan.short_of_copies,
            warnings: &plan.warnings,
        }
    }
}
