//! A network load balancer's IPv6 side, and the calls that take it from one [`Addressing`] to another.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::net::{IpAddr, Ipv6Addr};

use ipnet::Ipv6Net;

use super::target_groups::Planned;
use crate::base::ids::SubnetId;
use crate::base::message::listed;
use crate::cloud::action::{Action, Step};
use crate::cloud::ec2::Subnet;
use crate::cloud::elb::Address;
use crate::cloud::network::{Addressing, Change, Observed, TargetGroup};
use crate::model::balancer::{SpecField, V2Spec};
use crate::plan::balancer::adoption::WHOLE;
use crate::plan::balancer::builder::PlanBuilder;
use crate::plan::balancer::stages::Stage;
use crate::plan::balancer::subnets::{self, Move};

const SOURCE_NAT: &str = "source NAT";

/// Adds the IPv6 side to the subnets that have been `placed`.
pub(super) fn wanted(
    builder: &mut PlanBuilder<'_>,
    spec: &V2Spec,
    placed: &[(&Subnet, Address)],
    dual_stack: bool,
    found: Option<&Observed>,
) -> Addressing {
    let live = found.map(|found| &found.addressing);
    let subnets = placed
        .iter()
        .map(|(subnet, address)| (subnet.id.clone(), address.clone()));
    let mut wanted = Addressing {
        subnets: subnets.collect(),
        dual_stack,
        source_nat: false,
    };
    refuse_change_under_udp(builder, spec, dual_stack, found);
    if !dual_stack {
        return without_ipv6(wanted);
    }

    let is_on = live.is_some_and(|live| live.source_nat);
    // No UDP listener can be serving without it, so there is nothing to hold back.
    wanted.source_nat = if spec.has_udp() {
        builder.manages(SOURCE_NAT, true)
    } else {
        builder.optional((SpecField::Ipv6, SOURCE_NAT), spec.source_nat, is_on)
    };

    let placement = &builder.desired.placement;
    for (id, address) in by_subnet(builder, placed, &placement.ipv6_addresses, |&address| {
        address
    }) {
        // What AWS has chosen itself, it may not report.
        let current = live
            .filter(|live| live.dual_stack)
            .and_then(|live| live.subnets.get(id))
            .map(|live| live.ipv6);
        let difference = format!(
            "this asks for the address {address}, but the load balancer has another in {id}"
        );
        match current {
            Some(current)
                if current == Some(address)
                    || builder.keeps_difference(SpecField::Ipv6, WHOLE, &difference) => {}
            Some(Some(_)) => {
                let fix = "AWS cannot change that in place; take the subnet out in one edit, and put it back in another";
                builder.refuse(SpecField::Ipv6, format!("{difference}. {fix}"));
            }
            _ => wanted.subnets.entry(id.clone()).or_default().ipv6 = Some(address),
        }
    }
    if !wanted.source_nat {
        return without_source_nat(wanted);
    }
    for (id, prefix) in by_subnet(
        builder,
        placed,
        &placement.source_nat_prefixes,
        Ipv6Net::addr,
    ) {
        let own = &mut wanted
            .subnets
            .entry(id.clone())
            .or_default()
            .source_nat_prefix;
        let difference =
            format!("this asks for the prefix {prefix}, but the load balancer has another in {id}");
        if own.is_none_or(|live| {
            live == prefix || !builder.keeps_difference(SpecField::Ipv6, WHOLE, &difference)
        }) {
            *own = Some(prefix);
        }
    }
    wanted
}

/// Each of some addresses or prefixes, under the subnet whose range holds it.
fn by_subnet<'a, T: Copy + Display>(
    builder: &mut PlanBuilder<'_>,
    placed: &[(&'a Subnet, Address)],
    items: &[T],
    start: fn(&T) -> Ipv6Addr,
) -> BTreeMap<&'a SubnetId, T> {
    let (mut paired, subnets) = (BTreeMap::new(), placed.iter().map(|(subnet, _)| *subnet));
    for item in items {
        let holds_it = |subnet: &&Subnet| {
            subnet
                .ipv6_cidr
                .is_some_and(|range| range.contains(&IpAddr::V6(start(item))))
        };
        let problem = match subnets.clone().find(holds_it).map(|subnet| &subnet.id) {
            None => format!(
                "{item} is in none of the load balancer's subnets ({})",
                listed(subnets.clone().map(|subnet| &subnet.id))
            ),
            Some(id) if paired.contains_key(id) => format!("{item} is the second in {id}"),
            Some(id) => {
                paired.insert(id, *item);
                continue;
            }
        };
        if !builder.keeps_difference(SpecField::Ipv6, WHOLE, &problem) {
            builder.refuse(
                SpecField::Ipv6,
                format!("{problem}; give at most one in each of its subnets"),
            );
        }
    }
    paired
}

/// UDP needs IPv6 targets on a dual-stack load balancer, and IPv4 ones on any other. So neither the
/// listener nor the load balancer could go first.
fn refuse_change_under_udp(
    builder: &mut PlanBuilder<'_>,
    spec: &V2Spec,
    dual_stack: bool,
    found: Option<&Observed>,
) {
    let changing = found.filter(|found| found.addressing.dual_stack != dual_stack);
    let live = changing.into_iter().flat_map(|found| &found.listeners);
    let ports = Vec::from_iter(
        live.filter(|listener| listener.front.protocol.has_udp())
            .map(|listener| listener.port),
    );
    if !ports.is_empty() && spec.has_udp() {
        let text = format!(
            "AWS cannot change the address type while port {} has UDP; take the UDP ports out in one edit and put them back in another, or make a second Service",
            listed(ports)
        );
        builder.refuse(SpecField::AddressType, text);
    }
}

