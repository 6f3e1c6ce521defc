//! DescribeConfigs, AlterConfigs and IncrementalAlterConfigs.

use super::{Exchange, wire::*};
use kafka_protocol::messages::{describe_configs_response::*, *};
use minikafka_types::api::{AlterTopicRequest, DescribeSettingsRequest, SettingSource, SettingValue};
use minikafka_types::{Result, ensure, error};

const TOPIC: i8 = 2;
const BROKER: i8 = 4;
/// About what one described setting takes in memory.
const SETTING_BYTES: usize = 300;

async fn settings(exchange: &Exchange, kind: i8, name: &str) -> Result<Vec<SettingValue>> {
    match kind {
        TOPIC if !name.is_empty() => {
            Ok(exchange.call(DescribeSettingsRequest { topic: name.into(), ..Default::default() }).await?.settings)
        }
        // The defaults for all brokers that were set while they run: there are none.
        BROKER if name.is_empty() => Ok(Vec::new()),
        BROKER => Ok(exchange.call(DescribeSettingsRequest::default()).await?.settings),
        _ => Err(error!(InvalidRequest, "only topics and brokers have settings")),
    }
}

pub async fn describe(exchange: Exchange, request: DescribeConfigsRequest) -> DescribeConfigsResponse {
    let mut response = DescribeConfigsResponse::default();
    for resource in request.resources {
        let found = match exchange.has_room() {
            Ok(()) => settings(&exchange, resource.resource_type, &resource.resource_name).await,
            Err(refusal) => Err(refusal),
        };
        let keys = resource.configuration_keys.unwrap_or_default();
        let wanted = found
            .iter()
            .flatten()
            .filter(|setting| keys.is_empty() || keys.iter().any(|key| key.as_str() == setting.name));
        let configs = wanted.map(|setting| {
            let source = match setting.source() {
                SettingSource::Topic => 1,
                SettingSource::Broker => 2,
                SettingSource::AllBrokers => 3,
                SettingSource::Group => 8,
                SettingSource::Node => 4,
                SettingSource::Default => 5,
            };
            build!(DescribeConfigsResourceResult {
                name: text(&setting.name),
                value: Some(text(&setting.value)),
                read_only: resource.resource_type != TOPIC,
                config_source: source
            })
        });
        let configs: Vec<_> = configs.collect();
        exchange.keep(configs.len() * SETTING_BYTES);
        response.results.push(build!(DescribeConfigsResult {
            error_code: code(&found),
            error_message: message(&found),
            configs: configs,
            resource_type: resource.resource_type,
            resource_name: resource.resource_name,
        }));
    }
    response
}

/// Each change is Kafka's operation (set, delete, append or subtract), a name and a value.
async fn change(
    exchange: &Exchange,
    kind: i8,
    mut request: AlterTopicRequest,
    changes: Vec<(i8, String, String)>,
) -> Result<()> {
    ensure!(kind == TOPIC, InvalidRequest, "only a topic's settings can be changed while the cluster runs");
    for (operation, key, value) in changes {
        match operation {
            0 => drop(request.set.insert(key, value)),
            1 => request.unset.push(key),
            2 | 3 if key == "cleanup.policy" => {
                let old = settings(exchange, kind, &request.name)
                    .await?
                    .into_iter()
                    .find(|setting| setting.name == key)
                    .unwrap_or_default()
                    .value;
                let kept = old.split(',').filter(|word| value.split(',').all(|given| given != *word));
                request
                    .set
                    .insert(key, kept.chain((operation == 2).then_some(value.as_str())).collect::<Vec<_>>().join(","));
            }
            _ => return Err(error!(InvalidConfig, "{key:?} is not a list")),
        }
    }
    exchange.call(request).await.map(drop)
}

/// The two ways to alter differ only in their types, and in whether changes name an operation.
macro_rules! alteration {
    ($handler:ident, $request:ident, $response:ident, $module:ident, $replace:literal, $operation:expr) => {
        pub async fn $handler(exchange: Exchange, request: $request) -> $response {
            let mut response = $response::default();
            for resource in request.resources {
                let changes = resource.configs.iter().map(|config| {
                    ($operation(config), config.name.to_string(), owned(&config.value).unwrap_or_default())
                });
                let alter = AlterTopicRequest {
                    name: resource.resource_name.to_string(),
                    validate_only: request.validate_only,
                    replace: $replace,
                    ..Default::default()
                };
                let changed = change(&exchange, resource.resource_type, alter, changes.collect()).await;
                response.responses.push(build!($module::AlterConfigsResourceResponse {
                    error_code: code(&changed),
                    error_message: message(&changed),
                    resource_type: resource.resource_type,
                    resource_name: resource.resource_name,
                }));
            }
            response
        }
    };
}

fn operation(config: &incremental_alter_configs_request::AlterableConfig) -> i8 {
    config.config_operation
}

fn implied_operation(config: &alter_configs_request::AlterableConfig) -> i8 {
    config.value.is_none().into()
}

alteration!(replace, AlterConfigsRequest, AlterConfigsResponse, alter_configs_response, true, implied_operation);
alteration!(
    alter,
    IncrementalAlterConfigsRequest,
    IncrementalAlterConfigsResponse,
    incremental_alter_configs_response,
    false,
    operation
);
