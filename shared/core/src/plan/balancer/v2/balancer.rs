//! The load balancer itself: its subnets, security groups, address type and attributes.

use std::collections::BTreeSet;

use super::attributes::Scope;
use super::{addressing, attributes, placement};
use crate::base::ids::{Arn, GroupId};
use crate::base::message::{Message, listed};
use crate::base::{Millis, SECOND};
use crate::cloud::action::{Action, Resource};
use crate::cloud::ec2::Subnet;
use crate::cloud::elb::Scheme;
use crate::cloud::network::{Addressing, Attributes, Change, Observed};
use crate::model::balancer::{GroupUse, SpecField, V2Spec};
use crate::model::managed::CAPACITY;
use crate::model::names::Part;
use crate::plan::balancer::adoption::WHOLE;
use crate::plan::balancer::builder::PlanBuilder;
use crate::plan::balancer::{Stage, security_groups};

const PROVISIONING_POLL: Millis = 30 * SECOND;

/// A load balancer as it will be.
pub(super) struct Balancer<'a> {
    pub arn: Arn,
    pub subnets: Vec<&'a Subnet>,
    /// With those that it is leaving.
    pub old_and_new_subnets: Vec<&'a Subnet>,
    /// Its security groups, the main one first.
    pub groups: Vec<GroupId>,
    /// The one of them that load balancers share.
    pub shared_group: Option<GroupId>,
    pub addressing: Addressing,
    pub attributes: Attributes,
}

pub(super) fn plan<'a>(
    builder: &mut PlanBuilder<'a>,
    spec: &V2Spec,
    found: Option<&'a Observed>,
) -> Balancer<'a> {
    let placed = placement::plan(builder, found);
    let subnets: Vec<_> = placed.iter().map(|(subnet, _)| *subnet).collect();
    let mut groups = groups(builder, spec, found);
    let attached = found.map(|found| found.groups.as_slice());
    let shared_group = groups
        .first()
        .and_then(|_| security_groups::backend(builder, attached));
    groups.extend(shared_group.clone().filter(|group| !groups.contains(group)));
    security_groups::retire(builder, &groups);

    let is_attached = |subnet: &&Subnet| {
        found.is_some_and(|found| found.addressing.subnets.contains_key(&subnet.id))
    };
    let old_subnets = builder.context.vpc.subnets.iter().filter(is_attached);
    let live = found.map(|found| &found.attributes);
    let dual_stack = dual_stack(builder, spec, found, &subnets, &groups);
    let mut balancer = Balancer {
        arn: found.map_or_else(|| Arn::pending(&builder.name), |found| found.arn.clone()),
        addressing: addressing::wanted(builder, spec, &placed, dual_stack, found),
        old_and_new_subnets: old_subnets.chain(subnets.clone()).collect(),
        attributes: live.cloned().unwrap_or_default(),
        subnets,
        groups,
        shared_group,
    };
    if let Some(found) = found {
        check_and_retag(builder, found);
    } else {
        let create = Change::Create {
            name: builder.name.clone(),
            scheme: builder.desired.scheme,
            addressing: balancer.addressing.clone(),
            groups: balancer.groups.clone(),

            tags: builder.tags(Part::Balancer),
        };
        builder.push(Stage::Balancer, Action::Network(create));
    }
    set_groups(builder, spec, &balancer, found);
    reserve_capacity(builder, spec, &balancer.arn, found);

    let (standard, extra) = (&spec.attributes, &spec.extra_attributes);
    let current = &balancer.attributes;
    let changes = attributes::changes(builder, Scope::Balancer, standard, extra, current, live);
    if !changes.is_empty() {
        balancer.attributes.extend(changes.clone());
        let change = Change::SetAttributes(balancer.arn.clone(), changes);
        builder.push(Stage::Last, Action::Network(change));
    }
    balancer
}

fn check_and_retag(builder: &mut PlanBuilder<'_>, found: &Observed) {
    let (name, arn) = (&found.name, &found.arn);
    if let Some(reason) = &found.failure {
        let text =
            format!("AWS could not provision {name}: {reason}; delete it, and elbow makes another");
        builder.findings.error("", text);
    }
    builder.retag(Resource::Network(arn.clone()), &found.tags);
}

/// Only this call can exempt PrivateLink, so a new load balancer may need it too.
fn set_groups(
    builder: &mut PlanBuilder<'_>,
    spec: &V2Spec,
    wanted: &Balancer<'_>,
    found: Option<&Observed>,
) {
    if wanted.groups.is_empty() {
        return;
    }
    let is_exempt = found.is_some_and(|found| found.exempts_private_link);
    let setting = (SpecField::PrivateLink, "PrivateLink's exemption");
    let exempts_private_link = builder.optional(setting, spec.exempts_private_link, is_exempt);
    let attached = found.map_or(&wanted.groups, |found| &found.groups);
    if BTreeSet::from_iter(attached) != BTreeSet::from_iter(&wanted.groups)
        || exempts_private_link != is_exempt
    {
        let change = Change::SetGroups {
            balancer: wanted.arn.clone(),
            groups: wanted.groups.clone(),
            exempts_private_link,
        };
        builder.push(Stage::Attach, Action::Network(change));
    }
}

