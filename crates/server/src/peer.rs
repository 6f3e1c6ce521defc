//! Conversations between nodes, carried by the gRPC service `minikafka.internal.v1.Peer`.

use crate::grpc::Service;
use futures::stream::{BoxStream, StreamExt};
use minikafka_client::transport::{connect, pump};
use minikafka_node::{Conversation, Network};
use minikafka_proto::from_status;
use minikafka_proto::internal::{peer_client::PeerClient, peer_server::Peer};
use minikafka_runtime::{detach, duplex};
use minikafka_types::internal::{PeerRequest, PeerResponse};
use minikafka_types::{MAX_MESSAGE_BYTES, Result};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

const QUEUED_MESSAGES: usize = 8;

pub struct GrpcNetwork(pub minikafka_client::Security);

#[async_trait::async_trait]
impl Network for GrpcNetwork {
    async fn dial(&self, address: &str) -> Result<Conversation> {
        let (near, far) = duplex(QUEUED_MESSAGES);
        let mut stub = PeerClient::new(connect(address, &self.0).await?).max_decoding_message_size(MAX_MESSAGE_BYTES);
        let answers = stub.exchange(ReceiverStream::new(far.receiver)).await.map_err(from_status)?;
        detach(pump(answers.into_inner(), far.sender));
        Ok(near)
    }
}

#[async_trait::async_trait]
impl Peer for Service {
    type ExchangeStream = BoxStream<'static, Result<PeerResponse, Status>>;

    async fn exchange(
        &self,
        request: Request<Streaming<PeerRequest>>,
    ) -> Result<Response<Self::ExchangeStream>, Status> {
        let (near, far) = duplex(QUEUED_MESSAGES);
        detach(pump(request.into_inner(), far.sender));
        detach(self.0.clone().serve_peer(near));
        Ok(Response::new(ReceiverStream::new(far.receiver).map(Ok).boxed()))
    }
}
