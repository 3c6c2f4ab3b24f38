//! Writes YAML as people write templates: with `!Ref` and its like, and short lists on one line.

use serde::{Serialize, Serializer};
use serde_json::Value;
use serde_saphyr::{FlowMap, FlowSeq, SerializeError, Tagged};

use crate::Entries;
use crate::expression::{in_reading_order, resolve};

pub fn indented(entries: Entries) -> Result<String, SerializeError> {
    let options =
        serde_saphyr::ser_options! { folded_wrap_chars: 1000, compact_list_indent: false };
    let mut blocks = Vec::new();
    for (id, value) in entries {
        let entry = Value::from_iter([(id, resolve(value))]);
        let text = serde_saphyr::to_string_with_options(&Block(&entry), options.clone())?;
        blocks.push(
            text.lines()
                .map(|line| format!("  {line}\n"))
                .collect::<String>(),
        );
    }
    Ok(blocks.join("\n"))
}

/// A value in whichever style suits it.
struct Styled<'a>(&'a Value);

/// A value with one line for each item, unless it is inside a single line.
struct Block<'a>(&'a Value);

impl Serialize for Styled<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let is_short = self.0.to_string().len() <= 80;
        match (function(self.0), self.0) {
            (Some((name, argument)), _) => {
                Tagged(Styled(argument), Some(format!("!{name}"))).serialize(serializer)
            }
            (None, Value::Array(_)) if is_short => FlowSeq(Block(self.0)).serialize(serializer),
            (None, Value::Object(map)) if is_short && !map.contains_key("Type") => {
                FlowMap(Block(self.0)).serialize(serializer)
            }
            (None, _) => Block(self.0).serialize(serializer),
        }
    }
}

impl Serialize for Block<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Array(items) => serializer.collect_seq(items.iter().map(Styled)),
            Value::Object(map) => {
                let entries = in_reading_order(map).into_iter();
                serializer.collect_map(entries.map(|(key, value)| (key, Styled(value))))
            }
            scalar => scalar.serialize(serializer),
        }
    }
}

/// The name and the argument of a call to one of CloudFormation's functions.
fn function(value: &Value) -> Option<(&str, &Value)> {
    let (key, argument) = value
        .as_object()
        .filter(|map| map.len() == 1)?
        .iter()
        .next()?;
    let is_plain = ["Ref", "Condition"].contains(&key.as_str());
    let name = key.strip_prefix("Fn::").or(is_plain.then_some(key))?;
    Some((name, argument))
}
