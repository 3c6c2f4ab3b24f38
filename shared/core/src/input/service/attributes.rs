//! The annotations that hold attributes of a network load balancer, its listeners or its target groups.

use std::collections::BTreeMap;

use super::annotations::{self as a, Annotation};
use super::ports::Served;
use super::reader::Reader;
use crate::base::Port;
use crate::base::digest::Digest;
use crate::base::message::{listed, quoted};
use crate::cloud::network::{self, Attributes, Protocol};
use crate::input::values;
use crate::model::balancer::{Source, V2Listener};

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
            let fix = if key == network::IDLE_TIMEOUT {
                "a whole number from 60 to 6000"
            } else {
                "AWS's attribute names, with true or false for a switch and a whole number for seconds"
            };
            let (key, value) = (quoted(&key), quoted(&value));
            reader.refuse(annotation, format!("{key}={value} is not valid; use {fix}"));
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
    } else if key == network::IDLE_TIMEOUT {
        let seconds: u32 = value.parse().ok()?;
        (60..=6000).contains(&seconds).then(|| seconds.to_string())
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
        // An empty value leaves the one that all the ports have.
        let mut pairs = values::pairs(text);
        pairs.retain(|_, value| !value.is_empty());
        let own = checked_attributes(reader, &a::TARGET_GROUP_ATTRIBUTES, pairs);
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

/// Gives each listener what `listener-attributes.PROTOCOL-PORT` says of it.
pub(super) fn add_to_listeners(reader: &mut Reader<'_>, listeners: &mut [V2Listener]) {
    let suffix_of =
        |listener: &V2Listener| format!("{}-{}", listener.front.protocol, listener.port);
    let known = Vec::from_iter(
        listeners
            .iter()
            .filter(|listener| listener.front.protocol.has_attributes())
            .map(suffix_of),
    );
    for (field, (stem, suffix), text) in reader.dotted_keys() {
        if !stem.starts_with(a::LISTENER_ATTRIBUTES.stem()) {
            continue;
        }
        let is_meant = |listener: &&mut V2Listener| {
            stem == a::LISTENER_ATTRIBUTES.stem()
                && suffix_of(listener).eq_ignore_ascii_case(suffix)
        };
        match listeners.iter_mut().find(is_meant) {
            Some(listener) if listener.front.protocol.has_attributes() => {
                let errors = reader.tolerated_errors.len();
                listener.attributes =
                    checked_attributes(reader, &a::LISTENER_ATTRIBUTES, values::pairs(text));
                for error in reader.tolerated_errors.iter_mut().skip(errors) {
                    error.field.clone_from(&field);
                }
            }
            Some(listener) => {
                let text = format!(
                    "has no effect, because AWS gives a {} listener no attributes; remove it",
                    listener.front.protocol
                );
                reader.findings.warn(field, text);
            }
            None if known.is_empty() => reader.findings.warn(
                field,
                "has no effect, because no listener is for TCP; remove it",
            ),
            None => reader.findings.warn(
                field,
                format!(
                    "names no listener, and has no effect; after the dot, use one of {}",
                    listed(&known)
                ),
            ),
        }
    }
}

/// The annotations that set listeners' attributes, as one source.
pub(super) fn listener_source(reader: &Reader<'_>) -> Option<Source> {
    let mut all = reader.dotted_keys();
    all.retain(|(_, (stem, _), _)| *stem == a::LISTENER_ATTRIBUTES.stem());
    Some(Source {
        field: all.first()?.0.clone(),
        digest: Digest::of(&all),
    })
}

/// What `connection-idle-timeout` asks of a network load balancer. Many manifests have the Classic
/// default of 60 seconds, and nobody means by that to cut connections sooner than AWS would.
pub(super) fn idle_seconds(reader: &mut Reader<'_>, listeners: &[V2Listener]) -> Option<u32> {
    let seconds = reader.number(&a::IDLE_TIMEOUT)?;
    let applies = !reader.external && seconds > network::USUAL_IDLE_SECONDS;
    let tls = listeners
        .iter()
        .filter(|listener| listener.front.protocol == Protocol::Tls);
    let tls = Vec::from_iter(tls.map(|listener| listener.port));
    if !applies {
        let text = format!(
            "has no effect on this network load balancer; remove it, or use {}",
            a::LISTENER_ATTRIBUTES.name
        );
        reader.warn(&a::IDLE_TIMEOUT, text);
    } else if !tls.is_empty() {
        let text = format!(
            "has no effect on port {}, because AWS ends idle TLS connections after {} seconds; end TLS in the pods, or send keep-alives",
            listed(tls),
            network::USUAL_IDLE_SECONDS
        );
        reader.warn(&a::IDLE_TIMEOUT, text);
    }
    applies.then_some(seconds)
}
