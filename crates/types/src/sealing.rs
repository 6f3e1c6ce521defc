//! Sealing mirrors' logins and a backup's users, so that a copy of the disks or of the bucket does not give them away.

use crate::api::{Mechanism, MirrorSource};
use crate::{Result, error};
use prost::Message;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};

const VERSION: u8 = 1;

/// Made from the cluster's secret.
#[derive(Clone)]
pub struct SealingKey {
    cipher: std::sync::Arc<LessSafeKey>,
    for_nonces: Vec<u8>,
}

impl std::fmt::Debug for SealingKey {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("SealingKey")
    }
}

impl SealingKey {
    pub fn from_secret(secret: &str) -> Self {
        let derive = |purpose: &str| Mechanism::ScramSha256.hmac(secret.as_bytes(), purpose.as_bytes());
        let cipher = UnboundKey::new(&CHACHA20_POLY1305, &derive("sealing")).expect("SHA-256 gives 32 bytes");
        Self { cipher: LessSafeKey::new(cipher).into(), for_nonces: derive("nonces") }
    }

    /// The nonce comes from the text, so the controller's rules need no randomness, and two texts never share one.
    pub fn seal(&self, mut text: Vec<u8>) -> Vec<u8> {
        let mut nonce = [0; NONCE_LEN];
        nonce.copy_from_slice(&Mechanism::ScramSha256.hmac(&self.for_nonces, &text)[..NONCE_LEN]);
        let sealed = self.cipher.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut text);
        sealed.expect("only a text of many gigabytes is refused");
        [&[VERSION][..], &nonce, &text].concat()
    }

    /// Absent unless this very key has sealed it.
    pub fn unseal(&self, sealed: &[u8]) -> Option<Vec<u8>> {
        self.open(sealed.strip_prefix(&[VERSION])?)
    }

    fn open(&self, sealed: &[u8]) -> Option<Vec<u8>> {
        let (nonce, text) = sealed.split_first_chunk()?;
        let mut text = text.to_vec();
        Some(self.cipher.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), &mut text).ok()?.to_vec())
    }
}

impl MirrorSource {
    fn has_open_secrets(&self) -> bool {
        !self.password.is_empty() || !self.identity.is_empty()
    }

    pub fn has_secrets(&self) -> bool {
        self.has_open_secrets() || !self.sealed.is_empty()
    }

    pub fn seal(&mut self, key: &SealingKey) {
        if self.has_open_secrets() {
            let password = std::mem::take(&mut self.password);
            let secrets = Self { password, identity: std::mem::take(&mut self.identity), ..Self::default() };
            self.sealed = key.seal(secrets.encode_to_vec()).into();
        }
    }

    pub fn opened(&self, key: Option<&SealingKey>) -> Result<Self> {
        let sealed = match &self.sealed[..] {
            [] => return Ok(self.clone()),
            [VERSION, sealed @ ..] => sealed,
            [version, ..] => {
                return Err(error!(InvalidConfig, "its login is sealed in version {version}, by a newer release"));
            }
        };
        let secrets = key.and_then(|key| Self::decode(&key.open(sealed)?[..]).ok()).ok_or_else(|| {
            error!(
                InvalidConfig,
                "its login was sealed under another cluster.secret: give it again with `minikafka mirror alter --from-config`"
            )
        })?;
        Ok(Self { password: secrets.password, identity: secrets.identity, sealed: Default::default(), ..self.clone() })
    }
}

#[test]
fn only_the_same_secret_opens_a_sealed_login() {
    let key = SealingKey::from_secret("one");
    let plain = MirrorSource { password: "pass word".into(), identity: "private key".into(), ..Default::default() };
    let mut sealed = plain.clone();
    sealed.seal(&key);
    let stored = String::from_utf8_lossy(&sealed.encode_to_vec()).into_owned();
    assert!(!stored.contains("pass word") && !stored.contains("private key"));
    assert_eq!(sealed.opened(Some(&key)), Ok(plain));
    for other in [None, Some(&SealingKey::from_secret("two"))] {
        assert!(sealed.opened(other).unwrap_err().message.contains("another cluster.secret"));
    }
}
