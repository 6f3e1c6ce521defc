//! How much a node logs. The process that hosts it carries that out.

use minikafka_types::api::{LogLevelsRequest, LogLevelsResponse};
use minikafka_types::{Result, ensure, text::list};
use std::collections::BTreeMap;
use tokio::sync::watch;

const ROOT: &str = "root";
const LEVELS: [&str; 7] = ["OFF", "FATAL", "ERROR", "WARN", "INFO", "DEBUG", "TRACE"];
/// These report every failed call to a dead peer, so they are off unless they are named.
const CHATTY: [&str; 3] = ["h2", "openraft", "sled"];
const OWN: [&str; 7] = [
    "minikafka_log",
    "minikafka_node",
    "minikafka_node::broker",
    "minikafka_node::controller",
    "minikafka_node::observer",
    "minikafka_quorum",
    "minikafka_server",
];

/// By logger. Those of a later layer win.
#[derive(Clone, Debug, Default)]
pub struct LogLevels {
    /// As in `RUST_LOG`.
    at_start: String,
    changed: BTreeMap<String, String>,
}

impl LogLevels {
    pub fn new(at_start: &str) -> Self {
        Self { at_start: at_start.into(), changed: BTreeMap::new() }
    }

    fn given(&self) -> BTreeMap<&str, String> {
        let mut given = BTreeMap::from(CHATTY.map(|logger| (logger, "OFF".to_owned())));
        for directive in self.at_start.split(',').map(str::trim) {
            let (logger, level) = directive.split_once('=').unwrap_or((ROOT, directive));
            given.extend(Some((logger, level.to_uppercase())).filter(|(_, level)| LEVELS.contains(&level.as_str())));
        }
        given.extend(self.changed.iter().map(|(logger, level)| (logger.as_str(), level.clone())));
        given
    }

    fn in_force(&self) -> BTreeMap<String, String> {
        let given = self.given();
        let level = |logger: &str| {
            let inherited = [logger, logger.split("::").next().unwrap_or(logger), ROOT];
            inherited.into_iter().find_map(|name| given.get(name)).cloned().unwrap_or("OFF".into())
        };
        [ROOT].into_iter().chain(OWN).chain(CHATTY).map(|logger| (logger.into(), level(logger))).collect()
    }

    /// In the form of `RUST_LOG`.
    pub fn directives(&self) -> String {
        let changes = self.changed.iter().map(|(logger, level)| {
            let level = if level == "FATAL" { "ERROR" } else { level };
            if logger == ROOT { level.to_owned() } else { format!("{logger}={level}") }
        });
        let quiet = CHATTY.iter().map(|logger| format!("{logger}=off"));
        Vec::from_iter(quiet.chain([self.at_start.clone()]).chain(changes)).join(",")
    }

    fn change(&mut self, request: &LogLevelsRequest) -> Result<()> {
        let known = self.in_force();
        for logger in request.set.keys().chain(&request.unset) {
            ensure!(
                known.contains_key(logger),
                InvalidConfig,
                "{logger:?} is no logger; there are {}",
                list(known.keys())
            );
        }
        self.changed.retain(|logger, _| !request.unset.contains(logger));
        for (logger, level) in &request.set {
            let level = level.to_uppercase();
            ensure!(
                LEVELS.contains(&level.as_str()),
                InvalidConfig,
                "{level:?} is no level; there are {}",
                list(LEVELS)
            );
            self.changed.insert(logger.clone(), level);
        }
        Ok(())
    }
}

pub struct Loggers {
    levels: watch::Sender<LogLevels>,
}

impl Loggers {
    pub(crate) fn new(at_start: &str) -> Self {
        Self { levels: watch::Sender::new(LogLevels::new(at_start)) }
    }

    pub fn watch(&self) -> watch::Receiver<LogLevels> {
        self.levels.subscribe()
    }

    pub(crate) fn alter(&self, request: LogLevelsRequest) -> Result<LogLevelsResponse> {
        let mut outcome = Ok(());
        self.levels.send_if_modified(|levels| {
            let mut next = levels.clone();
            outcome = next.change(&request);
            let is_change = outcome.is_ok() && !request.validate_only && next.changed != levels.changed;
            if is_change {
                *levels = next;
            }
            is_change
        });
        outcome.map(|()| LogLevelsResponse { levels: self.levels.borrow().in_force() })
    }
}
