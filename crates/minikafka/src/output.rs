//! Printing. Unlike `println!`, these report a closed pipe instead of panicking.

use minikafka_types::text::printable;
use serde::Serialize;
use std::io::{self, Write};

/// A line of data on stdout.
pub fn line(text: impl std::fmt::Display) -> io::Result<()> {
    writeln!(io::stdout().lock(), "{text}")
}

pub fn json_line(value: impl Serialize) -> io::Result<()> {
    line(serde_json::to_string(&value)?)
}

/// A list of `items`, each in its shape `T`.
pub fn json_list<T: Serialize + From<Item>, Item>(items: impl IntoIterator<Item = Item>) -> io::Result<()> {
    json_line(Vec::from_iter(items.into_iter().map(T::from)))
}

/// A line for a person on stderr.
pub fn note(text: impl std::fmt::Display) {
    let _ = writeln!(io::stderr().lock(), "{}", printable(&text.to_string()));
}

/// The outcome of a change: JSON on stdout if that was asked for, otherwise a note.
pub fn done(as_json: bool, json: impl Serialize, text: String) -> io::Result<()> {
    if as_json {
        return json_line(json);
    }
    note(text);
    Ok(())
}

pub fn table<const N: usize>(headings: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> io::Result<()> {
    let rows: Vec<[String; N]> =
        [headings.map(String::from)].into_iter().chain(rows).map(|row| row.map(|cell| printable(&cell))).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count().min(60)).max().unwrap_or(0));
    rows.iter().try_for_each(|row| {
        let cells: Vec<String> = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        line(cells.join("  ").trim_end())
    })
}

pub fn ids(ids: &[i32]) -> String {
    minikafka_types::text::list(ids).replace(' ', "")
}

pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

/// The time of day in UTC.
pub fn clock(millis: i64) -> String {
    jiff::Timestamp::from_millisecond(millis).unwrap_or_default().strftime("%H:%M:%S%.3f").to_string()
}
