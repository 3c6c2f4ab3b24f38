//! Slips in a kops Cluster that would make an internal API public.
//!
//! elbow skips the many fields that it does not read, and no `type` means `Public`. So this looks at
//! the whole document, before any of it is dropped.

use serde_json::Value;

use super::manifest::field;
use crate::base::message::Message;

/// Paths that can rightly hold `type: Internal`, or any text at all.
const NOT_ABOUT_THE_API: [&str; 3] = ["metadata", "spec.topology.bastion", "spec.cloudLabels"];
const LONGEST_PATH: usize = 200;

/// An error for each entry that seems meant for `spec.api.loadBalancer.type`, and is somewhere else.
pub fn misplaced_types(cluster: &Value) -> Vec<Message> {
    let mut entries = Vec::new();
    gather(cluster, "", &mut entries);
    let right = field("type");
    let is_stated = entries
        .iter()
        .any(|entry| entry.path == right && entry.value.is_string());
    let is_slip = |entry: &&Entry<'_>| {
        if entry.path.starts_with("spec.api.") {
            entry.has_key_like_type() || entry.says_internal()
        } else {
            !is_stated && entry.has_key_like_type() && entry.says_internal()
        }
    };
    let text = format!(
        "has no effect here, and without a type the API is public; write it as {right}, and check \
         the indentation"
    );
    entries
        .iter()
        .filter(|entry| entry.path != right)
        .filter(is_slip)
        .map(|entry| Message::error(&entry.path, &text))
        .collect()
}

struct Entry<'a> {
    path: String,
    key: String,
    value: &'a Value,
}

impl Entry<'_> {
    fn has_key_like_type(&self) -> bool {
        strsim::damerau_levenshtein(&self.key, "type") <= 1
    }

    fn says_internal(&self) -> bool {
        let text = self.value.as_str().unwrap_or_default();
        let is_a_name = self.key.starts_with("bucket");
        self.key == "internal" || (text.trim().eq_ignore_ascii_case("internal") && !is_a_name)
    }
}

/// Lists every entry of every mapping. Lists are passed over, because a subnet has a type of its own.
fn gather<'a>(mapping: &'a Value, parent: &str, entries: &mut Vec<Entry<'a>>) {
    for (key, value) in mapping.as_object().into_iter().flatten() {
        let path = if parent.is_empty() {
            key.clone()
        } else {
            format!("{parent}.{key}")
        };
        if path.len() > LONGEST_PATH || NOT_ABOUT_THE_API.contains(&path.as_str()) {
            continue;
        }
        gather(value, &path, entries);
        entries.push(Entry {
            path,
            key: key.to_ascii_lowercase(),
            value,
        });
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn fields(spec: Value) -> Vec<String> {
        let found = misplaced_types(&json!({"spec": spec}));
        found.into_iter().map(|message| message.field).collect()
    }

    #[test]
    fn a_type_that_is_misplaced_or_misspelt_is_an_error() {
        for (spec, field) in [
            (
                json!({"api": {"loadBalancer": {}, "type": "Internal"}}),
                "spec.api.type",
            ),
            (
                json!({"api": {"loadBalancer": {}}, "type": "Internal"}),
                "spec.type",
            ),
            (
                json!({"api": {"loadBalancer": {"Type": "Internal"}}}),
                "spec.api.loadBalancer.Type",
            ),
            (
                json!({"api": {"loadBalancer": {"scheme": "internal"}}}),
                "spec.api.loadBalancer.scheme",
            ),
            (
                json!({"api": {"loadBalancer": {"internal": true}}}),
                "spec.api.loadBalancer.internal",
            ),
            (
                json!({"api": {"loadbalancer": {"type": "Internal"}}}),
                "spec.api.loadbalancer.type",
            ),
            (
                json!({"loadBalancer": {"type": "Internal"}}),
                "spec.loadBalancer.type",
            ),
            (
                json!({"api": {"loadBalancer": {"accessLog": {"type": "Internal"}}}}),
                "spec.api.loadBalancer.accessLog.type",
            ),
        ] {
            assert_eq!(fields(spec), [field]);
        }
    }

    #[test]
    fn other_things_may_have_types() {
        let spec = json!({
            "api": {"loadBalancer": {"class": "Network"}},
            "subnets": [{"type": "Private"}],
            "topology": {"dns": {"type": "Private"}, "bastion": {"loadBalancer": {"type": "Internal"}}},
            "cloudLabels": {"type": "internal"},
        });
        assert_eq!(fields(spec), [""; 0]);
    }
}
