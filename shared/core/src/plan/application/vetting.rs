//! Holds each edit against AWS and the guardrails, before anything is written for it.

use std::collections::BTreeMap;
use std::collections::BTreeSet;

use super::applicant::Applicant;
use super::context::{Context, lent_name};
use super::roll::{Lineup, Roll};
use super::{balancer, certificates, exposure, firewall, subnets};
use crate::base::message::{Findings, Message, quoted};
use crate::base::tags::INGRESS_STACK;
use crate::cloud::elb::Scheme;
use crate::input::ingress::annotations::{GROUP_NAME, PREFIX};
use crate::input::node::Eligibility;
use crate::model::application::{Application, Aspect, Member, StackId};
use crate::plan::balancer::Consent;

const MOVING: &str =
    "make a second Ingress as you want it, and delete this one once DNS leads to that";

/// Refuses the edits that cannot be made, and gives the load balancer that the others lead to.
pub(super) fn admit(context: Context<'_>, roll: &mut Roll<'_>) -> Lineup {
    for applicant in &mut roll.applicants {
        if applicant.is_turning_away(context) {
            applicant.refuse([]);
        }
        while let Some(errors) = applicant
            .latest
            .as_ref()
            .map(|latest| alone(context, applicant, latest))
            .filter(|errors| !errors.is_empty())
        {
            applicant.refuse(errors);
        }
    }
    loop {
        let lineup = roll.lineup(context, |_, _| true);
        let mut refusals = Vec::new();
        for one in roll
            .members()
            .filter(|one| one.latest.is_some() && !lineup.has_latest_of(one))
        {
            refusals.extend(
                lineup
                    .messages
                    .get(&one.source)
                    .into_iter()
                    .flatten()
                    .filter(|message| message.is_error())
                    .map(|error| (one.source.clone(), error.clone())),
            );
        }
        let edits = Vec::from_iter(
            roll.members()
                .filter(|one| lineup.has_latest_of(one))
                .filter_map(|one| Some((one, one.edit()?))),
        );
        let misfit = edits.into_iter().rev().find_map(|(one, edit)| {
            Some((
                one.source.clone(),
                together(context, one, edit, &lineup.application)?,
            ))
        });
        // Those that it has kept out may fit without it.
        match misfit {
            Some((source, error)) => roll.refuse(&source, error),
            None => {
                let mut errors = BTreeMap::<_, Vec<_>>::new();
                refusals
                    .into_iter()
                    .for_each(|(source, error)| errors.entry(source).or_default().push(error));
                let mut has_fallback = false;
                for applicant in roll.applicants.iter_mut().filter(|one| one.is_member()) {
                    if let Some(errors) = errors.remove(&applicant.source) {
                        applicant.refuse(errors);
                        has_fallback |= applicant.latest.is_some();
                    }
                }
                if !has_fallback {
                    return lineup;
                }
            }
        }
    }
}

fn alone(context: Context<'_>, applicant: &Applicant<'_>, latest: &Member) -> Vec<Message> {
    let mut findings = Findings::default();
    if let Ok(asked) = applicant.entry.ingress.stack()
        && asked != *context.stack
        && !applicant.is_refused
    {
        let name = |stack: &StackId| match stack {
            StackId::Shared(name) => format!("the group {name}"),
            StackId::Own(_) => "a load balancer of its own".into(),
        };
        let text = format!(
            "to move from {} to {} would change its DNS name; undo that, {MOVING}",
            name(context.stack),
            name(&asked)
        );
        findings.error(
            format!("metadata.annotations[{PREFIX}{}]", GROUP_NAME.name),
            text,
        );
    }
    // A fallback asks for no target group, certificate or security group that the Ingress does not have already.
    let is_fallback = applicant.is_refused;
    for group in latest.lent_groups().filter(|_| !is_fallback) {
        findings.0.extend(
            objection_to_lent(context, latest, group)
                .map(|text| Message::error(latest.field(Aspect::Routes), text)),
        );
    }
    if applicant.edit().is_none() {
        return findings.0;
    }
    let live = context.live_scheme();
    if let Some((live, asked)) = live
        .zip(latest.options.scheme)
        .filter(|(live, asked)| live != asked)
    {
        let text = format!(
            "the load balancer is {live}, and AWS cannot make it {asked}; undo that, and in another group {MOVING}"
        );
        findings.error(latest.field(Aspect::Scheme), text);
    }
    findings.0.extend(mixed_selectors(latest));
    if !is_fallback {
        findings.0.extend(certificates::objections(context, latest));
        findings.0.extend(
            firewall::named_groups(context, &latest.options)
                .err()
                .map(|text| Message::error(latest.field(Aspect::SecurityGroups), text)),
        );
    }
    for backend in latest.backends.iter().filter(|backend| {
        context.group_of(backend).is_none() && context.name_for_new(backend).is_none()
    }) {
        let name = context.stack.target_group_name(context.cluster(), backend);
        findings.error("", format!("a target group named {name} exists, and is not one that this Ingress can use; delete it"));
    }
    let scheme = live.or(latest.options.scheme).unwrap_or(Scheme::Internal);
    let asked = exposure::of(
        context,
        latest,
        scheme,
        latest.clients.clone().unwrap_or_default(),
    );
    findings
        .0
        .extend(exposure::widening(context, applicant, latest, &asked));
    findings.0
}

