//! A number, with how far it can be trusted. It has no `Display`, so it cannot pass for a plain one by accident.

use crate::wording::time::span;
use minikafka_types::Millis;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Figure<T> {
    Known(T),
    /// A part of it is hidden or unknown.
    AtLeast(T),
    /// It held this long ago.
    Stale(T, Millis),
    /// From this caller.
    Hidden,
    #[default]
    Unknown,
}

impl<T> From<Option<T>> for Figure<T> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Unknown, Self::Known)
    }
}

impl<T: Default + PartialEq> Figure<T> {
    /// Of what is known of something larger. Nothing so far says nothing at all.
    pub fn part(value: T) -> Self {
        if value == T::default() { Self::Unknown } else { Self::AtLeast(value) }
    }

    pub fn part_unless(is_whole: bool, value: T) -> Self {
        if is_whole { Self::Known(value) } else { Self::part(value) }
    }
}

impl<T> Figure<T> {
    pub fn known(self) -> Option<T> {
        if let Self::Known(value) = self { Some(value) } else { None }
    }

    /// For ordering, and for alarms that go off above a limit.
    pub fn at_least(self) -> Option<T> {
        if let Self::Known(value) | Self::AtLeast(value) = self { Some(value) } else { None }
    }

    pub fn in_words(self, spell: impl FnOnce(T) -> String) -> String {
        match self {
            Self::Known(value) => spell(value),
            Self::AtLeast(value) => format!("at least {}", spell(value)),
            Self::Stale(value, age_ms) => format!("{} ({} ago)", spell(value), span(age_ms as i64)),
            Self::Hidden => "hidden".into(),
            Self::Unknown => "unknown".into(),
        }
    }
}

#[test]
fn only_a_known_figure_reads_as_a_plain_number() {
    let all = [Figure::Known(0), Figure::part(0), Figure::part(3), Figure::Stale(0, 12_000), Figure::Hidden];
    let words = all.map(|figure| figure.in_words(|number| number.to_string()));
    assert_eq!(words, ["0", "unknown", "at least 3", "0 (12 s ago)", "hidden"]);
    assert_eq!(all.map(Figure::known), [Some(0), None, None, None, None]);
}
