//! Kafka's features, all of which follow from the format level, and UpdateFeatures.

use super::{Exchange, wire::*};
use kafka_protocol::messages::update_features_request::FeatureUpdateKey;
use kafka_protocol::messages::update_features_response::UpdatableFeatureResult;
use kafka_protocol::messages::{UpdateFeaturesRequest, UpdateFeaturesResponse};
use minikafka_types::api::{Operation, RaiseFormatLevelRequest};
use minikafka_types::format::FormatLevel;
use minikafka_types::{Code, Error, Result, ensure, error, text::list};

const FORMAT_LEVEL: &str = "minikafka.format.level";

pub struct Feature {
    pub name: &'static str,
    pub level: i16,
    pub newest: i16,
}

pub fn of(format_level: FormatLevel) -> Vec<Feature> {
    let fixed = |name, level| Feature { name, level, newest: level };
    vec![
        fixed("eligible.leader.replicas.version", 1),
        fixed("group.version", 1),
        Feature {
            name: FORMAT_LEVEL,
            level: format_level.number() as i16,
            newest: FormatLevel::NEWEST.number() as i16,
        },
        fixed("share.version", 2),
        fixed("streams.version", 1),
        fixed("transaction.version", 2),
    ]
}

/// The format level that `updates` lead to. No other feature can change, except along with it.
fn level_after(updates: &[FeatureUpdateKey], current: FormatLevel) -> Result<FormatLevel> {
    let raise = updates.iter().find(|update| update.feature.as_str() == FORMAT_LEVEL);
    let wanted = raise.map_or(current, |update| FormatLevel::new(update.max_version_level.max(0) as u32));
    ensure!(
        (current..=FormatLevel::NEWEST).contains(&wanted),
        InvalidUpdateVersion,
        "{FORMAT_LEVEL} is {current}: it cannot be lowered, nor raised above {}",
        FormatLevel::NEWEST
    );
    let features = of(wanted);
    for FeatureUpdateKey { feature: name, max_version_level: asked, .. } in updates {
        let name = name.as_str();
        let known = features.iter().find(|feature| feature.name == name).ok_or_else(|| {
            let names = list(features.iter().map(|feature| feature.name));
            error!(InvalidUpdateVersion, "{name:?} is no feature here; there are {names}")
        })?;
        let level = known.level;
        ensure!(*asked == level, InvalidUpdateVersion, "{name} is {level}, and changes only with {FORMAT_LEVEL}");
    }
    Ok(wanted)
}

async fn apply(exchange: &Exchange, request: &UpdateFeaturesRequest) -> Result<()> {
    exchange.node.authorizer.require_on_cluster(&exchange.caller, Operation::Alter)?;
    let current = exchange.node.image().format_level;
    let level = level_after(&request.feature_updates, current)?;

    let raised = exchange.call(RaiseFormatLevelRequest { level: level.number(), validate_only: request.validate_only });
    raised.await.map(drop).map_err(|error| match error.code {
        Code::InvalidRequest | Code::UnsupportedVersion => Error { code: Code::InvalidUpdateVersion, ..error },
        _ => error,
    })
}

pub async fn update(exchange: Exchange, request: UpdateFeaturesRequest) -> UpdateFeaturesResponse {
    let outcome = apply(&exchange, &request).await;
    let listed = request.feature_updates.into_iter().filter(|_| exchange.version < 2 && outcome.is_ok());
    build!(UpdateFeaturesResponse {
        error_code: exchange.code(&outcome),
        error_message: message(&outcome),
        results: listed
            .map(|update| build!(UpdatableFeatureResult { feature: update.feature, error_message: None }))
            .collect(),
    })
}
