//! The gRPC service `minikafka.v1.MiniKafka`, with reflection and health.

use crate::listener::login::Tenure;
use crate::listener::metering::{Meter, take_in};
use futures::FutureExt;
use futures::stream::{BoxStream, StreamExt};
use minikafka_node::{Caller, Node};
use minikafka_proto::to_status;
use minikafka_proto::v1::{mini_kafka_server::*, *};
use minikafka_runtime::{now_ms, sleep_ms};
use minikafka_types::{Code, DESCRIPTORS, Error, rpc};
use std::{sync::Arc, task::Poll};
use tokio::sync::mpsc;
use tonic::{Request, Response, Status, Streaming, service::Routes};
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse, health_check_response::ServingStatus, health_server};

const FOLLOW_PATIENCE_MS: u64 = 30_000;

type Answer<T> = Result<Response<T>, Status>;

#[derive(Clone)]
pub struct Service(pub Arc<Node>);

pub fn routes(node: &Arc<Node>, request_bytes: usize) -> std::io::Result<Routes> {
    let service = Service(node.clone());
    let reflection = || {
        let builder = tonic_reflection::server::Builder::configure().register_encoded_file_descriptor_set(DESCRIPTORS);
        builder.register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };

    Ok(Routes::new(MiniKafkaServer::new(service.clone()).max_decoding_message_size(request_bytes))
        .add_service(health_server::HealthServer::new(service))
        .add_service(reflection().build_v1().map_err(std::io::Error::other)?)
        .add_service(reflection().build_v1alpha().map_err(std::io::Error::other)?)
        .prepare())
}

fn extension<E: Clone + Send + Sync + 'static, T>(request: &Request<T>) -> Result<E, Status> {
    request.extensions().get().cloned().ok_or_else(|| Status::internal("the request did not pass a listener"))
}

fn caller<T>(request: &Request<T>) -> Result<Arc<Caller>, Status> {
    extension(request)
}

macro_rules! implement {
    ($($name:ident $method:ident $request:ident $response:ident;)*) => {
        #[async_trait::async_trait]
        impl MiniKafka for Service {
            $(async fn $method(&self, request: Request<$request>) -> Answer<$response> {
                let caller = caller(&request)?;
                let meter = extension(&request)?;
                let answer = self.answer(&caller, &meter, request.into_inner().into()).await;
                answer.and_then(<$request as rpc::Call>::unwrap).map(Response::new).map_err(to_status)
            })*

            type ProduceStreamStream = BoxStream<'static, Result<ProduceResponse, Status>>;

            async fn produce_stream(&self, request: Request<Streaming<ProduceRequest>>) -> Answer<Self::ProduceStreamStream> {
                let tenure = extension(&request)?;
                Ok(Response::new(during(tenure, produce_all(self.0.clone(), caller(&request)?, request.into_inner()))))
            }

            type FetchStreamStream = BoxStream<'static, Result<FetchResponse, Status>>;

            async fn fetch_stream(&self, request: Request<FetchRequest>) -> Answer<Self::FetchStreamStream> {
                let tenure = extension(&request)?;
                let start = (self.0.clone(), caller(&request)?, request.into_inner());
                Ok(Response::new(during(tenure, futures::stream::try_unfold(start, async |(node, caller, request)| {
                    let fetched = fetch_next(&node, &caller, &request).await.map_err(to_status)?;
                    let request = FetchRequest { offset: fetched.next_offset, ..request };
                    Ok(Some((fetched, (node, caller, request))))
                }).boxed())))
            }
        }
    };
}

minikafka_types::with_unary_calls!(implement);

/// Ends `answers` with the reason, once the caller's login has lapsed.
fn during<T: Send + 'static>(
    tenure: Tenure,
    mut answers: BoxStream<'static, Result<T, Status>>,
) -> BoxStream<'static, Result<T, Status>> {
    let mut lapse = Some(tenure.lapsed().boxed());
    let limited =
        futures::stream::poll_fn(move |context| match lapse.as_mut().map(|lapse| lapse.poll_unpin(context)) {
            None => Poll::Ready(None),
            Some(Poll::Pending) => answers.poll_next_unpin(context),
            Some(Poll::Ready(why)) => {
                lapse = None;
                Poll::Ready(Some(Err(to_status(why))))
            }
        });
    limited.boxed()
}

/// A request that cannot be read ends the stream, once those before it are answered.
fn produce_all(
    node: Arc<Node>,
    caller: Arc<Caller>,
    requests: Streaming<ProduceRequest>,
) -> BoxStream<'static, Result<ProduceResponse, Status>> {
    let (failed, mut failure) = mpsc::channel(1);
    let readable = tokio_stream::StreamExt::map_while(requests, move |request| {
        request.map_err(|status| failed.try_send(status)).ok()
    });
    let ending = futures::stream::poll_fn(move |_| Poll::Ready(failure.try_recv().ok().map(Err)));
    node.produce.clone().produce_all(caller, readable).map(Ok).chain(ending).boxed()
}

/// The next answer that moves on, from whoever leads by then.
async fn fetch_next(node: &Node, caller: &Caller, request: &FetchRequest) -> Result<FetchResponse, Error> {
    let mut working = now_ms();
    loop {
        match node.call(caller, FetchRequest { max_wait_ms: 5000, ..request.clone() }).await {
            Ok(fetched) if fetched.next_offset > request.offset => return Ok(fetched),
            Ok(_) => working = now_ms(),
            Err(error)
                if error.code.is_retriable()
                    && error.code != Code::UnknownTopicOrPartition
                    && now_ms() < working + FOLLOW_PATIENCE_MS =>
            {
                sleep_ms(20).await
            }
            Err(error) => return Err(error),
        }
    }
}

impl Service {
    async fn answer(&self, caller: &Caller, meter: &Meter, request: rpc::Request) -> Result<rpc::Response, Error> {
        let mut charge = meter.requests.charge(0);
        take_in(&mut charge, minikafka_node::weight_of(&request)?)?;
        self.0.dispatch(caller, request).await
    }

    fn health(&self, service: &str) -> HealthCheckResponse {
        let status = match self.0.readiness.unreadiness() {
            _ if !["", SERVICE_NAME].contains(&service) => ServingStatus::ServiceUnknown,
            None => ServingStatus::Serving,
            Some(_) => ServingStatus::NotServing,
        };
        HealthCheckResponse { status: status.into() }
    }
}

#[async_trait::async_trait]
impl health_server::Health for Service {
    async fn check(&self, request: Request<HealthCheckRequest>) -> Answer<HealthCheckResponse> {
        let health = self.health(&request.get_ref().service);
        if health.status() == ServingStatus::ServiceUnknown {
            Err(Status::not_found("unknown service"))
        } else {
            Ok(Response::new(health))
        }
    }

    type WatchStream = BoxStream<'static, Result<HealthCheckResponse, Status>>;

    async fn watch(&self, request: Request<HealthCheckRequest>) -> Answer<Self::WatchStream> {
        let changes = futures::stream::unfold(
            (self.clone(), request.into_inner().service, None),
            async |(service, name, last)| {
                while last == Some(service.health(&name)) {
                    sleep_ms(200).await;
                }
                let health = service.health(&name);
                Some((Ok(health), (service, name, Some(health))))
            },
        );
        Ok(Response::new(changes.boxed()))
    }
}
