//! The settings of a group.

use crate::Image;
use crate::scope::Scope;
use crate::setting::{INT_MAX, Kind, Kind::*};
use minikafka_types::{Millis, Result, ensure, error, text::list};
use std::collections::BTreeMap;

pub struct Setting {
    pub name: &'static str,
    /// The node setting that changes the default. Empty if there is none.
    pub node_name: &'static str,
    pub default: &'static str,
    pub kind: Kind,
}

macro_rules! settings {
    ($($constant:ident $name:literal $has_node_name:literal $default:literal $kind:expr;)*) => {
        $(pub const $constant: Setting = Setting {
            name: $name,
            node_name: if $has_node_name { concat!("group.", $name) } else { "" },
            default: $default,
            kind: $kind,
        };)*

        pub const SETTINGS: &[Setting] = &[$($constant),*];
    };
}

settings! {
    CONSUMER_HEARTBEAT "consumer.heartbeat.interval.ms" true "1000" Int(10, INT_MAX);
    CONSUMER_SESSION "consumer.session.timeout.ms" true "10000" Int(10, INT_MAX);
    COPIES_DEAD_RECORDS "errors.deadletterqueue.copy.record.enable" false "false" Flag;
    DEAD_LETTER_TOPIC "errors.deadletterqueue.topic.name" false "" Text;
    SHARE_BEGINNING "share.auto.offset.reset" false "latest" Text;
    SHARE_DELIVERY_LIMIT "share.delivery.count.limit" true "5" Int(2, 1000);
    SHARE_HEARTBEAT "share.heartbeat.interval.ms" true "1000" Int(10, INT_MAX);
    SHARE_ISOLATION "share.isolation.level" false "read_uncommitted" OneOf(&["read_committed", "read_uncommitted"]);
    SHARE_MAX_LOCKS "share.partition.max.record.locks" true "2000" Int(100, 10_000);
    SHARE_LOCK "share.record.lock.duration.ms" true "30000" Int(1000, 3_600_000);
    SHARE_RENEWS "share.renew.acknowledge.enable" false "true" Flag;
    SHARE_SESSION "share.session.timeout.ms" true "10000" Int(10, INT_MAX);
    STREAMS_HEARTBEAT "streams.heartbeat.interval.ms" true "1000" Int(10, INT_MAX);
    STREAMS_STANDBYS "streams.num.standby.replicas" true "0" Int(0, 10);
    STREAMS_SESSION "streams.session.timeout.ms" true "10000" Int(10, INT_MAX);
}

const fn hint(name: &'static str, default: &'static str, kind: Kind) -> Setting {
    Setting { name, node_name: "", default, kind }
}

/// They tune something that is not here. They are kept, so that tools find what they set.
const HINTS: &[Setting] = &[
    hint("consumer.assignment.interval.ms", "1000", Int(0, INT_MAX)),
    hint("consumer.assignor.offload.enable", "true", Flag),
    hint("share.assignment.interval.ms", "1000", Int(0, INT_MAX)),
    hint("share.assignor.offload.enable", "true", Flag),
    hint("streams.acceptable.recovery.lag", "10000", Long(0)),
    hint("streams.assignment.interval.ms", "1000", Int(0, INT_MAX)),
    hint("streams.assignor.offload.enable", "true", Flag),
    hint("streams.initial.rebalance.delay.ms", "3000", Int(0, INT_MAX)),
    hint("streams.num.warmup.replicas", "2", Int(0, INT_MAX)),
    hint(PLACEMENT_TAGS, "", Text),
    hint("streams.task.offset.interval.ms", "60000", Int(1, INT_MAX)),
];
/// It asks for something that is not here, so only its default is taken.
const PLACEMENT_TAGS: &str = "streams.rack.aware.assignment.tags";

pub fn all() -> impl Iterator<Item = &'static Setting> {
    SETTINGS.iter().chain(HINTS)
}

impl Setting {
    pub fn is_hint(&self) -> bool {
        HINTS.iter().any(|hint| hint.name == self.name)
    }
}

/// Where a share group begins in a partition.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Beginning {
    Earliest,
    Latest,
    Ago(Millis),
}

