//! The error codes that each API may return: those that Kafka's clients handle for it. Any other can end a consumer.

use super::Api::{self, *};
use minikafka_types::Code::{self, *};
use minikafka_types::Error;

struct Handled {
    codes: &'static [&'static [Code]],
    /// Stands for any other error that may pass.
    try_again: Code,
}

const OF_PARTITIONS: &[Code] = &[UnknownTopicOrPartition, NotLeader, TopicAuthorizationFailed, Storage];
const OF_EPOCHS: &[Code] = &[FencedLeaderEpoch, UnknownLeaderEpoch];
const OF_COORDINATORS: &[Code] =
    &[CoordinatorLoading, CoordinatorNotAvailable, NotCoordinator, GroupAuthorizationFailed, InvalidGroupId];
const OF_MEMBERS: &[Code] = &[UnknownMemberId, IllegalGeneration, RebalanceInProgress, FencedInstanceId];
const OF_TOPICS: &[Code] = &[UnknownTopicOrPartition, UnknownTopicId, InvalidTopic, TopicAuthorizationFailed];
const OF_ADMINS: &[Code] = &[NotController, TimedOut, InvalidRequest, PolicyViolation, ClusterAuthorizationFailed];
const OF_LAYOUTS: &[Code] = &[InvalidPartitions, InvalidReplicationFactor, InvalidReplicaAssignment];
const OF_BATCHES: &[Code] =
    &[CorruptMessage, InvalidRecord, InvalidTimestamp, MessageTooLarge, UnsupportedCompressionType];
const OF_PRODUCERS: &[Code] = &[OutOfOrderSequence, UnknownProducerId, PolicyViolation];
const OF_TRANSACTIONS: &[Code] = &[
    TransactionalIdAuthorizationFailed,
    InvalidProducerIdMapping,
    ProducerFenced,
    InvalidProducerEpoch,
    InvalidTxnState,
    TransactionAbortable,
];
const OF_ACKS: &[Code] = &[InvalidRequiredAcks, NotEnoughReplicas, NotEnoughReplicasAfterAppend, TimedOut];

fn to_leader(codes: &'static [&'static [Code]]) -> Handled {
    Handled { codes, try_again: NotLeader }
}

fn to_coordinator(codes: &'static [&'static [Code]]) -> Handled {
    Handled { codes, try_again: CoordinatorNotAvailable }
}

fn to_controller(codes: &'static [&'static [Code]]) -> Handled {
    Handled { codes, try_again: TimedOut }
}

fn for_logs(api: Api) -> Option<Handled> {
    Some(match api {
        Produce => to_leader(&[OF_PARTITIONS, OF_TOPICS, OF_BATCHES, OF_PRODUCERS, OF_TRANSACTIONS, OF_ACKS]),
        Fetch => to_leader(&[
            OF_PARTITIONS,
            OF_EPOCHS,
            &[OffsetOutOfRange, UnknownTopicId, CorruptMessage],
            &[FetchSessionIdNotFound, InvalidFetchSessionEpoch, FetchSessionTopicIdError],
        ]),
        ListOffsets => {
            to_leader(&[OF_PARTITIONS, OF_EPOCHS, &[OffsetNotAvailable, UnsupportedVersion, InvalidRequest]])
        }
        AlterReplicaLogDirs => Handled {
            codes: &[&[LogDirNotFound, ReplicaNotAvailable, Storage, ClusterAuthorizationFailed, UnsupportedVersion]],
            try_again: Storage,
        },
        OffsetForLeaderEpoch => to_leader(&[OF_PARTITIONS, OF_EPOCHS]),
        DeleteRecords => to_leader(&[OF_PARTITIONS, &[OffsetOutOfRange, PolicyViolation, TimedOut, InvalidTopic]]),
        Metadata | DescribeTopicPartitions => Handled {
            codes: &[OF_TOPICS, &[InvalidReplicationFactor, InvalidRequest, PolicyViolation]],
            try_again: LeaderNotAvailable,
        },
        _ => return None,
    })
}

