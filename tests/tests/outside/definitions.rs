//! The Kafka messages that are declared here, against the definitions in Kafka's client jar.

use crate::*;
use minikafka_server::kafka::messages::{Shape, shapes};
use serde_json::Value;

fn definition(message: &str) -> Value {
    let read = "import glob, sys, zipfile; \
        sys.stdout.buffer.write(zipfile.ZipFile(glob.glob(sys.argv[1] + '/kafka-clients-*')[0]).read(sys.argv[2]))";
    let mut python = Command::new("python3");
    python.args(["-c", read]).arg(project_path("target/kafka-4")).arg(format!("common/message/{message}.json"));
    let text = String::from_utf8(succeeded(run(&mut python, b""))).unwrap();
    serde_json::from_str(&String::from_iter(text.lines().filter(|line| !line.trim().starts_with("//")))).unwrap()
}

fn includes(versions: &Value, version: i16) -> bool {
    let Some(versions) = versions.as_str() else { return false };
    let versions = versions.replace('+', "-99");
    let (first, last) = versions.split_once('-').unwrap_or((&versions, &versions));
    (first.parse().unwrap()..=last.parse().unwrap()).contains(&version)
}

fn shape(whole: &Value, fields: &Value, version: i16) -> String {
    let present = fields.as_array().unwrap().iter().filter(|field| includes(&field["versions"], version));
    let each = present.map(|field| {
        let kind = field["type"].as_str().unwrap();
        let item = kind.trim_start_matches("[]");
        let common = whole["commonStructs"].as_array().into_iter().flatten().find(|one| one["name"] == item);
        let item = common.unwrap_or(field).get("fields").map_or(item.into(), |fields| shape(whole, fields, version));
        let kind = if kind.starts_with("[]") { format!("[{item}]") } else { item };
        let null = if includes(&field["nullableVersions"], version) { "?" } else { "" };
        format!("{}:{kind}{null} ", field["name"].as_str().unwrap().to_lowercase())
    });
    format!("{{{}}}", String::from_iter(each))
}

#[test]
fn quick_our_own_messages_are_kafka_s() {
    for Shape { message, version, fields } in shapes() {
        let theirs = definition(message);
        assert!(includes(&theirs["validVersions"], version) && includes(&theirs["flexibleVersions"], version));
        assert_eq!(fields.replace('_', ""), shape(&theirs, &theirs["fields"], version), "{message} {version}");
    }
}
