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
        let entry = Items(&entry, Layout::Block);
        let text = serde_saphyr::to_string_with_options(&entry, options.clone())?;
        blocks.push(
            text.lines()
                .map(|line| format!("  {line}\n"))
                .collect::<String>(),
        );
    }
    Ok(blocks.join("\n"))
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Layout {
    /// One line for each item.
    Block,
    OneLine,
}

/// A value in whichever style suits it, given the layout of what it is in.
struct Styled<'a>(&'a Value, Layout);

/// The items of a value whose layout has been chosen.
struct Items<'a>(&'a Value, Layout);

impl Serialize for Styled<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let &Self(value, outer) = self;
        let is_heading = |key| value.get(key).is_some();
        let is_short =
            value.to_string().len() <= 80 && !["Type", "BuildMethod"].into_iter().any(is_heading);
        let line = Items(value, Layout::OneLine);
        match (function(value), value) {
            (Some((name, argument)), _) => {
                Tagged(Styled(argument, outer), Some(format!("!{name}"))).serialize(serializer)
            }
            // Asking for one line again would put the next value on one line too.
            _ if outer == Layout::OneLine => line.serialize(serializer),
            (None, Value::Array(_)) if is_short => FlowSeq(line).serialize(serializer),
            (None, Value::Object(_)) if is_short => FlowMap(line).serialize(serializer),
            (None, _) => Items(value, Layout::Block).serialize(serializer),
        }
    }
}

impl Serialize for Items<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let styled = |value| Styled(value, self.1);
        match self.0 {
            Value::Array(items) => serializer.collect_seq(items.iter().map(styled)),
            Value::Object(map) => {
                let entries = in_reading_order(map).into_iter();
                serializer.collect_map(entries.map(|(key, value)| (key, styled(value))))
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
