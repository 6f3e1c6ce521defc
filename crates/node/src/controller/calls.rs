//! The calls about the quorum, and about where replicas and leaders are.

use super::admin::{Admin, Intent};
use crate::call::*;
use crate::caller::Caller;
use minikafka_types::NodeId;
use minikafka_types::Result;
use minikafka_types::api::{Operation::*, *};

impl Serve for QuorumStatusRequest {
    type Service = Admin;

    fn declare(&self) -> Declaration<'_> {
        Declaration {
            needs: Permission::Cluster(Describe),
            served_by: Route::Controller,
            cost: Cost::FIXED,
            audited: Audited::No,
        }
    }

    async fn serve(self, admin: &Admin, _: &Caller) -> Result<QuorumStatusResponse> {
        Ok(admin.active()?.quorum_status())
    }
}

impl Serve for ChangeQuorumRequest {
    type Service = Admin;

    fn declare(&self) -> Declaration<'_> {
        Declaration::of_cluster_change(self)
    }

    async fn serve(self, admin: &Admin, _: &Caller) -> Result<Done> {
        admin.change_quorum(&self).await
    }
}

impl Serve for RaiseFormatLevelRequest {
    type Service = Admin;

    fn declare(&self) -> Declaration<'_> {
        Declaration {
            needs: Permission::Cluster(Alter),
            served_by: Route::Controller,
            cost: Cost::FIXED,
            audited: Audited::unless(self.validate_only, self),
        }
    }

    async fn serve(self, admin: &Admin, _: &Caller) -> Result<Done> {
        admin.raise_format_level(&self).await
    }
}

impl Serve for ReassignRequest {
    type Service = Admin;

    fn declare(&self) -> Declaration<'_> {
        Declaration::of_cluster_change(self)
    }

    async fn serve(self, admin: &Admin, _: &Caller) -> Result<Done> {
        admin.alter(Intent::Commit, |draft, policy| draft.reassign(&self, policy)).await
    }
}

impl Serve for SetReplicasRequest {
    type Service = Admin;

    fn declare(&self) -> Declaration<'_> {
        Declaration::of_cluster_change(self)
    }

    async fn serve(self, admin: &Admin, _: &Caller) -> Result<Done> {
        admin.alter(Intent::Commit, |draft, policy| draft.set_replicas(&self, policy)).await
    }
}

impl Serve for RebalanceRequest {
    type Service = Admin;

    fn declare(&self) -> Declaration<'_> {
        let cost = if self.execute { Cost::FIXED } else { Cost::LONG_ANSWER };
        Declaration {
            needs: Permission::Cluster(Alter),
            served_by: Route::Controller,
            cost,
            audited: Audited::unless(!self.execute, self),
        }
    }

    async fn serve(self, admin: &Admin, _: &Caller) -> Result<RebalanceResponse> {
        admin.rebalance(&self).await
    }
}

impl Serve for DrainRequest {
    type Service = Admin;

    fn declare(&self) -> Declaration<'_> {
        Declaration::of_cluster_change(self)
    }

    async fn serve(self, admin: &Admin, _: &Caller) -> Result<RebalanceResponse> {
        admin.drain(NodeId(self.broker)).await
    }
}

impl Serve for ElectRequest {
    type Service = Admin;

    fn declare(&self) -> Declaration<'_> {
        Declaration::of_cluster_change(self)
    }

    async fn serve(self, admin: &Admin, _: &Caller) -> Result<ElectResponse> {
        admin.elect(&self).await
    }
}
