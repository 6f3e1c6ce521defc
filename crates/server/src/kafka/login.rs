//! Logging in on a SASL listener, and doing so again on the same connection (KIP-368).

use super::apis::{self, Head};
use super::{FrameReader, wire::*};
use crate::auth::identity::Lifetime;
use crate::auth::oauth::{self, Offer};
use crate::auth::sasl::{Identity, Sasl};
use crate::listener::Listener;
use crate::listener::login::slowly;
use crate::listener::metering::Meter;
use bytes::Bytes;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;
use minikafka_runtime::now_ms;
use minikafka_types::{Code, Millis, Result, ensure, error};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};

/// Tokens with many claims are long.
const MAX_BYTES: usize = 64 << 10;

/// A login that is under way.
enum Attempt {
    Password(Box<Sasl>),
    Token,
}

pub struct Login<'a> {
    listener: &'a Listener,
    attempt: Option<Attempt>,
    /// After version 0 of the handshake, SASL messages come bare and not as requests.
    is_bare: bool,
    mechanism: String,
    pub identity: Option<Identity>,
    ends_at: Option<Millis>,
}

/// What to send back, and whether the connection goes on after that.
pub struct Turn {
    pub answer: Vec<Bytes>,
    pub outcome: Result<()>,
}

impl<'a> Login<'a> {
    /// Nothing else is served before that. Absent if the client hangs up first.
    pub async fn first(
        listener: &'a Listener,
        meter: &Meter,
        stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    ) -> Result<Option<Self>> {
        let mut login =
            Self { listener, attempt: None, is_bare: false, mechanism: String::new(), identity: None, ends_at: None };
        let mut frames = FrameReader::new(meter, listener.options.limits.idle_ms, MAX_BYTES);
        while let Some((frame, _)) = frames.next(stream).await? {
            let Turn { answer, outcome } =
                if login.attempt.is_none() && Head::of(&frame)?.key == ApiVersionsRequest::KEY {
                    let answer = apis::begin(&listener.node, &Default::default(), meter, frame).await?.await?;
                    Turn { answer, outcome: Ok(()) }
                } else {
                    login.take(frame).await?
                };
            let sent = async { stream.write_all(&answer.concat()).await.and(stream.flush().await) };
            outcome.and(sent.await.map_err(|cause| error!(Network, "{cause}")))?;
            if login.identity.is_some() {
                return Ok(Some(login));
            }
        }
        Ok(None)
    }

    /// Whether `frame` is for [`Self::take`]. Any other ends the connection once the login has run out.
    pub fn claims(&self, frame: &[u8]) -> Result<bool> {
        let Head { key, version, .. } = Head::of(frame)?;
        if self.attempt.is_some() || (key == SaslHandshakeRequest::KEY && version > 0) {
            return Ok(true);
        }
        let is_valid = self.ends_at.is_none_or(|ends_at| now_ms() < ends_at);
        ensure!(is_valid, AuthenticationFailed, "its login has run out, and it did not log in again");
        Ok(false)
    }

    pub async fn take(&mut self, frame: Bytes) -> Result<Turn> {
        ensure!(frame.len() <= MAX_BYTES, AuthenticationFailed, "a login message is over {MAX_BYTES} bytes");
        let bare = Head { key: SaslAuthenticateRequest::KEY, version: 0, correlation: 0 };
        let head = if self.is_bare { bare } else { Head::of(&frame)? };
        match (head.key, self.attempt.take()) {
            (SaslHandshakeRequest::KEY, None) => self.handshake(frame, head),
            (SaslAuthenticateRequest::KEY, Some(attempt)) => self.authenticate(attempt, frame, head).await,
            (key, _) => {
                Err(error!(AuthenticationFailed, "it sent API {key} without logging in; this listener needs SASL"))
            }
        }
    }

