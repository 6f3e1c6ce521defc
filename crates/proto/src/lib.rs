//! The gRPC stubs of `minikafka.v1`, and how errors cross gRPC.

mod codec;

use minikafka_types::{Code, Error};
use tonic::Status;

/// The public messages and stubs.
pub mod v1 {
    pub use minikafka_types::api::*;
    include!(concat!(env!("OUT_DIR"), "/client/minikafka.v1.rs"));
    include!(concat!(env!("OUT_DIR"), "/server/minikafka.v1.rs"));
}

/// A call that carries this header is refused by the nodes of every other cluster.
pub const CLUSTER_ID_HEADER: &str = "minikafka-cluster-id";
const CODE_TRAILER: &str = "minikafka-error-code";
const UNKNOWN_TRAILER: &str = "minikafka-outcome-unknown";

/// The status that carries `error`.
pub fn to_status(error: Error) -> Status {
    // Trailers are small, and a message can quote its input.
    let message = &error.message[..error.message.floor_char_boundary(2000)];
    let mut status = Status::new(error.code.grpc().into(), message);
    status.metadata_mut().insert(CODE_TRAILER, (error.code as i32).into());
    if error.outcome_unknown {
        status.metadata_mut().insert(UNKNOWN_TRAILER, 1.into());
    }
    status
}

/// The error in `status`. One that no node wrote comes from the transport, so its outcome is unknown.
pub fn from_status(status: Status) -> Error {
    let trailers = status.metadata();
    match trailers.get(CODE_TRAILER).and_then(|code| code.to_str().ok()?.parse().ok()) {
        Some(code) => Error::new(Code::from_kafka(code), status.message())
            .with_unknown_outcome(trailers.contains_key(UNKNOWN_TRAILER)),
        None if status.code() == tonic::Code::OutOfRange => Error::new(Code::MessageTooLarge, status.message()),
        None => {
            let causes = std::iter::successors(std::error::Error::source(&status), |cause| cause.source());
            Error::new(Code::Network, causes.last().map_or_else(|| status.message().to_owned(), ToString::to_string))
        }
    }
}
