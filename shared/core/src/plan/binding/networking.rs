//! Which of a binding's sources may be let in to its targets.

use std::collections::BTreeSet;

use ipnet::IpNet;

use super::Context;
use crate::base::guardrails::Guardrails;
use crate::base::message::Findings;
use crate::base::message::Message;
use crate::base::settings::Settings;
use crate::cloud::rules::{Peer, Rule};
use crate::model::binding::Opening;

const RANGE_FIX: &str =
    "name the load balancer's security group, or have the range added to that parameter";

/// Those that are allowed, and the guardrails that some are past. A source that is not allowed keeps the rules
/// that elbow has written for it, and gets no more.
pub(super) fn allowed(
    context: Context<'_>,
    asked: &[(String, Opening)],
    findings: &mut Findings,
) -> (BTreeSet<Opening>, Vec<String>) {
    let (mut openings, mut out_of_bounds) = (BTreeSet::new(), BTreeSet::new());
    for (field, opening) in asked {
        let Some((reason, fix)) = objection(context, &opening.source) else {
            openings.insert(opening.clone());
            continue;
        };

        let live = Vec::from_iter(live_part(context, opening));
        if live.is_empty() {
            findings.error(field, format!("{reason}, so it gets no rule; {fix}"));
        } else {
            findings.warn(
                field,
                format!("out of bounds: {reason}. Its rules stay, and it gets no more; {fix}"),
            );
            out_of_bounds.insert(reason);
            openings.extend(live);
        }
    }

    // A source comes up once for each of its ports.
    findings.0.dedup();

    if !context.settings.node_rules && !openings.is_empty() {
        findings.warn(
            "spec.networking",
            "gives no rule, because the stack's DisableSecurityGroupIngress is true",
        );
        openings.clear();
    }
    (openings, Vec::from_iter(out_of_bounds))
}

fn objection(context: Context<'_>, source: &Peer) -> Option<(String, &'static str)> {
    let (guardrails, vpc) = (&context.settings.guardrails, &context.settings.vpc);
    match source {
        Peer::Cidr(range) => {
            let is_inside = context.vpc.ranges().any(|own| own.contains(range));
            (!is_inside && !is_listed(guardrails, range)).then(|| {
                (
                    format!(
                        "{range} is neither inside {vpc} nor in the stack's AllowedSourceRanges"
                    ),
                    RANGE_FIX,
                )
            })
        }
        Peer::Group(id) if !context.vpc.groups.contains_key(id) => Some((
            format!("{vpc} has no security group {id}"),
            "name the load balancer's",
        )),
        Peer::Group(_) | Peer::PrefixList(_) => unlisted_resource(guardrails, source),
    }
}

fn is_listed(guardrails: &Guardrails, range: &IpNet) -> bool {
    guardrails.source_ranges.is_some() && guardrails.allow_range(range)
}

fn unlisted_resource(guardrails: &Guardrails, source: &Peer) -> Option<(String, &'static str)> {
    let is_unlisted = guardrails
        .resources
        .as_ref()
        .is_some_and(|allowed| !allowed.cover(&source.to_string()));
    is_unlisted.then(|| {
        (
            format!("{source} is not in the stack's AllowedResources"),
            "have it added there",
        )
    })
}

/// A VPC has at most a /16 in one range, or a /44 of IPv6. So a wider one is known to reach outside it.
pub(super) fn offline(settings: &Settings, field: &str, source: &Peer) -> Option<Message> {
    let (reason, fix) = match source {
        Peer::Cidr(range)
            if range.prefix_len() < if source.is_v6() { 44 } else { 16 }
                && !is_listed(&settings.guardrails, range) =>
        {
            (
                format!("{range} is neither inside a VPC nor in the stack's AllowedSourceRanges"),
                RANGE_FIX,
            )
        }
        Peer::Cidr(_) => return None,
        Peer::Group(_) | Peer::PrefixList(_) => unlisted_resource(&settings.guardrails, source)?,
    };
    Some(Message::error(
        field,
        format!("{reason}, so it gets no rule; {fix}"),
    ))
}

/// One opening for each rule that elbow has written for this one.
fn live_part<'a>(context: Context<'a>, opening: &'a Opening) -> impl Iterator<Item = Opening> + 'a {
    let (ingress, rules) = (
        context.blank_ingress(),
        context.vpc.groups.values().flat_map(|group| &group.ingress),
    );
    let own = rules.filter(move |(rule, text)| ingress.is_described_in(rule, text));
    own.filter_map(|(rule, _): (&Rule, _)| {
        let (_, port, _) = rule.traffic.as_range()?;
        opening
            .needs(port, None)
            .any(|(need, _)| need == *rule)
            .then(|| Opening {
                port: Some(port),
                ..opening.clone()
            })
    })
}
