//! Where elbow is meant to give something else than a case expects.
//!
//! `differences.json` has each reason with its cases, and for each case elbow's own values, by their
//! JSON pointers. A case passes only if it differs in just those places, and has just those values.

use std::collections::BTreeMap;

use elbow_core::base::digest::Digest;
use serde_json::Value;

pub type Values = BTreeMap<String, Value>;

pub struct Differences(BTreeMap<String, BTreeMap<String, Values>>);

impl Differences {
    pub fn read() -> Self {
        Self(serde_json::from_str(include_str!("differences.json")).unwrap())
    }

    /// The reasons and the values for one case, if it is meant to differ.
    pub fn of(&self, title: &str) -> Option<(String, Values)> {
        let own = self
            .0
            .iter()
            .filter_map(|(reason, cases)| Some((reason.as_str(), cases.get(title)?)));
        let (reasons, values): (Vec<_>, Vec<_>) = own.unzip();
        let values = values.into_iter().flat_map(Values::clone).collect();
        (!reasons.is_empty()).then(|| (reasons.join("; "), values))
    }
}

/// What was `found`, wherever that is not what was `expected`. A long value is given by its digest.
pub fn between(found: &Value, expected: &Value) -> Values {
    let parts: Vec<(String, &Value, &Value)> = match (found, expected) {
        _ if found == expected => Vec::new(),
        (Value::Object(own), Value::Object(theirs))
            if own.keys().any(|key| theirs.contains_key(key)) =>
        {
            let keys = own.keys().chain(theirs.keys());
            keys.map(|key| (key.replace('/', "~1"), &found[key], &expected[key]))
                .collect()
        }
        (Value::Array(own), Value::Array(theirs)) if own.len() == theirs.len() => {
            let pairs = own.iter().zip(theirs).enumerate();
            pairs
                .map(|(index, (own, theirs))| (index.to_string(), own, theirs))
                .collect()
        }
        _ if found.to_string().len() > 600 => {
            return [(String::new(), Digest::of(found).as_str().into())].into();
        }
        _ => return [(String::new(), found.clone())].into(),
    };
    let inside = |(key, found, expected): (String, _, _)| {
        let values = between(found, expected).into_iter();
        values.map(move |(pointer, value)| (format!("/{key}{pointer}"), value))
    };
    parts.into_iter().flat_map(inside).collect()
}
