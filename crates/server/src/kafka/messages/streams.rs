//! StreamsGroupHeartbeat and StreamsGroupDescribe.

use super::field::{Field, Nullable, Sink, skip_tags, structs};
use anyhow::Result;
use kafka_protocol::protocol::{StrBytes, buf::ByteBuf};

structs! {
    KeyValue { key: StrBytes, value: StrBytes }
    Endpoint { host: StrBytes, port: u16 }
    TaskIds { subtopology_id: StrBytes, partitions: Vec<i32> }
    TaskOffset { subtopology_id: StrBytes, partition: i32, offset: i64 }
    TopicInfo { name: StrBytes, partitions: i32, replication_factor: i16, topic_configs: Vec<KeyValue> }

    CopartitionGroup { source_topics: Vec<i16>, source_topic_regex: Vec<i16>, repartition_source_topics: Vec<i16> }
    GivenSubtopology {
        subtopology_id: StrBytes,
        source_topics: Vec<StrBytes>,
        source_topic_regex: Vec<StrBytes>,
        state_changelog_topics: Vec<TopicInfo>,
        repartition_sink_topics: Vec<StrBytes>,
        repartition_source_topics: Vec<TopicInfo>,
        copartition_groups: Vec<CopartitionGroup>,
    }
    GivenTopology { epoch: i32, subtopologies: Vec<GivenSubtopology> }
    StreamsGroupHeartbeatRequest {
        group_id: StrBytes,
        member_id: StrBytes,
        member_epoch: i32,
        endpoint_information_epoch: i32,
        instance_id: Option<StrBytes>,
        rack_id: Option<StrBytes>,
        rebalance_timeout_ms: i32 = -1,
        topology: Option<GivenTopology>,
        active_tasks: Option<Vec<TaskIds>>,
        standby_tasks: Option<Vec<TaskIds>>,
        warmup_tasks: Option<Vec<TaskIds>>,
        process_id: Option<StrBytes>,
        user_endpoint: Option<Endpoint>,
        client_tags: Option<Vec<KeyValue>>,
        task_offsets: Option<Vec<TaskOffset>>,
        task_end_offsets: Option<Vec<TaskOffset>>,
        shutdown_application: bool,
    }
    MemberStatus { status_code: i8, status_detail: StrBytes }
    HostedTopic { topic: StrBytes, partitions: Vec<i32> }
    EndpointToPartitions {
        user_endpoint: Endpoint,
        active_partitions: Vec<HostedTopic>,
        standby_partitions: Vec<HostedTopic>,
    }
    StreamsGroupHeartbeatResponse {
        throttle_time_ms: i32,
        error_code: i16,
        error_message: Option<StrBytes>,
        member_id: StrBytes,
        member_epoch: i32,
        heartbeat_interval_ms: i32,
        acceptable_recovery_lag_legacy: i32 [0],
        task_offset_interval_ms: i32,
        acceptable_recovery_lag: i64 [1..] = -1,
        status: Option<Vec<MemberStatus>> = Some(Vec::new()),
        active_tasks: Option<Vec<TaskIds>>,
        standby_tasks: Option<Vec<TaskIds>>,
        warmup_tasks: Option<Vec<TaskIds>>,
        topology_description_required: bool [1..],
        endpoint_information_epoch: i32,
        partitions_by_user_endpoint: Option<Vec<EndpointToPartitions>>,
    }

    StreamsGroupDescribeRequest {
        group_ids: Vec<StrBytes>,
        include_authorized_operations: bool,
        include_topology_description: bool [1..],
    }
    DescribedSubtopology {
        subtopology_id: StrBytes,
        source_topics: Vec<StrBytes>,
        repartition_sink_topics: Vec<StrBytes>,
        state_changelog_topics: Vec<TopicInfo>,
        repartition_source_topics: Vec<TopicInfo>,
    }
    DescribedTopology { epoch: i32, subtopologies: Option<Vec<DescribedSubtopology>> }
    Assignment { active_tasks: Vec<TaskIds>, standby_tasks: Vec<TaskIds>, warmup_tasks: Vec<TaskIds> }
    DescribedMember {
        member_id: StrBytes,
        member_epoch: i32,
        instance_id: Option<StrBytes>,
        rack_id: Option<StrBytes>,
        client_id: StrBytes,
        client_host: StrBytes,
        topology_epoch: i32,
        process_id: StrBytes,
        user_endpoint: Option<Endpoint>,
        client_tags: Vec<KeyValue>,
        task_offsets: Vec<TaskOffset>,
        task_end_offsets: Vec<TaskOffset>,
        assignment: Assignment,
        target_assignment: Assignment,
        is_classic: bool,
    }
    ProcessorNode {
        name: StrBytes,
        node_type: i8,
        source_topics: Vec<StrBytes>,
        sink_topic: Option<StrBytes>,
        stores: Vec<StrBytes>,
        successors: Vec<StrBytes>,
    }
    ProcessorGraph { subtopology_id: StrBytes, nodes: Vec<ProcessorNode> }
    GlobalStore { source: ProcessorNode, processor: ProcessorNode }
    TopologyDescription { subtopologies: Vec<ProcessorGraph>, global_stores: Vec<GlobalStore> }
    DescribedGroup {
        error_code: i16,
        error_message: Option<StrBytes>,
        group_id: StrBytes,
        group_state: StrBytes,
        group_epoch: i32,
        assignment_epoch: i32,
        topology: Option<DescribedTopology>,
        members: Vec<DescribedMember>,
        authorized_operations: i32 = i32::MIN,
        topology_description: Option<TopologyDescription> [1..],
        topology_description_status: i8 [1..],
        assignor_name: Option<StrBytes> [1..],
    }
    StreamsGroupDescribeResponse { throttle_time_ms: i32, groups: Vec<DescribedGroup> }
}
