use crate::*;
use minikafka_tests::secured;
use minikafka_tests::tokens::{self, Issuer};

#[tokio::test]
async fn quick_java_and_kcat_use_tls_and_scram_through_a_failover() {
    let mut cluster = secured::start(Shape::Combined, "SASL_SSL", &[]).await;
    let secrets = secured::secrets(&cluster);
    let brokers = cluster.brokers();
    let admin = std::fs::read_to_string(secrets.join("admin.properties")).unwrap();
    let tool = |class: &str, arguments: &str| {
        let mut java = Command::new("java");
        java.args(["-XX:TieredStopAtLevel=1", "-cp"]).arg(project_path("target/kafka-4/*")).args([
            class,
            "--bootstrap-server",
            &brokers,
        ]);
        String::from_utf8(succeeded(run(
            java.arg("--command-config").arg(secrets.join("admin.properties")).args(arguments.split(' ')),
            b"",
        )))
        .unwrap()
    };
    cluster.text("topic create t");
    tool("org.apache.kafka.tools.ConfigCommand", "--alter --user ann --add-config SCRAM-SHA-256=[password=hers]");
    tool("org.apache.kafka.tools.AclCommand", "--add --allow-principal User:ann --operation Read --topic t");
    assert!(tool("org.apache.kafka.tools.AclCommand", "--list --topic t").contains("principal=User:ann"));

    let properties: Vec<String> = admin.lines().map(|line| format!("-Dkafka.{line}")).collect();
    let java = drivers::java(4, &properties.iter().map(String::as_str).collect::<Vec<_>>());
    let mut producer = java.command(&brokers, "produce t none").stdin(std::process::Stdio::piped()).spawn().unwrap();
    let kcat = |mechanism: &str, password: &str, arguments: &str| {
        let settings = format!(
            "security.protocol=SASL_SSL sasl.mechanism={mechanism} sasl.username=ann sasl.password={password} ssl.ca.location={}/node/ca.pem",
            secrets.display()
        );
        let mut kcat = Command::new("kcat");
        kcat.args(["-b", &brokers])
            .args(settings.split(' ').flat_map(|setting| ["-X", setting]))
            .args(arguments.split(' '));
        kcat
    };
    let reader = kcat("SCRAM-SHA-256", "hers", "-q -C -t t -c 2").stdout(std::process::Stdio::piped()).spawn().unwrap();
    std::io::Write::write_all(producer.stdin.as_mut().unwrap(), b"before\n").unwrap();
    assert_eq!(cluster.text("consume t -n 1"), "before\n");
    fails_with(&mut kcat("PLAIN", "hers", "-P -t t"), b"x\n", "Topic authorization failed");
    fails_with(&mut kcat("SCRAM-SHA-256", "guess", "-L -m 2"), b"", "the user or the password is wrong");
    cluster.kill(cluster.leader("t").await);
    std::io::Write::write_all(&mut producer.stdin.take().unwrap(), b"after\n").unwrap();
    assert!(producer.wait().unwrap().success());
    assert_eq!(succeeded(reader.wait_with_output().unwrap()), b"before\nafter\n");
    tool("org.apache.kafka.tools.AclCommand", "--remove --force --topic t");
    assert_eq!(cluster.json("acl list"), serde_json::json!([]));
}

#[tokio::test]
async fn java_logs_in_by_token_and_again_and_again_on_one_connection() {
    let issuer = Issuer::new("one");
    let dir = tempfile::tempdir().unwrap();
    let [keys, token] = ["keys", "token"].map(|name| format!("{}/{name}", dir.path().display()));
    std::fs::write(&keys, &issuer.keys).unwrap();
    std::fs::write(&token, issuer.token("ann", 600, serde_json::json!({}))).unwrap();
    let settings = [tokens::settings(&format!("file:{keys}")), vec!["connections.max.reauth.ms=1000".into()]].concat();
    let cluster =
        secured::start(Shape::Single, "SASL_PLAINTEXT", &Vec::from_iter(settings.iter().map(String::as_str))).await;
    cluster.text("topic create t");
    cluster.text("acl add --principal ann --operation write --topic t");
    let oauth = "org.apache.kafka.common.security.oauthbearer";
    let properties = [
        format!("-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls=file:{token}"),
        "-Dkafka.security.protocol=SASL_PLAINTEXT".into(),
        "-Dkafka.sasl.mechanism=OAUTHBEARER".into(),
        format!("-Dkafka.sasl.jaas.config={oauth}.OAuthBearerLoginModule required;"),
        format!("-Dkafka.sasl.login.callback.handler.class={oauth}.OAuthBearerLoginCallbackHandler"),
        format!("-Dkafka.sasl.oauthbearer.token.endpoint.url=file:{token}"),
    ];
    let java = drivers::java(4, &Vec::from_iter(properties.iter().map(String::as_str)));
    let mut producer =
        java.command(&cluster.brokers(), "produce t none").stdin(std::process::Stdio::piped()).spawn().unwrap();
    for offset in 0..5 {
        std::io::Write::write_all(producer.stdin.as_mut().unwrap(), b"x\n").unwrap();
        programs::await_output(&cluster, "consume t -e", |records| records.lines().count() > offset).await;
        // Longer than a login lasts.
        minikafka_runtime::sleep_ms(1100).await;
    }
    drop(producer.stdin.take());
    assert!(producer.wait().unwrap().success() && !cluster.log(1).contains("closed the connection"));
}
