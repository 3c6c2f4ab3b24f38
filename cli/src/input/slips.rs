//! Slips in a manifest that Kubernetes would pass over, or read another way.

use elbow_core::base::message::Severity;
use elbow_core::base::message::{Message, quoted};
use elbow_core::input::ingress;
use elbow_core::input::service::unknown_keys::{concerns_us, restricts};
use serde_json::Value;

use super::tree::child_path;

const RANGES: &str = "loadBalancerSourceRanges";

/// The fields that shape a load balancer, by the path of their parent.
const FIELDS: [(&str, &[&str]); 3] = [
    ("/metadata", &["annotations", "namespace"]),
    (
        "/spec",
        &[
            "type",
            "ports",
            RANGES,
            "loadBalancerClass",
            "loadBalancerIP",
            "externalTrafficPolicy",
            "healthCheckNodePort",
            "sessionAffinity",
            "ipFamilies",
            "allocateLoadBalancerNodePorts",
            "internalTrafficPolicy",
        ],
    ),
    ("/spec/ports", &["protocol", "nodePort"]),
];

const BINDING_FIELDS: [(&str, &[&str]); 4] = [
    (
        "/spec",
        &[
            "targetGroupARN",
            "targetGroupName",
            "targetType",
            "serviceRef",
            "nodeSelector",
            "networking",
            "iamRoleArnToAssume",
        ],
    ),
    ("/spec/nodeSelector", &["matchLabels", "matchExpressions"]),
    ("/spec/networking", &["ingress"]),
    ("/spec/networking/ingress", &["from", "ports"]),
];

const INGRESS_FIELDS: [(&str, &[&str]); 4] = [
    ("/metadata", &["annotations", "namespace"]),
    (
        "/spec",
        &["ingressClassName", "defaultBackend", "rules", "tls"],
    ),
    ("/spec/rules", &["host", "http"]),
    ("/spec/tls", &["hosts", "secretName"]),
];

/// Fields whose value the API server takes only in these very letters.
const KEYWORDS: [(&str, &[&str]); 3] = [
    ("protocol", &["TCP", "UDP", "SCTP"]),
    ("externalTrafficPolicy", &["Cluster", "Local"]),
    ("sessionAffinity", &["None", "ClientIP"]),
];

pub fn of_service(service: &Value) -> Vec<Message> {
    let mut found = Vec::new();
    let gravity = |key: &str| {
        concerns_us(key).then(|| {
            if restricts(key) {
                Severity::Error
            } else {
                Severity::Warning
            }
        })
    };
    misplaced(service, "", gravity, &mut found);
    found.extend(misspelt_fields(service, &FIELDS));
    found
}

pub fn of_ingress(ingress: &Value) -> Vec<Message> {
    let mut found = misspelt_fields(ingress, &INGRESS_FIELDS);
    misplaced(
        ingress,
        "",
        |key| {
            key.starts_with(ingress::annotations::PREFIX)
                .then_some(Severity::Error)
        },
        &mut found,
    );
    found
}

pub fn of_binding(binding: &Value) -> Vec<Message> {
    let mut found = misspelt_fields(binding, &BINDING_FIELDS);
    let own = || {
        BINDING_FIELDS
            .iter()
            .flat_map(|(pointer, known)| known.iter().map(move |name| (*pointer, *name)))
    };
    for pointer in ["", "/spec", "/spec/serviceRef", "/spec/networking"] {
        let keys = binding
            .pointer(pointer)
            .and_then(Value::as_object)
            .into_iter()
            .flat_map(|parent| parent.keys());
        for key in keys {
            let advice = match own().find(|&(parent, name)| name == key && parent != pointer) {
                Some((parent, _)) => format!(
                    "move it under {}, and check the indentation",
                    dotted(parent)
                ),
                None if pointer == "/spec/serviceRef"
                    && !["name", "port"].contains(&key.as_str()) =>
                {
                    "name only a Service of the binding's own namespace, and its port".into()
                }
                None => continue,
            };
            found.push(Message::error(
                child_path(&dotted(pointer), key),
                format!("is not a field here, so Kubernetes drops or refuses it; {advice}"),
            ));
        }
    }

    // A pod's nodeSelector has this form. Here Kubernetes would drop the labels, and so select every Node.
    let selector = binding
        .pointer("/spec/nodeSelector")
        .and_then(Value::as_object);
    let labels = selector
        .into_iter()
        .flatten()
        .filter(|(_, value)| value.is_string());
    found.extend(labels.map(|(key, _)| {
        Message::error(
            child_path("spec.nodeSelector", key),
            "is not a field, so Kubernetes drops or refuses it; move it under matchLabels",
        )
    }));
    found
}

fn dotted(pointer: &str) -> String {
    pointer.trim_start_matches('/').replace('/', ".")
}