    fn handshake(&mut self, frame: Bytes, head: Head) -> Result<Turn> {
        let offered = &self.listener.options.mechanisms;
        let asked = apis::decode::<SaslHandshakeRequest>(frame, head)?.mechanism.to_string();
        let outcome = match &self.identity {
            _ if !offered.contains(&asked) => Err(error!(UnsupportedSaslMechanism, "{asked:?} is not enabled")),
            Some(_) if asked != self.mechanism => Err(error!(UnsupportedSaslMechanism, "it changed its mechanism")),
            _ => Ok(()),
        };
        let answer = build!(SaslHandshakeResponse {
            error_code: outcome.as_ref().map_or_else(|refusal| refusal.code as i16, |()| 0),
            mechanisms: offered.iter().map(text).collect()
        });
        self.attempt =
            Some(if asked == oauth::MECHANISM { Attempt::Token } else { Attempt::Password(Sasl::new(&asked).into()) });
        self.mechanism = asked;
        self.is_bare = head.version == 0;
        Ok(Turn { answer: super::wire::frame(head.correlation, head.version, &answer)?, outcome })
    }

    async fn authenticate(&mut self, attempt: Attempt, frame: Bytes, head: Head) -> Result<Turn> {
        let is_bare = self.is_bare;
        let given = if is_bare { frame } else { apis::decode::<SaslAuthenticateRequest>(frame, head)?.auth_bytes };
        // A passing trouble closes the connection, since clients give up on any refusal.
        let stepped = match self.step(attempt, given).await {
            Err(error) if error.code != Code::AuthenticationFailed => return Err(error),
            stepped => stepped,
        };
        let reply = Bytes::from(stepped.clone().unwrap_or_default());
        let answer = if is_bare {
            Vec::from_iter(stepped.is_ok().then(|| [&(reply.len() as u32).to_be_bytes(), &reply[..]].concat().into()))
        } else {
            let is_done = stepped.is_ok() && self.attempt.is_none() && head.version > 0;
            let answer = build!(SaslAuthenticateResponse {
                error_code: stepped.as_ref().map_or_else(|refusal| refusal.code as i16, |_| 0),
                error_message: message(&stepped),
                auth_bytes: reply,
                session_lifetime_ms: self.lifetime_ms().filter(|_| is_done).map_or(0, |left| left.max(1) as i64),
            });
            super::wire::frame(head.correlation, head.version, &answer)?
        };
        Ok(Turn { answer, outcome: stepped.map(drop) })
    }

    /// Returns what to tell the client.
    async fn step(&mut self, attempt: Attempt, given: Bytes) -> Result<String> {
        let (identity, reply) = match attempt {
            Attempt::Token => {
                let Offer { acts_as, token } = Offer::parse(&given)?;
                let identity = self.listener.check_token(token).await?;
                let is_itself = acts_as.is_none_or(|name| name == identity.user);
                ensure!(is_itself, AuthenticationFailed, "a token's holder cannot act as another user");
                (identity, String::new())
            }
            Attempt::Password(sasl) => {
                let users = self.listener.users()?;
                match slowly(move || sasl.step(&users, &given)).await? {
                    (Sasl::LoggedIn(user), reply) => (Identity { user, token: None }, reply),
                    (next, reply) => {
                        self.attempt = Some(Attempt::Password(next.into()));
                        return Ok(reply);
                    }
                }
            }
        };
        let is_same = self.identity.as_ref().is_none_or(|old| old.user == identity.user);
        ensure!(is_same, AuthenticationFailed, "a connection cannot change its user");
        let of_token = identity.token.map(Lifetime::left_with_grace_ms);
        self.ends_at =
            of_token.into_iter().chain(self.listener.options.max_reauth_ms).min().map(|left| now_ms() + left);
        self.identity = Some(identity);
        self.is_bare = false;
        Ok(reply)
    }

    /// Within this the client is to log in again.
    fn lifetime_ms(&self) -> Option<Millis> {
        let of_token = self.identity.as_ref()?.token.map(Lifetime::left_ms).filter(|left| *left > 0);
        of_token.into_iter().chain(self.ends_at.map(|ends_at| ends_at.saturating_sub(now_ms()))).min()
    }
}
