//! Bytes as text, and wording that messages share.

use std::borrow::Cow;
use std::fmt::Display;

/// A file that a person has saved: UTF-8, or UTF-16 where a byte order mark says so.
///
/// A byte that does not decode becomes U+FFFD. That is harmless in a comment, and [`check_decoded`] refuses it in a value.
pub fn decode(bytes: &[u8]) -> String {
    // Files that were joined have a mark in the middle too.
    encoding_rs::UTF_8.decode(bytes).0.replace('\u{feff}', "")
}

/// For records, which must arrive exactly.
pub fn decode_utf8(bytes: &[u8]) -> Option<Cow<'_, str>> {
    let (text, has_errors) = encoding_rs::UTF_8.decode_with_bom_removal(bytes);
    (!has_errors).then_some(text)
}

/// `name` says whose value it is. The value is not shown, since it may be a secret.
pub fn check_decoded(name: impl Display, value: &str) -> crate::Result<()> {
    let is_sound = !value.contains([char::REPLACEMENT_CHARACTER, '\0']);
    crate::ensure!(is_sound, InvalidConfig, "{name} has bytes that are not text in UTF-8; save the file as UTF-8");
    Ok(())
}

/// Joins `items` with commas, or says "none".
pub fn list<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    if items.is_empty() { "none".into() } else { items.join(", ") }
}

/// Like [`list`], but names only the first few.
pub fn sample<T: Display>(items: &[T]) -> String {
    const SHOWN: usize = 5;
    match items.len() {
        0..=SHOWN => list(items),
        count => format!("{} and {} more", list(&items[..SHOWN]), count - SHOWN),
    }
}

/// Spells out characters that could steer a terminal or break a log line.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe
}

/// A byte count in the largest unit that keeps it at or above one.
pub fn bytes(count: u64) -> String {
    let units = [(1e12, "TB"), (1e9, "GB"), (1e6, "MB"), (1e3, "kB")];
    match units.iter().find(|(size, _)| count as f64 >= *size) {
        Some((size, unit)) => format!("{:.1} {unit}", count as f64 / size),
        None => format!("{count} B"),
    }
}

/// Splits `HOST:PORT`, taking the brackets off an IPv6 host.
pub fn host_and_port(address: &str) -> Option<(&str, u16)> {
    let (host, port) = address.rsplit_once(':')?;
    let host = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
    let plain = host.chars().all(|c| c.is_ascii_alphanumeric() || ".-_:%".contains(c));
    Some((host, port.parse().ok()?)).filter(|_| plain)
}
