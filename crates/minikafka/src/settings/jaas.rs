//! Java's login settings, such as `PlainLoginModule required username="ann" password="secret";`.

use anyhow::{Context, Result, bail};
use std::collections::BTreeMap;
use std::iter::Peekable;
use std::str::Chars;

pub type Options = BTreeMap<String, String>;

#[derive(PartialEq)]
enum Token {
    Text(String),
    Mark(char),
}

/// As Java's `StreamTokenizer` reads it.
fn quoted(characters: &mut Peekable<Chars>, quote: char) -> Result<String> {
    let mut text = String::new();
    loop {
        let next = characters.next().context("a quote is not closed")?;
        if next == quote {
            return Ok(text);
        }
        if next != '\\' {
            text.push(next);
            continue;
        }
        text.push(match characters.next().context("a quote is not closed")? {
            first @ '0'..='7' => {
                let more = std::iter::from_fn(|| characters.next_if(|digit| digit.is_digit(8)));
                let digits = std::iter::once(first).chain(more.take(if first <= '3' { 2 } else { 1 }));
                char::from(digits.fold(0, |code, digit| code * 8 + (digit as u8 - b'0')))
            }
            letter => "abfnrtv".find(letter).map_or(letter, |place| char::from(b"\x07\x08\x0c\n\r\t\x0b"[place])),
        });
    }
}

fn tokens(text: &str) -> Result<Vec<Token>> {
    const MARKS: &str = "=;{}";
    let mut characters = text.chars().peekable();
    let mut tokens = Vec::new();
    while let Some(first) = characters.find(|character| !character.is_whitespace()) {
        match first {
            '"' | '\'' => tokens.push(Token::Text(quoted(&mut characters, first)?)),
            '/' if characters.next_if_eq(&'/').is_some() => while characters.next_if(|next| *next != '\n').is_some() {},
            '/' if characters.next_if_eq(&'*').is_some() => {
                while characters.find(|next| *next == '*').is_some() && characters.next_if_eq(&'/').is_none() {}
            }
            _ if MARKS.contains(first) => tokens.push(Token::Mark(first)),
            _ => {
                let rest =
                    std::iter::from_fn(|| characters.next_if(|next| !next.is_whitespace() && !MARKS.contains(*next)));
                tokens.push(Token::Text(std::iter::once(first).chain(rest).collect()));
            }
        }
    }
    Ok(tokens)
}

fn options_in(tokens: &[Token]) -> Result<Options> {
    let mut options = Options::new();
    for place in (0..tokens.len()).filter(|place| tokens[*place] == Token::Mark('=')) {
        match (tokens[..place].last(), tokens.get(place + 1)) {
            (Some(Token::Text(name)), Some(Token::Text(value))) => {
                minikafka_types::text::check_decoded(format_args!("option {name:?}"), &format!("{name}{value}"))?;
                options.insert(name.clone(), value.clone())
            }
            _ => bail!("an option is not NAME=\"VALUE\""),
        };
    }
    Ok(options)
}

pub fn options(line: &str) -> Result<Options> {
    options_in(&tokens(line)?)
}

/// The options under each `name { ... }` in a file.
pub fn sections(file: &str) -> Result<BTreeMap<String, Options>> {
    let mut sections = BTreeMap::new();
    for section in tokens(file)?.split(|token| *token == Token::Mark('}')) {
        let Some(opening) = section.iter().position(|token| *token == Token::Mark('{')) else { continue };
        let Some(Token::Text(name)) = section[..opening].last() else { bail!("a section has no name") };
        sections.insert(name.clone(), options_in(&section[opening..])?);
    }
    Ok(sections)
}

/// A line that [`options`] reads as these.
pub fn line(options: &Options) -> String {
    let quote = |text: &str| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""));
    options.iter().map(|(name, value)| format!("{}={} ", quote(name), quote(value))).collect()
}

#[test]
fn values_read_as_in_java() {
    let given = r#"Module required username = ann /* password="x" */ password="ab\"c\\d\101\t;" user_username='x=y';"#;
    let read = options(given).unwrap();
    assert_eq!(Vec::from_iter(read.values()), ["ab\"c\\dA\t;", "x=y", "ann"]);
    assert_eq!(options(&line(&read)).unwrap(), read);
    assert!(options("Module required password=\"open").is_err());
    assert!(options("Module required password=\"caf\u{fffd}\"").unwrap_err().to_string().contains("\"password\""));

    let file =
        "// not\u{fffd}\r\nClient { Module required a=1; };\r\nKafkaServer {\r\n Module required\r\n b=\"2\";\r\n};";
    assert_eq!(sections(file).unwrap()["KafkaServer"], [("b".into(), "2".into())].into());
}
