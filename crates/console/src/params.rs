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
        let parsed = (!text.is_empty()).then(|| without_commas(text).parse()).transpose();
        parsed.map_err(|_| error!(InvalidRequest, "{name} must be a number, not {text:?}"))
    }

    /// What is typed in `at`, or else the choice in `from`. A number is an offset, unless it comes after `@`.
    pub(crate) fn start(&self) -> Result<Option<Start>> {
        let at = self.typed_start();
        let time = || {
            let refusal = |cause| error!(InvalidRequest, "{at:?} is no offset and no time: {cause}");
            minikafka_inspect::partitions::places::time(at.trim_start_matches('@')).map(Start::Time).map_err(refusal)
        };
        Ok(match (self.get("from"), without_commas(&at).parse::<i64>()) {
            (_, Ok(offset @ 0..)) => Some(Start::Offset(offset)),
            _ if at == "earliest" => Some(Start::Beginning),
            _ if at == "latest" => Some(Start::End),
            _ if !at.is_empty() => Some(time()?),
            ("start", _) => Some(Start::Beginning),
            ("end", _) => Some(Start::End),
            _ => None,
        })
    }

    pub(crate) fn typed_start(&self) -> String {
        let at = self.get("at").trim();
        if self.get("from") == "time" && at.parse::<u64>().is_ok() { format!("@{at}") } else { at.into() }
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

/// Takes them out only where the pages put them, so that `1,5` is no number.
fn without_commas(text: &str) -> String {
    let digits = text.replace(',', "");
    if crate::numbers::count(&digits) == text { digits } else { text.into() }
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

#[test]
fn what_is_typed_wins_and_reads_as_the_pages_print_it() {
    let start = |query: &str| Params::parse(query.as_bytes()).start().map_err(|error| error.code);
    assert_eq!(start("from=start&at=1,234"), Ok(Some(Start::Offset(1234))));
    assert_eq!(start("at=1970-01-01 00:00:01.000 UTC"), Ok(Some(Start::Time(1000))));
    assert_eq!([start("at=@7"), start("from=time&at=7")], [Ok(Some(Start::Time(7))); 2]);
    assert_eq!([start("from=end&at="), start("")], [Ok(Some(Start::End)), Ok(None)]);
    assert!(start("at=1,5").is_err());
}
