//! The fields of a query or a form, and addresses made from them.

use crate::ROOT;
use minikafka_types::{Result, Start, error};
use std::str::FromStr;

const MAX_FIELDS: usize = 200;

#[derive(Clone, Default)]
pub struct Params(Vec<(String, String)>);

impl Params {
    pub fn parse(encoded: &[u8]) -> Self {
        Self(form_urlencoded::parse(encoded).into_owned().take(MAX_FIELDS).collect())
    }

    pub fn all(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (&name[..], &value[..]))
    }

    /// Empty if it is not there.
    pub fn get(&self, name: &str) -> &str {
        self.all().find(|(other, _)| *other == name).map_or("", |(_, value)| value)
    }

    pub fn has(&self, name: &str) -> bool {
        !self.get(name).is_empty()
    }

    pub fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        let text = self.get(name).trim();
        let parsed = (!text.is_empty()).then(|| text.parse()).transpose();
        parsed.map_err(|_| error!(InvalidRequest, "{name} must be a number, not {text:?}"))
    }

    /// From a choice in `from`, with its offset or time in `at`.
    pub(crate) fn start(&self) -> Result<Option<Start>> {
        let at = self.get("at").trim();
        Ok(match self.get("from") {
            "start" => Some(Start::Beginning),
            "end" => Some(Start::End),
            "offset" => {
                Some(Start::Offset(at.parse().map_err(|_| error!(InvalidRequest, "expected an offset, not {at:?}"))?))
            }
            "time" => Some(Start::Time(
                minikafka_survey::places::time(at).map_err(|cause| error!(InvalidRequest, "{cause}"))?,
            )),
            _ => None,
        })
    }

    /// An empty value takes the field away.
    pub(crate) fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.0.retain(|(other, _)| other != name);
        self.0.push((name.into(), value.to_string()));
        self
    }

    /// The address of the page at `path` with these fields.
    pub(crate) fn at(&self, path: &str) -> String {
        let filled = self.all().filter(|(_, value)| !value.is_empty());
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(filled).finish();
        format!("{ROOT}{path}{}{query}", if query.is_empty() { "" } else { "?" })
    }
}

pub fn link(path: &str, name: &str, value: impl ToString) -> String {
    Params::default().with(name, value).at(path)
}

/// A topic's name is safe in a path.
pub fn topic_link(topic: &str, tab: &str) -> String {
    format!("{ROOT}/topics/{topic}{tab}")
}

pub fn group_link(group: &str) -> String {
    link("/group", "name", group)
}
