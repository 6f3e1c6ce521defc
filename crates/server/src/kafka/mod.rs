//! The Kafka protocol: one connection's requests, taken in as they come and answered in order.

mod access;
mod apis;
mod classic;
mod cluster;
mod codes;
mod configs;
mod features;
mod fetch;
mod frames;
mod groups;
mod late_login;
pub mod layout;
mod log_dirs;
mod login;
mod membership;
mod metadata;
mod offsets;
mod produce;
mod quotas;
mod share;
mod share_groups;
mod source;
mod streams;
mod streams_describe;
mod topics;
mod transaction_admin;
mod transactions;
mod wire;

pub use apis::{API_VERSIONS, Api, Head, Layouts, layouts, parses};
pub use source::KafkaSources;

use crate::listener::metering::Meter;
use crate::listener::{HANDSHAKE_MS, Listener};
use bytes::Bytes;
use frames::{FrameReader, write_answers};
use futures::future::BoxFuture;
use login::{Login, Turn};
use minikafka_node::weight::ITEM_BYTES;
use minikafka_node::{Caller, Charge, Node};
use minikafka_runtime::{sleep_ms, within};
use minikafka_types::api::{DescribeGroupRequest, GroupInfo, Resource};
use minikafka_types::rpc::Call;
use minikafka_types::transaction::Protocol;
use minikafka_types::{Result, ensure, error};
use std::sync::Arc;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc;

/// Requests of one connection that may be unanswered.
const PIPELINE: usize = 64;
/// How long requests are still worked on after their client has hung up.
const PARTING_MS: u64 = 1000;
const MAX_GATHERED_BYTES: usize = 96 << 20;
const PRODUCE_KEY: [u8; 2] = [0, 0];

/// What a handler knows of its request.
pub struct Exchange {
    node: Arc<Node>,
    caller: Arc<Caller>,
    api: Api,
    version: i16,
    client_id: kafka_protocol::protocol::StrBytes,
    _weight: Charge,
    /// The parts of the answer that were made so far.
    gathered: parking_lot::Mutex<Charge>,
}

impl Exchange {
    async fn call<C: Call>(&self, request: C) -> Result<C::Response> {
        self.node.call(&self.caller, request).await
    }

    fn code<T>(&self, outcome: &Result<T>) -> i16 {
        outcome.as_ref().map_or_else(|error| codes::for_version(self.api, self.version, error) as i16, |_| 0)
    }

    /// A client that has seen the feature `transaction.version` at 2 says so by the versions that it sends.
    fn transaction_protocol(&self) -> Protocol {
        let since = if self.api == Api::Produce { 12 } else { 5 };
        if self.version >= since { Protocol::Second } else { Protocol::First }
    }

    /// Kafka's authorized operations: a bit for each.
    fn operations(&self, resource: Resource, name: &str) -> i32 {
        self.node
            .authorizer
            .allowed_operations(&self.caller, resource, name)
            .map(|operation| 1 << operation as i32)
            .sum()
    }

    /// Must be asked before a part of the answer is made whose size the request does not show.
    fn has_room(&self) -> Result<()> {
        let mut gathered = self.gathered.lock();
        ensure!(gathered.bytes() < MAX_GATHERED_BYTES, InvalidRequest, "the answer is too large; ask for less at once");
        ensure!(gathered.grow(0), Overloaded, "queued.max.response.bytes is reached; try again");
        Ok(())
    }

    /// Counts such a part, once it is made.
    fn keep(&self, bytes: usize) {
        let _ = self.gathered.lock().grow(bytes);
    }

    /// On GROUP_ID_NOT_FOUND, clients ask again with the API for another type.
    async fn describe_group_of_type(&self, group: &str, wanted: &str) -> Result<GroupInfo> {
        self.has_room()?;
        let mut info = self.call(DescribeGroupRequest { group: group.into() }).await?;
        ensure!(info.type_name() == wanted, GroupIdNotFound, "it is a {} group", info.type_name());
        // Kafka's answers have none.
        info.offsets = Vec::new();
        self.keep(2 * prost::Message::encoded_len(&info) + info.members.len() * ITEM_BYTES);
        Ok(info)
    }
}

/// Gives the parts of a response frame, which may be none. An error closes the connection.
type Answer = BoxFuture<'static, Result<Vec<Bytes>>>;

/// KIP-219: the client is told at once how long to wait, and is not listened to meanwhile.
async fn serve_out_throttle(caller: &Caller) {
    if let throttle_ms @ 1.. = caller.throttle_ms() {
        sleep_ms(throttle_ms).await;
    }
}

fn timed(node: &Arc<Node>, caller: &Arc<Caller>, answer: Answer) -> Answer {
    if node.image().quotas.is_empty() {
        return answer;
    }
    let node = node.clone();
    let caller = caller.clone();
    Box::pin(async move { node.quotas.timed(&caller, answer).await })
}

pub(crate) async fn serve(
    listener: &Listener,
    mut caller: Caller,
    meter: &Meter,
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
) -> Result<()> {
    let node = &listener.node;
    let limits = listener.options.limits;
    node.quotas.admit_connection(&caller).await?;
    let mut login = None;
    if !listener.options.mechanisms.is_empty() {
        let first = within(HANDSHAKE_MS, Box::pin(Login::first(listener, meter, &mut stream))).await;
        login = first.ok_or_else(|| error!(TimedOut, "it did not log in in time"))??;
        if login.is_none() {
            return Ok(());
        }
    }
    let identity = login.as_ref().and_then(|login| login.identity.clone());
    if let Some(identity) = &identity {
        caller = identity.caller_on(&caller);
    }
    let deleted = async {
        match identity.filter(|identity| identity.token.is_none()) {
            Some(identity) => listener.deleted(&identity.user).await,
            None => std::future::pending().await,
        }
    };
    let (mut reader, writer) = tokio::io::split(stream);
    let (answers, queued) = mpsc::channel(PIPELINE);
    let caller = Arc::new(Caller { routes_itself: true, pipeline: Some(Arc::default()), ..caller });
    let read = async {
        let answers = answers;
        let mut frames = FrameReader::new(meter, limits.idle_ms, limits.request_bytes);
        while let Some((frame, charge)) = frames.next(&mut reader).await? {
            if let Some(login) = &mut login
                && login.claims(&frame)?
            {
                let Turn { answer, outcome } = Box::pin(login.take(frame)).await?;
                let _ = answers.send((Box::pin(std::future::ready(Ok(answer))) as Answer, None)).await;
                outcome?;
                continue;
            }
            // A fetch is charged while the next request is already awaited.
            serve_out_throttle(&caller).await;
            let Ok(slot) = answers.reserve().await else { break };
            // Records go to the log at once. Any other request stays in memory until it is answered.
            let charge = (!frame.starts_with(&PRODUCE_KEY)).then_some(charge);
            let answer = node.quotas.timed(&caller, apis::begin(node, &caller, meter, frame)).await?;
            slot.send((timed(node, &caller, answer), charge));
            serve_out_throttle(&caller).await;
        }
        Ok(())
    };
    let mut write = std::pin::pin!(write_answers(writer, meter, queued));
    tokio::select! {
        biased;
        why = deleted => Err(why),
        read = read => read.and(within(PARTING_MS, &mut write).await.unwrap_or(Ok(()))),
        written = &mut write => written,
    }
}
