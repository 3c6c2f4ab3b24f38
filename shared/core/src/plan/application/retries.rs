//! When an edit that AWS has rejected is tried again.
//!
//! AWS can take a part of an edit and reject the rest, and that part is then undone. So a person can always ask for
//! another try, but elbow makes one by itself only if no request would notice.

use super::context::Context;
use crate::base::message::Message;
use crate::cloud::application::Listener;
use crate::cloud::http::{Handling, Redirect, Reply};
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
    let mut rules = listener.rules.iter();
    is_default_unaffected(listener) && rules.all(|rule| !rule.conditions.overlap(&route.conditions))
}

/// Whether a new route takes nothing of use from the listener's default: that finds nothing, or it is all that
/// `ssl-redirect` leaves on a listener, which then gets no rules.
fn is_default_unaffected(listener: &Listener) -> bool {
    let default = listener.default.clone().map(Handling::canonical);
    match default.as_ref().map(|default| &default.reply) {
        Some(Reply::Fixed { status: 404, .. }) => true,
        Some(Reply::Redirect(to)) => {
            listener.rules.is_empty() && to.port.is_some_and(|port| *to == Redirect::to_https(port))
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_default_that_answers_by_itself_is_in_use() {
        let elsewhere = Redirect {
            host: Some("example.com".into()),
            ..Redirect::to_https(443)
        };
        let as_aws_shows_it = Redirect {
            host: Some("#{host}".into()),
            path: Some("/#{path}".into()),
            query: Some("#{query}".into()),
            ..Redirect::to_https(443)
        };
        for (reply, is_unaffected) in [
            (Reply::Redirect(as_aws_shows_it), true),
            (Reply::plain(404, None), true),
            (Reply::Redirect(Redirect::to_https(443)), true),
            (Reply::plain(200, Some("ok")), false),
            (Reply::Redirect(elsewhere), false),
            (Reply::to("web".into()), false),
        ] {
            let listener = Listener {
                default: Some(reply.into()),
                ..Listener::default()
            };
            assert_eq!(
                is_default_unaffected(&listener),
                is_unaffected,
                "{listener:?}"
            );
        }
    }
}
