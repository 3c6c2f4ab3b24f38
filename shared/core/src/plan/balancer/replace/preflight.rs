//! What must be settled before a second load balancer is built beside the first.

use super::losses;
use super::pair::{Pair, Side};
use crate::base::message::{Message, listed};
use crate::cloud::elb::{Address, Kind, Scheme};
use crate::cloud::observed::Found;
use crate::model::balancer::{LoadBalancer, SpecField};
use crate::model::desired::DesiredState;
use crate::model::names::Naming;
use crate::plan::balancer::Context;

/// A spec that names no scheme keeps that of its load balancer. This says which one's.
pub(super) fn with_scheme(
    mut desired: DesiredState,
    pair: &Pair,
    context: Context<'_>,
) -> DesiredState {
    let DesiredState::Ensure {
        latest: Ok((spec, _)),
        ..
    } = &mut desired
    else {
        return desired;
    };
    if !spec.keeps_scheme {
        return desired;
    }
    let scheme = |side: &Side| {
        let follows = side.memory.naming.follows(spec.convention);
        follows.then_some(side.found.as_ref()?.scheme)
    };
    let names_none = |side: &Side| side.accepted(context).map(|spec| spec.keeps_scheme);
    let retired = pair
        .other
        .as_ref()
        .filter(|(_, progress)| progress.has_clients());
    let old = retired.and_then(|(old, _)| Some((scheme(old)?, names_none(old))));
    let kept = match (scheme(&pair.published), old) {
        // The edit that named one has been undone.
        (_, Some((old, Some(true)))) if names_none(&pair.published) != Some(true) => Some(old),
        // With nothing to go by, the closed one is the safer.
        (Some(_), Some((Scheme::Internal, None))) => Some(Scheme::Internal),
        (published, _) => published,
    };
    (spec.scheme, spec.keeps_scheme) = (kept.unwrap_or(spec.scheme), false);
    desired
}

/// The other controller's names, unless the old load balancer has them. The two classes have
/// separate names in AWS.
pub(super) fn naming_beside(spec: &LoadBalancer, old: &Side) -> Naming {
    let [first, second] = Naming::both(spec.convention);
    let is_taken = old.memory.naming == first && old.kind == spec.class.kind();
    if is_taken { second } else { first }
}

/// Why the two cannot exist side by side, and the errors that only a live load balancer may have.
pub(super) fn conflicts(
    spec: &LoadBalancer,
    old: &Side,
    new: &Side,
    context: Context<'_>,
) -> Vec<Message> {
    let mut errors = spec.tolerated_errors.clone();
    if !new.exists() {
        errors.extend(losses::of(spec, old, context));
    }
    let found = old.observed().and_then(Found::v2);
    let Some(found) = found.filter(|_| !new.exists() && new.kind == Kind::Network) else {
        return errors;
    };
    let texts = |address: &Address| {
        [
            address.allocation.clone(),
            address.private.map(|own| own.to_string()),
            address.ipv6.map(|own| own.to_string()),
            address.source_nat_prefix.map(|own| own.to_string()),
        ]
    };
    let live: Vec<_> = found
        .addressing
        .subnets
        .values()
        .flat_map(texts)
        .flatten()
        .collect();
    let placement = &spec.placement;
    let wanted = (placement.addresses.iter().flat_map(texts).flatten())
        .chain(placement.ipv6_addresses.iter().map(ToString::to_string))
        .chain(
            placement
                .source_nat_prefixes
                .iter()
                .map(ToString::to_string),
        );
    let taken: Vec<_> = wanted.filter(|address| live.contains(address)).collect();
    if !taken.is_empty() {
        let field = spec.field(SpecField::Subnets);
        let text = format!(
            "the old and the new load balancer would both need {}, and an address can be on only one; name other addresses for the new one, or replace it twice, first with others and then with these",
            listed(taken)
        );
        errors.push(Message::error(field, text));
    }
    if context.ownership.names(new.memory.naming).balancer(spec) == found.name {
        let text = format!(
            "the old and the new load balancer would both be called {}; give the name annotation another value",
            found.name
        );
        errors.push(Message::error("", text));
    }
    errors
}
