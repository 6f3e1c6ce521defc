//! Which topics of its source a mirror is for, and what their copies are called.

use minikafka_types::internal::Mirror;
use minikafka_types::{Result, error};
use regex_lite::{Regex, RegexBuilder};

const MAX_COMPILED_BYTES: usize = 1 << 20;

pub struct Selection {
    /// Absent: all.
    included: Option<Regex>,
    excluded: Option<Regex>,
    alternatives: Vec<String>,
    prefix: String,
}

/// No topic's name has a comma or a space, so outside of brackets a comma can only be meant as `|`.
fn alternatives(pattern: &str) -> Vec<String> {
    let mut depth = 0;
    let mut is_escaped = false;
    let parts = pattern.split(|character| {
        if std::mem::take(&mut is_escaped) {
            return false;
        }
        match character {
            '\\' => is_escaped = true,
            '(' | '[' | '{' => depth += 1,
            ')' | ']' | '}' => depth -= 1,
            _ => {}
        }
        depth == 0 && [',', '|'].contains(&character)
    });
    parts.map(str::trim).filter(|part| !part.is_empty()).map(Into::into).collect()
}

fn compile(pattern: &str) -> Result<Option<Regex>> {
    let whole = format!("^(?:{})$", alternatives(pattern).join("|"));
    let compiled = (!pattern.is_empty()).then(|| RegexBuilder::new(&whole).size_limit(MAX_COMPILED_BYTES).build());
    compiled.transpose().map_err(|cause| error!(InvalidRegularExpression, "bad pattern: {cause}"))
}

fn as_name(alternative: &str) -> Option<String> {
    Some(alternative.replace("\\.", ".")).filter(|name| minikafka_metadata::check_topic_name(name).is_ok())
}

impl Selection {
    pub fn of(mirror: &Mirror) -> Result<Self> {
        Ok(Self {
            included: compile(&mirror.topic_regex)?,
            excluded: compile(&mirror.exclude_regex)?,
            alternatives: alternatives(&mirror.topic_regex),
            prefix: mirror.prefix.clone(),
        })
    }

    /// `name` is the source's.
    pub fn has(&self, name: &str) -> bool {
        self.included.as_ref().is_none_or(|included| included.is_match(name)) && !self.excludes(name)
    }

    pub(crate) fn excludes(&self, name: &str) -> bool {
        self.excluded.as_ref().is_some_and(|excluded| excluded.is_match(name))
    }

    pub fn has_copy(&self, name: &str) -> bool {
        name.strip_prefix(&self.prefix).is_some_and(|name| self.has(name))
    }

    /// The topics that it spells out, by the source's names.
    pub fn names(&self) -> Vec<String> {
        self.alternatives.iter().filter_map(|one| as_name(one)).filter(|name| self.has(name)).collect()
    }

    /// Whether it can hold a topic beside those.
    pub fn is_open_ended(&self) -> bool {
        self.alternatives.is_empty() || self.alternatives.iter().any(|one| as_name(one).is_none())
    }
}

#[test]
fn commas_separate_and_an_exclusion_wins() {
    let select = |topics: &str, exclude: &str| {
        Selection::of(&Mirror { topic_regex: topics.into(), exclude_regex: exclude.into(), ..Default::default() })
            .unwrap()
    };
    let listed = select(r"orders, payments|a\.b", "payments");
    assert_eq!((listed.names(), listed.is_open_ended()), (vec!["orders".into(), "a.b".into()], false));
    let counted = select("a{2,3},b.*", "b1,b2");
    assert_eq!(["aaa", "b0", "b2", "a"].map(|name| counted.has(name)), [true, true, false, false]);
    assert!(counted.is_open_ended() && select("", "").is_open_ended());
}
