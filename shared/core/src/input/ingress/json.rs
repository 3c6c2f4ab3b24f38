//! The JSON in annotations. Its keys match in any case, and one that is not known is an error.

use serde::de::DeserializeOwned;
use serde_json::Value;

/// What it holds is the user's to spell.
const FREE_FORM: &str = "authenticationrequestextraparams";

/// The keys of `T` are in lower case.
pub(super) fn parse<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    let value = serde_json::from_str(text).map_err(|error| format!("this is not JSON: {error}"))?;
    serde_path_to_error::deserialize(lowered(value))
        .map_err(|error| format!("{:.400}; correct that", error.to_string()))
}

fn lowered(value: Value) -> Value {
    let entry = |(key, value): (String, Value)| match key.to_ascii_lowercase() {
        key if key == FREE_FORM => (key, value),
        key => (key, lowered(value)),
    };
    match value {
        Value::Object(entries) => entries.into_iter().map(entry).collect(),
        Value::Array(items) => items.into_iter().map(lowered).collect(),
        plain => plain,
    }
}

/// People write a port or a status with quotes and without.
#[derive(Debug, serde::Deserialize)]
#[serde(untagged, expecting = "this is neither a number nor text")]
pub(super) enum Scalar {
    Number(u32),
    Text(String),
}

impl Scalar {
    pub fn text(&self) -> String {
        match self {
            Self::Number(number) => number.to_string(),
            Self::Text(text) => text.trim().into(),
        }
    }
}
