//! Annotation values, as people type them. Spaces around a value or an item mean nothing, and nor
//! does the letter case of a keyword.

use std::collections::BTreeMap;
use std::fmt;

use crate::base::Port;

/// The form that a value must have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Boolean,
    /// Inclusive bounds.
    Number(u32, u32),
    Keyword(&'static [&'static str]),
    PortOrTrafficPort,
    /// Described by the text.
    Text(&'static str),
    /// Items of this description, separated by commas.
    List(&'static str),
    Pairs,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Value<'a> {
    Boolean(bool),
    Number(u32),
    /// A keyword is in its canonical spelling.
    Text(&'a str),
    List(Vec<&'a str>),
    Pairs(BTreeMap<String, String>),
}

pub(crate) fn boolean(text: &str) -> Option<bool> {
    match text.trim().to_ascii_lowercase().as_str() {
        "1" | "t" | "true" => Some(true),
        "0" | "f" | "false" => Some(false),
        _ => None,
    }
}

pub(crate) fn port(text: &str) -> Option<Port> {
    text.parse().ok().filter(|&port| port > 0)
}

fn items(text: &str) -> Vec<&str> {
    text.split(',')
        .map(str::trim)
        .filter(|item| !item.is_empty())
        .collect()
}

/// A key alone has an empty value, a value may hold `=`, and the last of two equal keys wins.
pub(crate) fn pairs(text: &str) -> BTreeMap<String, String> {
    let pair = |item: &str| {
        let (key, value) = item.split_once('=').unwrap_or((item, ""));
        (key.trim().to_owned(), value.trim().to_owned())
    };
    items(text).into_iter().map(pair).collect()
}

impl Form {
    /// `text` is trimmed, and not empty.
    pub(super) fn parse(self, text: &str) -> Option<Value<'_>> {
        match self {
            Self::Boolean => boolean(text).map(Value::Boolean),
            Self::Number(least, most) => text
                .parse()
                .ok()
                .filter(|n| (least..=most).contains(n))
                .map(Value::Number),
            Self::Keyword(words) => words
                .iter()
                .find(|word| word.eq_ignore_ascii_case(text))
                .map(|word| Value::Text(word)),
            Self::PortOrTrafficPort => port(text)
                .map(|port| Value::Number(port.into()))
                .or_else(|| Self::Keyword(&["traffic-port"]).parse(text))
                .or_else(|| {
                    text.contains(char::is_alphabetic)
                        .then_some(Value::Text(text))
                }),
            Self::Text(_) => Some(Value::Text(text)),
            Self::List(_) => Some(items(text))
                .filter(|items| !items.is_empty())
                .map(Value::List),
            Self::Pairs => Some(Value::Pairs(pairs(text))),
        }
    }
}

impl fmt::Display for Form {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Boolean => write!(f, "true or false"),
            Self::Number(least, most) => write!(f, "a whole number from {least} to {most}"),
            Self::Keyword(words) => write!(f, "one of {}", words.join(", ")),
            Self::PortOrTrafficPort => write!(
                f,
                "traffic-port, a port number on the node, or one of the Service's ports by number \
                 or name"
            ),
            Self::Text(what) => f.write_str(what),
            Self::List(what) => write!(f, "{what}, separated by commas"),
            Self::Pairs => write!(f, "key=value pairs, separated by commas"),
        }
    }
}
