//! Settings from variables: our own, and those of the apache, Confluent and Bitnami images of Kafka.

use super::{jaas, sources::Pairs};
use anyhow::{Context, Result, ensure};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// Variables with our prefix that belong to the commands.
const COMMAND_VARIABLES: &[&str] =
    &["brokers", "ca", "cert", "command.config", "kafka.env", "key", "password", "profile", "tls", "user"];

/// Where compose files mount a volume for Kafka's images, and the directory for the data in it.
const VOLUMES: [(&str, &str); 2] =
    [("/var/lib/kafka/data", "/var/lib/kafka/data"), ("/bitnami/kafka", "/bitnami/kafka/data")];

const SECRETS: &str = "/etc/kafka/secrets";
const BITNAMI_CERTIFICATES: [&str; 2] = ["/opt/bitnami/kafka/config/certs", "/bitnami/kafka/config/certs"];

fn variables() -> Pairs {
    let all = std::env::vars_os();
    all.filter_map(|(name, value)| Some((name.into_string().ok()?, value.to_string_lossy().into_owned()))).collect()
}

fn with_prefix(variables: &Pairs, prefix: &str) -> Pairs {
    let pairs = variables.iter().filter_map(|(name, value)| {
        let key = name.strip_prefix(prefix)?.to_lowercase().replace("___", "-").replace('_', ".").replace("..", "_");
        Some((key, value.clone()))
    });
    // Kubernetes makes such variables for a service of our name.
    let foreign =
        |key: &str| COMMAND_VARIABLES.contains(&key) || key.starts_with("port") || key.starts_with("service.");
    pairs.filter(|(key, _)| !foreign(key)).collect()
}

pub fn ours() -> Pairs {
    with_prefix(&variables(), "MINIKAFKA_")
}

pub fn of_kafka() -> Result<Pairs> {
    translate(&variables())
}

fn translate(variables: &Pairs) -> Result<Pairs> {
    let get = |name: &str| variables.iter().find(|(other, _)| other == name).map(|(_, value)| value.as_str());
    let mut pairs = Vec::new();
    let jaas_file = get("KAFKA_OPTS").into_iter().flat_map(str::split_whitespace);
    for path in jaas_file.filter_map(|option| option.strip_prefix("-Djava.security.auth.login.config=")) {
        let text = super::properties::read_text(path.as_ref()).context("KAFKA_OPTS")?;
        for (name, options) in jaas::sections(&text).context(path.to_owned())? {
            let key = match name.strip_suffix("KafkaServer") {
                Some("") => "sasl.jaas.config".into(),
                Some(listener) if listener.ends_with('.') => format!("listener.name.{listener}sasl.jaas.config"),
                _ => continue,
            };
            pairs.push((key, jaas::line(&options)));
        }
    }

    let words = |name| {
        get(name).map_or(Vec::new(), |list| list.split([',', ';', ' ']).filter(|word| !word.is_empty()).collect())
    };
    let users = words("KAFKA_CLIENT_USERS");
    let passwords = words("KAFKA_CLIENT_PASSWORDS");
    ensure!(
        users.len() == passwords.len(),
        "KAFKA_CLIENT_PASSWORDS must have one password for each of KAFKA_CLIENT_USERS"
    );
    let mut options: jaas::Options =
        users.iter().zip(passwords).map(|(user, password)| (format!("user_{user}"), password.into())).collect();
    options.extend(get("KAFKA_INTER_BROKER_PASSWORD").map(|password| ("password".into(), password.into())));
    if !options.is_empty() {
        pairs.push(("sasl.jaas.config".into(), jaas::line(&options)));
    }

    pairs.extend(bitnami_stores(get("KAFKA_CERTIFICATE_PASSWORD")));
    for (key, value) in with_prefix(variables, "KAFKA_").into_iter().filter(|(key, _)| !key.starts_with("cfg.")) {
        pairs.push(from_secrets(key, value, Path::new(SECRETS))?);
    }
    pairs.extend(with_prefix(variables, "KAFKA_CFG_"));
    Ok(pairs)
}

/// Bitnami's image takes the stores that it finds under these names, and one password for all.
fn bitnami_stores(password: Option<&str>) -> Pairs {
    let mut pairs = Vec::new();
    for store in ["keystore", "truststore"] {
        let mut places = BITNAMI_CERTIFICATES.iter().map(|dir| format!("{dir}/kafka.{store}.jks"));
        pairs.extend(places.find(|path| Path::new(path).exists()).map(|path| (format!("ssl.{store}.location"), path)));
        pairs.extend(password.map(|password| (format!("ssl.{store}.password"), password.into())));
    }
    pairs
}

