//! What the old load balancer serves with, and one that is built from the spec alone would lack.
//!
//! A TCP check passes without any of it, so nothing else would keep the hostname from moving to a load
//! balancer that clients or pods cannot use.

use std::collections::{BTreeMap, BTreeSet};

use super::pair::Side;
use crate::base::Port;
use crate::base::message::{Message, listed};
use crate::cloud::elb::Scheme;
use crate::cloud::network::Protocol;
use crate::cloud::observed::Found;
use crate::model::balancer::{Class, LoadBalancer, SpecField};
use crate::plan::balancer::{Context, inspection, v2};

/// One error for each kind of loss.
pub(super) fn of(spec: &LoadBalancer, old: &Side, whole: Context<'_>) -> Vec<Message> {
    let Some(found) = old.observed() else {
        return Vec::new();
    };
    let (context, accepted) = (old.context(whole), old.accepted(whole));
    let mut losses = Vec::new();
    if old.memory.differs_from_spec() {
        losses.push(Message::error(
            "",
            "the load balancer serves otherwise than its spec says, and a new one would not; undo \
             this edit, settle each difference that elbow warns of, and then make it again",
        ));
    }
    // Without an earlier spec, an edit cannot be told from an annotation that was never in force.
    if accepted.is_none() {
        losses.extend(other_protocols(spec, &inspection::class(context, found)));
        losses.extend(privacy(spec, old, found, context));
    }
    losses.extend(certificates(spec, old, found));
    let specs = Vec::from_iter(accepted.iter().chain([spec]));
    let mut by_hand = v2::set_by_hand(context, found, &specs);
    by_hand.extend(alpn_by_hand(found, &specs));
    by_hand.extend(switches_by_hand(found, &specs));
    if !by_hand.is_empty() {
        let text = format!(
            "a new load balancer would lack {}, which someone set by hand; ask for the same here, \
             or set the old one back",
            listed(by_hand)
        );
        losses.push(Message::error("", text));
    }
    losses
}

/// An external load balancer is internal by default, and any other public. So a Service may seem to ask
/// for a public one only because the class that the stack gave it was lost with the table.
fn privacy(
    spec: &LoadBalancer,
    old: &Side,
    found: Found<'_>,
    context: Context<'_>,
) -> Option<Message> {
    let goes_public = found.scheme() == Scheme::Internal && spec.scheme != Scheme::Internal;
    let has_lost_class = !old.memory.naming.follows(spec.convention);
    let text = format!(
        "{} is internal, and a new load balancer would be public though no annotation asks for \
         that; to keep it, set type to external and name the nlb-target-type, or else name the scheme",
        found.name()
    );
    (goes_public && has_lost_class && !context.subject.service()?.names_scheme())
        .then(|| Message::error(spec.field(SpecField::Scheme), text))
}

fn certificates(spec: &LoadBalancer, old: &Side, found: Found<'_>) -> Option<Message> {
    let named = spec.class.certificates();
    let listeners = found.v2()?.listeners.iter();
    let by_hand: BTreeSet<_> = listeners
        .flat_map(|listener| &listener.extra_certificates)
        .filter(|&arn| !named.contains(arn) && !old.memory.certificates.contains(arn))
        .collect();
    let text = format!(
        "a new load balancer would lack {}, which someone added by hand; remove them from the \
         old one, or list them in a Service's ssl-cert",
        listed(&by_hand)
    );
    (!by_hand.is_empty()).then(|| Message::error(spec.field(SpecField::Certificates), text))
}

fn alpn_by_hand(found: Found<'_>, specs: &[&LoadBalancer]) -> Option<String> {
    let mut wanted = specs
        .iter()
        .filter_map(|spec| spec.class.v2())
        .flat_map(|spec| &spec.listeners);
    let is_asked_for = wanted.any(|listener| listener.front.alpn.is_some());
    let live = found
        .v2()?
        .listeners
        .iter()
        .find_map(|listener| listener.front.alpn.as_ref());
    live.filter(|_| !is_asked_for)
        .map(|policy| format!("the ALPN policy {policy}"))
}

fn switches_by_hand(found: Found<'_>, specs: &[&LoadBalancer]) -> Vec<String> {
    let Some(live) = found.v2() else {
        return Vec::new();
    };
    let specs = || specs.iter().filter_map(|spec| spec.class.v2());
    let exemption =
        live.exempts_private_link && specs().all(|spec| spec.exempts_private_link.is_none());
    let capacity = live.capacity > 0 && specs().all(|spec| spec.capacity.is_none());
    let exemption = exemption.then(|| "the exemption for PrivateLink".into());
    let capacity = capacity.then(|| format!("a reservation of {} capacity units", live.capacity));
    exemption.into_iter().chain(capacity).collect()
}

fn other_protocols(spec: &LoadBalancer, live: &Class) -> Option<Message> {
    let (wanted, live) = (framing(&spec.class), framing(live));
    let differs = |port: &&Port| {
        live.get(*port)
            .is_some_and(|live| Some(live) != wanted.get(*port))
    };
    let ports = Vec::from_iter(wanted.keys().filter(differs));
    let text = format!(
        "on port {} the live load balancer differs from this in TLS or the PROXY header, and elbow \
         cannot tell which the pods expect; ask for what it has now, and change that afterwards",
        listed(&ports)
    );
    (!ports.is_empty()).then(|| Message::error("", text))
}

/// For each port: whether TLS ends at the load balancer, whether the pods get TLS from it, and
/// whether they get the PROXY header.
fn framing(class: &Class) -> BTreeMap<Port, [bool; 3]> {
    let mut ports = BTreeMap::new();
    match class {
        Class::Classic(spec) => {
            for listener in &spec.listeners {
                let (front, back) = (listener.protocol, listener.instance_protocol);
                let is_proxied = spec.proxy_ports.contains(&listener.instance_port);
                ports.insert(
                    listener.port,
                    [front.is_encrypted(), back.is_encrypted(), is_proxied],
                );
            }
        }
        Class::Network(spec) => {
            for (listener, group) in spec.paths() {
                let [front, back] = [listener.front.protocol, group.protocol]
                    .map(|protocol| protocol == Protocol::Tls);
                ports.insert(listener.port, [front, back, group.proxy_protocol]);
            }
        }
    }
    ports
}
