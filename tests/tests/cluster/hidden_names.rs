//! No answer of any API, page or metric names what its caller is denied.

use crate::*;
use base64::{Engine, prelude::BASE64_STANDARD};
use minikafka_client::transport::connect;
use minikafka_client::{Client, ClientOptions, Record};
use minikafka_server::kafka::API_VERSIONS;
use minikafka_tests::connection::Connection;
use minikafka_tests::grpc::Raw;
use minikafka_tests::{floods, secured};
use prost::Message;
use std::io::Read;

/// In every name and value that the viewer is denied.
const DENIED: &str = "zebra";

/// What `user` is told by every call that names nothing, and by every page that the console links to.
async fn all_answers(cluster: &Cluster, user: &str) -> Vec<(String, String)> {
    let mut answers = Vec::new();
    let mut security = cluster.security.clone();
    security.log_in(user, "password");
    let files = prost_types::FileDescriptorSet::decode(minikafka_types::DESCRIPTORS).unwrap();
    let methods = files.file.iter().flat_map(|file| &file.service).flat_map(|service| &service.method);
    for method in methods.filter(|method| !method.server_streaming()) {
        // Empty, and with 1 in the first field, which is a broker or a wish for details.
        for request in [&[][..], &[8, 1]] {
            let mut stub = tonic::client::Grpc::new(connect(&cluster.address(1), &security).await.unwrap());
            stub.ready().await.unwrap();
            let path = format!("/minikafka.v1.MiniKafka/{}", method.name()).parse().unwrap();
            let codec = tonic_prost::ProstCodec::<Raw, Raw>::default();
            let answer = stub.unary(tonic::Request::new(Raw(request.into())), path, codec).await;
            let text = answer.map(|answer| String::from_utf8_lossy(&answer.into_inner().0).into_owned());
            answers.push((method.name().into(), text.unwrap_or_else(|refusal| refusal.message().into())));
        }
    }
    for &(key, _, version) in API_VERSIONS {
        for frame in floods::asking_for_all(key, version) {
            let mut kafka = Connection::to(&cluster.address(1));
            assert_eq!(crate::logins::log_in(&mut kafka, "PLAIN", format!("\0{user}\0password")).error_code, 0);
            kafka.send_bytes(&frame).and_then(|()| kafka.0.shutdown(std::net::Shutdown::Write)).unwrap();
            let mut answer = Vec::new();
            let _ = kafka.0.read_to_end(&mut answer);
            answers.push((format!("Kafka's API {key}"), String::from_utf8_lossy(&answer).into()));
        }
    }
    let basic = format!("Authorization: Basic {}", BASE64_STANDARD.encode(format!("{user}:password")));
    let mut paths = vec!["/metrics".to_owned(), "/console".into()];
    let mut next = 0;
    while let Some(path) = paths.get(next).cloned().filter(|_| next < 150) {
        let page = cluster.http_request(1, &format!("GET {path}"), &[&basic], "");
        for link in page.split("href=\"").skip(1).filter_map(|rest| rest.split(['"', '#']).next()) {
            let link = link.replace("&amp;", "&");
            if link.starts_with("/console/") && !paths.contains(&link) {
                paths.push(link);
            }
        }
        answers.push((path, page));
        next += 1;
    }
    answers
}

fn naming_it(answers: Vec<(String, String)>) -> Vec<String> {
    // As in Kafka, whoever may describe the cluster may list its ACLs.
    let lists_acls = |call: &str| ["ListAcls", "Kafka's API 29", "/console/access"].contains(&call);
    answers
        .into_iter()
        .filter(|(call, text)| text.contains(DENIED) && !lists_acls(call))
        .map(|(call, _)| call)
        .collect()
}

#[tokio::test]
async fn no_answer_names_what_its_caller_is_denied() {
    let source = Cluster::start(Shape::Single, &[]).await;
    let cluster = secured::start(Shape::Single, "SASL_PLAINTEXT", &[]).await;
    source.text("topic create zebra-copied");
    source.text("group reset zebra-followed --topic zebra-copied --to 0 --execute");
    source.cli("produce zebra-copied", b"a\n");
    source.text("group reset zebra-followed --topic zebra-copied --to end --execute");
    for user in ["viewer", "reader"] {
        cluster.cli(&format!("user create {user}"), b"password\n");
        cluster.text(&format!("acl add --principal {user} --operation describe --cluster"));
    }
    for command in [
        "topic create zebra-topic",
        "topic create open",
        "topic alter open -c retention.ms=7777777",
        "acl add --principal viewer --operation describe --topic open --group open",
        "acl add --principal reader --operation describe,describe-configs --cluster --topic * --group * --transactional-id *",
        "quota set --for-client zebra-client producer_byte_rate=100M",
        "group config zebra-group -c share.delivery.count.limit=3",
        "group reset zebra-group --topic open --to end --execute",
        "group reset open --topic zebra-topic --to end --execute",
        &format!("mirror create old --from {} --topic zebra.*", source.address(1)),
    ] {
        cluster.text(command);
    }
    // The group is in use here and further at the source, which the mirror's status says.
    cluster.text("group reset zebra-followed --topic zebra-copied --to 0 --execute");
    eventually("the mirror has a problem", || cluster.text("mirror status old --json").contains("does not follow"))
        .await;

    let mut options = ClientOptions::default();
    options.security = cluster.security.clone();
    options.client_id = "producer-zebra-id".into();
    let client = Client::connect_with([cluster.address(1)], options).await.unwrap();
    // As in Kafka, whoever may describe a group sees its members' client ids.
    let _member = cluster.client().await.group_consumer("open", "zebra-topic", Default::default()).await.unwrap();
    let mut options = minikafka_client::TransactionOptions::default();
    options.timeout = Some(std::time::Duration::from_secs(600));
    let mut producer = client.transactional_producer("zebra-id", options).await.unwrap();
    for topic in ["zebra-topic", "open"] {
        producer.topic(topic).await.unwrap().send(Record::default()).await.unwrap().await.unwrap();
    }
    eventually("status names the transaction", || cluster.text("cluster status --json").contains("zebra-id")).await;

    let answers = all_answers(&cluster, "viewer").await;
    assert!(answers.iter().all(|(_, text)| !text.contains("7777777")));
    assert_eq!(naming_it(answers), [""; 0]);
    // The same search finds them where they may be shown.
    let shown = naming_it(all_answers(&cluster, "reader").await);
    for call in
        ["ClusterStatus", "ListEvents", "DescribeMirrors", "DescribeTraffic", "Kafka's API 3", "/metrics", "/console"]
    {
        assert!(shown.iter().any(|found| found == call), "{call} is not among {shown:?}");
    }
}
