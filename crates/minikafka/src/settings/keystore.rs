//! Java's key stores, JKS and PKCS#12, turned into the PEM that TLS is set up from.

use anyhow::{Context, Result, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use der::{Encode, Tag, TagNumber, asn1::AnyRef};
use minikafka_client::{Tls, subject::der_values};
use p12_keystore::{KeyStore, KeyStoreEntry, Pkcs12ImportPolicy};
use parking_lot::Mutex;
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA1_OUTPUT_LEN, digest};

const JKS_MAGIC: [u8; 4] = [0xfe, 0xed, 0xfe, 0xed];

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    /// A private key and its chain.
    Identity,
    Trust,
}

struct Passwords {
    store: Option<String>,
    key: Option<String>,
}

/// Lets `files` name Java's stores, with the passwords that `setting` gives under Kafka's names.
pub fn unlock(files: &Tls, setting: impl Fn(&str) -> Option<String>) {
    let stores = [
        (&files.authorities, Purpose::Trust, "ssl.truststore.password"),
        (&files.certificate, Purpose::Identity, "ssl.keystore.password"),
    ];
    for (path, purpose, password) in stores {
        let Some(path) = path else { continue };
        let passwords = Passwords { store: setting(password), key: setting("ssl.key.password") };
        // A file is read for every connection, and opening a store is slow on purpose.
        let last = Mutex::new(Opened::default());
        let decode = move |store: &[u8]| {
            let mut last = last.lock();
            if last.store != store {
                let pem = to_pem(store, purpose, &passwords).map_err(|cause| format!("{cause:#}; see {password}"))?;
                *last = Opened { store: store.into(), pem };
            }
            Ok(last.pem.clone())
        };
        match purpose {
            Purpose::Identity => Tls::decode_identity_with(path, Box::new(decode)),
            Purpose::Trust => Tls::decode_authorities_with(path, Box::new(decode)),
        }
    }
}

#[derive(Default)]
struct Opened {
    store: Vec<u8>,
    pem: String,
}

/// All in DER.
#[derive(Default)]
struct Contents {
    key: Option<Vec<u8>>,
    certificates: Vec<Vec<u8>>,
}

fn to_pem(store: &[u8], purpose: Purpose, passwords: &Passwords) -> Result<String> {
    let read = if store.starts_with(&JKS_MAGIC) { read_jks } else { read_pkcs12 };
    let Contents { key, certificates } = read(store, purpose, passwords)?;
    ensure!(key.is_some() || purpose == Purpose::Trust, "it holds no private key");
    let mut pem = String::new();
    if let Some(key) = key {
        let leaf = certificates.first().context("its key has no certificate")?;
        pem += &match completed_ec_key(&key, leaf)? {
            Some(key) => pem_block("EC PRIVATE KEY", &key),
            None => pem_block("PRIVATE KEY", &key),
        };
    }
    pem.extend(certificates.iter().map(|der| pem_block("CERTIFICATE", der)));
    Ok(pem)
}

fn pem_block(label: &str, der: &[u8]) -> String {
    format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", BASE64_STANDARD.encode(der))
}

/// Java leaves the public half out of an elliptic-curve key, and ring needs it. `None` for other kinds of key.
fn completed_ec_key(pkcs8: &[u8], certificate: &[u8]) -> Result<Option<Vec<u8>>> {
    const EC_PUBLIC_KEY_OID: &[u8] = &[0x2a, 0x86, 0x48, 0xce, 0x3d, 2, 1];
    if der_at(pkcs8, &[0, 1, 0])? != EC_PUBLIC_KEY_OID {
        return Ok(None);
    }
    let private = der_at(pkcs8, &[0, 2, 0, 1])?;
    let public = der_at(certificate, &[0, 0, 6, 1]).context("its certificate is not X.509 version 3")?;
    let public_field = Tag::ContextSpecific { constructed: true, number: TagNumber(1) };
    let version = encoded(Tag::Integer, &[1])?;
    let fields =
        [version, encoded(Tag::OctetString, private)?, encoded(public_field, &encoded(Tag::BitString, public)?)?];
    encoded(Tag::Sequence, &fields.concat()).map(Some)
}

/// The contents of a nested element, by its place at each depth.
fn der_at<'a>(mut bytes: &'a [u8], places: &[usize]) -> Result<&'a [u8]> {
    for place in places {
        let values = der_values(bytes).map_err(anyhow::Error::msg)?;
        bytes = values.get(*place).context("it is cut short")?.value();
    }
    Ok(bytes)
}

fn encoded(tag: Tag, contents: &[u8]) -> Result<Vec<u8>> {
    AnyRef::new(tag, contents).and_then(|value| value.to_der()).map_err(anyhow::Error::msg)
}

