//! The arithmetic of SCRAM (RFC 5802).

use crate::api::{Mechanism, SaltedPassword};
use crate::internal::Credential;
use bytes::Bytes;
use ring::{digest, hmac, pbkdf2, rand::SecureRandom};
use std::num::NonZeroU32;

pub const MECHANISMS: [Mechanism; 2] = [Mechanism::ScramSha256, Mechanism::ScramSha512];
/// Kafka's range. The least is also the default.
pub const ITERATIONS: std::ops::RangeInclusive<u32> = 4096..=16_384;

pub fn secure_random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    ring::rand::SystemRandom::new().fill(&mut bytes).expect("the system gives random bytes");
    bytes
}

/// Takes the same time wherever the two differ.
pub fn same_secret(one: &[u8], other: &[u8]) -> bool {
    let key = hmac::Key::new(hmac::HMAC_SHA256, b"compare");
    hmac::verify(&key, one, hmac::sign(&key, other).as_ref()).is_ok()
}

impl Mechanism {
    pub fn sasl_name(self) -> &'static str {
        if self == Self::ScramSha512 { "SCRAM-SHA-512" } else { "SCRAM-SHA-256" }
    }

    fn algorithms(self) -> (hmac::Algorithm, pbkdf2::Algorithm) {
        if self == Self::ScramSha512 {
            (hmac::HMAC_SHA512, pbkdf2::PBKDF2_HMAC_SHA512)
        } else {
            (hmac::HMAC_SHA256, pbkdf2::PBKDF2_HMAC_SHA256)
        }
    }

    pub fn hmac(self, key: &[u8], data: &[u8]) -> Vec<u8> {
        hmac::sign(&hmac::Key::new(self.algorithms().0, key), data).as_ref().into()
    }

    pub fn hash(self, data: &[u8]) -> Vec<u8> {
        digest::digest(self.algorithms().0.digest_algorithm(), data).as_ref().into()
    }

    pub fn salt(self, password: &[u8], salt: Bytes, iterations: u32) -> SaltedPassword {
        let mut salted = self.hash(b"");
        pbkdf2::derive(
            self.algorithms().1,
            NonZeroU32::new(iterations).unwrap_or(NonZeroU32::MIN),
            &salt,
            password,
            &mut salted,
        );
        SaltedPassword { mechanism: self.into(), iterations, salt, salted_password: salted.into() }
    }
}

/// `password` for every mechanism, with fresh salts.
pub fn salt_for_all(password: &str) -> Vec<SaltedPassword> {
    MECHANISMS
        .map(|mechanism| {
            mechanism.salt(password.as_bytes(), secure_random::<24>().to_vec().into(), *ITERATIONS.start())
        })
        .into()
}

impl SaltedPassword {
    #[doc(hidden)]
    pub fn credential(&self) -> Credential {
        let mechanism = self.mechanism();
        let key = |name: &[u8]| self.mechanism().hmac(&self.salted_password, name);
        let stored_key = mechanism.hash(&key(b"Client Key")).into();
        let server_key = key(b"Server Key").into();
        Credential { iterations: self.iterations, salt: self.salt.to_vec().into(), stored_key, server_key }
    }
}
