//! What a call says about itself. Each service declares its own, in a file named `calls.rs`, and routing does the rest.

use crate::caller::Caller;
use crate::weight::{ITEM_BYTES, NAME_COPIES};
use minikafka_metadata::quotas::Allowance;
use minikafka_types::api::{AlterAclsRequest, CreateTopicRequest, EntityPart, Operation};
use minikafka_types::{Millis, NodeId, Result, rpc::Call};

/// No call waits longer than this, whatever it asks for.
pub const MAX_WAIT_MS: Millis = 60_000;
pub const DEFAULT_WAIT_MS: Millis = 30_000;
pub const MAX_LISTING_BYTES: usize = 64 << 20;

/// A call in `with_unary_calls!` does not compile without this.
pub trait Serve: Call {
    /// The only part of the node that its handler gets.
    type Service;

    fn declare(&self) -> Declaration<'_>;

    /// Runs on the node that the declaration names, for a caller who has what it needs.
    fn serve(self, service: &Self::Service, caller: &Caller) -> impl Future<Output = Result<Self::Response>> + Send;
}

/// It has no defaults, so that a new call cannot forget a rule.
pub struct Declaration<'a> {
    pub needs: Permission<'a>,
    pub served_by: Route<'a>,
    pub cost: Cost<'a>,
    pub audited: Audited<'a>,
}

impl<'a> Declaration<'a> {
    /// Of an operator's change, without lists, that the controller makes.
    pub fn of_cluster_change(change: &'a dyn Change) -> Self {
        let needs = Permission::Cluster(Operation::Alter);
        Self { needs, served_by: Route::Controller, cost: Cost::FIXED, audited: Audited::Change(change) }
    }

    /// Of a call about one group, which its coordinator serves.
    pub fn of_group(operation: Operation, group: &'a str, cost: Cost<'a>, audited: Audited<'a>) -> Self {
        Self { needs: Permission::Group(operation, group), served_by: Route::GroupCoordinator(group), cost, audited }
    }
}