fn without_source_nat(mut addressing: Addressing) -> Addressing {
    addressing.source_nat = false;
    for address in addressing.subnets.values_mut() {
        address.source_nat_prefix = None;
    }
    addressing
}

fn without_ipv6(mut addressing: Addressing) -> Addressing {
    addressing.dual_stack = false;
    for address in addressing.subnets.values_mut() {
        address.ipv6 = None;
    }
    without_source_nat(addressing)
}

/// `addressing`, less whatever of IPv6 `limit` lacks.
fn within(addressing: Addressing, limit: &Addressing) -> Addressing {
    match limit {
        Addressing {
            dual_stack: false, ..
        } => without_ipv6(addressing),
        Addressing {
            source_nat: false, ..
        } => without_source_nat(addressing),
        _ => addressing,
    }
}

/// The calls so far, and where they leave the load balancer.
struct Way<'a> {
    found: &'a Observed,
    reached: Addressing,
}

impl Way<'_> {
    /// The call that leads on to `next`, unless it is there already.
    fn go(&mut self, next: Addressing) -> Option<Action> {
        let last = std::mem::replace(&mut self.reached, next.clone());
        let arn = self.found.arn.clone();
        let is_plain = |addressing: &Addressing| {
            Addressing {
                dual_stack: false,
                ..addressing.clone()
            } == without_ipv6(addressing.clone())
        };
        let only_the_type_differs = is_plain(&next)
            && !last.source_nat
            && without_ipv6(last.clone()) == without_ipv6(next.clone());
        let change = if only_the_type_differs {
            Change::SetDualStack(arn, next.dual_stack)
        } else {
            Change::SetSubnets(arn, next.clone())
        };
        (last != next).then_some(Action::Network(change))
    }

    fn relocate(&mut self, builder: &mut PlanBuilder<'_>, wanted: &Addressing) -> Vec<Action> {
        let (live, all) = (&self.found.addressing.subnets, &builder.context.vpc.subnets);
        // A read that lags may lack a subnet that the load balancer is in. That is no reason to leave it.
        let is_known = |id: &&SubnetId| all.iter().any(|subnet| subnet.id == **id);
        let is_moving = wanted.subnets.keys().ne(live.keys().filter(is_known));
        if !is_moving {
            return Vec::new();
        }
        let attached = Vec::from_iter(live.keys());
        let chosen = Vec::from_iter(
            all.iter()
                .filter(|subnet| wanted.subnets.contains_key(&subnet.id)),
        );
        let allocation = |addresses: &BTreeMap<SubnetId, Address>, id: &SubnetId| {
            addresses.get(id)?.allocation.clone()
        };
        let same_address = |old: &SubnetId, new: &SubnetId| {
            allocation(live, old).is_some_and(|own| Some(own) == allocation(&wanted.subnets, new))
        };

        let mut calls = Vec::new();
        for step in subnets::moves(builder, &attached, &chosen, same_address) {
            let mut next = self.reached.clone();
            match step {
                Move::Join(ids) => next.subnets.extend(
                    wanted
                        .subnets
                        .clone()
                        .into_iter()
                        .filter(|(id, _)| ids.contains(&id)),
                ),
                Move::Leave(ids) => next.subnets.retain(|id, _| !ids.contains(&id)),
            }
            calls.extend(self.go(within(next, &self.reached)));
        }
        calls
    }
}

/// `serving` are the target groups that its listeners lead to now, and `groups` those that are planned.
///
/// IPv6 goes before a subnet without it joins, and comes after such a subnet has left. But it is there
/// for as long as any listener leads to an IPv6 target group.
pub(super) fn change(
    builder: &mut PlanBuilder<'_>,
    found: &Observed,
    wanted: &Addressing,
    serving: &[&TargetGroup],
    groups: &[Planned],
) {
    let live = &found.addressing;
    let had_ipv6_targets = serving
        .iter()
        .any(|group| group.kind.is_v6 && !group.balancers.is_empty());
    let has_ipv6_targets = groups
        .iter()
        .any(|group| group.spec.kind.is_v6 && group.has_listener());
    let mut way = Way {
        found,
        reached: live.clone(),
    };

    if !had_ipv6_targets {
        let call = way.go(within(live.clone(), wanted));
        builder.push(Stage::Attach, Step::Chain(Vec::from_iter(call)));
    }
    let mut calls = way.relocate(builder, wanted);

    let mut last = wanted.clone();
    last.subnets = way.reached.subnets.clone();
    last.subnets.extend(wanted.subnets.clone());
    let last = within(last, wanted);
    let gains = (wanted.dual_stack && !live.dual_stack) || (wanted.source_nat && !live.source_nat);
    if has_ipv6_targets && gains {
        calls.extend(way.go(last));
        return builder.push(Stage::Attach, Step::Chain(calls));
    }
    builder.push(Stage::Tidy, Step::Chain(calls));
    // If not, a listener is waiting for its IPv4 target group, and will have the plan made again.
    if wanted.dual_stack || !has_ipv6_targets {
        builder.push(Stage::Last, Step::Chain(Vec::from_iter(way.go(last))));
    }
}
