//! Logins on a connection that needs none.

use super::{Exchange, wire::*};
use kafka_protocol::messages::{
    SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse,
};

const ILLEGAL_SASL_STATE: i16 = 34;

pub async fn handshake(_: Exchange, _: SaslHandshakeRequest) -> SaslHandshakeResponse {
    build!(SaslHandshakeResponse { error_code: ILLEGAL_SASL_STATE })
}

pub async fn authenticate(_: Exchange, _: SaslAuthenticateRequest) -> SaslAuthenticateResponse {
    build!(SaslAuthenticateResponse {
        error_code: ILLEGAL_SASL_STATE,
        error_message: Some(text("this connection needs no login, or has had one"))
    })
}
