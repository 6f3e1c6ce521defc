//! Key stores as Java's `keytool` and OpenSSL write them.

use super::*;
use minikafka_tests::secured;

const MAKE_STORES: &str = "
    openssl pkcs12 -export -in node/node.pem -passout pass:store-pass -name node -out node.PKCS12
    openssl pkcs12 -export -in node/ca.pem -inkey ca.key -passout pass:store-pass -name ca -out signer
    keytool -genkeypair -keystore signer -storepass store-pass -signer ca -alias node -keyalg EC \
        -dname CN=node,O=minikafka -ext san=ip:$IP
    keytool -importkeystore -srckeystore signer -srcstorepass store-pass -srcalias node \
        -destkeystore node.JKS -deststoretype JKS -deststorepass store-pass -destkeypass key-pass
    for kind in JKS PKCS12; do
        keytool -importcert -noprompt -file node/ca.pem -keystore ca.$kind -storetype $kind -storepass trust-pass
    done";

#[tokio::test]
async fn quick_nodes_and_commands_read_java_s_key_stores() {
    let mut cluster = secured::start(Shape::Single, "SSL", &[]).await;
    let dir = secured::secrets(&cluster);
    succeeded(run(Command::new("sh").args(["-ec", MAKE_STORES]).env("IP", cluster.ip(1)).current_dir(&dir), b""));
    for kind in ["JKS", "PKCS12"] {
        let settings = [
            format!("ssl.keystore.type={kind}"),
            format!("ssl.keystore.location={}/node.{kind}", dir.display()),
            format!("ssl.truststore.location={}/ca.{kind}", dir.display()),
            "ssl.keystore.password=store-pass".into(),
            "ssl.key.password=key-pass".into(),
            "ssl.truststore.password=trust-pass".into(),
        ];
        cluster.kill(1);
        cluster.settings.extend(settings.clone());
        for wrong in ["ssl.keystore.password", "ssl.truststore.password"] {
            let mut node = cluster.node_command(1);
            fails_with(node.args(["--set", &format!("{wrong}=guess")]), b"", "the password is wrong");
        }
        cluster.start_all().await;
        std::fs::write(cluster.dir.path().join("client.properties"), settings.join("\n")).unwrap();
        cluster.text(&format!("topic create {kind}"));
        assert!(cluster.text("topic list").contains(kind) && !cluster.log(1).contains("-pass"));
    }
}