fn for_transactions(api: Api) -> Option<Handled> {
    Some(match api {
        InitProducerId => Handled {
            codes: &[
                OF_TRANSACTIONS,
                &[
                    NotCoordinator,
                    ConcurrentTransactions,
                    InvalidTransactionTimeout,
                    PolicyViolation,
                    UnsupportedVersion,
                ],
                &[ClusterAuthorizationFailed, InvalidRequest],
            ],
            try_again: CoordinatorLoading,
        },
        AddPartitionsToTxn | AddOffsetsToTxn | EndTxn => to_coordinator(&[
            OF_COORDINATORS,
            OF_TRANSACTIONS,
            OF_TOPICS,
            &[ConcurrentTransactions, OperationNotAttempted, PolicyViolation, InvalidRequest],
        ]),
        TxnOffsetCommit => to_coordinator(&[
            OF_COORDINATORS,
            OF_TRANSACTIONS,
            OF_MEMBERS,
            OF_TOPICS,
            &[OffsetMetadataTooLarge, InvalidCommitOffsetSize, GroupIdNotFound],
        ]),
        ListTransactions | DescribeTransactions => to_coordinator(&[
            OF_COORDINATORS,
            &[TransactionalIdAuthorizationFailed, TransactionalIdNotFound, InvalidRegularExpression, InvalidRequest],
        ]),
        DescribeProducers => to_leader(&[OF_PARTITIONS, OF_TOPICS]),
        WriteTxnMarkers => to_leader(&[
            OF_PARTITIONS,
            &[ClusterAuthorizationFailed, InvalidProducerEpoch, TransactionCoordinatorFenced, InvalidTxnState],
        ]),
        _ => return None,
    })
}

fn for_groups(api: Api) -> Option<Handled> {
    Some(match api {
        FindCoordinator => to_coordinator(&[&[
            UnsupportedVersion,
            GroupAuthorizationFailed,
            TransactionalIdAuthorizationFailed,
            InvalidGroupId,
            InvalidRequest,
        ]]),
        JoinGroup => to_coordinator(&[
            OF_COORDINATORS,
            OF_MEMBERS,
            &[InconsistentGroupProtocol, InvalidSessionTimeout, MemberIdRequired, GroupMaxSizeReached],
        ]),
        SyncGroup => to_coordinator(&[OF_COORDINATORS, OF_MEMBERS, &[InconsistentGroupProtocol]]),
        Heartbeat | LeaveGroup => to_coordinator(&[OF_COORDINATORS, OF_MEMBERS]),
        ShareFetch | ShareAcknowledge => to_leader(&[
            OF_PARTITIONS,
            &[UnknownTopicId, CorruptMessage, InvalidRecordState, InvalidRequest, GroupAuthorizationFailed],
            &[ShareSessionNotFound, InvalidShareSessionEpoch, ShareSessionLimitReached, UnsupportedVersion],
        ]),
        DescribeShareGroupOffsets | AlterShareGroupOffsets | DeleteShareGroupOffsets => to_coordinator(&[
            OF_COORDINATORS,
            OF_TOPICS,
            &[GroupIdNotFound, NonEmptyGroup, InvalidRequest, UnsupportedVersion],
        ]),
        ConsumerGroupHeartbeat | ShareGroupHeartbeat | StreamsGroupHeartbeat => to_coordinator(&[
            &[
                GroupIdNotFound,
                UnsupportedVersion,
                StreamsInvalidTopology,
                StreamsInvalidTopologyEpoch,
                StreamsTopologyFenced,
            ],
            OF_COORDINATORS,
            &[
                UnknownMemberId,
                FencedMemberEpoch,
                FencedInstanceId,
                UnreleasedInstanceId,
                UnsupportedAssignor,
                GroupMaxSizeReached,
            ],
            &[InvalidRequest, InvalidRegularExpression, InconsistentGroupProtocol, TopicAuthorizationFailed],
        ]),
        OffsetCommit => to_coordinator(&[
            OF_COORDINATORS,
            OF_MEMBERS,
            OF_TOPICS,
            &[StaleMemberEpoch, OffsetMetadataTooLarge, GroupIdNotFound],
        ]),
        OffsetFetch => to_coordinator(&[
            OF_COORDINATORS,
            &[UnknownMemberId, StaleMemberEpoch, TopicAuthorizationFailed, UnstableOffsetCommit],
        ]),
        OffsetDelete => to_coordinator(&[OF_COORDINATORS, OF_TOPICS, &[GroupIdNotFound, GroupSubscribedToTopic]]),
        DeleteGroups => to_coordinator(&[OF_COORDINATORS, &[GroupIdNotFound, NonEmptyGroup]]),
        DescribeGroups | ConsumerGroupDescribe | ShareGroupDescribe | StreamsGroupDescribe | ListGroups => {
            to_coordinator(&[OF_COORDINATORS, &[GroupIdNotFound, InvalidRequest, TopicAuthorizationFailed]])
        }
        _ => return None,
    })
}