impl Beginning {
    pub fn parse(text: &str) -> Option<Self> {
        match text {
            "earliest" => Some(Self::Earliest),
            "latest" => Some(Self::Latest),
            _ => iso_millis(&text.strip_prefix("by_duration:")?.to_uppercase()).map(Self::Ago),
        }
    }
}

/// `PnDTnHnMnS`, as Java reads it.
fn iso_millis(text: &str) -> Option<Millis> {
    let body = text.strip_prefix('P').filter(|body| !body.is_empty() && !body.ends_with('T'))?;
    let (mut days, mut time) = body.split_once('T').unwrap_or((body, ""));
    let take = |rest: &mut &str, unit: char, seconds: f64| {
        let Some((number, after)) = rest.split_once(unit) else { return Some(0.0) };
        *rest = after;
        let is_plain = number.bytes().all(|byte| byte.is_ascii_digit() || (byte == b'.' && unit == 'S'));
        Some(number.parse::<f64>().ok().filter(|_| is_plain)? * seconds)
    };
    let mut seconds = take(&mut days, 'D', 86_400.0)?;
    for (unit, length) in [('H', 3600.0), ('M', 60.0), ('S', 1.0)] {
        seconds += take(&mut time, unit, length)?;
    }
    (days.is_empty() && time.is_empty()).then_some((seconds * 1000.0) as Millis)
}

pub fn check(name: &str, value: &str) -> Result<()> {
    let unknown = || {
        error!(
            InvalidConfig,
            "{name:?} is not a group setting; there are {}",
            list(SETTINGS.iter().map(|one| one.name))
        )
    };
    all().find(|setting| setting.name == name).ok_or_else(unknown)?.kind.check(name, value)?;
    let value = value.trim();
    ensure!(
        name != PLACEMENT_TAGS || value.is_empty(),
        InvalidConfig,
        "{name} can only be empty: tags do not steer placement"
    );
    if name == SHARE_BEGINNING.name {
        let expected = "earliest, latest, or by_duration: and a time such as PT1H";
        ensure!(Beginning::parse(value).is_some(), InvalidConfig, "{name} must be {expected}, not {value:?}");
    } else if name == DEAD_LETTER_TOPIC.name && !value.is_empty() {
        crate::check_topic_name(value).map_err(|refusal| error!(InvalidConfig, "{name}: {refusal}"))?;
        ensure!(!value.starts_with("__"), InvalidConfig, "{name} cannot begin with __, as internal topics do");
    }
    Ok(())
}

/// What is in force for one group.
#[derive(Clone, Copy)]
pub struct GroupConfig<'a> {
    own: Option<&'a BTreeMap<String, String>>,
    /// By the names that groups use.
    of_node: &'a BTreeMap<String, String>,
}

impl<'a> GroupConfig<'a> {
    pub fn new(image: &'a Image, group: &str, of_node: &'a BTreeMap<String, String>) -> Self {
        Self { own: image.runtime_settings.get(&Scope::Group(group.into())), of_node }
    }

    /// What was set for this very group.
    pub fn own(self, setting: &Setting) -> Option<&'a str> {
        self.own?.get(setting.name).map(String::as_str)
    }

    pub fn inherited(self, setting: &Setting) -> &'a str {
        self.of_node.get(setting.name).map_or(setting.default, String::as_str)
    }

    pub fn text(self, setting: &Setting) -> &'a str {
        self.own(setting).unwrap_or_else(|| self.inherited(setting))
    }

    pub fn number(self, setting: &Setting) -> u64 {
        self.text(setting).parse().unwrap_or(0)
    }

    pub fn flag(self, setting: &Setting) -> bool {
        self.text(setting).eq_ignore_ascii_case("true")
    }
}

#[test]
fn a_duration_reads_as_in_java() {
    let ago = |text: &str| Beginning::parse(&format!("by_duration:{text}"));
    assert_eq!(ago("P1DT2H3M4.5S"), Some(Beginning::Ago(93_784_500)));
    assert_eq!(ago("pt90m"), Some(Beginning::Ago(5_400_000)));
    assert_eq!(["", "P", "PT", "P1H", "PT1D", "PT-1S", "PT1S1M", "PT1.5H", "1h"].map(ago), [None; 9]);
}
