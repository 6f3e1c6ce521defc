//! Wording that messages share.

use std::fmt::Display;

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

/// The first 2,000 bytes of a message, which may quote input of any length. The rest is never formatted.
pub fn abridged(message: std::fmt::Arguments) -> String {
    struct Abridged(String);
    impl std::fmt::Write for Abridged {
        fn write_str(&mut self, more: &str) -> std::fmt::Result {
            let fitting = more.floor_char_boundary(2000 - self.0.len());
            self.0.push_str(&more[..fitting]);
            if fitting == more.len() { Ok(()) } else { Err(std::fmt::Error) }
        }
    }
    let mut text = Abridged(String::new());
    let _ = std::fmt::write(&mut text, message);
    text.0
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
