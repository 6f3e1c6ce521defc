//! A Kafka client's properties, in Java's names or librdkafka's: where a cluster is, and how to get in.

use crate::settings::providers::Providers;
use crate::settings::{SecurityProtocol, address, jaas, keystore, properties, protocol};
use anyhow::{Context, Result, anyhow};
use minikafka_client::{HostCheck, Tls};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

pub type Properties = BTreeMap<String, String>;

pub const PROTOCOL: &str = "security.protocol";
pub const BROKERS: &str = "bootstrap.servers";

/// The keys that name one of the files of TLS, and those that hold its PEM in place.
struct PemKeys {
    path: &'static [&'static str],
    inline: &'static [&'static str],
}

const AUTHORITIES: PemKeys = PemKeys {
    path: &["ssl.truststore.location", "ssl.ca.location"],
    inline: &["ssl.truststore.certificates", "ssl.ca.pem"],
};
const CERTIFICATE: PemKeys = PemKeys {
    path: &["ssl.keystore.location", "ssl.certificate.location"],
    inline: &["ssl.keystore.certificate.chain", "ssl.certificate.pem"],
};
const KEY: PemKeys = PemKeys { path: &["ssl.key.location"], inline: &["ssl.keystore.key", "ssl.key.pem"] };

#[derive(Default)]
pub struct ClientFile(pub Properties);

/// What a file says of SASL.
pub struct Login {
    pub mechanism: Option<String>,
    pub user: Option<String>,
    pub password: Option<String>,
}

/// What a file says of OAuth's grant for a client's credentials.
pub struct OauthClient {
    pub token_endpoint: Option<String>,
    pub id: Option<String>,
    pub secret: Option<String>,
    pub scope: Option<String>,
    pub extensions: Properties,
}

/// A properties file puts a whole PEM on one line.
fn unfolded(pem: &str) -> String {
    let parts = pem.split("-----").map(str::trim).filter(|part| !part.is_empty());
    let is_mark = |part: &str| part.starts_with("BEGIN ") || part.starts_with("END ");
    parts
        .map(|part| if is_mark(part) { format!("-----{part}-----\n") } else { part.replace(' ', "\n") + "\n" })
        .collect()
}

impl ClientFile {
    pub fn read(path: &Path) -> Result<Self> {
        Self::resolved(properties::read(path)?.into_iter().collect()).with_context(|| path.display().to_string())
    }

    /// With its placeholders replaced.
    pub fn resolved(mut properties: Properties) -> Result<Self> {
        let providers = Providers::declared_in(properties.iter())?;
        for (key, value) in &mut properties {
            *value = providers.resolve(key, value)?;
        }
        Ok(Self(properties))
    }

    fn first_of(&self, keys: &[&str]) -> Option<&String> {
        keys.iter().find_map(|key| self.0.get(*key).filter(|value| !value.is_empty()))
    }

    /// Empty if it names none.
    pub fn brokers(&self) -> Result<Vec<String>> {
        let list = self.first_of(&[BROKERS, "metadata.broker.list"]).map_or("", String::as_str);
        let brokers = list.split(',').map(str::trim).filter(|broker| !broker.is_empty());
        // Kafka's clients pass over a listener's name in front.
        let parse = |broker: &str| address(broker.split_once("://").map_or(broker, |(_, rest)| rest));
        brokers.map(parse).collect::<Result<_, _>>().map_err(|cause| anyhow!("{BROKERS}: {cause}"))
    }

    pub fn client_id(&self) -> Option<String> {
        self.first_of(&["client.id"]).cloned()
    }

    /// Where it names none, that is what its other settings are for.
    pub fn protocol(&self) -> Result<SecurityProtocol> {
        if let Some(name) = self.first_of(&[PROTOCOL]) {
            return protocol(name).context("security.protocol must be PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL");
        }
        let has = |keys: PemKeys| self.first_of(keys.path).or(self.first_of(keys.inline)).is_some();
        Ok(SecurityProtocol { tls: has(AUTHORITIES) || has(CERTIFICATE), sasl: self.login()?.user.is_some() })
    }

    /// Lays `later` over it. What that asks for is used, whatever this one's protocol says.
    pub fn overlay(&mut self, later: Self) -> Result<()> {
        let own = self.protocol()?;
        let asked = later.protocol()?;
        let has_user = later.login()?.user.is_some();
        for keys in [AUTHORITIES, CERTIFICATE, KEY] {
            if later.first_of(keys.path).or(later.first_of(keys.inline)).is_some() {
                self.0.retain(|key, _| !keys.path.iter().chain(keys.inline).any(|replaced| replaced == key));
            }
        }
        self.0.extend(later.0);
        let name = match (own.sasl || asked.sasl || has_user, own.tls || asked.tls) {
            (true, true) => "SASL_SSL",
            (true, false) => "SASL_PLAINTEXT",
            (false, true) => "SSL",
            (false, false) => "PLAINTEXT",
        };
        self.0.insert(PROTOCOL.into(), name.into());
        Ok(())
    }

