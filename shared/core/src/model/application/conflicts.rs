//! What keeps two members from sharing a load balancer.

use std::collections::BTreeMap;

use super::{Aspect, Member, Route};
use crate::base::message::{Message, quoted};
use crate::cloud::http::{Conditions, Part};

/// Why `member` cannot be as it is while the `other` is.
pub(super) fn disagreement(member: &Member, other: &Member) -> Option<Message> {
    let (aspect, what) = in_options(member, other)
        .or_else(|| in_keys(member, other))
        .or_else(|| on_ports(member, other))?;
    let text = format!(
        "{} shares the load balancer, and {what}; make the two agree, or leave this out",
        other.source
    );
    Some(Message::error(member.field(aspect), text))
}

fn differ<T: PartialEq>(one: &Option<T>, other: &Option<T>) -> bool {
    one.is_some() && other.is_some() && one != other
}

fn in_options(member: &Member, other: &Member) -> Option<(Aspect, String)> {
    let (own, theirs) = (&member.options, &other.options);
    // A security group that is named takes the place of the one that has the ranges.
    let voids_ranges = |one: &Member, other: &Member| {
        one.options.security_groups.is_some()
            && other.options.security_groups.is_none()
            && other.clients.is_some()
    };

    // A redirect takes the place of every rule on the HTTP ports.
    let cuts_off = |one: &Member, other: &Member| {
        let is_lost = one
            .options
            .https_redirect
            .is_some_and(|port| !other.ports.contains_key(&port));
        is_lost && other.has_content() && other.https_ports().count() < other.ports.len()
    };
    let all = [
        (
            Aspect::Name,
            differ(&own.name, &theirs.name),
            "gives it another name",
        ),
        (
            Aspect::Scheme,
            differ(&own.scheme, &theirs.scheme),
            "asks for the other scheme",
        ),
        (
            Aspect::AddressType,
            differ(&own.address_type, &theirs.address_type),
            "asks for another address type",
        ),
        (
            Aspect::Subnets,
            differ(&own.subnets, &theirs.subnets),
            "names other subnets",
        ),
        (
            Aspect::SecurityGroups,
            differ(&own.security_groups, &theirs.security_groups),
            "names other security groups",
        ),
        (
            Aspect::SecurityGroups,
            voids_ranges(member, other),
            "limits its clients by ranges, which these groups would replace",
        ),
        (
            Aspect::Clients,
            voids_ranges(other, member),
            "names security groups, beside which ranges have no effect",
        ),
        (
            Aspect::TargetRules,
            differ(&own.opens_targets, &theirs.opens_targets),
            "says otherwise",
        ),
        (
            Aspect::WebAcl,
            differ(&own.web_acl, &theirs.web_acl),
            "asks for another web ACL",
        ),
        (
            Aspect::HttpsRedirect,
            differ(&own.https_redirect, &theirs.https_redirect),
            "redirects to another port",
        ),
        (
            Aspect::HttpsRedirect,
            cuts_off(member, other),
            "lacks the port that this redirects to, and so would get no plain request",
        ),
        (
            Aspect::Ports,
            cuts_off(other, member),
            "redirects plain HTTP to a port that this lacks",
        ),
    ];
    all.into_iter()
        .find(|&(_, is_so, _)| is_so)
        .map(|(aspect, _, what)| (aspect, what.into()))
}

fn in_keys(member: &Member, other: &Member) -> Option<(Aspect, String)> {
    let clash = |aspect, own: &BTreeMap<String, String>, theirs: &BTreeMap<String, String>| {
        let (key, value) = theirs
            .iter()
            .find(|&(key, value)| own.get(key).is_some_and(|own| own != value))?;
        Some((aspect, format!("sets {} to {}", quoted(key), quoted(value))))
    };
    let mut listeners = member.listener_attributes.iter();

    clash(Aspect::Attributes, &member.attributes, &other.attributes)
        .or_else(|| clash(Aspect::Tags, &member.tags, &other.tags))
        .or_else(|| {
            listeners.find_map(|(port, own)| {
                clash(
                    Aspect::ListenerAttributes,
                    own,
                    other.listener_attributes.get(port)?,
                )
            })
        })
}

fn on_ports(member: &Member, other: &Member) -> Option<(Aspect, String)> {
    member.ports.iter().find_map(|(port, protocol)| {
        let theirs = other.ports.get(port)?;
        let is_https = member.https_ports().any(|own| own == *port);
        let (aspect, what) = match () {
            () if protocol != theirs => (Aspect::Ports, theirs.as_str()),
            () if differ(&member.clients, &other.clients) => (Aspect::Clients, "other clients"),
            () if is_https && differ(&member.tls_policy, &other.tls_policy) => {
                (Aspect::TlsPolicy, "another TLS policy")
            }
            () if member.default.is_some() && other.default.is_some() => {
                (Aspect::Default, "a default backend")
            }
            () => return None,
        };
        Some((aspect, format!("has {what} on port {port}")))
    })
}

/// Each route of `taker` that gets requests which a route of another namespace's `owner` would, with that one.
pub(super) fn takings<'a>(
    taker: &'a Member,
    owner: &'a Member,
) -> impl Iterator<Item = (&'a Route, &'a Route)> {
    let goes_first = taker.source.namespace != owner.source.namespace
        && taker.shared_port(owner).is_some()
        && taker.rank() < owner.rank();
    let routes = taker.routes.iter().filter(move |_| goes_first);
    let pairs = routes.flat_map(|own| owner.routes.iter().map(move |theirs| (own, theirs)));

    pairs.filter(|(own, theirs)| {
        let is_invited = || {
            owner.order > 0
                && theirs.conditions.cover(&own.conditions)
                && !own.conditions.cover(&theirs.conditions)
        };
        own.conditions.overlap(&theirs.conditions) && !is_invited()
    })
}

/// A route of `taker` that leaves no request to the default backend of another namespace's `owner`.
pub(super) fn taking_of_default<'a>(taker: &'a Member, owner: &Member) -> Option<&'a Route> {
    let is_at_stake = owner.default.is_some()
        && taker.source.namespace != owner.source.namespace
        && taker.shared_port(owner).is_some();
    let mut everything = Conditions::default();
    everything.add(Part::Path, ["/*".into()]);
    taker
        .routes
        .iter()
        .find(|route| is_at_stake && route.conditions.cover(&everything))
}
