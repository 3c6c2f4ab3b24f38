//! The subnets of the load balancer.

use std::collections::{BTreeMap, BTreeSet};

use super::context::Context;
use crate::base::ids::SubnetId;
use crate::base::message::{Findings, Message, listed};
use crate::cloud::ec2::Subnet;
use crate::cloud::elb::Scheme;
use crate::model::application::{Application, Options, Subnets};
use crate::model::balancer::Reference;
use crate::model::convention::Convention;
use crate::plan::balancer::subnets::Wish;

/// Subnets that are chosen by their tags give one for each zone.
fn references(context: Context<'_>, options: &Options) -> Option<Vec<Reference>> {
    Some(match options.subnets.as_ref()? {
        Subnets::Named(references) => references.clone(),
        Subnets::Tagged(tags) => {
            let is_meant = |subnet: &&Subnet| {
                tags.iter().all(|(key, values)| {
                    subnet
                        .tags
                        .get(key)
                        .is_some_and(|value| values.is_empty() || values.contains(value))
                })
            };
            let mut matching = Vec::from_iter(context.vpc.subnets.iter().filter(is_meant));
            matching.sort_by_key(|subnet| {
                (
                    context
                        .balancer()
                        .is_none_or(|found| !found.subnets.contains(&subnet.id)),
                    &subnet.id,
                )
            });
            let by_zone = BTreeMap::from_iter(
                matching
                    .into_iter()
                    .rev()
                    .map(|subnet| (&subnet.zone, Reference::Id(subnet.id.clone()))),
            );
            by_zone.into_values().collect()
        }
    })
}

fn wish<'a>(context: Context<'a>, scheme: Scheme, options: &Options, field: &'a str) -> Wish<'a> {
    let behaviour = Convention::Controller.behaviour();
    Wish {
        settings: context.settings,
        vpc: context.vpc,
        behaviour,
        scheme,
        needs_ipv6: options.is_dual_stack(),
        field,
        findings: Findings::default(),
    }
}

/// The ids of those that a member names.
pub(super) fn named(context: Context<'_>, options: &Options) -> Vec<String> {
    let attached = Vec::from_iter(
        context
            .balancer()
            .into_iter()
            .flat_map(|found| &found.subnets),
    );
    let named = references(context, options).filter(|named| !named.is_empty());
    let chosen =
        named.map(|named| wish(context, Scheme::Internal, options, "").choose(&named, &attached));
    chosen
        .into_iter()
        .flatten()
        .map(|subnet| subnet.id.to_string())
        .collect()
}

/// With any warnings.
pub(super) fn choose(
    context: Context<'_>,
    application: &Application,
    field: &str,
) -> Result<(BTreeSet<SubnetId>, Vec<Message>), Vec<Message>> {
    let options = &application.options;
    let attached = Vec::from_iter(
        context
            .balancer()
            .into_iter()
            .flat_map(|found| &found.subnets),
    );
    let mut wish = wish(context, context.scheme(application), options, field);
    let chosen = match references(context, options) {
        Some(named) if named.is_empty() => Vec::new(),
        named => wish.choose(&named.unwrap_or_default(), &attached),
    };
    let without_ipv6 = Vec::from_iter(
        chosen
            .iter()
            .filter(|subnet| options.is_dual_stack() && !subnet.has_ipv6)
            .map(|subnet| &subnet.id),
    );
    if !without_ipv6.is_empty() {
        wish.findings.error(
            field,
            format!(
                "a dual-stack load balancer needs IPv6 in {}; add it, or name other subnets",
                listed(without_ipv6)
            ),
        );
    } else if chosen.len() < 2 && !wish.findings.0.iter().any(Message::is_error) {
        wish.findings.error(field, format!("an Application Load Balancer needs subnets in two zones, and there are {}; tag or name more", chosen.len()));
    }
    wish.findings
        .conclude(chosen.iter().map(|subnet| subnet.id.clone()).collect())
}