pub enum Permission<'a> {
    Topic(Operation, &'a str),
    Group(Operation, &'a str),
    TransactionalId(Operation, &'a str),
    Subject(Operation, &'a str),
    Cluster(Operation),
    /// The handler checks, or leaves out, each topic, group or id.
    ForEachItem,
    CreateTopic(&'a str),
    DeleteTopic(&'a str),
    IdempotentWrite,
    WriteMarkers,
    ReadMirrorSource(&'a str),
    AlterAcls,
}

impl<'a> Permission<'a> {
    /// For the audit trail.
    pub fn resource(&self) -> &'a str {
        match *self {
            Self::Topic(_, name) | Self::Group(_, name) | Self::TransactionalId(_, name) | Self::Subject(_, name) => {
                name
            }
            Self::CreateTopic(name) | Self::DeleteTopic(name) | Self::ReadMirrorSource(name) => name,
            Self::ForEachItem => "",
            Self::Cluster(_) | Self::IdempotentWrite | Self::WriteMarkers | Self::AlterAcls => "cluster",
        }
    }
}

/// What the audit trail has of a call that was allowed. It has every refusal.
#[derive(Clone, Copy)]
pub enum Audited<'a> {
    /// It reads, or is the traffic of producers and consumers.
    No,
    Change(&'a dyn Change),
    /// An operator's change that cannot be told from a consumer's traffic. Repeats are counted, and nothing waits.
    Routine(&'a dyn Change),
    EachTopic(&'a [CreateTopicRequest]),
}

impl<'a> Audited<'a> {
    pub fn unless(changes_nothing: bool, change: &'a dyn Change) -> Self {
        if changes_nothing { Self::No } else { Self::Change(change) }
    }

    pub fn changes(self) -> Vec<&'a dyn Change> {
        match self {
            Self::No => Vec::new(),
            Self::Change(change) | Self::Routine(change) => vec![change],
            Self::EachTopic(topics) => topics.iter().map(|topic| topic as _).collect(),
        }
    }
}

pub trait Change: Sync {
    fn resource(&self) -> String;
    fn watched(&self) -> Watched<'_>;
    /// Never with a secret.
    fn asked(&self) -> serde_json::Value;

    fn action(&self, method: &'static str) -> &'static str {
        method
    }

    fn is_only_a_lookup_if_unchanged(&self) -> bool {
        false
    }
}

/// Whose values the trail has from before a change and after it.
pub enum Watched<'a> {
    Topic(&'a str),
    Replica {
        broker: i32,
        topic: &'a str,
        index: i32,
    },
    Producer {
        topic: &'a str,
        index: i32,
        id: i64,
    },
    Transaction(&'a str),
    /// The states of a mirror's topics.
    Promotion(&'a str),
    /// Counts of partitions.
    Placement,
    /// Counts of what the cluster holds.
    Contents,
    /// Whose it is.
    Registry,
    /// Where their topic ends.
    Schemas,
    Partition {
        topic: &'a str,
        index: i32,
    },
    LogStart {
        topic: &'a str,
        index: i32,
    },
    Settings {
        broker: Option<i32>,
        group: Option<&'a str>,
    },
    User(&'a str),
    Acls(&'a AlterAclsRequest),
    Quota(&'a [EntityPart]),
    Offsets(&'a str),
    Subject(&'a str),
    SubjectConfig(&'a str),
    ShareOffsets(&'a str),
    Mirror(&'a str),
    Broker(i32),
    Disks(i32),
    LogLevels(i32),
    Voters,
    FormatLevel,
}

pub enum Route<'a> {
    /// The node that was asked. Its handler may still ask others for parts of the answer.
    Here,
    Controller,
    Leader {
        topic: &'a str,
        partition: i32,
    },
    Broker(NodeId),
    /// Like `Broker`, but one that never registered is a mistake, and not worth another try.
    RegisteredBroker(NodeId),
    GroupCoordinator(&'a str),
    TransactionCoordinator(&'a str),
    MirrorCoordinator(&'a str),
}

impl<'a> Route<'a> {
    /// For a caller who wants to be told that it has the wrong broker.
    pub fn unless_direct(self, direct: bool) -> Self {
        if direct { Self::Here } else { self }
    }
}

#[derive(Clone, Copy)]
pub struct Cost<'a> {
    /// The memory that working on it takes, beside its own bytes.
    pub weight: usize,
    /// It changes nothing, and its answer can be far larger than itself. So it can be dropped and made again later.
    pub has_long_answer: bool,
    pub quota: Metered<'a>,
}

/// What a call is charged to, beside request time.
#[derive(Clone, Copy)]
pub enum Metered<'a> {
    None,
    /// Writes charge and count themselves, since most come by a stream or from Kafka's front end.
    ProducedBytes,
    FetchedBytes,
    Mutations(TopicChange<'a>),
}

#[derive(Clone, Copy)]
pub enum TopicChange<'a> {
    Create(&'a CreateTopicRequest),
    Grow {
        topic: &'a str,
        total: i32,
    },
    Delete(&'a str),
    /// With `validate_only`.
    Trial,
    /// The handler admits them one by one.
    OfEachTopic,
}

impl Metered<'_> {
    /// The allowance whose debt a caller must wait out before the call begins.
    pub fn awaited(self) -> Option<Allowance> {
        match self {
            Self::None | Self::ProducedBytes => None,
            Self::FetchedBytes => Some(Allowance::FetchedBytes),
            Self::Mutations(_) => Some(Allowance::Mutations),
        }
    }
}

impl<'a> Cost<'a> {
    /// Of a request without lists.
    pub const FIXED: Self = Self { weight: 0, has_long_answer: false, quota: Metered::None };
    pub const LONG_ANSWER: Self = Self::FIXED.with_long_answer();

    pub fn items(count: usize) -> Self {
        Self::items_of("", count)
    }

    /// The result of each item may repeat `shared_name`.
    pub fn items_of(shared_name: &str, count: usize) -> Self {
        Self { weight: count * (ITEM_BYTES + NAME_COPIES * shared_name.len()), ..Self::FIXED }
    }

    pub const fn with_long_answer(self) -> Self {
        Self { has_long_answer: true, ..self }
    }

    pub fn charged_to(self, quota: Metered<'a>) -> Self {
        Self { quota, ..self }
    }
}