fn read_pkcs12(store: &[u8], purpose: Purpose, passwords: &Passwords) -> Result<Contents> {
    let policy = if purpose == Purpose::Trust { Pkcs12ImportPolicy::Raw } else { Pkcs12ImportPolicy::Strict };
    let store = KeyStore::from_pkcs12(store, passwords.store.as_deref().unwrap_or_default(), policy)
        .context("the password is wrong, or it is neither PEM, JKS nor PKCS#12")?;
    if purpose == Purpose::Trust {
        let certificates = store.entries().filter_map(|(_, entry)| match entry {
            KeyStoreEntry::Certificate(certificate) => Some(certificate.as_der().into()),
            _ => None,
        });
        return Ok(Contents { key: None, certificates: certificates.collect() });
    }
    Ok(store.private_key_chain().map_or_else(Contents::default, |(_, entry)| Contents {
        key: Some(entry.key().as_der().into()),
        certificates: entry.certs().iter().map(|certificate| certificate.as_der().into()).collect(),
    }))
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, count: usize) -> Result<&'a [u8]> {
        self.0.split_off(..count).context("it is cut short")
    }

    fn number(&mut self, width: usize) -> Result<usize> {
        Ok(self.take(width)?.iter().fold(0, |number, byte| number << 8 | usize::from(*byte)))
    }

    /// Bytes after their count, which is `width` bytes wide.
    fn counted(&mut self, width: usize) -> Result<&'a [u8]> {
        let count = self.number(width)?;
        self.take(count)
    }

    fn certificate(&mut self) -> Result<Vec<u8>> {
        let _kind = self.counted(2)?;
        Ok(self.counted(4)?.into())
    }
}

/// The hash of a password, in UTF-16, and of what follows it.
fn keyed_hash(password: &str, parts: &[&[u8]]) -> Vec<u8> {
    let mut all: Vec<u8> = password.encode_utf16().flat_map(u16::to_be_bytes).collect();
    all.extend(parts.concat());
    digest(&SHA1_FOR_LEGACY_USE_ONLY, &all).as_ref().into()
}

fn split_hash(bytes: &[u8]) -> Result<(&[u8], &[u8; SHA1_OUTPUT_LEN])> {
    bytes.split_last_chunk().context("it is cut short")
}

/// As in Java, a store that is opened without a password is not checked.
fn read_jks(store: &[u8], purpose: Purpose, passwords: &Passwords) -> Result<Contents> {
    const PRIVATE_KEY: usize = 1;
    const TRUSTED_CERTIFICATE: usize = 2;
    let (body, hash) = split_hash(store)?;
    let is_intact = |password: &String| keyed_hash(password, &[b"Mighty Aphrodite", body]) == hash;
    ensure!(passwords.store.as_ref().is_none_or(is_intact), "the password is wrong, or the file is damaged");
    let mut reader = Reader(body);
    reader.take(JKS_MAGIC.len())?;
    let version = reader.number(4)?;
    ensure!(version == 2, "it is of JKS version {version}, and only 2 is read");
    let mut trusted = Vec::new();
    for _ in 0..reader.number(4)? {
        let kind = reader.number(4)?;
        let _alias = reader.counted(2)?;
        let _created_at = reader.take(8)?;
        match kind {
            TRUSTED_CERTIFICATE => trusted.push(reader.certificate()?),
            PRIVATE_KEY => {
                let protected = reader.counted(4)?;
                let chain = (0..reader.number(4)?).map(|_| reader.certificate()).collect::<Result<Vec<_>>>()?;
                if purpose == Purpose::Identity {
                    let password =
                        passwords.key.as_ref().or(passwords.store.as_ref()).context("it needs a password")?;
                    return Ok(Contents { key: Some(decrypt_key(protected, password)?), certificates: chain });
                }
                trusted.extend(chain.into_iter().next());
            }
            _ => bail!("it has an entry of the unknown kind {kind}"),
        }
    }
    Ok(Contents { key: None, certificates: trusted })
}

/// A salt, the key under a stream of chained hashes, and a hash of the key.
fn decrypt_key(protected: &[u8], password: &str) -> Result<Vec<u8>> {
    let mut sealed = Reader(der_at(protected, &[0, 1])?);
    let mut stream = sealed.take(SHA1_OUTPUT_LEN)?.to_vec();
    let (encrypted, hash) = split_hash(sealed.0)?;
    let mut key = Vec::new();
    for block in encrypted.chunks(SHA1_OUTPUT_LEN) {
        stream = keyed_hash(password, &[&stream]);
        key.extend(block.iter().zip(&stream).map(|(byte, mask)| byte ^ mask));
    }
    ensure!(keyed_hash(password, &[&key]) == hash, "ssl.key.password does not open its key");
    Ok(key)
}

#[test]
fn a_damaged_store_is_refused() {
    let passwords = Passwords { store: None, key: Some("secret".into()) };
    let entry =
        [&[0, 0, 0, 2, 0, 0, 0, 1, 0, 0, 0, 1][..], &[0; 10], &[0, 0, 0, 12, 0x30, 0x8a], &[0xff; 10], &[0; 24]];
    let store = [&JKS_MAGIC[..], &entry.concat()].concat();
    for end in 0..=store.len() {
        assert!(to_pem(&store[..end], Purpose::Identity, &passwords).is_err());
    }
}