fn for_admins(api: Api) -> Handled {
    match api {
        CreateTopics => {
            to_controller(&[OF_ADMINS, OF_TOPICS, OF_LAYOUTS, &[TopicAlreadyExists, InvalidConfig, Overloaded]])
        }
        DeleteTopics => to_controller(&[OF_ADMINS, OF_TOPICS, &[TopicDeletionDisabled, Overloaded]]),
        CreatePartitions => to_controller(&[OF_ADMINS, OF_TOPICS, OF_LAYOUTS, &[Overloaded]]),
        DescribeClientQuotas | AlterClientQuotas => to_controller(&[OF_ADMINS, &[UnsupportedVersion]]),
        DescribeConfigs | AlterConfigs | IncrementalAlterConfigs => {
            to_controller(&[OF_ADMINS, OF_TOPICS, &[InvalidConfig, GroupAuthorizationFailed]])
        }
        ElectLeaders => to_controller(&[
            OF_ADMINS,
            OF_TOPICS,
            &[ElectionNotNeeded, PreferredLeaderNotAvailable, EligibleLeadersNotAvailable],
        ]),
        AlterPartitionReassignments => to_controller(&[OF_ADMINS, OF_TOPICS, OF_LAYOUTS, &[NoReassignmentInProgress]]),
        CreateAcls | DescribeAcls | DeleteAcls => to_controller(&[OF_ADMINS, &[SecurityDisabled]]),
        DescribeUserScramCredentials | AlterUserScramCredentials => to_controller(&[
            OF_ADMINS,
            &[ResourceNotFound, DuplicateResource, UnacceptableCredential, UnsupportedSaslMechanism],
        ]),
        UpdateFeatures => to_controller(&[OF_ADMINS, &[InvalidUpdateVersion]]),
        ListConfigResources => to_controller(&[OF_ADMINS, &[UnsupportedVersion]]),
        UnregisterBroker | UnregisterController => {
            to_controller(&[OF_ADMINS, &[BrokerIdNotRegistered, ControllerIdNotRegistered, InvalidReplicaAssignment]])
        }
        AddRaftVoter | RemoveRaftVoter => {
            to_controller(&[OF_ADMINS, &[DuplicateVoter, VoterNotFound, InconsistentClusterId]])
        }
        _ => to_controller(&[OF_ADMINS]),
    }
}

fn handled(api: Api) -> Handled {
    for_logs(api).or_else(|| for_transactions(api)).or_else(|| for_groups(api)).unwrap_or_else(|| for_admins(api))
}

/// An older client gets the code that stood for the same thing in its day.
pub fn for_version(api: Api, version: i16, error: &Error) -> Code {
    match (for_api(api, error), api, version) {
        (ProducerFenced, Produce | TxnOffsetCommit, _)
        | (ProducerFenced, InitProducerId, ..4)
        | (ProducerFenced, AddPartitionsToTxn | AddOffsetsToTxn | EndTxn, ..2) => InvalidProducerEpoch,
        (TransactionAbortable, Produce, ..11) | (TransactionAbortable, TxnOffsetCommit, ..4) => InvalidTxnState,
        (Overloaded, CreateTopics, ..6) | (Overloaded, DeleteTopics, ..5) | (Overloaded, CreatePartitions, ..3) => {
            TimedOut
        }
        (CoordinatorLoading, TxnOffsetCommit, ..2) => CoordinatorNotAvailable,
        // The clients of these versions give up, and show the message, only on this code. Java does so on any other.
        (UnsupportedVersion, FindCoordinator, ..3) => TransactionalIdAuthorizationFailed,
        (code, ..) => code,
    }
}

fn for_api(api: Api, error: &Error) -> Code {
    let Handled { codes, try_again } = handled(api);
    let is_handled = |code| codes.iter().any(|some| some.contains(&code));
    match error.code {
        code if is_handled(code) => code,
        // It must not pass for a refusal.
        _ if error.outcome_unknown && is_handled(TimedOut) => TimedOut,
        code if code.is_retriable() => try_again,
        _ => Unknown,
    }
}

#[test]
fn a_passing_error_is_retried_by_every_api_and_never_hides_an_unknown_outcome() {
    for api in super::API_VERSIONS.iter().map(|(key, ..)| Api::with_key(*key).unwrap()) {
        for code in (0..200).map(Code::from_kafka).filter(|code| code.is_retriable()) {
            assert!(for_api(api, &Error::new(code, "")).is_retriable(), "{api:?} with {code:?}");
        }
    }
    assert_eq!(for_api(Fetch, &Error::new(LeaderNotAvailable, "")), NotLeader);
    assert_eq!(for_api(Produce, &Error::new(Network, "")), TimedOut);
    assert_eq!(for_api(Fetch, &Error::new(InvalidConfig, "")), Unknown);
}
