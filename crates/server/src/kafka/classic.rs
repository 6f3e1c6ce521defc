//! The classic group protocol: JoinGroup, SyncGroup, Heartbeat, LeaveGroup and DescribeGroups.

use super::{Exchange, wire::*};
use bytes::Bytes;
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::{join_group_response::JoinGroupResponseMember, leave_group_response::MemberResponse, *};
use minikafka_node::Profile;
use minikafka_node::{Assignments, Join, Reply, Sender, fresh_member_id};
use minikafka_types::internal::Protocol;
use minikafka_types::{Code, api::Resource};

pub async fn join_group(exchange: Exchange, request: JoinGroupRequest) -> JoinGroupResponse {
    let rebalance_ms =
        if request.rebalance_timeout_ms < 0 { request.session_timeout_ms } else { request.rebalance_timeout_ms };
    let profile = Profile {
        id: request.member_id.to_string(),
        instance_id: owned(&request.group_instance_id),
        client_id: exchange.client_id.to_string(),
        host: exchange.caller.host.clone(),
        session_timeout_ms: request.session_timeout_ms.max(0) as u64,
        rebalance_timeout_ms: rebalance_ms.max(0) as u64,
        rack: None,
    };
    let protocols = request.protocols.iter();
    let protocols = protocols
        .map(|offer| Protocol { name: offer.name.to_string(), metadata: Bytes::copy_from_slice(&offer.metadata) });
    let fresh_id = fresh_member_id(profile.instance_id.as_ref().unwrap_or(&profile.client_id));
    let join = Join {
        profile,
        protocols: protocols.collect(),
        protocol_type: request.protocol_type.to_string(),
        fresh_id,
        can_retry: exchange.version >= 4,
        can_skip_assignment: exchange.version >= 9,
        reason: owned(&request.reason).unwrap_or_default(),
    };
    let refusal = |error_code, id| {
        build!(JoinGroupResponse {
            error_code: error_code,
            generation_id: -1,
            member_id: id,
            protocol_name: (exchange.version < 7).then(|| text(""))
        })
    };
    match exchange.node.groups.join_group(&exchange.caller, &request.group_id, join).await {
        Ok(Reply::Joined(joined)) => {
            let member = |(id, instance, metadata): (String, Option<String>, Bytes)| {
                build!(JoinGroupResponseMember {
                    member_id: text(id),
                    group_instance_id: instance.map(text),
                    metadata: metadata
                })
            };
            build!(JoinGroupResponse {
                generation_id: joined.generation,
                protocol_type: Some(request.protocol_type),
                protocol_name: Some(text(joined.protocol)),
                leader: text(joined.leader),
                skip_assignment: joined.skip_assignment,
                member_id: text(joined.member_id),
                members: joined.members.into_iter().map(member).collect(),
            })
        }
        Ok(Reply::RetryWithId(id)) => refusal(Code::MemberIdRequired as i16, text(id)),
        Err(error) if error.code == Code::GroupAuthorizationFailed => refusal(error.code as i16, text("")),
        other => refusal(exchange.code(&other), request.member_id),
    }
}

pub async fn sync_group(exchange: Exchange, request: SyncGroupRequest) -> SyncGroupResponse {
    let sender = Sender {
        member: &request.member_id,
        instance: request.group_instance_id.as_deref(),
        generation: request.generation_id,
    };
    let by_member = request
        .assignments
        .iter()
        .map(|given| (given.member_id.to_string(), Bytes::copy_from_slice(&given.assignment)))
        .collect();
    let protocol_type = request.protocol_type.as_deref();
    let protocol = request.protocol_name.as_deref();
    if exchange.version >= 5 && protocol_type.and(protocol).is_none() {
        return build!(SyncGroupResponse { error_code: Code::InconsistentGroupProtocol as i16 });
    }
    let assignments = Assignments { protocol_type, protocol, by_member };
    match exchange.node.groups.sync_group(&exchange.caller, &request.group_id, sender, assignments).await {
        Ok(Reply::Synced { protocol_type: kind, protocol, assignment }) => {
            build!(SyncGroupResponse {
                protocol_type: Some(text(kind)),
                protocol_name: Some(text(protocol)),
                assignment: assignment
            })
        }
        other => build!(SyncGroupResponse { error_code: exchange.code(&other) }),
    }
}

pub async fn heartbeat(exchange: Exchange, request: HeartbeatRequest) -> HeartbeatResponse {
    let sender = Sender {
        member: &request.member_id,
        instance: request.group_instance_id.as_deref(),
        generation: request.generation_id,
    };
    build!(HeartbeatResponse {
        error_code: exchange
            .code(&exchange.node.groups.classic_heartbeat(&exchange.caller, &request.group_id, sender).await)
    })
}

pub async fn leave_group(exchange: Exchange, request: LeaveGroupRequest) -> LeaveGroupResponse {
    let node = &exchange.node;
    let mut response = LeaveGroupResponse::default();
    if exchange.version < 3 {
        response.error_code = exchange
            .code(&node.groups.leave_group(&exchange.caller, &request.group_id, &request.member_id, None, "").await);
    }
    for member in request.members {
        match node
            .groups
            .leave_group(
                &exchange.caller,
                &request.group_id,
                &member.member_id,
                member.group_instance_id.as_deref(),
                member.reason.as_deref().unwrap_or_default(),
            )
            .await
        {
            Err(error) if !matches!(error.code, Code::UnknownMemberId | Code::FencedInstanceId) => {
                response.error_code = exchange.code::<()>(&Err(error))
            }
            left => response.members.push(build!(MemberResponse {
                member_id: member.member_id,
                group_instance_id: member.group_instance_id,
                error_code: exchange.code(&left)
            })),
        }
    }
    response
}

pub async fn describe_groups(exchange: Exchange, request: DescribeGroupsRequest) -> DescribeGroupsResponse {
    let mut response = DescribeGroupsResponse::default();
    for id in request.groups {
        let info = exchange.describe_group_of_type(&id, "classic").await;
        let mut group = build!(DescribedGroup {
            group_id: id,
            error_code: exchange.code(&info),
            error_message: message(&info).filter(|_| exchange.version >= 6)
        });
        match info {
            Err(error) if error.code == Code::GroupIdNotFound => {
                group.error_code = if exchange.version < 6 { 0 } else { group.error_code };
                group.group_state = text("Dead");
            }
            Err(_) => {}
            Ok(info) => {
                // Until then, what the members have said may be of another protocol than the one that is chosen.
                let is_stable = info.state == "Stable";
                let if_stable = |bytes: Bytes| if is_stable { bytes } else { Bytes::new() };
                group.group_state = text(info.state);
                group.protocol_type = text(info.protocol_type);
                group.protocol_data = text(if is_stable { info.assignor } else { String::new() });
                group.members.extend(info.members.into_iter().map(|member| {
                    build!(DescribedGroupMember {
                        member_id: text(member.id),
                        group_instance_id: member.instance_id.map(text),
                        client_id: text(member.client_id),
                        client_host: text(format!("/{}", member.host)),
                        member_metadata: if_stable(member.classic_metadata),
                        member_assignment: if_stable(member.classic_assignment),
                    })
                }));
            }
        }
        if request.include_authorized_operations && group.error_code == 0 {
            group.authorized_operations = exchange.operations(Resource::Group, &group.group_id);
        }
        response.groups.push(group);
    }
    response
}
