//! Kafka's settings that a node does not read, and which of them it may pass over.

/// How they begin, where they tune something that is not here.
const TUNING: &[&str] = &[
    "add.partitions.",
    "alter.log.dirs.",
    "background.threads",
    "broker.id.generation",
    "cluster.id",
    "compression.",
    "confluent.",
    "connection.failed.",
    "connections.",
    "controlled.shutdown",
    "controller.performance.",
    "controller.quorum.append",
    "controller.quorum.auto",
    "controller.quorum.election",
    "controller.quorum.fetch",
    "controller.quorum.re",
    "controller.quota.",
    "controller.socket",
    "cordoned.",
    "delete.records.",
    "fetch.",
    "follower.fetch.",
    "group.",
    "initial.broker.",
    "inter.broker.protocol",
    "internal.",
    "kafka.metrics",
    "leader.imbalance.per",
    "log.cleaner.",
    "log.flush.offset",
    "log.flush.scheduler",
    "log.flush.start",
    "log.index.",
    "log.initial.",
    "log.message.",
    "log.preallocate",
    "log.roll.jitter",
    "log.segment.delete",
    "max.request.partition.",
    "metadata.",
    "metric",
    "num.io.",
    "num.network.",
    "num.recovery.",
    "num.replica.",
    "offset.",
    "offsets.",
    "producer.",
    "queued.",
    "quota.",
    "remote.fetch.",
    "remote.list.",
    "remote.log.",
    "replica.fetch",
    "replica.high",
    "replica.socket",
    "replication.quota.",
    "request.timeout",
    "reserved.",
    "server.max.startup.",
    "share.",
    "socket.",
    "telemetry.",
    "transaction",
    "unclean.leader.election.interval",
    "unstable.",
    "zookeeper.",
];

/// Ignoring one of these would leave a node more open than its operator believes.
const SECURITY: &[&str] = &[
    "alter.config.policy.",
    "authorizer.",
    "create.topic.policy.",
    "delegation.",
    "listener.name.",
    "max.connections.per.ip.overrides",
    "principal.",
    "sasl.",
    "security.",
    "ssl.",
];

/// How those among them begin that tune a way of logging in which is off, or Java's own machinery.
const MOOT: &[&str] = &[
    "delegation.token.expiry.",
    "delegation.token.max.lifetime.",
    "sasl.kerberos.",
    "sasl.login.connect.",
    "sasl.login.read.",
    "sasl.login.refresh.",
    "sasl.login.retry.",
    "sasl.oauthbearer.assertion.",
    "sasl.oauthbearer.jwks.endpoint.retry.",
    "sasl.oauthbearer.scope.",
    "sasl.server.max.receive.size",
    "ssl.allow.",
    "ssl.keymanager.algorithm",
    "ssl.trustmanager.algorithm",
];

pub enum Verdict {
    Ignored,
    /// A node would be less protected than it was told to be.
    Refused,
    Unknown,
}

/// Whether a node does all that a security setting asks, or more.
fn is_satisfied(key: &str, value: &str) -> bool {
    let names_class = |class: &str| value.rsplit('.').next() == Some(class);
    match key {
        _ if ["", "PLAINTEXT"].contains(&value) || MOOT.iter().any(|prefix| key.starts_with(prefix)) => true,
        "principal.builder.class" => names_class("DefaultKafkaPrincipalBuilder"),
        // Nodes prove themselves with the cluster's secret, which a secured cluster must have.
        "sasl.mechanism.controller.protocol" | "sasl.mechanism.inter.broker.protocol" => true,
        "sasl.oauthbearer.jwt.retriever.class" => names_class("DefaultJwtRetriever"),
        "sasl.oauthbearer.jwt.validator.class" => {
            names_class("DefaultJwtValidator") || names_class("BrokerJwtValidator")
        }
        // Kafka must be told to check tokens' signatures, as a node always does.
        "sasl.server.callback.handler.class" => names_class("OAuthBearerValidatorCallbackHandler"),
        "ssl.enabled.protocols" => value.split(',').any(|version| version.trim() == "TLSv1.2"),
        "ssl.endpoint.identification.algorithm" => value.eq_ignore_ascii_case("https"),
        "ssl.protocol" => ["TLS", "TLSv1.2", "TLSv1.3"].contains(&value),
        _ => false,
    }
}

/// Without the listener and the mechanism that it may be for.
fn general_form(key: &str) -> &str {
    let Some((_, own)) = key.strip_prefix("listener.name.").and_then(|rest| rest.split_once('.')) else { return key };
    own.split_once('.').map(|(_, rest)| rest).filter(|rest| rest.starts_with("sasl.")).unwrap_or(own)
}

pub fn verdict(key: &str, value: &str) -> Verdict {
    let begins = |prefixes: &[&str]| prefixes.iter().any(|prefix| key.starts_with(prefix));
    if begins(SECURITY) && !is_satisfied(general_form(key), value.trim()) {
        Verdict::Refused
    } else if begins(SECURITY)
        || begins(TUNING)
        || (key == "max.connection.creation.rate" && value.trim() == "2147483647")
    {
        Verdict::Ignored
    } else {
        Verdict::Unknown
    }
}

#[test]
fn a_security_setting_is_refused_only_where_it_asks_for_more() {
    let is_refused =
        |line: &str| line.split_once('=').is_some_and(|(key, value)| matches!(verdict(key, value), Verdict::Refused));
    for line in
        ["ssl.enabled.protocols=TLSv1.3", "listener.name.a.ssl.cipher.suites=X", "delegation.token.secret.key=k"]
    {
        assert!(is_refused(line), "{line}");
    }
    for line in [
        "listener.name.a.ssl.enabled.protocols=TLSv1.2, TLSv1.3",
        "listener.name.a.oauthbearer.sasl.login.retry.backoff.ms=5",
    ] {
        assert!(!is_refused(line), "{line}");
    }
}
