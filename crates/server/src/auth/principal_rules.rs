//! Kafka's `ssl.principal.mapping.rules`, which make a user's name of a certificate's subject.

use minikafka_types::{Result, error};
use regex_lite::Regex;

#[derive(Clone)]
enum Rule {
    Default,
    Replace { pattern: Regex, whole: Regex, replacement: String, case: Option<char> },
}

/// The first that matches the whole subject counts.
#[derive(Clone)]
pub struct PrincipalRules(Vec<Rule>);

impl Default for PrincipalRules {
    fn default() -> Self {
        Self(vec![Rule::Default])
    }
}

/// Takes what comes before the next `/` that has no backslash.
fn until_slash<'a>(text: &mut &'a str) -> Option<&'a str> {
    let mut is_escaped = false;
    let end = text.find(|character| {
        let ends = character == '/' && !is_escaped;
        is_escaped = character == '\\' && !is_escaped;
        ends
    })?;
    let part = &text[..end];
    *text = &text[end + 1..];
    Some(part)
}

/// In Java, `$1x` is a group and then a letter, and a backslash quotes what follows it.
fn from_java(replacement: &str, groups: usize) -> String {
    let mut characters = replacement.chars().peekable();
    let mut ours = String::new();
    while let Some(character) = characters.next() {
        let next = characters.peek().copied();
        match (character, next.and_then(|digit| digit.to_digit(10))) {
            ('$', Some(group)) if (group as usize) < groups => {
                characters.next();
                ours += &format!("${{{group}}}");
            }
            ('$', None) if next == Some('{') => ours.push('$'),
            ('\\', _) => ours += &String::from_iter(characters.next()).replace('$', "$$"),
            _ => ours += &character.to_string().replace('$', "$$"),
        }
    }
    ours
}

fn take_rule(text: &mut &str) -> Result<Rule> {
    if let Some(rest) = text.strip_prefix("DEFAULT") {
        *text = rest;
        return Ok(Rule::Default);
    }
    let malformed = error!(InvalidConfig, "a rule is DEFAULT or RULE:pattern/replacement/[LU], not {text:?}");
    *text = text.strip_prefix("RULE:").ok_or(malformed.clone())?;
    let (pattern, replacement) = until_slash(text).zip(until_slash(text)).ok_or(malformed)?;
    let case = text.chars().next().filter(|case| ['L', 'U'].contains(case));
    *text = &text[usize::from(case.is_some())..];
    let compile = |pattern: &str| Regex::new(pattern).map_err(|cause| error!(InvalidConfig, "{pattern:?}: {cause}"));
    let (pattern, whole) = (compile(pattern)?, compile(&format!("^(?:{pattern})$"))?);
    Ok(Rule::Replace { replacement: from_java(replacement, pattern.captures_len()), pattern, whole, case })
}

impl PrincipalRules {
    pub fn parse(mut text: &str) -> Result<Self> {
        let mut rules = Vec::new();
        loop {
            text = text.trim_start_matches(|character: char| character == ',' || character.is_whitespace());
            if text.is_empty() {
                return Ok(Self(rules));
            }
            rules.push(take_rule(&mut text)?);
        }
    }

    pub fn user_of(&self, subject: &str) -> Result<String> {
        let apply = |rule: &Rule| match rule {
            Rule::Default => Some(subject.to_owned()),
            Rule::Replace { pattern, whole, replacement, case } => whole.is_match(subject).then(|| {
                let name = pattern.replace_all(subject, replacement.as_str());
                match case {
                    Some('L') => name.to_lowercase(),
                    Some(_) => name.to_uppercase(),
                    None => name.into_owned(),
                }
            }),
        };
        let unmatched = || error!(AuthenticationFailed, "none of ssl.principal.mapping.rules matches {subject:?}");
        self.0.iter().find_map(apply).ok_or_else(unmatched)
    }
}

#[test]
fn the_first_rule_that_matches_all_of_a_subject_names_the_user() {
    let text = r"RULE:^CN=(.*?),OU=apps$/$1_app/L , RULE:CN=(.*),O=a\/b/$1@$2\$/U,RULE:CN=part/x/";
    let rules = PrincipalRules::parse(text).unwrap();
    assert_eq!(rules.user_of("CN=Billing,OU=apps").unwrap(), "billing_app");
    assert_eq!(rules.user_of("CN=ann,O=a/b").unwrap(), "ANN@$2$");
    assert!(rules.user_of("CN=partly").is_err());
    assert_eq!(PrincipalRules::parse(&format!("{text},DEFAULT")).unwrap().user_of("CN=partly").unwrap(), "CN=partly");
    for bad in ["RULE:a/b", "RULE:(/b/", "RULE:a/b/X", "default"] {
        assert!(PrincipalRules::parse(bad).is_err(), "{bad}");
    }
}
