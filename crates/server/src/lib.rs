//! A node's listeners, and the protocols that they speak. These translate; every rule of the broker is in the node.

mod accept;
mod grpc;
mod http;
mod identity;
pub mod kafka;
mod listener;
mod login;
mod metering;
pub mod oauth;
mod outflow;
mod peer;
mod principal_rules;
mod routes;
pub mod sasl;
mod seats;
mod tls;
mod web;

pub use accept::serve;
pub use listener::{Limits, Options};
pub use peer::PeerNetwork;
pub use principal_rules::PrincipalRules;
pub use seats::Seats;
pub use tls::{Acceptor, ClientAuth};
