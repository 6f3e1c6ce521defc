//! A node's listeners, and the protocols that they speak. These translate; every rule of the broker is in the node.

mod accept;
mod auth;
mod http;
pub mod kafka;
mod listener;
mod peer;
pub mod store;

pub use accept::serve;
pub use auth::principal_rules::PrincipalRules;
pub use auth::tls::{Acceptor, ClientAuth};
pub use auth::{oauth, sasl};
pub use listener::seats::Seats;
pub use listener::{Limits, Options};
pub use peer::PeerNetwork;