fn misspelt_fields(object: &Value, fields: &[(&str, &[&str])]) -> Vec<Message> {
    let mut found = Vec::new();
    for (pointer, known) in fields {
        let path = dotted(pointer);
        match object.pointer(pointer) {
            Some(Value::Array(items)) => {
                for (index, item) in items.iter().enumerate() {
                    misspelt(item, &format!("{path}[{index}]"), known, &mut found);
                }
            }
            Some(parent) => misspelt(parent, &path, known, &mut found),
            None => {}
        }
    }
    found
}

/// Finds elbow's annotations anywhere but under `metadata.annotations`.
fn misplaced(
    value: &Value,
    path: &str,
    gravity: fn(&str) -> Option<Severity>,
    found: &mut Vec<Message>,
) {
    const LONGEST_PATH: usize = 200;
    if ["metadata.annotations", "metadata.managedFields", "status"].contains(&path)
        || path.len() > LONGEST_PATH
    {
        return;
    }
    for (index, item) in value.as_array().into_iter().flatten().enumerate() {
        misplaced(item, &format!("{path}[{index}]"), gravity, found);
    }
    for (key, child) in value.as_object().into_iter().flatten() {
        let field = child_path(path, key);
        let is_anchor_holder =
            path.is_empty() && !["metadata", "spec", "annotations"].contains(&key.as_str());
        if let Some(severity) = gravity(key)
            && (key.contains(['/', '-']) || path != "spec")
        {
            let place = if key == RANGES {
                "spec"
            } else {
                "metadata.annotations"
            };
            let text =
                format!("has no effect here; move it under {place}, and check the indentation");
            found.push(Message {
                severity,
                ..Message::error(field, text)
            });
        } else if !is_anchor_holder {
            misplaced(child, &field, gravity, found);
        }
    }
}

fn misspelt(parent: &Value, path: &str, known: &[&str], found: &mut Vec<Message>) {
    for (key, value) in parent.as_object().into_iter().flatten() {
        let field = child_path(path, key);
        let is_near = |name: &&&str| {
            let slips = if name.len() > 8 { 2 } else { 1 };
            key.len() < 100
                && strsim::damerau_levenshtein(&name.to_lowercase(), &key.to_lowercase()) <= slips
        };
        if let Some(name) = known
            .iter()
            .find(is_near)
            .filter(|_| !known.contains(&key.as_str()))
        {
            found.push(Message::error(
                &field,
                format!("is not a field, so Kubernetes drops or refuses it; write {name}"),
            ));
        }
        let words = KEYWORDS
            .iter()
            .find(|(name, _)| name == key)
            .map_or(&[][..], |(_, words)| words);
        let text = value.as_str().unwrap_or_default();
        if let Some(word) = words
            .iter()
            .find(|word| word.eq_ignore_ascii_case(text) && **word != text)
        {
            found.push(Message::error(
                field,
                format!("the API server refuses {}; write {word}", quoted(text)),
            ));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn fields(service: &Value) -> Vec<(bool, String)> {
        of_service(service)
            .into_iter()
            .map(|message| (message.is_error(), message.field))
            .collect()
    }

    #[test]
    fn a_sound_service_has_none() {
        let metadata = json!({"annotations": {"service.beta.kubernetes.io/aws-load-balancer-internal": "true"}});
        let spec = json!({RANGES: [], "internalTrafficPolicy": "Local", "ports": [{"port": 80, "protocol": "TCP"}]});
        assert_eq!(fields(&json!({"metadata": metadata, "spec": spec})), []);
    }

    #[test]
    fn a_restriction_that_would_be_lost_is_an_error() {
        let internal = json!({"metadata": {"labels": {"x.io/aws-load-balancer-internal": "true"}}});
        assert_eq!(
            fields(&internal),
            [(
                true,
                "metadata.labels[x.io/aws-load-balancer-internal]".into()
            )]
        );
        for (parent, key) in [("spec", "loadbalancerSourceRanges"), ("metadata", RANGES)] {
            assert_eq!(
                fields(&json!({parent: {key: []}})),
                [(true, format!("{parent}.{key}"))]
            );
        }
    }

    #[test]
    fn a_keyword_must_have_the_api_servers_letters() {
        let service = json!({"spec": {"ports": [{"protocol": "tcp"}]}});
        assert_eq!(fields(&service), [(true, "spec.ports[0].protocol".into())]);
    }

    #[test]
    fn a_bindings_field_in_the_wrong_place_is_an_error() {
        let binding = json!({"networking": {}, "spec": {"ingress": [], "serviceRef": {"name": "web", "namespace": "other"}}});
        let fields = Vec::from_iter(
            of_binding(&binding)
                .into_iter()
                .map(|message| message.field),
        );
        assert_eq!(
            fields,
            ["networking", "spec.ingress", "spec.serviceRef.namespace"]
        );
    }
}
