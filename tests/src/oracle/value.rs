//! An answer as a tree of fields, read from its `Debug` text, which is the only view that all messages share.

use std::fmt;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Value {
    Atom(String),
    List(Vec<Value>),
    Struct(Vec<(String, Value)>),
}

struct Reader<'a>(&'a str);

impl Reader<'_> {
    fn eat(&mut self, token: &str) -> bool {
        let rest = self.0.trim_start().strip_prefix(token);
        self.0 = rest.unwrap_or(self.0);
        rest.is_some()
    }

    fn word(&mut self) -> String {
        let text = self.0.trim_start();
        let quoted = text.strip_prefix('b').unwrap_or(text).strip_prefix('"');
        let length = match quoted {
            Some(inside) => text.len() - inside.len() + closing_quote(inside) + 1,
            None => text.find(|c| " ,:(){}[]".contains(c)).unwrap_or(text.len()),
        };
        self.0 = &text[length..];
        text[..length].into()
    }

    fn until<T>(&mut self, end: &str, mut item: impl FnMut(&mut Self) -> T) -> Vec<T> {
        let mut items = Vec::new();
        while !self.eat(end) {
            items.push(item(self));
            self.eat(",");
        }
        items
    }

    fn value(&mut self) -> Value {
        if self.eat("[") {
            return Value::List(self.until("]", Self::value));
        }
        let word = self.word();
        if self.eat("(") {
            // `Some`, and types that only wrap a number or a name.
            return self.until(")", Self::value).remove(0);
        }
        if !self.eat("{") {
            return Value::Atom(word);
        }
        Value::Struct(self.until("}", |reader| {
            let name = reader.word();
            reader.eat(":");
            (name, reader.value())
        }))
    }
}

fn closing_quote(text: &str) -> usize {
    let mut bytes = text.bytes().enumerate();
    while let Some((place, byte)) = bytes.next() {
        match byte {
            b'"' => return place,
            b'\\' => drop(bytes.next()),
            _ => {}
        }
    }
    unreachable!("Debug closes its quotes")
}

impl Value {
    pub fn of(message: &impl fmt::Debug) -> Self {
        Reader(&format!("{message:?}")).value()
    }

    /// Shows `edit` every field, the innermost first. Lists of structs are then sorted: Kafka keeps many in hash order.
    pub fn edit_fields(&mut self, edit: &mut impl FnMut(&str, &mut Value)) {
        match self {
            Self::Atom(_) => {}
            Self::List(items) => {
                for item in items.iter_mut() {
                    item.edit_fields(edit);
                }
                if matches!(items.first(), Some(Self::Struct(_))) {
                    items.sort();
                }
            }
            Self::Struct(fields) => {
                for (name, value) in fields {
                    value.edit_fields(edit);
                    edit(name, value);
                }
            }
        }
    }

    pub fn field(&self, name: &str) -> Option<&str> {
        let Self::Struct(fields) = self else { return None };
        match &fields.iter().find(|(other, _)| other == name)?.1 {
            Self::Atom(text) => Some(text),
            _ => None,
        }
    }

    pub fn remove(&mut self, names: &[&str]) {
        if let Self::Struct(fields) = self {
            fields.retain(|(name, _)| !names.contains(&name.as_str()));
        }
    }

    /// Such fields are left out of the text. Null is not among them, since clients tell it from empty.
    pub fn is_blank(&self) -> bool {
        match self {
            Self::Atom(text) => ["0", "false", "\"\"", "b\"\"", NIL_UUID].contains(&text.as_str()),
            Self::List(items) => items.is_empty(),
            Self::Struct(fields) => fields.iter().all(|(_, value)| value.is_blank()),
        }
    }
}

const NIL_UUID: &str = "00000000-0000-0000-0000-000000000000";

impl fmt::Display for Value {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Atom(text) if text == "None" => write!(out, "null"),
            Self::Atom(text) => write!(out, "{text}"),
            Self::List(items) => write!(out, "[{}]", items.iter().map(Self::to_string).collect::<Vec<_>>().join(" ")),
            Self::Struct(fields) => {
                let shown = fields.iter().filter(|(_, value)| !value.is_blank());
                let shown: Vec<_> = shown.map(|(name, value)| format!("{name}={value}")).collect();
                write!(out, "{{{}}}", shown.join(" "))
            }
        }
    }
}
