//! From a Kafka client's properties file to the way a mirror reaches its source.

use crate::credentials::Properties;
use crate::settings::{SecurityProtocol, jaas, keystore, properties, protocol};
use anyhow::{Context, Result, ensure};
use minikafka_client::api::MirrorSource;
use minikafka_client::{Pem, Tls};
use std::path::Path;

const PASSWORD: &str = "MINIKAFKA_SOURCE_PASSWORD";
const INLINE_AUTHORITIES: &str = "ssl.truststore.certificates";
const INLINE_IDENTITY: [&str; 2] = ["ssl.keystore.certificate.chain", "ssl.keystore.key"];

/// A properties file puts a whole PEM on one line.
fn unfolded(pem: &str) -> String {
    let parts = pem.split("-----").map(str::trim).filter(|part| !part.is_empty());
    let is_mark = |part: &str| part.starts_with("BEGIN ") || part.starts_with("END ");
    parts
        .map(|part| if is_mark(part) { format!("-----{part}-----\n") } else { part.replace(' ', "\n") + "\n" })
        .collect()
}

fn certificates(file: &Properties) -> Result<Pem> {
    let path = |keys: [&str; 2]| keys.iter().find_map(|key| file.get(*key)).map(Into::into);
    let tls = Tls {
        authorities: path(["ssl.truststore.location", "ssl.ca.location"]),
        certificate: path(["ssl.keystore.location", "ssl.certificate.location"]),
        key: path(["ssl.key.location"; 2]),
    };
    keystore::unlock(&tls, |key| file.get(key).cloned());
    let mut pem = tls.as_pem()?;
    pem.authorities.extend(file.get(INLINE_AUTHORITIES).map(|text| unfolded(text)).unwrap_or_default().bytes());
    pem.identity
        .extend(String::from_iter(INLINE_IDENTITY.iter().filter_map(|key| Some(unfolded(file.get(*key)?)))).bytes());
    Ok(pem)
}

/// The brokers get the contents of the files that it names, so those need only be on this machine.
pub fn read(brokers: Vec<String>, path: Option<&Path>) -> Result<MirrorSource> {
    let file = Properties::from_iter(path.map(properties::read).transpose()?.unwrap_or_default());
    let named = file.get("security.protocol").map_or(Some(SecurityProtocol::default()), |name| protocol(name));
    let SecurityProtocol { tls, sasl } =
        named.context("security.protocol must be PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL")?;
    let is_secured = |key: &String| key.starts_with("ssl.") || key.starts_with("sasl.");
    ensure!(
        file.contains_key("security.protocol") || !file.keys().any(is_secured),
        "the source's settings have no security.protocol, so they would not be used"
    );
    let Pem { authorities, identity } = if tls { certificates(&file)? } else { Pem::default() };
    let mut source =
        MirrorSource { brokers, tls, authorities: authorities.into(), identity: identity.into(), ..Default::default() };
    if sasl {
        let login =
            jaas::options(file.get("sasl.jaas.config").map_or("", String::as_str)).context("sasl.jaas.config")?;
        let given = |name: &str| file.get(&format!("sasl.{name}")).or(login.get(name)).cloned();
        let mechanism = given("mechanism").or_else(|| given("mechanisms"));
        source.mechanism = mechanism.context("the source's settings have no sasl.mechanism")?.trim().to_uppercase();
        source.user =
            given("username").context("the source's settings name no user, in sasl.jaas.config or sasl.username")?;
        let password = std::env::var(PASSWORD).ok().or_else(|| given("password"));
        source.password =
            password.with_context(|| format!("put the source's password in its settings, or in {PASSWORD}"))?;
    }
    Ok(source)
}

#[test]
fn a_pem_on_one_line_gets_its_lines_back() {
    let lines = "-----BEGIN PRIVATE KEY-----\nAAAA\nBBBB\n-----END PRIVATE KEY-----\n";
    assert_eq!(unfolded(&lines.replace('\n', " ")), lines);
    assert_eq!(unfolded(lines), lines);
}
