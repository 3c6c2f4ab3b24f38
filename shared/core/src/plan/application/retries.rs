//! When an edit that AWS has rejected is tried again.
//!
//! AWS can take a part of an edit and reject the rest, and that part is then undone. So a person can always ask for
//! another try, but elbow makes one by itself only if no request would notice.

use super::context::Context;
use crate::base::message::Message;
use crate::cloud::application::Listener;
use crate::model::application::{Member, Options, Rejection, Route};

pub(super) fn explain(rejection: &Rejection, is_harmless: bool) -> Message {
    let retry = if is_harmless {
        "The next sweep tries again, and so does any edit"
    } else {
        "A try can disturb traffic, so only an edit or `elbow sync` makes another"
    };
    Message::error("", format!("{}. {retry}", rejection.reason))
}

/// `old` is the version that is in force.
pub(super) fn is_harmless(context: Context<'_>, old: Option<&Member>, new: &Member) -> bool {
    let listeners = context.balancer().map_or(&[][..], |found| &found.listeners);
    let mut added = new
        .routes
        .iter()
        .filter(|route| old.is_none_or(|old| !has_route(old, route)));
    let only_adds = old.map_or(binds_nobody(new), |old| has_only_more_routes(old, new));
    listeners.is_empty()
        || (only_adds
            && added.all(|route| {
                listeners
                    .iter()
                    .all(|listener| is_unserved(listener, route))
            }))
}

fn has_route(member: &Member, route: &Route) -> bool {
    member
        .routes
        .iter()
        .any(|own| (&own.conditions, &own.handling) == (&route.conditions, &route.handling))
}

fn has_only_more_routes(old: &Member, new: &Member) -> bool {
    let Member {
        routes,
        backends,
        hosts,
        ..
    } = old.clone();
    routes.iter().all(|route| has_route(new, route))
        && backends
            .iter()
            .all(|backend| new.backends.contains(backend))
        && *old
            == Member {
                routes,
                backends,
                hosts,
                ..new.clone()
            }
}

/// Whether it sets nothing that would hold for the other members too. A scheme never changes.
fn binds_nobody(member: &Member) -> bool {
    let Member {
        options,
        clients,
        default,
        tls_policy,
        ..
    } = member;
    *options
        == Options {
            scheme: options.scheme,
            ..Options::default()
        }
        && (clients.is_none() && default.is_none() && tls_policy.is_none())
        && (member.attributes.is_empty()
            && member.listener_attributes.is_empty()
            && member.certificates.is_empty())
}

/// Whether none of the route's requests is served now.
fn is_unserved(listener: &Listener, route: &Route) -> bool {
    listener
        .default
        .as_ref()
        .is_some_and(|default| default.reply.groups().next().is_none())
        && listener
            .rules
            .iter()
            .all(|rule| !rule.conditions.overlap(&route.conditions))
}