/// What is wrong with an edit only beside the other members.
fn together(
    context: Context<'_>,
    applicant: &Applicant<'_>,
    edit: &Member,
    application: &Application,
) -> Option<Message> {
    let whole = exposure::within(context, edit, application);
    let has_part = |own: bool| own || context.balancer().is_none();
    let error = |aspect, text| Message::error(edit.field(aspect), text);
    let subnets = || {
        let asks = has_part(edit.options.subnets.is_some() || edit.options.address_type.is_some());
        asks.then(|| {
            subnets::choose(context, application, edit.field(Aspect::Subnets))
                .err()?
                .into_iter()
                .next()
        })?
    };
    let name =
        || balancer::name_conflict(context, application).map(|text| error(Aspect::Name, text));
    let has_more_rules = applicant
        .accepted
        .as_ref()
        .is_none_or(|old| (&old.clients, &old.ports) != (&edit.clients, &edit.ports));
    let room = || {
        firewall::lack_of_room(context, application)
            .filter(|_| has_more_rules)
            .map(|text| error(Aspect::Clients, text))
    };
    let certificates = || {
        certificates::lack_of_room(context, application)
            .filter(|_| certificates::are_new(applicant, edit))
            .map(|text| error(Aspect::Certificates, text))
    };
    exposure::widening(context, applicant, edit, &whole)
        .pop()
        .or_else(certificates)
        .or_else(subnets)
        .or_else(name)
        .or_else(room)
        .or_else(|| too_many_targets(context, applicant, edit, application))
}

fn objection_to_lent(context: Context<'_>, member: &Member, given: &str) -> Option<String> {
    let name = lent_name(given);
    let Some(group) = context
        .named_group(name)
        .filter(|group| given == name || given == group.arn.as_str())
    else {
        return Some(format!(
            "the stack's account and region have no target group {}; make it, or correct this",
            quoted(given)
        ));
    };
    if let Some(consent) =
        Consent::lacking(&context.settings.cluster, group, &member.source.namespace)
    {
        let namespace = &member.source.namespace;
        return Some(format!(
            "the target group {name} does not let the namespace {namespace} use it; its owner can allow that with: {}",
            consent.command()
        ));
    }
    let is_taken = group.tags.contains_key(INGRESS_STACK)
        || (!group.balancers.is_empty() && !context.is_in_use(group));
    is_taken.then(|| format!("the target group {name} belongs to another load balancer or Ingress, and AWS lets only one use it; name another"))
}

pub(super) fn mixed_selectors(member: &Member) -> Option<Message> {
    let selectors = BTreeSet::from_iter(
        member
            .backends
            .iter()
            .filter(|backend| !backend.kind.is_ip)
            .map(|backend| &backend.selector),
    );
    let text = "its Services have different target-node-labels, and one Ingress has one set of nodes; split it into several Ingresses of one group";
    (selectors.len() > 1).then(|| Message::error(member.field(Aspect::Routes), text))
}

/// Pods are not known here, and are held to the quota when AWS is asked to register them.
fn too_many_targets(
    context: Context<'_>,
    applicant: &Applicant<'_>,
    edit: &Member,
    application: &Application,
) -> Option<Message> {
    let is_new = |backend: &&_| {
        applicant
            .accepted
            .iter()
            .all(|old| !old.backends.contains(backend))
            && context
                .group_of(backend)
                .is_none_or(|group| !context.is_in_use(group))
    };
    edit.backends
        .iter()
        .filter(|backend| !backend.kind.is_ip)
        .find(is_new)?;
    let of_nodes = application
        .backends
        .iter()
        .filter(|backend| !backend.kind.is_ip);
    let nodes = &context.nodes.known.nodes;
    let count: usize = of_nodes
        .map(|backend| {
            nodes
                .iter()
                .filter(|node| node.eligibility(&backend.selector) == Eligibility::Yes)
                .count()
        })
        .sum();
    let quota = context.settings.quotas.application.targets;
    let text = format!(
        "the load balancer would have {count} targets, with each node once for each target group, and its quota is {quota}; set target-type to ip, or use another group"
    );
    (count > quota).then(|| Message::error(edit.field(Aspect::Routes), text))
}
