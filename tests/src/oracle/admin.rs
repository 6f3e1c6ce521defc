//! Questions about quotas, features, loggers, brokers and voters.

use super::make::*;
use super::script::Script;
use super::settings::{alter, describe};
use kafka_protocol::messages::alter_client_quotas_request::EntityData;
use kafka_protocol::messages::describe_client_quotas_request::ComponentData;
use kafka_protocol::messages::*;

const BROKER_LOGGER: i8 = 8;

type Entity = &'static [(&'static str, Option<&'static str>)];

fn change(entity: Entity, key: &str, value: Option<f64>) -> AlterClientQuotasRequest {
    let part = |(kind, name): &(&str, Option<&str>)| {
        EntityData::default().with_entity_type(text(kind)).with_entity_name(name.map(text))
    };
    message!(AlterClientQuotasRequest {
        entries: list![{
            entity: entity.iter().map(part).collect(),
            ops: list![{ key: text(key), value: value.unwrap_or(0.0), remove: value.is_none() }],
        }],
    })
}

fn quotas(script: &mut Script) {
    let changes: [(Entity, &str, f64); 14] = [
        (&[("user", Some("ann"))], "producer_byte_rate", 1e6),
        (&[("user", Some("ann")), ("client-id", Some("app"))], "request_percentage", 2.5),
        (&[("user", None), ("client-id", Some("app"))], "controller_mutation_rate", 7.5),
        (&[("client-id", None)], "consumer_byte_rate", 1e9),
        (&[("ip", Some("10.0.0.1"))], "connection_creation_rate", 5.0),
        (&[("ip", Some("10.0.0.1"))], "producer_byte_rate", 5.0),
        (&[("ip", None), ("user", None)], "connection_creation_rate", 5.0),
        (&[("user", Some("bob"))], "connection_creation_rate", 5.0),
        (&[("user", Some("bob"))], "producer_byte_rate", 0.0),
        (&[("user", Some("bob"))], "producer_byte_rate", 1.5),
        (&[("user", Some("bob"))], "colour", 1.0),
        (&[("user", Some(""))], "producer_byte_rate", 1.0),
        (&[("group", Some("g"))], "producer_byte_rate", 1.0),
        (&[], "producer_byte_rate", 1.0),
    ];
    for (entity, key, value) in changes {
        script.case(&format!("{key}={value} for {entity:?}"), |_, _| change(entity, key, Some(value)));
    }
    let filters: [&[(&str, i8, Option<&str>)]; 11] = [
        &[],
        &[("user", 0, Some("ann"))],
        &[("user", 1, None)],
        &[("user", 2, None)],
        &[("user", 2, None), ("client-id", 0, Some("app"))],
        &[("ip", 2, None)],
        &[("ip", 2, None), ("user", 2, None)],
        &[("user", 0, None)],
        &[("user", 1, Some("ann"))],
        &[("user", 2, None), ("user", 1, None)],
        &[("group", 2, None)],
    ];
    for (filter, strict) in filters.into_iter().flat_map(|filter| [(filter, false), (filter, true)]) {
        let component = |&(kind, by, name): &(&str, i8, Option<&str>)| {
            ComponentData::default().with_entity_type(text(kind)).with_match_type(by).with_match(name.map(text))
        };
        script.case(&format!("{filter:?}, strict {strict}"), |_, _| {
            message!(DescribeClientQuotasRequest { components: filter.iter().map(component).collect(), strict: strict })
        });
    }
    for (entity, key, _) in &changes[..5] {
        script.newest(&format!("removing {key} of {entity:?}"), |_, _| change(entity, key, None));
    }
    script.newest("none are left", |_, _| DescribeClientQuotasRequest::default());
}

pub fn ask(script: &mut Script) {
    quotas(script);
    for (feature, level) in
        [("group.version", 1), ("share.version", 2), ("group.version", 9), ("group.version", 0), ("colour", 1)]
    {
        script.case(&format!("{feature} to {level}"), |_, _| {
            message!(UpdateFeaturesRequest {
                feature_updates: list![{ feature: text(feature), max_version_level: level }]
            })
        });
    }
    for kinds in [vec![4, 8], vec![16], vec![99]] {
        script.case(&format!("types {kinds:?}"), |_, _| {
            message!(ListConfigResourcesRequest { resource_types: kinds.clone() })
        });
    }
    script.case("client metrics", |_, version| {
        message!(ListConfigResourcesRequest { resource_types: when(version > 0, vec![16]) })
    });
    for (broker, logger, level) in [("1", "colour", "WARN"), ("1", "root", "LOUD"), ("2", "root", "WARN")] {
        script.case(&format!("logger {logger} of {broker} to {level}"), |_, _| {
            alter(BROKER_LOGGER, broker, 0, logger, Some(level))
        });
    }
    script.case("an unknown logger", |_, _| describe(BROKER_LOGGER, "1", &["colour"]));
    script.case("an unknown broker", |_, _| message!(UnregisterBrokerRequest { broker_id: 7.into() }));
    for controller_id in [1, 7] {
        script.case(&format!("controller {controller_id}"), |_, _| {
            message!(UnregisterControllerRequest { controller_id: controller_id })
        });
    }
    script
        .case("another cluster", |_, _| message!(AddRaftVoterRequest { cluster_id: Some(text("other")), voter_id: 7 }));
    script.case("another cluster", |_, _| {
        message!(RemoveRaftVoterRequest { cluster_id: Some(text("other")), voter_id: 7 })
    });
}
