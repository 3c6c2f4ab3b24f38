//! Two load balancers of one Service have the same node ports, and the same pods.
//!
//! One without a security group admits whomever the nodes do. So a node rule for the other's clients
//! would let those in through both.

use std::collections::BTreeSet;

use super::pair::Side;
use crate::base::message::{Message, listed};
use crate::cloud::rules::{Peer, Rule};
use crate::model::balancer::{Class, GroupUse};
use crate::model::desired::DesiredState;
use crate::model::node_ingress::Purpose;
use crate::model::pods::PodGroups;
use crate::plan::balancer::{Context, Plan};

/// Why `edit` cannot be carried out while `other` serves on by its `own` plan.
pub(super) fn objection(
    edit: &Plan,
    other: &Side,
    own: &Plan,
    context: Context<'_>,
) -> Option<Message> {
    let exposure = own
        .status
        .exposure
        .as_ref()
        .filter(|_| !other.has_groups())?;
    let (edited, has_pods) = (&edit.memory.settled, own.memory.settled.pods.is_some());
    let has_its_port = |(rule, _): &&(Rule, Purpose)| {
        let ports = rule.traffic.as_range();
        ports.is_some_and(|(_, port, _)| exposure.node_ports.contains(&port))
    };
    let for_nodes = edited
        .node_ingress
        .iter()
        .flat_map(|ingress| &ingress.needs)
        .filter(has_its_port);
    // Which ports the pods have is not known here, so any may be the same.
    let for_pods = edited
        .pods
        .as_ref()
        .filter(|_| has_pods)
        .map(PodGroups::stand_in);
    let lets_strangers_in = |(rule, purpose): &&(Rule, Purpose)| {
        let is_new = context.all_ingress().all(|(live, _)| live != rule);
        let is_for_clients = *purpose == Purpose::Client && rule.source_group().is_none();
        is_for_clients && is_new && !exposure.admits(&rule.peer)
    };
    let needs = for_nodes.chain(for_pods.iter().flat_map(|ingress| &ingress.needs));
    let strangers: BTreeSet<&Peer> = needs
        .filter(lets_strangers_in)
        .map(|(rule, _)| &rule.peer)
        .collect();
    let text = format!(
        "this would let {} in through {} too, which has no security group; keep the source \
         ranges within its own until it has been removed",
        listed(&strangers),
        other.hostname()?,
    );
    (!strangers.is_empty()).then(|| Message::error("", text))
}

/// The same wish with a security group, if it has none only because nothing has needed one.
pub(super) fn with_group(desired: &DesiredState) -> Option<DesiredState> {
    let mut desired = desired.clone();
    let DesiredState::Ensure {
        latest: Ok((spec, _)),
        ..
    } = &mut desired
    else {
        return None;
    };
    match &mut spec.class {
        Class::Network(spec) if spec.security_groups == GroupUse::Unneeded => {
            spec.security_groups = GroupUse::Wanted
        }
        Class::Network(_) | Class::Classic(_) => return None,
    }
    Some(desired)
}
