//! Conversations carried by the gRPC service `minikafka.internal.v1.Peer`, which is all that older releases speak.

use super::QUEUED_MESSAGES;
use crate::grpc::Service;
use futures::stream::{BoxStream, StreamExt};
use minikafka_client::Security;
use minikafka_client::transport::{connect, pump};
use minikafka_node::{Conversation, Reception};
use minikafka_proto::from_status;
use minikafka_proto::internal::{peer_client::PeerClient, peer_server::Peer};
use minikafka_runtime::{detach, duplex};
use minikafka_types::{MAX_MESSAGE_BYTES, Result, Typed, wire};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

pub async fn dial(address: &str, security: &Security) -> Result<Conversation> {
    let (near, far): (Conversation, Reception) = duplex(QUEUED_MESSAGES);
    let mut stub = PeerClient::new(connect(address, security).await?).max_decoding_message_size(MAX_MESSAGE_BYTES);
    let requests = ReceiverStream::new(far.receiver).map(Typed::into_wire);
    let answers = stub.exchange(requests).await.map_err(from_status)?;
    detach(pump(answers.into_inner(), Typed::from_wire, far.sender));
    Ok(near)
}

#[async_trait::async_trait]
impl Peer for Service {
    type ExchangeStream = BoxStream<'static, Result<wire::PeerResponse, Status>>;

    async fn exchange(
        &self,
        request: Request<Streaming<wire::PeerRequest>>,
    ) -> Result<Response<Self::ExchangeStream>, Status> {
        let (near, far): (Reception, Conversation) = duplex(QUEUED_MESSAGES);
        detach(pump(request.into_inner(), Typed::from_wire, far.sender));
        detach(self.0.clone().serve_peer(near));
        Ok(Response::new(ReceiverStream::new(far.receiver).map(|answer| Ok(answer.into_wire())).boxed()))
    }
}
