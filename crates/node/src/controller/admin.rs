//! The public calls that only the active controller can answer.

use super::Controller;
use crate::Caller;
use futures::future::BoxFuture;
use minikafka_metadata::Draft;
use minikafka_runtime::{now_ms, random, wall_ms};
use minikafka_types::api::*;
use minikafka_types::format::FormatLevel;
use minikafka_types::rpc::{Request, Response};
use minikafka_types::{NodeId, Result, TopicId, ensure, error};

impl Controller {
    /// Returns once every live broker knows of the change.
    pub fn administer<'a>(&'a self, caller: &'a Caller, request: Request) -> BoxFuture<'a, Result<Response>> {
        Box::pin(async move {
            self.ensure_active()?;
            let policy = &self.context.config.policy;
            let done = |()| Done {};
            let response = match &request {
                Request::CreateTopic(request) => {
                    self.await_newcomers().await;
                    Response::CreateTopic(
                        self.change(request.validate_only, |draft| {
                            draft.create_topic(request, policy, TopicId(random() | 1))
                        })
                        .await?,
                    )
                }
                Request::CreateTopics(request) => {
                    self.await_newcomers().await;
                    let create =
                        |draft: &mut Draft| Ok(draft.create_topics(&request.topics, policy, || TopicId(random() | 1)));
                    let topics = self.change(false, create).await?.into_iter().map(Into::into).collect();
                    Response::CreateTopics(CreateTopicsResponse { topics })
                }
                Request::DeleteTopic(request) => Response::DeleteTopic(
                    self.change(false, |draft| draft.delete_topic(&request.name, policy).map(done)).await?,
                ),
                Request::AlterTopic(request) => Response::AlterTopic(
                    self.change(request.validate_only, |draft| draft.alter_topic(request, policy).map(done)).await?,
                ),
                Request::AlterSettings(request) => Response::AlterSettings(
                    self.change(request.validate_only, |draft| draft.alter_settings(request, policy).map(done)).await?,
                ),
                Request::AddPartitions(request) => Response::AddPartitions(
                    self.change(request.validate_only, |draft| draft.add_partitions(request, policy).map(done)).await?,
                ),
                Request::Reassign(request) => {
                    Response::Reassign(self.change(false, |draft| draft.reassign(request).map(done)).await?)
                }
                Request::AlterUser(request) => Response::AlterUser(
                    self.change(false, |draft| self.alter_user(draft, caller, request).map(done)).await?,
                ),
                Request::ImportUsers(request) => {
                    Response::ImportUsers(self.change(false, |draft| draft.import_users(request)).await?)
                }
                Request::AlterAcls(request) => {
                    Response::AlterAcls(self.change(false, |draft| draft.alter_acls(request).map(done)).await?)
                }
                Request::AlterQuota(request) => Response::AlterQuota(
                    self.change(request.validate_only, |draft| draft.alter_quota(request).map(done)).await?,
                ),
                Request::Elect(request) => {
                    let survey = self.survey_logs().await;
                    let elected =
                        self.change(false, |draft| draft.elect(request, &survey.reports(&draft.image))).await?;
                    Response::Elect(ElectResponse { elected })
                }
                Request::Drain(request) => {
                    self.change(false, |draft| draft.drain(NodeId(request.broker))).await?;
                    Response::Drain(self.turn.lock().await.rebalance(&self.image(), policy, false, false, now_ms()))
                }
                Request::Rebalance(request) => {
                    return Ok(Response::Rebalance(self.turn.lock().await.rebalance(
                        &self.image(),
                        policy,
                        true,
                        request.execute,
                        now_ms(),
                    )));
                }
                Request::ChangeQuorum(request) => Response::ChangeQuorum(self.change_quorum(request).await.map(done)?),
                Request::RaiseFormatLevel(request) => {
                    let level = FormatLevel::new(request.level);
                    let raise = |draft: &mut Draft| draft.raise_format_level(level, &self.sessions.lock(), now_ms());
                    Response::RaiseFormatLevel(self.change(request.validate_only, raise).await.map(done)?)
                }
                Request::QuorumStatus(_) => return Ok(Response::QuorumStatus(self.quorum_status())),
                other => return Err(error!(InvalidRequest, "{} is not a call for the controller", other.method())),
            };
            self.await_brokers(self.image().version).await;
            Ok(response)
        })
    }

    /// Never locks the last super user out, and never deletes one that the next controller would bring back.
    fn alter_user(&self, draft: &mut Draft, caller: &Caller, request: &AlterUserRequest) -> Result<()> {
        let Some(access) = &self.context.config.access else { return draft.alter_user(request) };
        let had_one = access.has_super_user_in(&draft.image);
        draft.alter_user(request)?;
        // One with a certificate or a token has just shown that it can get in.
        let caller_remains = access.is_super_user(caller) && caller.principal != format!("User:{}", request.name);
        ensure!(
            !had_one || access.has_super_user_in(&draft.image) || (caller_remains && access.first_admin.is_none()),
            PolicyViolation,
            "user {:?} is the last super user with a password: first name another in super.users, and create it",
            request.name
        );
        Ok(())
    }

    async fn change<T>(&self, validate_only: bool, decision: impl Fn(&mut Draft) -> Result<T>) -> Result<T> {
        if validate_only {
            return decision(&mut Draft::new(&self.image(), wall_ms()));
        }
        self.decide(|draft, _| decision(draft)).await.map(|decided| decided.result)
    }
}
