//! Who a caller is: by a certificate, a password or a token. Nothing here knows a listener.

pub mod identity;
pub mod oauth;
pub mod principal_rules;
pub mod sasl;
pub mod tls;