/// AWS takes a reservation only once the load balancer is active.
fn reserve_capacity(
    builder: &mut PlanBuilder<'_>,
    spec: &V2Spec,
    arn: &Arn,
    found: Option<&Observed>,
) {
    let live = found.map_or(0, |found| found.capacity);
    let units = builder.optional((SpecField::Capacity, CAPACITY), spec.capacity, live);
    if units == live {
        return;
    }
    if found.is_none_or(|found| found.state == "provisioning") {
        let text =
            format!("{units} capacity units will be reserved once the load balancer is active");
        builder.findings.0.push(Message::info(text));
        builder
            .plan
            .look_again(Some(builder.context.now + PROVISIONING_POLL));
    } else {
        builder.push(
            Stage::Last,
            Action::Network(Change::SetCapacity(arn.clone(), units)),
        );
    }
}

fn groups(builder: &mut PlanBuilder<'_>, spec: &V2Spec, found: Option<&Observed>) -> Vec<GroupId> {
    let has_groups = found.map(|found| !found.groups.is_empty());
    if has_groups == Some(true) && spec.security_groups == GroupUse::Forbidden {
        let text = "disable-nlb-sg is true, but the load balancer has security groups and AWS cannot \
                    take them all away; remove it, or add the annotation elbow/replace: \"true\"";
        builder.refuse(SpecField::Groups, text);
    }
    if has_groups.unwrap_or(spec.security_groups == GroupUse::Wanted) {
        let open = spec
            .listeners
            .iter()
            .flat_map(|listener| listener.front.protocol.traffic(listener.port));
        return security_groups::plan(builder, &Vec::from_iter(open));
    }
    let finding = "has no security group, so clients can go round it to its targets";
    let is_pinned =
        builder.desired.name.is_some() || !builder.desired.placement.addresses.is_empty();
    let outcome = if is_pinned {
        "builds one that has a group, if you also give that its own name or fixed addresses"
    } else {
        "builds one that has a group, with a new hostname"
    };
    let warning = builder.behaviour.advice.if_groupless;
    match (found, spec.security_groups, warning) {
        (None, _, Some(warning)) => builder.warn(SpecField::Groups, warning),
        (Some(_), GroupUse::Wanted, _) => builder.keeps_old_access(finding, outcome),
        (Some(_), GroupUse::Unneeded, _) => {
            let outcome =
                format!("{outcome}; but first deploy the stack with NlbSecurityGroups=true");
            builder.keeps_old_access(finding, &outcome);
        }
        (None, _, None) | (Some(_), GroupUse::Forbidden, _) => {}
    }
    // A Service's own choice of groups is a restriction, which has been reported as one.
    let firewall = &builder.desired.firewall;
    let given = firewall
        .given
        .iter()
        .filter(|_| firewall.control_plane.is_some());
    let unattached = Vec::from_iter(given.chain(&firewall.extra));
    if !unattached.is_empty() {
        let groups = listed(unattached);
        let text = format!(
            "{groups} will not be attached: this network load balancer was made without security \
             groups, and AWS cannot add any"
        );
        builder.warn(SpecField::Groups, text);
    }
    Vec::new()
}

fn dual_stack(
    builder: &mut PlanBuilder<'_>,
    spec: &V2Spec,
    found: Option<&Observed>,
    subnets: &[&Subnet],
    groups: &[GroupId],
) -> bool {
    let (desired, live) = (
        builder.desired,
        found.map(|found| found.addressing.dual_stack),
    );
    if let Some(live) = live.filter(|&live| live != spec.dual_stack) {
        let stays_ipv4 =
            !live && builder.behaviour.keeps_address_type && desired.scheme == Scheme::Internal;
        let kind = if live { "dual-stack" } else { "IPv4 only" };
        let difference = format!("the load balancer is {kind}, which is not what this asks for");
        if stays_ipv4 || builder.keeps_difference(SpecField::AddressType, WHOLE, &difference) {
            return live;
        }
    }
    if !spec.dual_stack {
        return false;
    }
    let lacking = subnets.iter().filter(|subnet| !subnet.has_ipv6);
    let lacking = Vec::from_iter(lacking.map(|subnet| &subnet.id));
    if !lacking.is_empty() {
        let lacking = listed(lacking);
        let text =
            format!("dualstack needs an IPv6 range in {lacking}; add one, or name other subnets");
        builder.refuse(SpecField::AddressType, text);
    }
    if !groups.is_empty() || !desired.firewall.is_restricted(true) {
        return true;
    }
    // IPv6 clients reach the targets from the load balancer's own addresses, as health checks do.
    let problem = "source ranges cannot keep IPv6 clients out of a network load balancer that has \
                   no security group";
    if builder.behaviour.is_essential {
        let fix = "`elbow apply --replace` builds a dual-stack one that has a group";
        builder.warn(SpecField::Clients, format!("{problem}; {fix}"));
        return live == Some(true);
    }
    let fix = "use ipv4, or the annotation elbow/replace: \"true\" for a new load balancer, which gets one";
    let text = format!("{problem}; {fix}");
    if live == Some(true) {
        builder.warn(SpecField::AddressType, text);
    } else {
        builder.refuse(SpecField::AddressType, text);
    }
    true
}
