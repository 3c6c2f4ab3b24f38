//! Puts the members' routes on one listener, in the order that the AWS Load Balancer Controller does.

use std::collections::BTreeSet;

use super::Aspect;
use super::{Destination, Listener, Member, Route, Rule, Source, Tls};
use crate::base::Port;
use crate::base::message::Message;
use crate::cloud::http::{Conditions, Handling, Part, Pattern, Redirect, Reply};

/// `members` are those of `all` that have this port, by their rank. It comes with what they are to be told.
pub(super) fn build(
    port: Port,
    (members, all): (&[&Member], &[&Member]),
    https_redirect: Option<Port>,
) -> (Listener, Vec<(Source, Message)>) {
    let is_https = members
        .first()
        .is_some_and(|first| first.https_ports().any(|own| own == port));
    let default = members.iter().find_map(|member| {
        Some((
            Some(member.source.clone()),
            guarded(member.default.as_ref()?, member, is_https),
        ))
    });
    let attributes = members
        .iter()
        .rev()
        .filter_map(|member| member.listener_attributes.get(&port));
    let mut listener = Listener {
        tls: is_https.then(|| tls(members)),
        clients: members.iter().find_map(|member| member.clients.clone()),
        attributes: attributes.flat_map(Clone::clone).collect(),
        rules: Vec::new(),
        default: default.unwrap_or((None, Reply::plain(404, None).into())),
        members: members.iter().map(|member| member.source.clone()).collect(),
    };
    if let Some(port) = https_redirect.filter(|_| !is_https) {
        listener.default = (None, Reply::Redirect(Redirect::to_https(port)).into());
        let lost = members
            .iter()
            .filter(|member| !member.ports.contains_key(&port) && member.has_content());
        let text = format!(
            "plain HTTP is redirected to port {port}, where this has no rules; add that port"
        );
        return (
            listener,
            lost.map(|member| {
                (
                    member.source.clone(),
                    Message::warning(member.field(Aspect::Ports), &text),
                )
            })
            .collect(),
        );
    }

    let (mut placed, mut warnings) = (Vec::<(&Member, &Route)>::new(), Vec::new());
    let routes = all
        .iter()
        .flat_map(|&member| member.routes.iter().map(move |route| (member, route)));
    let is_here = |&(member, route): &(&Member, &Route)| {
        member.ports.contains_key(&port) || (!is_https && is_bypassed(route, members))
    };
    for (member, route) in routes.filter(is_here) {
        if loops(route, port, is_https) {
            continue;
        }
        let is_pruned = placed
            .iter()
            .any(|(_, earlier)| redirects_all_of(earlier, route));
        // To redirect everything is how plain HTTP used to be turned away.
        let is_meant = |earlier: &Route| matches!(&earlier.handling.reply, Reply::Redirect(to) if !is_https && to.to_https == Some(true));
        let hider = placed
            .iter()
            .find(|(_, earlier)| earlier.conditions.cover(&route.conditions));
        if let Some((owner, earlier)) = hider.filter(|(_, earlier)| !is_meant(earlier)) {
            let text = format!(
                "gets no request, because {} of {} comes first and takes them all; narrow that, or put this before it",
                earlier.field, owner.source
            );
            warnings.push((member.source.clone(), Message::warning(&route.field, text)));
        }
        placed.extend((!is_pruned).then_some((member, route)));
    }

    for (member, route) in placed {
        let rule = |conditions: &Conditions| Rule {
            source: member.source.clone(),
            conditions: conditions.clone(),
            handling: guarded(&route.handling, member, is_https),
        };
        listener.rules.extend(route.pieces.iter().map(rule));
    }
    (listener, warnings)
}

/// Whether a route has a login, and one of these would take its requests to the same Service without that.
fn is_bypassed(route: &Route, members: &[&Member]) -> bool {
    let services = |handling: &Handling<Destination>| {
        BTreeSet::from_iter(
            handling
                .reply
                .groups()
                .map(|destination| match destination {
                    Destination::Own(key) => format!("{}/{}", key.source.namespace, key.service),
                    Destination::Lent(group) => group.clone(),
                }),
        )
    };
    let routes = members
        .iter()
        .flat_map(|member| &member.routes)
        .filter(|other| other.conditions.overlap(&route.conditions));
    let mut others = routes
        .map(|other| &other.handling)
        .chain(members.iter().flat_map(|member| &member.default));
    route.handling.login.is_some()
        && others.any(|other| {
            other.login.is_none() && !services(other).is_disjoint(&services(&route.handling))
        })
}

fn tls(members: &[&Member]) -> Tls {
    let mut seen = BTreeSet::new();
    let named = members.iter().flat_map(|member| &member.certificates);
    let without = members
        .iter()
        .filter(|member| member.certificates.is_empty());
    Tls {
        certificates: named.filter(|&arn| seen.insert(arn)).cloned().collect(),
        hosts: without.flat_map(|member| member.hosts.clone()).collect(),
        policy: members.iter().find_map(|member| member.tls_policy.clone()),
    }
}

/// AWS has logins only on HTTPS, so plain HTTP sends such a request there.
fn guarded(
    handling: &Handling<Destination>,
    member: &Member,
    is_https: bool,
) -> Handling<Destination> {
    match member.https_ports().next() {
        _ if is_https || handling.login.is_none() => handling.clone(),
        Some(port) => Reply::Redirect(Redirect::to_https(port)).into(),
        None => Reply::plain(403, None).into(),
    }
}

/// Whether it would redirect a request to itself.
fn loops(route: &Route, port: Port, is_https: bool) -> bool {
    let Reply::Redirect(to) = &route.handling.reply else {
        return false;
    };
    let stays = |new: &Option<String>, part| {
        new.as_ref()
            .is_none_or(|new| route.conditions.on(&part).contains(&new.into()))
    };

    stays(&to.host, Part::Host)
        && stays(&to.path, Part::Path)
        && to.query.is_none()
        && to.port.is_none_or(|new| new == port)
        && to.to_https.is_none_or(|new| new == is_https)
}

/// That controller leaves out a rule behind such a redirect. It compares texts, and so must elbow, or it would
/// change the load balancers that it adopts.
fn redirects_all_of(earlier: &Route, later: &Route) -> bool {
    let has_all = |part: Part, any: Option<Pattern>| {
        let (outer, inner) = (earlier.conditions.on(&part), later.conditions.on(&part));
        outer.is_empty()
            || any.is_some_and(|any| outer.contains(&any))
            || (!inner.is_empty() && inner.iter().all(|one| outer.contains(one)))
    };

    matches!(earlier.handling.reply, Reply::Redirect(_))
        && earlier
            .conditions
            .0
            .iter()
            .all(|condition| matches!(condition.part, Part::Host | Part::Path))
        && has_all(Part::Host, None)
        && has_all(Part::Path, Some("/*".into()))
}