/// The apache and Confluent images take stores and their passwords as names of files in `secrets`.
fn from_secrets(key: String, value: String, secrets: &Path) -> Result<(String, String)> {
    let path = secrets.join(&value);
    match key.rsplit_once('.').filter(|_| key.starts_with("ssl.")) {
        Some((store, "filename")) => Ok((format!("{store}.location"), path.display().to_string())),
        Some((store, "credentials")) => {
            let text = super::properties::read_value(&path).map_err(|cause| anyhow::anyhow!("{key}: {cause:#}"))?;
            Ok((format!("{store}.password"), text.trim().into()))
        }
        _ => Ok((key, value)),
    }
}

/// What Kafka's images do where nothing is said: listen for what is advertised, and keep the data on their volume.
pub fn defaults_of_images(given: &Pairs) -> Pairs {
    let advertised = given.iter().rfind(|(key, _)| key == "advertised.listeners");
    let everywhere =
        |listener: &str| Some(format!("{}://:{}", listener.split_once("://")?.0, listener.rsplit_once(':')?.1));
    let listeners = advertised.map(|(_, list)| list.split(',').filter_map(everywhere).collect::<Vec<_>>().join(","));
    listeners.map(|listeners| ("listeners".into(), listeners)).into_iter().chain(volume()).collect()
}

/// A node that has data in the usual place stays there.
fn volume() -> Option<(String, String)> {
    let device = |path: &str| Path::new(path).metadata().ok().map(|found| found.dev());
    let mounted = VOLUMES.iter().find(|(mount, _)| device(mount).is_some_and(|own| Some(own) != device("/")));
    let is_new = !minikafka_node::NodeConfig::default().log_dirs[0].exists();
    mounted.filter(|_| is_new).map(|(_, data)| ("log.dirs".into(), data.to_string()))
}

#[test]
fn bitnami_s_variables_become_settings_and_users() {
    let given = [
        ("KAFKA_CFG_LISTENERS", "SASL_PLAINTEXT://:9092"),
        ("KAFKA_CLIENT_USERS", "ann,bob"),
        ("KAFKA_CLIENT_PASSWORDS", "one,t\"wo"),
    ];
    let pairs = translate(&given.map(|(name, value)| (name.into(), value.into())).into()).unwrap();
    let last = |key: &str| pairs.iter().rfind(|(other, _)| other == key).unwrap().1.clone();
    let advertised = vec![("advertised.listeners".into(), "A://kafka:1,B://[::1]:2".into())];
    assert_eq!(defaults_of_images(&advertised)[0].1, "A://:1,B://:2");
    assert_eq!(last("listeners"), "SASL_PLAINTEXT://:9092");
    assert_eq!(jaas::options(&last("sasl.jaas.config")).unwrap()["user_bob"], "t\"wo");
}

#[test]
fn confluent_s_variables_name_files_of_secrets() {
    let secrets = tempfile::tempdir().unwrap();
    std::fs::write(secrets.path().join("creds"), "\u{feff}a b\r\n").unwrap();
    let translate = |key: &str, value: &str| from_secrets(key.into(), value.into(), secrets.path());
    assert_eq!(translate("ssl.key.credentials", "creds").unwrap(), ("ssl.key.password".into(), "a b".into()));
    let (key, path) = translate("ssl.keystore.filename", "node.jks").unwrap();
    assert_eq!((key.as_str(), Path::new(&path)), ("ssl.keystore.location", &*secrets.path().join("node.jks")));
    assert!(translate("ssl.key.credentials", "none").unwrap_err().to_string().contains("cannot read"));
}

#[test]
fn a_jaas_file_s_section_for_one_listener_becomes_that_listener_s_setting() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let text = "KafkaServer { M required user_a=\"1\"; };\nClient { M required; };\noutside.KafkaServer { M required user_b=\"2\"; };";
    std::fs::write(&file, text).unwrap();
    let option = format!("-Djava.security.auth.login.config={}", file.path().display());
    let pairs = translate(&vec![("KAFKA_OPTS".into(), option)]).unwrap();
    let users =
        |key: &str| jaas::options(&pairs.iter().find(|pair| pair.0 == key).unwrap().1).unwrap().into_keys().collect();
    let [all, own]: [String; 2] = ["sasl.jaas.config", "listener.name.outside.sasl.jaas.config"].map(users);
    assert_eq!([all, own], ["user_a", "user_b"]);
}
