//! What kinds of value a setting takes.

use minikafka_types::api::SettingType;
use minikafka_types::{Result, ensure};

/// A list of throttled replicas can name every partition of a topic.
const MAX_VALUE_BYTES: usize = 1 << 20;

/// As Kafka has them, with both ends of a range included.
#[derive(Clone, Copy)]
pub enum Kind {
    Flag,
    Int(i64, i64),
    Long(i64),
    Ratio,
    Text,
    OneOf(&'static [&'static str]),
    ListOf(&'static [&'static str]),
    /// `PARTITION:BROKER,...`, or `*`.
    Replicas,
}

pub const INT_MAX: i64 = i32::MAX as i64;

pub fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

impl Kind {
    pub fn takes(self, value: &str) -> bool {
        let value = value.trim();
        let is_number = |text: &str| text.parse::<u32>().is_ok();
        match self {
            _ if value.len() > MAX_VALUE_BYTES => false,
            Self::Flag => ["true", "false"].iter().any(|word| word.eq_ignore_ascii_case(value)),
            Self::Int(least, most) => value.parse().is_ok_and(|number| (least..=most).contains(&number)),
            Self::Long(least) => value.parse().is_ok_and(|number: i64| number >= least),
            Self::Ratio => value.parse().is_ok_and(|ratio: f64| (0.0..=1.0).contains(&ratio)),
            Self::Text => true,
            Self::OneOf(words) => words.contains(&value),
            Self::ListOf(words) => items(value).all(|item| words.contains(&item)),
            Self::Replicas => {
                let is_replica =
                    |item: &str| item.split_once(':').is_some_and(|(one, other)| is_number(one) && is_number(other));
                value == "*" || items(value).all(is_replica)
            }
        }
    }

    pub fn check(self, name: &str, value: &str) -> Result<()> {
        ensure!(self.takes(value), InvalidConfig, "{name} must be {}, not {value:?}", self.expected());
        Ok(())
    }

    pub fn expected(self) -> String {
        match self {
            Self::Flag => "true or false".into(),
            Self::Int(least, most) => format!("a number from {least} to {most}"),
            Self::Long(i64::MIN) => "a number".into(),
            Self::Long(least) => format!("a number of at least {least}"),
            Self::Ratio => "a number from 0 to 1".into(),
            Self::Text => "a shorter text".into(),
            Self::OneOf(words) => format!("one of {}", words.join(", ")),
            Self::ListOf(words) => format!("a list of {}", words.join(", ")),
            Self::Replicas => "a list of PARTITION:BROKER, or *".into(),
        }
    }

    pub fn public(self) -> SettingType {
        match self {
            Self::Flag => SettingType::Boolean,
            Self::Int(..) => SettingType::Int,
            Self::Long(_) => SettingType::Long,
            Self::Ratio => SettingType::Double,
            Self::Text | Self::OneOf(_) => SettingType::String,
            Self::ListOf(_) | Self::Replicas => SettingType::List,
        }
    }

    /// A checked value as Kafka shows it.
    pub fn shown(self, value: &str) -> String {
        match self {
            Self::Flag => value.trim().to_lowercase(),
            Self::ListOf(_) | Self::Replicas => items(value).collect::<Vec<_>>().join(","),
            _ => value.trim().into(),
        }
    }
}
