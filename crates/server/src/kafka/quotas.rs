//! DescribeClientQuotas and AlterClientQuotas.

use super::{Exchange, wire::*};
use kafka_protocol::messages::describe_client_quotas_request::ComponentData;
use kafka_protocol::messages::{alter_client_quotas_request as asked, alter_client_quotas_response as altered};
use kafka_protocol::messages::{describe_client_quotas_response as described, *};
use minikafka_metadata::quotas::{CLIENT_ID, IP, USER};
use minikafka_types::api::{self, EntityPart, Quota};
use minikafka_types::{Result, ensure};

const BY_NAME: i8 = 0;
const DEFAULT: i8 = 1;
const ANY: i8 = 2;

fn check_filter(components: &[ComponentData]) -> Result<()> {
    let repeated = Repeated::among(components.iter().map(|component| &component.entity_type));
    for component in components {
        let kind = component.entity_type.as_str();
        ensure!(!kind.is_empty(), InvalidRequest, "an entity type cannot be empty");
        repeated.check(&&component.entity_type)?;
        ensure!([USER, CLIENT_ID, IP].contains(&kind), UnsupportedVersion, "{kind:?} is no type of entity");
        ensure!(kind != IP || components.len() == 1, InvalidRequest, "an {IP} goes with no user or client id");
        let is_whole = matches!((component.match_type, &component._match), (BY_NAME, Some(_)) | (DEFAULT | ANY, None));
        ensure!(is_whole, InvalidRequest, "a filter has a name exactly if it matches by name");
    }
    Ok(())
}

fn passes(request: &DescribeClientQuotasRequest, entity: &[EntityPart]) -> bool {
    let is_met = |component: &ComponentData| {
        let mut of_its_kind = entity.iter().filter(|part| part.kind == component.entity_type.as_str());
        of_its_kind.any(|part| component.match_type == ANY || part.name == owned(&component._match))
    };
    request.components.iter().all(is_met) && (!request.strict || entity.len() == request.components.len())
}

fn entry(Quota { entity, values }: Quota) -> described::EntryData {
    let part = |part: EntityPart| {
        build!(described::EntityData { entity_type: text(part.kind), entity_name: part.name.map(text) })
    };
    let value = |(key, value): (String, f64)| build!(described::ValueData { key: text(key), value: value });
    build!(described::EntryData {
        entity: entity.into_iter().map(part).collect(),
        values: values.into_iter().map(value).collect()
    })
}

pub async fn describe(exchange: Exchange, request: DescribeClientQuotasRequest) -> DescribeClientQuotasResponse {
    let listed = exchange.call(api::ListQuotasRequest {}).await;
    let listed = listed.and_then(|listed| check_filter(&request.components).map(|()| listed.quotas));
    let passing = |quotas: Vec<Quota>| quotas.into_iter().filter(|quota| passes(&request, &quota.entity)).map(entry);
    build!(DescribeClientQuotasResponse {
        error_code: exchange.code(&listed),
        error_message: message(&listed),
        entries: listed.ok().map(|quotas| passing(quotas).collect()),
    })
}

async fn alter_one(exchange: &Exchange, entry: &asked::EntryData, validate_only: bool) -> Result<()> {
    let part =
        |part: &asked::EntityData| EntityPart { kind: part.entity_type.to_string(), name: owned(&part.entity_name) };
    let entity = entry.entity.iter().map(part).collect();
    let mut change = api::AlterQuotaRequest { entity, validate_only, ..Default::default() };
    let repeated = Repeated::among(entry.ops.iter().map(|op| &op.key));
    for op in &entry.ops {
        repeated.check(&&op.key)?;
        if op.remove {
            change.unset.push(op.key.to_string());
        } else {
            change.set.insert(op.key.to_string(), op.value);
        }
    }
    exchange.call(change).await.map(drop)
}

pub async fn alter(exchange: Exchange, request: AlterClientQuotasRequest) -> AlterClientQuotasResponse {
    let mut response = AlterClientQuotasResponse::default();
    for entry in request.entries {
        let outcome = alter_one(&exchange, &entry, request.validate_only).await;
        let part = |part: asked::EntityData| {
            build!(altered::EntityData { entity_type: part.entity_type, entity_name: part.entity_name })
        };
        response.entries.push(build!(altered::EntryData {
            error_code: exchange.code(&outcome),
            error_message: message(&outcome),
            entity: entry.entity.into_iter().map(part).collect(),
        }));
    }
    response
}
