//! The SCRAM credentials in Kafka's metadata: in a snapshot or a segment of it, or in what `kafka-dump-log` prints of one.

use anyhow::{Context, Result, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::{Buf, Bytes};
use minikafka_client::api::ScramCredential;
use minikafka_record::{batch, records};
use serde_json::Value;
use std::collections::BTreeMap;
use std::path::Path;

/// Kafka's segments of metadata end at 1 GiB.
const MAX_BYTES: u64 = 2 << 30;
/// The numbers and the names of Kafka's two records.
const SET: (u64, &str) = (11, "USER_SCRAM_CREDENTIAL_RECORD");
const REMOVE: (u64, &str) = (22, "REMOVE_USER_SCRAM_CREDENTIAL_RECORD");
const PLACE_OF_MAGIC: usize = 16;

/// By user and mechanism.
#[derive(Default)]
pub struct Credentials(BTreeMap<(String, i32), ScramCredential>);

enum Change {
    Set(ScramCredential),
    Remove { user: String, mechanism: i32 },
}

fn varint(data: &mut &[u8]) -> Option<u64> {
    prost::encoding::decode_varint(data).ok()
}

fn compact_bytes(data: &mut &[u8]) -> Option<Bytes> {
    let length = varint(data)?.checked_sub(1)?;
    data.split_off(..usize::try_from(length).ok()?).map(Bytes::copy_from_slice)
}

/// `data` follows the record's type.
fn decode(kind: u64, mut data: &[u8]) -> Option<Change> {
    let data = &mut data;
    varint(data).filter(|version| *version == 0)?;
    let user = String::from_utf8(compact_bytes(data)?.into()).ok()?;
    let mechanism = data.try_get_i8().ok()?.into();
    if kind == REMOVE.0 {
        return Some(Change::Remove { user, mechanism });
    }
    let (salt, stored_key, server_key) = (compact_bytes(data)?, compact_bytes(data)?, compact_bytes(data)?);
    Some(Change::Set(ScramCredential {
        user,
        mechanism,
        iterations: data.try_get_u32().ok()?,
        salt,
        stored_key,
        server_key,
    }))
}

fn from_json(record: &Value) -> Option<Change> {
    let data = &record["data"];
    let user = data["name"].as_str()?.into();
    let mechanism = data["mechanism"].as_i64()?.try_into().ok()?;
    if record["type"] == REMOVE.1 {
        return Some(Change::Remove { user, mechanism });
    }
    let bytes = |name: &str| BASE64_STANDARD.decode(data[name].as_str()?).ok().map(Bytes::from);
    let iterations = data["iterations"].as_u64()?.try_into().ok()?;
    let (salt, stored_key, server_key) = (bytes("salt")?, bytes("storedKey")?, bytes("serverKey")?);
    Some(Change::Set(ScramCredential { user, mechanism, iterations, salt, stored_key, server_key }))
}

impl Credentials {
    fn apply(&mut self, change: Change) {
        match change {
            Change::Set(credential) => self.0.insert((credential.user.clone(), credential.mechanism), credential),
            Change::Remove { user, mechanism } => self.0.remove(&(user, mechanism)),
        };
    }

    fn read_batches(&mut self, batches: Bytes) -> Result<()> {
        for batch in batch::split(batches) {
            let (header, batch) = batch.context("it is damaged or cut short; copy it again")?;
            for record in
                records::decode(&header, &batch, header.base_offset)?.into_iter().filter(|_| !header.is_control())
            {
                let mut value = record.value.as_deref().unwrap_or_default();
                ensure!(varint(&mut value) == Some(1), "offset {} is no record of Kafka's metadata", record.offset);
                if let Some(kind) = varint(&mut value).filter(|kind| [SET.0, REMOVE.0].contains(kind)) {
                    self.apply(
                        decode(kind, value)
                            .with_context(|| format!("the credential at offset {} is unreadable", record.offset))?,
                    );
                }
            }
        }
        Ok(())
    }

    fn read_dump(&mut self, text: &str) -> Result<()> {
        for (line, number) in text.lines().zip(1..).filter(|(line, _)| line.contains(&format!("{}\"", SET.1))) {
            minikafka_types::text::check_decoded(format_args!("line {number}"), line)?;
            let payload = &line[line.find("{\"type\":").unwrap_or(0)..];
            let record: Option<Value> =
                serde_json::Deserializer::from_str(payload).into_iter().next().and_then(Result::ok);
            let is_other = record.as_ref().is_some_and(|record| record["type"] != SET.1 && record["type"] != REMOVE.1);
            match record.as_ref().and_then(from_json) {
                _ if is_other => {}
                Some(change) => self.apply(change),
                None => bail!("line {number} is not whole; was it wrapped or cut?"),
            }
        }
        Ok(())
    }

    /// The newest snapshot, and then every segment. One from before the snapshot only repeats what led to it.
    fn read_directory(&mut self, path: &Path) -> Result<()> {
        let mut files: Vec<_> = path.read_dir()?.map(|entry| Ok(entry?.path())).collect::<Result<_>>()?;
        files.sort();
        let ending_in =
            |ending: &'static str| files.iter().filter(move |file| file.extension().is_some_and(|own| own == ending));
        let snapshot = ending_in("checkpoint").next_back();
        snapshot.into_iter().chain(ending_in("log")).try_for_each(|file| self.read_file(file))
    }

    /// What is read later wins.
    pub fn read(&mut self, path: &Path) -> Result<()> {
        if path.is_dir() { self.read_directory(path) } else { self.read_file(path) }
    }

    fn read_file(&mut self, path: &Path) -> Result<()> {
        let mut load = || {
            ensure!(path.metadata()?.len() <= MAX_BYTES, "it is larger than 2 GiB");
            let bytes = Bytes::from(std::fs::read(path)?);
            if bytes.first() == Some(&0) && bytes.get(PLACE_OF_MAGIC) == Some(&2) {
                self.read_batches(bytes)
            } else {
                self.read_dump(&minikafka_types::text::decode(&bytes))
            }
        };
        load().with_context(|| format!("cannot read {}", path.display()))
    }

    pub fn into_vec(self) -> Vec<ScramCredential> {
        self.0.into_values().collect()
    }
}

#[test]
fn a_later_record_of_a_dump_wins() {
    let line = |kind: &str, user: &str| {
        let data = format!(
            r#""name":"{user}","mechanism":2,"salt":"YQ==","storedKey":"Yg==","serverKey":"Yw==","iterations":4096"#
        );
        format!("| offset: 5 headerKeys: [] payload: {{\"type\":\"{kind}\",\"version\":0,\"data\":{{{data}}}}}\n")
    };
    let mut credentials = Credentials::default();
    credentials.read_dump(&[line(SET.1, "ann"), line(SET.1, "bob"), line(REMOVE.1, "ann")].concat()).unwrap();
    assert!(credentials.read_dump(&line(SET.1, "cut")[..120]).unwrap_err().to_string().contains("line 1"));
    assert_eq!(
        Vec::from_iter(credentials.into_vec().iter().map(|one| (&one.user[..], &one.salt[..]))),
        [("bob", &b"a"[..])]
    );
}
