//! What a member opens up, in the terms of the guardrails.

use std::collections::BTreeSet;

use super::applicant::Applicant;
use super::context::Context;
use super::subnets;
use super::{certificates, firewall};
use crate::base::message::Message;
use crate::cloud::elb::Scheme;
use crate::cloud::http::Part;
use crate::cloud::rules::{Peer, Traffic};
use crate::model::application::{Application, Member, StackId};
use crate::model::exposure::Exposure;
use crate::plan::guardrails;

const ANY_HOST: &str = "*";

/// As far as the member itself says.
pub(super) fn of_member(
    stack: &StackId,
    member: &Member,
    scheme: Scheme,
    clients: BTreeSet<Peer>,
) -> Exposure {
    let mut hosts = BTreeSet::from_iter(member.default.as_ref().map(|_| ANY_HOST.to_owned()));
    for route in &member.routes {
        match route.conditions.on(&Part::Host) {
            [] => hosts.extend([ANY_HOST.into()]),
            named => hosts.extend(named.iter().map(|host| host.text.to_ascii_lowercase())),
        }
    }
    let listed = clients
        .iter()
        .filter(|client| !matches!(client, Peer::Cidr(_)))
        .map(Peer::to_string);
    let buckets = member
        .attributes
        .iter()
        .filter(|(key, name)| key.ends_with(".bucket") && !name.is_empty())
        .map(|(_, name)| name.clone());
    let pools = member
        .handlings()
        .filter_map(|handling| Some(handling.login.as_ref()?.pool.clone()));
    let of_nodes = || member.backends.iter().filter(|backend| !backend.kind.is_ip);
    Exposure {
        is_public: scheme == Scheme::InternetFacing,
        listeners: member
            .ports
            .keys()
            .map(|&port| Traffic::Tcp(port))
            .collect(),
        resources: listed
            .chain(buckets)
            .chain(pools)
            .chain(member.certificates.clone())
            .chain(member.options.web_acl.clone().flatten())
            .collect(),
        clients,
        node_ports: of_nodes().filter_map(|backend| backend.port).collect(),
        check_ports: of_nodes()
            .filter_map(|backend| backend.health_check.port)
            .collect(),
        group: match stack {
            StackId::Shared(name) => Some(name.clone()),
            StackId::Own(_) => None,
        },
        hosts,
        ..Exposure::default()
    }
}

/// With the ids of what it names, and the certificates that would be found for it.
pub(super) fn of(
    context: Context<'_>,
    member: &Member,
    scheme: Scheme,
    mut clients: BTreeSet<Peer>,
) -> Exposure {
    clients.extend(
        firewall::named_groups(context, &member.options)
            .into_iter()
            .flatten()
            .map(Peer::Group),
    );
    let mut exposure = of_member(context.stack, member, scheme, clients);
    exposure
        .resources
        .extend(certificates::discovered_for(context, member));
    exposure
        .resources
        .extend(subnets::named(context, &member.options));
    exposure
}

/// With the scheme and the clients that it gets from the whole.
pub(super) fn within(context: Context<'_>, member: &Member, application: &Application) -> Exposure {
    let own = member
        .ports
        .keys()
        .filter_map(|port| application.listeners.get(port));
    let clients = match firewall::named_groups(context, &application.options) {
        Ok(groups) if !groups.is_empty() => groups.into_iter().map(Peer::Group).collect(),
        _ => own
            .flat_map(|listener| application.clients_of(listener))
            .collect(),
    };
    of(context, member, context.scheme(application), clients)
}

/// The guardrails that an edit would pass, and that the member is not past already.
pub(super) fn widening(
    context: Context<'_>,
    applicant: &Applicant<'_>,
    edit: &Member,
    wanted: &Exposure,
) -> Vec<Message> {
    let basis = applicant
        .accepted
        .as_ref()
        .or(is_live(context, edit).then_some(edit));
    let live = basis.zip(context.balancer()).map(|(basis, found)| {
        let clients = basis
            .ports
            .keys()
            .flat_map(|&port| firewall::admitted(context, port));
        of(context, basis, found.scheme, clients.collect())
    });
    let violations = guardrails::widening(
        context.settings,
        &edit.source.to_string(),
        wanted,
        &live.unwrap_or_default(),
    );
    violations
        .iter()
        .map(|violation| violation.in_an_ingress(false))
        .collect()
}

/// Whether AWS serves this version already, as when it is adopted.
fn is_live(context: Context<'_>, member: &Member) -> bool {
    let Some(found) = context.balancer() else {
        return false;
    };
    let has_rule = |conditions| {
        found
            .listeners
            .iter()
            .flat_map(|listener| &listener.rules)
            .any(|rule| rule.conditions.clone().canonical() == conditions)
    };
    member
        .ports
        .keys()
        .all(|&port| found.listener(port).is_some())
        && member.backends.iter().all(|backend| {
            context
                .group_of(backend)
                .is_some_and(|group| context.is_in_use(group))
        })
        && (!member.backends.is_empty() || context.record.origin.is_none())
        && member
            .routes
            .iter()
            .flat_map(|route| &route.pieces)
            .all(|piece| has_rule(piece.clone().canonical()))
}
