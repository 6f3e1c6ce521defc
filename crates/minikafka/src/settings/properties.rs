//! Java properties files, as people really save them.

use anyhow::{Context, Result, bail};
use minikafka_types::text::{check_decoded, decode};
use std::{io::Read, path::Path};

const MAX_BYTES: u64 = 1 << 20;

pub fn read_text(path: &Path) -> Result<String> {
    let load = || {
        let mut bytes = Vec::new();
        std::fs::File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
        anyhow::ensure!(bytes.len() as u64 <= MAX_BYTES, "it is larger than 1 MiB");
        Ok(with_plain_line_ends(&decode(&bytes)))
    };
    load().with_context(|| cannot_read(path))
}

/// A file that is one value as a whole.
pub fn read_value(path: &Path) -> Result<String> {
    let value = read_text(path)?;
    check_decoded(path.display(), &value)?;
    Ok(value)
}

fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}

pub fn read(path: &Path) -> Result<Vec<(String, String)>> {
    parse_text(&read_text(path)?, is_verbatim).with_context(|| cannot_read(path))
}

/// Any of its values may be a password, so none has a comment.
pub fn read_secrets(path: &Path) -> Result<Vec<(String, String)>> {
    parse_text(&read_text(path)?, |_| true).with_context(|| cannot_read(path))
}

fn with_plain_line_ends(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n").replace('\u{1a}', "")
}

/// A `#` can be part of these values.
fn is_verbatim(key: &str) -> bool {
    ["password", "secret", "jaas.config", "location", "dir", "dirs", ".key"].iter().any(|ending| key.ends_with(ending))
}

fn without_comment(line: &str) -> &str {
    let start = line.char_indices().find(|(at, c)| *c == '#' && line[..*at].ends_with(char::is_whitespace));
    start.map_or(line, |(at, _)| line[..at].trim_end())
}

#[allow(dead_code, reason = "for tests and fuzzing")]
pub fn parse(bytes: &[u8]) -> Result<Vec<(String, String)>> {
    parse_text(&with_plain_line_ends(&decode(bytes)), is_verbatim)
}

fn parse_text(text: &str, is_verbatim: fn(&str) -> bool) -> Result<Vec<(String, String)>> {
    let mut pairs = Vec::new();
    let mut lines = text.lines().map(str::trim).zip(1..);
    while let Some((line, number)) = lines.find(|(line, _)| !line.is_empty() && !line.starts_with(['#', '!'])) {
        let (key, rest) =
            line.split_at(line.find(|c: char| "=:".contains(c) || c.is_whitespace()).unwrap_or(line.len()));
        check_decoded(format_args!("line {number}"), key)?;
        if key.is_empty() || rest.is_empty() {
            bail!("line {number} is not KEY=VALUE");
        }
        let clean = |part| if is_verbatim(key) { part } else { without_comment(part) };
        let rest = clean(rest).trim_start();
        let mut value = rest.strip_prefix(['=', ':']).unwrap_or(rest).trim_start().to_owned();
        while value.chars().rev().take_while(|c| *c == '\\').count() % 2 == 1 {
            value.pop();
            value.push_str(lines.next().map_or("", |(next, _)| clean(next)));
        }
        check_decoded(format_args!("line {number} ({key})"), &value)?;
        pairs.push((
            key.into(),
            unescape(&value).with_context(|| format!("line {number} ({key}) has a malformed \\u escape"))?,
        ));
    }
    Ok(pairs)
}

/// A line that [`parse`] reads back as it was given.
pub fn line(key: &str, value: &str) -> String {
    let escaped = |unit: u16| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii_graphic() && !b"\\#".contains(&byte) => char::from(byte).into(),
        _ => format!("\\u{unit:04x}"),
    };
    format!("{key}={}\n", String::from_iter(value.encode_utf16().map(escaped)))
}

fn unescape(value: &str) -> Option<String> {
    let mut units = Vec::new();
    let mut characters = value.chars();
    while let Some(character) = characters.next() {
        let plain = match (character == '\\').then(|| characters.next()).flatten() {
            Some('u') => {
                units.push(u16::from_str_radix(&characters.by_ref().take(4).collect::<String>(), 16).ok()?);
                continue;
            }
            Some('t') => '\t',
            Some('n') => '\n',
            Some('r') => '\r',
            escaped => escaped.unwrap_or(character),
        };
        units.extend_from_slice(plain.encode_utf16(&mut [0; 2]));
    }
    String::from_utf16(&units).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_of_saving_reads_alike() {
        let text = "# note\n! note\n\n a = 1,\\\n   2 # 两个\nb: x\\u00e9#y\nlog.dirs /data #1\nc= # nothing";
        let utf16: Vec<u8> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let expected = [("a", "1,2"), ("b", "xé#y"), ("log.dirs", "/data #1"), ("c", "")]
            .map(|(k, v)| (k.to_owned(), v.to_owned()));
        for bytes in [
            text.into(),
            format!("\u{feff}{text}\n").into(),
            text.replace('\n', " \r\n").into(),
            text.replace('\n', "\r").into(),
            utf16,
        ] {
            assert_eq!(parse(&bytes).unwrap(), expected);
        }
    }

    #[test]
    fn a_byte_that_does_not_decode_is_harmless_in_a_comment_and_named_in_a_value() {
        assert_eq!(parse(b"# caf\xe9\na=1 # caf\xe9").unwrap(), [("a".into(), "1".into())]);
        assert!(parse(b"a=1\nb=caf\xe9").unwrap_err().to_string().starts_with("line 2 (b) has bytes"));
        assert!(parse(b"a\0=\x001\0").unwrap_err().to_string().starts_with("line 1 has bytes"));
    }

    #[test]
    fn a_bad_line_is_named() {
        assert_eq!(parse(b"a=1\n[section]\n").unwrap_err().to_string(), "line 2 is not KEY=VALUE");
        assert!(parse(b"a=\\uZZ").unwrap_err().to_string().contains("line 1 (a)"));
    }
}