    fn pem_file(&self, keys: PemKeys) -> Option<PathBuf> {
        let inline = self.first_of(keys.inline).map(|pem| Tls::hold_in_memory(keys.inline[0], unfolded(pem)));
        inline.or_else(|| self.first_of(keys.path).map(Into::into))
    }

    /// Absent if its protocol has none.
    pub fn tls(&self) -> Result<Option<Tls>> {
        let tls = Tls {
            authorities: self.pem_file(AUTHORITIES),
            certificate: self.pem_file(CERTIFICATE),
            key: self.pem_file(KEY),
        };
        keystore::unlock(&tls, |key| self.0.get(key).cloned());
        Ok(self.protocol()?.tls.then_some(tls))
    }

    /// Java turns the check off with an empty value, and librdkafka with `none`.
    pub fn host_check(&self) -> Result<HostCheck> {
        const KEY: &str = "ssl.endpoint.identification.algorithm";
        match self.0.get(KEY).map(|value| value.trim().to_lowercase()).as_deref() {
            None | Some("https") => Ok(HostCheck::Https),
            Some("" | "none") => Ok(HostCheck::None),
            Some(other) => Err(anyhow!("{KEY} must be https, none or empty, not {other:?}")),
        }
    }

    fn jaas_options(&self) -> Result<jaas::Options> {
        jaas::options(self.first_of(&["sasl.jaas.config"]).map_or("", String::as_str)).context("sasl.jaas.config")
    }

    pub fn oauth_client(&self) -> Result<OauthClient> {
        let options = self.jaas_options()?;
        let own = |name: &str| self.first_of(&[&format!("sasl.oauthbearer.{name}")]);
        let credential = |name: &str| own(&format!("client.credentials.{name}")).or(own(name));
        let of_java = options.iter().filter_map(|(key, value)| Some((key.strip_prefix("extension_")?, value.as_str())));
        let of_librdkafka =
            own("extensions").into_iter().flat_map(|all| all.split(',')).filter_map(|one| one.split_once('='));
        Ok(OauthClient {
            token_endpoint: own("token.endpoint.url").cloned(),
            id: credential("client.id").or(options.get("clientId")).cloned(),
            secret: credential("client.secret").or(options.get("clientSecret")).cloned(),
            scope: own("scope").or(options.get("scope")).cloned(),
            extensions: of_java
                .chain(of_librdkafka)
                .map(|(key, value)| (key.trim().into(), value.trim().into()))
                .collect(),
        })
    }

    pub fn login(&self) -> Result<Login> {
        let options = self.jaas_options()?;
        let given = |name: &str| self.0.get(&format!("sasl.{name}")).or(options.get(name)).cloned();
        Ok(Login {
            mechanism: self.first_of(&["sasl.mechanism", "sasl.mechanisms"]).map(|name| name.trim().to_uppercase()),
            user: given("username"),
            password: given("password"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(text: &str) -> ClientFile {
        ClientFile::resolved(properties::parse(text.as_bytes()).unwrap().into_iter().collect()).unwrap()
    }

    #[test]
    fn a_pem_on_one_line_gets_its_lines_back() {
        let lines = "-----BEGIN PRIVATE KEY-----\nAAAA\nBBBB\n-----END PRIVATE KEY-----\n";
        assert_eq!(unfolded(&lines.replace('\n', " ")), lines);
        assert_eq!(unfolded(lines), lines);
    }

    #[test]
    fn the_protocol_decides_what_is_used_until_a_flag_asks_for_more() {
        let uses = |file: &ClientFile| (file.tls().unwrap().is_some(), file.protocol().unwrap().sasl);
        let settings = "ssl.ca.location=ca.pem\nsasl.username=ann";
        assert_eq!(uses(&file(settings)), (true, true));
        let mut plain = file(&format!("{settings}\nsecurity.protocol=plaintext"));
        assert_eq!(uses(&plain), (false, false));
        plain.overlay(file("sasl.username=bob")).unwrap();
        assert_eq!(uses(&plain), (false, true));
    }

    #[test]
    fn brokers_are_read_as_kafka_s_clients_read_them() {
        assert_eq!(file("bootstrap.servers=SASL_SSL://a:1, b:2,").brokers().unwrap(), ["a:1", "b:2"]);
    }
}
