//! The server's side of SASL PLAIN and SCRAM, without any I/O.

pub use crate::auth::identity::Identity;
use base64::{Engine, prelude::BASE64_STANDARD};
use minikafka_types::internal::{Credential, User};
use minikafka_types::scram::{ITERATIONS, MECHANISMS, same_secret, secure_random};
use minikafka_types::{Error, Result, api::Mechanism, error};
use std::collections::BTreeMap;
use std::sync::LazyLock;

pub type Users = BTreeMap<String, User>;

pub fn refused() -> Error {
    error!(AuthenticationFailed, "authentication failed: the user or the password is wrong")
}

/// An unknown user gets a steady, made-up credential, so that the exchange does not tell who exists.
fn credential(users: &Users, name: &str, mechanism: Mechanism) -> Credential {
    static PEPPER: LazyLock<[u8; 32]> = LazyLock::new(secure_random);
    let decoy = || Credential {
        iterations: *ITERATIONS.start(),
        salt: mechanism.hmac(&*PEPPER, name.as_bytes())[..24].to_vec().into(),
        ..Default::default()
    };
    users.get(name).and_then(|user| user.credentials.get(&mechanism.into())).cloned().unwrap_or_else(decoy)
}

/// This takes milliseconds, on purpose.
pub fn check_password(users: &Users, name: &str, password: &[u8]) -> Result<()> {
    let first = users.get(name).and_then(|user| Mechanism::try_from(*user.credentials.keys().next()?).ok());
    let mechanism = first.unwrap_or(Mechanism::ScramSha256);
    let stored = credential(users, name, mechanism);
    let given = mechanism.salt(password, stored.salt, stored.iterations).credential();
    same_secret(&given.stored_key, &stored.stored_key).then_some(()).ok_or_else(refused)
}

pub enum Sasl {
    Plain,
    Scram(Mechanism),
    Challenged {
        mechanism: Mechanism,
        user: String,
        stored: Credential,
        binding: String,
        nonce: String,
        so_far: String,
    },
    LoggedIn(String),
}

impl Sasl {
    pub fn new(name: &str) -> Self {
        MECHANISMS.into_iter().find(|mechanism| mechanism.sasl_name() == name).map_or(Self::Plain, Self::Scram)
    }

    /// The next state, and what to send back.
    pub fn step(self, users: &Users, message: &[u8]) -> Result<(Self, String)> {
        str::from_utf8(message).ok().and_then(|message| self.try_step(users, message)).ok_or_else(refused)
    }

    fn try_step(self, users: &Users, message: &str) -> Option<(Self, String)> {
        match self {
            Self::Plain => {
                let [acts_as, user, password] = message.splitn(3, '\0').collect::<Vec<_>>()[..] else { return None };
                check_password(users, user, password.as_bytes()).ok().filter(|()| ["", user].contains(&acts_as))?;
                Some((Self::LoggedIn(user.into()), String::new()))
            }
            Self::Scram(mechanism) => {
                let ["n" | "y", acts_as, bare] = message.splitn(3, ',').collect::<Vec<_>>()[..] else { return None };
                let mut fields = bare.split(',');
                let name = fields.next()?.strip_prefix("n=")?;
                let theirs = fields.next()?.strip_prefix("r=")?;
                (acts_as.is_empty() || acts_as.strip_prefix("a=") == Some(name)).then_some(())?;
                let user = name.replace("=2C", ",").replace("=3D", "=");
                let stored = credential(users, &user, mechanism);
                let nonce = format!("{theirs}{}", BASE64_STANDARD.encode(secure_random::<18>()));
                let challenge = format!("r={nonce},s={},i={}", BASE64_STANDARD.encode(&stored.salt), stored.iterations);
                let binding = BASE64_STANDARD.encode(&message[..message.len() - bare.len()]);
                Some((
                    Self::Challenged { mechanism, user, stored, binding, nonce, so_far: format!("{bare},{challenge}") },
                    challenge,
                ))
            }
            Self::Challenged { mechanism, user, stored, binding, nonce, so_far } => {
                let (answer, proof) = message.rsplit_once(",p=")?;
                let mut fields = answer.split(',');
                // librdkafka before 2.6.1 puts its own nonce in front once more.
                (fields.next()?.strip_prefix("c=")? == binding && fields.next()?.ends_with(&nonce)).then_some(())?;
                let signed = format!("{so_far},{answer}");
                let signature = mechanism.hmac(&stored.stored_key, signed.as_bytes());
                let key: Vec<u8> = BASE64_STANDARD
                    .decode(proof)
                    .ok()?
                    .iter()
                    .zip(signature)
                    .map(|(proof, signature)| proof ^ signature)
                    .collect();
                let ours =
                    format!("v={}", BASE64_STANDARD.encode(mechanism.hmac(&stored.server_key, signed.as_bytes())));
                same_secret(&mechanism.hash(&key), &stored.stored_key).then_some((Self::LoggedIn(user), ours))
            }
            Self::LoggedIn(_) => None,
        }
    }
}

#[test]
fn only_the_right_proof_for_this_very_challenge_logs_in() {
    let mechanism = Mechanism::ScramSha512;
    let mut random = fastrand::Rng::with_seed(1);
    let salted = mechanism.salt(b"secret", "salt".into(), 4096);
    let users = Users::from([(
        "ann".into(),
        User { name: "ann".into(), credentials: [(mechanism.into(), salted.credential())].into() },
    )]);
    for attempt in 0..200 {
        let (state, challenge) = Sasl::Scram(mechanism).step(&users, b"n,,n=ann,r=abc").unwrap();
        let answer = format!("c=biws,{}", challenge.split(',').next().unwrap());
        let key = mechanism.hmac(&salted.salted_password, b"Client Key");
        let signature = mechanism.hmac(&mechanism.hash(&key), format!("n=ann,r=abc,{challenge},{answer}").as_bytes());
        let proof: Vec<u8> = key.iter().zip(signature).map(|(key, signature)| key ^ signature).collect();
        let mut message = format!("{answer},p={}", BASE64_STANDARD.encode(proof)).into_bytes();
        let spoiled = random.usize(..message.len());
        message[spoiled] ^= if attempt == 0 { 0 } else { random.u8(1..) };
        assert_eq!(state.step(&users, &message).is_ok(), attempt == 0);
    }
    assert_eq!(
        ["\0ann\0secret", "\0ann\0guess", "bob\0ann\0secret", "\0bob\0"]
            .map(|message| Sasl::Plain.step(&users, message.as_bytes()).is_ok()),
        [true, false, false, false]
    );
}
