//! Keys, values and headers for the eye: JSON laid out, text as it is, and other bytes in hex.

use maud::{Markup, html};
use minikafka_types::text::{bytes, printable};

const PREVIEW_BYTES: usize = 160;
const MAX_INDENT: usize = 12;

/// The beginning of some bytes, copied so that it does not hold on to their batch.
#[derive(Clone)]
pub struct Payload {
    beginning: Vec<u8>,
    length: usize,
    is_text: bool,
}

impl Payload {
    pub fn new(data: &[u8], max_bytes: usize) -> Self {
        let is_plain = |character: char| !character.is_control() || "\n\r\t".contains(character);
        let text = str::from_utf8(data).ok().filter(|text| text.chars().take(max_bytes).all(is_plain));
        let kept = text.map_or(data.len().min(max_bytes), |text| text.floor_char_boundary(max_bytes));
        Self { beginning: data[..kept].into(), length: data.len(), is_text: text.is_some() }
    }

    fn text(&self) -> Option<&str> {
        str::from_utf8(&self.beginning).ok().filter(|_| self.is_text)
    }

    pub fn is_cut(&self) -> bool {
        self.beginning.len() < self.length
    }
}

/// On one line.
pub fn preview(payload: Option<&Payload>) -> Markup {
    let Some(payload) = payload else { return html! { span.quiet { "null" } } };
    match payload.text() {
        Some("") => html! { span.quiet { "empty" } },
        Some(text) => html! { (printable(&text[..text.floor_char_boundary(PREVIEW_BYTES)])) },
        None => html! { span.badge { "hex" } " " (hex(&payload.beginning[..payload.beginning.len().min(32)])) },
    }
}

pub fn laid_out(payload: Option<&Payload>) -> Markup {
    let Some(payload) = payload else { return preview(None) };
    html! {
        pre {
            @match payload.text() {
                Some(text) if is_json(text) => (json(text)),
                Some(text) => @for line in text.split('\n') { (Vec::from_iter(line.split('\t').map(printable)).join("\t")) "\n" },
                None => (hex_dump(&payload.beginning)),
            }
        }
        @if payload.is_cut() { p.quiet { "The first " (bytes(payload.beginning.len() as u64)) " of " (bytes(payload.length as u64)) "." } }
    }
}

fn hex(data: &[u8]) -> String {
    Vec::from_iter(data.iter().map(|byte| format!("{byte:02x}"))).join(" ")
}

fn hex_dump(data: &[u8]) -> String {
    let shown = |byte: &u8| if byte.is_ascii_graphic() { char::from(*byte) } else { '.' };
    let line = |(row, data): (usize, &[u8])| {
        format!("{:06x}  {:47}  {}\n", 16 * row, hex(data), String::from_iter(data.iter().map(shown)))
    };
    data.chunks(16).enumerate().map(line).collect()
}

fn is_json(text: &str) -> bool {
    text.trim_start().starts_with(['{', '[']) && serde_json::from_str::<serde_json::Value>(text).is_ok()
}

fn tokens(valid_json: &str) -> Vec<&str> {
    let mut tokens = Vec::new();
    let mut rest = valid_json.trim();
    while let Some(first) = rest.chars().next() {
        let mut is_escaped = false;
        let closes = |byte: u8| {
            let closes = byte == b'"' && !is_escaped;
            is_escaped = byte == b'\\' && !is_escaped;
            closes
        };
        let length = match first {
            '"' => rest.bytes().skip(1).position(closes).map(|inner| inner + 2),
            '{' | '}' | '[' | ']' | ',' | ':' => Some(1),
            _ => rest.find(|next: char| ",]}".contains(next) || next.is_whitespace()),
        };
        let (token, after) = rest.split_at(length.unwrap_or(rest.len()));
        tokens.push(token);
        rest = after.trim_start();
    }
    tokens
}

/// Only the space between tokens changes, so long numbers and repeated names stay as they were written.
pub fn json(valid_json: &str) -> Markup {
    let tokens = tokens(valid_json);
    let mut out = String::new();
    let mut depth = 0usize;
    for (index, token) in tokens.iter().enumerate() {
        let previous = index.checked_sub(1).map_or("", |previous| tokens[previous]);
        let follows_opening = ["{", "["].contains(&previous);
        let closes = ["}", "]"].contains(token);
        depth = (depth + usize::from(follows_opening)).saturating_sub(closes.into());
        if previous == "," || follows_opening != closes {
            out += "\n";
            out += &"  ".repeat(depth.min(MAX_INDENT));
        }
        let markup = match *token {
            ":" => html! { ": " },
            "{" | "}" | "[" | "]" | "," => html! { (token) },
            _ if tokens.get(index + 1) == Some(&":") => html! { b { (printable(token)) } },
            _ if token.starts_with('"') => html! { (printable(token)) },
            _ => html! { i { (token) } },
        };
        out += &markup.into_string();
    }
    maud::PreEscaped(out)
}

#[test]
fn json_is_laid_out_without_being_changed_and_other_bytes_are_hex() {
    let shown = |data: &[u8]| laid_out(Some(&Payload::new(data, 100))).into_string().replace("&quot;", "'");
    assert_eq!(
        shown(br#" {"a\"<":[12345678901234567890123, {}],"a":"\\"}"#),
        "<pre>{\n  <b>'a\\'&lt;'</b>: [\n    <i>12345678901234567890123</i>,\n    {}\n  ],\n  <b>'a'</b>: '\\\\'\n}</pre>"
    );
    assert_eq!(shown("<b>\u{202e}\tx".as_bytes()), "<pre>&lt;b&gt;\\u{202e}\tx\n</pre>");
    assert!(
        shown(b"\0\xffA").contains("000000  00 ff 41 ") && shown("é".repeat(51).as_bytes()).contains("100 B of 102 B")
    );
}
