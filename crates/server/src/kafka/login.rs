//! A connection to a SASL listener, until it has logged in. Nothing else is served before that.

use super::apis::{self, Head};
use super::{Exchange, FrameReader, wire::*};
use crate::{listener::Listener, login::slowly, metering::Meter, sasl::Sasl};
use bytes::Bytes;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;
use minikafka_types::{Result, error};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};

const MAX_BYTES: usize = 16 << 10;
const ILLEGAL_SASL_STATE: i16 = 34;

async fn send(stream: &mut (impl AsyncWrite + Unpin), parts: Vec<Bytes>) -> Result<()> {
    let sent = async { stream.write_all(&parts.concat()).await.and(stream.flush().await) };
    sent.await.map_err(|cause| error!(Network, "{cause}"))
}

/// The user, unless the client hangs up first.
pub async fn log_in(
    listener: &Listener,
    meter: &Meter,
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
) -> Result<Option<String>> {
    // After version 0 of the handshake, SASL messages come bare and not as requests.
    let mut sasl = None::<Sasl>;
    let mut bare = false;
    let mut frames = FrameReader::new(meter, listener.options.limits.idle_ms, MAX_BYTES);
    while let Some((frame, _)) = frames.next(stream).await? {
        let head @ Head { key, version, correlation } = if bare {
            Head { key: SaslAuthenticateRequest::KEY, version: 0, correlation: 0 }
        } else {
            Head::of(&frame)?
        };
        match (key, sasl.take()) {
            (ApiVersionsRequest::KEY, None) => {
                send(stream, apis::begin(&listener.node, &Default::default(), meter, frame).await?.await?).await?
            }
            (SaslHandshakeRequest::KEY, None) => {
                let offered = &listener.options.mechanisms;
                let asked = apis::decode::<SaslHandshakeRequest>(frame, head)?.mechanism;
                let known = offered
                    .iter()
                    .find(|name| *name == asked.as_str())
                    .ok_or_else(|| error!(UnsupportedSaslMechanism, "{asked:?} is not enabled"));
                let answer = build!(SaslHandshakeResponse {
                    error_code: known.as_ref().map_or_else(|refusal| refusal.code as i16, |_| 0),
                    mechanisms: offered.iter().map(text).collect()
                });
                send(stream, super::wire::frame(correlation, version, &answer)?).await?;
                sasl = Some(Sasl::new(known?));
                bare = version == 0;
            }
            (SaslAuthenticateRequest::KEY, Some(state)) => {
                let given = if bare { frame } else { apis::decode::<SaslAuthenticateRequest>(frame, head)?.auth_bytes };
                let users = listener.users()?;
                let stepped = slowly(move || state.step(&users, &given)).await;
                let reply = Bytes::from(stepped.as_ref().map(|(_, reply)| reply.clone()).unwrap_or_default());
                if !bare {
                    let answer = build!(SaslAuthenticateResponse {
                        error_code: stepped.as_ref().map_or_else(|refusal| refusal.code as i16, |_| 0),
                        error_message: message(&stepped),
                        auth_bytes: reply
                    });
                    send(stream, super::wire::frame(correlation, version, &answer)?).await?;
                } else if stepped.is_ok() {
                    send(stream, vec![(reply.len() as u32).to_be_bytes().to_vec().into(), reply]).await?;
                }
                match stepped?.0 {
                    Sasl::LoggedIn(user) => return Ok(Some(user)),
                    next => sasl = Some(next),
                }
            }
            _ => {
                return Err(error!(
                    AuthenticationFailed,
                    "it sent API {key} without logging in; this listener needs SASL"
                ));
            }
        }
    }
    Ok(None)
}

pub async fn late_handshake(_: Exchange, _: SaslHandshakeRequest) -> SaslHandshakeResponse {
    build!(SaslHandshakeResponse { error_code: ILLEGAL_SASL_STATE })
}

pub async fn late_authenticate(_: Exchange, _: SaslAuthenticateRequest) -> SaslAuthenticateResponse {
    build!(SaslAuthenticateResponse {
        error_code: ILLEGAL_SASL_STATE,
        error_message: Some(text("this connection needs no login, or has had one"))
    })
}
