//! The calls that make, change, delete and describe topics.

use super::Topics;
use crate::call::*;
use crate::caller::Caller;
use crate::controller::{Admin, Intent};
use minikafka_types::Result;
use minikafka_types::api::{Operation::*, *};

fn mutation(validate_only: bool, change: TopicChange) -> Metered {
    Metered::Mutations(if validate_only { TopicChange::Trial } else { change })
}

impl Serve for MetadataRequest {
    type Service = Topics;

    fn declare(&self) -> Declaration<'_> {
        Declaration {
            needs: Permission::ForEachItem,
            served_by: Route::Here,
            cost: Cost::items(self.topics.len()).with_long_answer(),
            audited: Audited::No,
        }
    }

    async fn serve(self, topics: &Topics, caller: &Caller) -> Result<MetadataResponse> {
        topics.metadata(caller, &self).await
    }
}

impl Serve for CreateTopicRequest {
    type Service = Admin;

    fn declare(&self) -> Declaration<'_> {
        let quota = mutation(self.validate_only, TopicChange::Create(self));
        Declaration {
            needs: Permission::CreateTopic(&self.name),
            served_by: Route::Controller,
            cost: Cost::items(self.assignment.len() + self.configs.len()).charged_to(quota),
            audited: Audited::unless(self.validate_only, self),
        }
    }

    async fn serve(self, admin: &Admin, _: &Caller) -> Result<CreateTopicResponse> {
        admin.create_topic(&self).await
    }
}

impl Serve for CreateTopicsRequest {
    type Service = Topics;

    fn declare(&self) -> Declaration<'_> {
        let items = self.topics.iter().map(|topic| 1 + topic.assignment.len() + topic.configs.len()).sum();
        Declaration {
            needs: Permission::ForEachItem,
            served_by: Route::Here,
            cost: Cost::items(items).charged_to(Metered::Mutations(TopicChange::OfEachTopic)),
            audited: if self.topics.iter().all(|topic| topic.validate_only) {
                Audited::No
            } else {
                Audited::EachTopic(&self.topics)
            },
        }
    }

    async fn serve(self, topics: &Topics, caller: &Caller) -> Result<CreateTopicsResponse> {
        Ok(topics.create_topics(caller, self).await)
    }
}

impl Serve for DeleteTopicRequest {
    type Service = Admin;

    fn declare(&self) -> Declaration<'_> {
        Declaration {
            needs: Permission::DeleteTopic(&self.name),
            served_by: Route::Controller,
            cost: Cost::FIXED.charged_to(Metered::Mutations(TopicChange::Delete(&self.name))),
            audited: Audited::Change(self),
        }
    }

    async fn serve(self, admin: &Admin, _: &Caller) -> Result<Done> {
        admin.delete_topic(&self.name).await
    }
}

impl Serve for EraseTopicRequest {
    type Service = Admin;

    fn declare(&self) -> Declaration<'_> {
        Declaration {
            needs: Permission::DeleteTopic(&self.name),
            served_by: Route::Controller,
            cost: Cost::FIXED.charged_to(Metered::Mutations(TopicChange::Delete(&self.name))),
            audited: Audited::Change(self),
        }
    }

    async fn serve(self, admin: &Admin, _: &Caller) -> Result<Done> {
        admin.alter(Intent::Commit, |draft, policy| draft.erase_topic(&self.name, policy)).await
    }
}

impl Serve for RestoreTopicRequest {
    type Service = Admin;

    /// Under another name, its records would escape the ACLs on its own.
    fn declare(&self) -> Declaration<'_> {
        Declaration::of_cluster_change(self)
    }

    async fn serve(self, admin: &Admin, _: &Caller) -> Result<RestoreTopicResponse> {
        admin.restore_topic(&self).await
    }
}

impl Serve for AlterTopicRequest {
    type Service = Admin;

    fn declare(&self) -> Declaration<'_> {
        Declaration {
            needs: Permission::Topic(AlterConfigs, &self.name),
            served_by: Route::Controller,
            cost: Cost::items(self.set.len() + self.unset.len()),
            audited: Audited::unless(self.validate_only, self),
        }
    }

    async fn serve(self, admin: &Admin, _: &Caller) -> Result<Done> {
        admin.configure(Intent::of(self.validate_only), |draft, policy| draft.alter_topic(&self, policy)).await
    }
}

impl Serve for AddPartitionsRequest {
    type Service = Admin;

    fn declare(&self) -> Declaration<'_> {
        let quota = mutation(self.validate_only, TopicChange::Grow { topic: &self.name, total: self.total });
        Declaration {
            needs: Permission::Topic(Alter, &self.name),
            served_by: Route::Controller,
            cost: Cost::items(self.assignment.len()).charged_to(quota),
            audited: Audited::unless(self.validate_only, self),
        }
    }

    async fn serve(self, admin: &Admin, _: &Caller) -> Result<Done> {
        admin.alter(Intent::of(self.validate_only), |draft, policy| draft.add_partitions(&self, policy)).await
    }
}
