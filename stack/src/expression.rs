//! CloudFormation's functions, and how `${...}` in a text becomes one.

use serde_json::{Map, Value, json};

pub const NO_VALUE: &str = "${AWS::NoValue}";

pub fn either(condition: &str, yes: impl Into<Value>, no: impl Into<Value>) -> Value {
    json!({"Fn::If": [condition, yes.into(), no.into()]})
}

/// A property, or an item of a list, that is left out unless the condition holds.
pub fn only_if(condition: Option<&str>, value: impl Into<Value>) -> Value {
    match condition {
        Some(condition) => either(condition, value, NO_VALUE),
        None => value.into(),
    }
}

/// `${id}`.
pub fn refer(id: &str) -> String {
    format!("${{{id}}}")
}

pub fn arn(id: &str) -> String {
    refer(&format!("{id}.Arn"))
}

pub fn resource(
    id: &str,
    kind: &str,
    condition: Option<&str>,
    properties: Value,
) -> (String, Value) {
    let resource = json!({"Type": kind, "Condition": condition, "Properties": properties});
    (id.into(), resource)
}

/// Values that a text can name as if they were parameters.
fn derived() -> [(&'static str, Value); 2] {
    let name = |parameter| json!({"Ref": parameter});
    let tables = json!({"Fn::Split": [",", name("RouteTableIds")]});
    let (given, own) = (name("ExternalClusterName"), name("ClusterName"));
    let cluster = either("NamingExternalCluster", given, own);
    [
        ("ExternalCluster", cluster),
        // Between quotes in JSON text, this becomes one item for each table.
        ("NamedTables", json!({"Fn::Join": ["\",\"", tables]})),
    ]
}

/// Turns each text that has `${...}` into the function that fills it in, and drops each `null`.
pub fn resolve(value: Value) -> Value {
    match value {
        Value::String(text) => substitute(text, Map::new()),
        Value::Array(items) => items.into_iter().map(resolve).collect(),
        Value::Object(map) if !map.contains_key("Fn::Sub") => {
            let given = map.into_iter().filter(|(_, value)| !value.is_null());
            given.map(|(key, value)| (key, resolve(value))).collect()
        }
        other => other,
    }
}

fn substitute(text: String, mut variables: Map<String, Value>) -> Value {
    for (name, value) in derived() {
        if text == refer(name) {
            return value;
        }
        variables.extend(text.contains(&refer(name)).then(|| (name.into(), value)));
    }
    let inside = text
        .strip_prefix("${")
        .and_then(|rest| rest.strip_suffix('}'));
    match inside.filter(|name| !name.contains('}')) {
        Some(name) if name.contains('.') => json!({"Fn::GetAtt": name}),
        Some(name) => json!({"Ref": name}),
        None if !variables.is_empty() => json!({"Fn::Sub": [text, variables]}),
        None if text.contains("${") => json!({"Fn::Sub": text}),
        None => text.into(),
    }
}

/// A document as JSON text. A dashboard has to be that, and so does a policy that has a parameter
/// in one of its keys, since only `Fn::Sub` can put it there.
pub fn as_text(document: &Value) -> Value {
    with_prefix("", document)
}

fn with_prefix(prefix: &str, document: &Value) -> Value {
    let mut variables = Map::new();
    let text = format!("{prefix}{}", write(document, &mut variables));
    substitute(text, variables)
}

/// An item that has a condition moves to one of the `variables`, with the comma before it. So it
/// must not be the first of its list.
fn write(value: &Value, variables: &mut Map<String, Value>) -> String {
    let mut body = String::new();
    let comma = |body: &str| if body.is_empty() { "\n" } else { ",\n" };
    let [open, close] = match value {
        _ if fits_a_line(value) => return value.to_string(),
        Value::Array(items) => {
            for item in items {
                let optional = item.get("Fn::If").and_then(Value::as_array);
                if let Some([Value::String(condition), item, _]) = optional.map(Vec::as_slice) {
                    let name = format!("{condition}{}", variables.len() + 1);
                    body += &refer(&name);
                    variables.insert(name, either(condition, with_prefix(", ", item), ""));
                } else {
                    body = format!("{body}{}{}", comma(&body), write(item, variables));
                }
            }
            ['[', ']']
        }
        Value::Object(map) => {
            for (key, value) in in_reading_order(map) {
                body = format!("{body}{}{key:?}: {}", comma(&body), write(value, variables));
            }
            ['{', '}']
        }
        scalar => return scalar.to_string(),
    };
    format!("{open}{}\n{close}", body.replace('\n', "\n  "))
}

fn fits_a_line(value: &Value) -> bool {
    let text = value.to_string();
    text.len() <= 120 && !text.contains("Fn::If") && value.get("Effect").is_none()
}

/// The keys that say what something is come first, and the rest follow in the alphabet's order.
pub fn in_reading_order(map: &Map<String, Value>) -> Vec<(&String, &Value)> {
    let first = "Type Sid Id Name Default Description AlarmDescription PolicyName Version Effect \
                 Principal Action Resource Condition source detail-type type title";
    let rank = |key: &str| first.split(' ').position(|known| known == key);
    let mut entries = Vec::from_iter(map);
    entries.sort_by_key(|(key, _)| rank(key).unwrap_or(usize::MAX));
    entries
}
