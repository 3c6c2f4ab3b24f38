//! The annotations that hold attributes of a network load balancer or of its target groups.

use std::collections::BTreeMap;

use super::annotations::{self as a, Annotation};
use super::ports::Served;
use super::reader::Reader;
use crate::base::Port;
use crate::base::message::quoted;
use crate::cloud::network::{self, Attributes};
use crate::input::values;

pub(super) fn attributes(reader: &mut Reader<'_>, annotation: &Annotation) -> Attributes {
    checked_attributes(reader, annotation, reader.pairs(annotation))
}

fn checked_attributes(
    reader: &mut Reader<'_>,
    annotation: &Annotation,
    pairs: Attributes,
) -> Attributes {
    let mut attributes = Attributes::new();
    for (key, value) in pairs {
        let key = key.to_ascii_lowercase();
        if let Some(value) = canonical(&key, &value) {
            attributes.insert(key, value);
        } else {
            let (key, value) = (quoted(&key), quoted(&value));
            let text = format!(
                "{key}={value} is not valid; use AWS's attribute names, with true or false for a \
                 switch and a whole number for seconds"
            );
            reader.refuse(annotation, text);
        }
    }
    attributes
}

/// The value as AWS spells it, if both it and its lower-case key are valid.
fn canonical(key: &str, value: &str) -> Option<String> {
    let is_allowed = |b: u8| b.is_ascii_alphanumeric() || b"._".contains(&b);
    let is_key = key.len() <= 256 && key.contains('.') && key.bytes().all(is_allowed);
    if !is_key || value.len() > 1024 || value.contains(char::is_control) {
        None
    } else if key.ends_with(".enabled") || key == "ipv6.deny_all_igw_traffic" {
        let lower = value.to_ascii_lowercase();
        let inherits = key == network::CROSS_ZONE && lower == "use_load_balancer_configuration";
        let switch = values::boolean(value).map(|switch| switch.to_string());
        switch.or(inherits.then_some(lower))
    } else if key.ends_with("_seconds") {
        let seconds: u32 = value.parse().ok()?;
        (seconds <= 360_000).then(|| seconds.to_string())
    } else {
        (!value.is_empty() || key == network::LOG_PREFIX).then(|| value.to_owned())
    }
}

/// What `target-group-attributes.PORT` says of each port. Only an external Service has those keys.
pub(super) fn attributes_by_port(
    reader: &mut Reader<'_>,
    served: &[Served<'_>],
) -> BTreeMap<Port, Attributes> {
    let mut by_port = BTreeMap::new();
    for (field, (stem, suffix), text) in reader.dotted_keys() {
        if !reader.external || stem != a::TARGET_GROUP_ATTRIBUTES.name || suffix.is_empty() {
            continue;
        }
        let own = checked_attributes(reader, &a::TARGET_GROUP_ATTRIBUTES, values::pairs(text));
        match values::port(suffix).filter(|&port| served.iter().any(|served| served.port == port)) {
            Some(port) => by_port.extend([(port, own)]),
            None => reader.findings.warn(
                field,
                "names none of the Service's ports, and has no effect",
            ),
        }
    }
    by_port
}
