//! What elbow tells users about their objects.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use super::Millis;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
    Info,
}

/// One finding. The text gives the offending value and the fix, and is always safe to print.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Message {
    pub severity: Severity,
    /// A path in the object, such as `spec.ports[0].protocol` or `metadata.annotations[KEY]`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub field: String,
    pub text: String,
}

impl Message {
    pub fn error(field: impl Into<String>, text: impl Into<String>) -> Self {
        Self {
            severity: Severity::Error,
            field: printable(&field.into()),
            text: printable(&text.into()),
        }
    }

    pub fn warning(field: impl Into<String>, text: impl Into<String>) -> Self {
        Self {
            severity: Severity::Warning,
            ..Self::error(field, text)
        }
    }

    pub fn info(text: impl Into<String>) -> Self {
        Self {
            severity: Severity::Info,
            ..Self::error("", text)
        }
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }
}

impl Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.field.is_empty() {
            write!(f, "{}: ", self.field)?;
        }
        f.write_str(&self.text)
    }
}

/// A value that passed validation, perhaps with warnings, or every reason why it did not.
pub type Checked<T> = Result<(T, Vec<Message>), Vec<Message>>;

/// Collects findings, so that users see all of them at once.
#[derive(Debug, Default)]
pub(crate) struct Findings(pub Vec<Message>);

impl Findings {
    pub fn error(&mut self, field: impl Into<String>, text: impl Into<String>) {
        self.0.push(Message::error(field, text));
    }

    pub fn warn(&mut self, field: impl Into<String>, text: impl Into<String>) {
        self.0.push(Message::warning(field, text));
    }

    pub fn conclude<T>(mut self, value: T) -> Checked<T> {
        self.0.sort();
        self.0.dedup();
        if self.0.iter().any(Message::is_error) {
            Err(self.0)
        } else {
            Ok((value, self.0))
        }
    }
}

/// Shows someone else's text in quotes: shortened, and with control characters escaped.
pub fn quoted(text: &str) -> String {
    const LONGEST: usize = 160;
    let start: String = text.chars().take(LONGEST).collect();
    let ellipsis = if start.len() < text.len() { "..." } else { "" };
    format!("{start:?}{ellipsis}")
}

/// Escapes control and invisible characters, so that text cannot drive a terminal or forge a line.
pub fn printable(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\'' | '\\' => c.to_string(),
        _ => c.escape_debug().to_string(),
    };
    text.chars().map(escape).collect()
}

/// Joins items with commas, naming at most the first dozen.
pub fn listed<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    const MOST: usize = 12;
    let mut items = items.into_iter();
    let first = items.by_ref().take(MOST);
    let named: Vec<_> = first.map(|item| item.to_string()).collect();
    match (named.join(", "), items.count()) {
        (named, 0) if named.is_empty() => "none".into(),
        (named, 0) => named,
        (named, more) => format!("{named} and {more} more"),
    }
}

/// Shows a map as `key=value, ...`.
pub(crate) fn pairs(map: &BTreeMap<String, String>) -> String {
    listed(map.iter().map(|(key, value)| format!("{key}={value}")))
}

/// Such as `2026-01-01T09:30:00Z`.
pub fn timestamp(time: Millis) -> String {
    let time = jiff::Timestamp::from_millisecond(time.try_into().unwrap_or(0));
    format!("{:.0}", time.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn foreign_text_cannot_drive_a_terminal() {
        assert_eq!(quoted("a\u{1b}[2J\nb"), r#""a\u{1b}[2J\nb""#);
        assert_eq!(printable("\"é\"\u{202e}\r"), r#""é"\u{202e}\r"#);
    }

    #[test]
    fn long_text_and_long_lists_are_cut() {
        let cut = format!("\"{}\"...", "é".repeat(160));
        assert_eq!(quoted(&"é".repeat(500)), cut);
        assert!(listed(1..=20).ends_with("11, 12 and 8 more"));
    }
}
