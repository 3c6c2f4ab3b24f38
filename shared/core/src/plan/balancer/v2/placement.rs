//! A network load balancer's subnets, and its fixed IPv4 addresses in them.

use std::net::IpAddr;

use crate::base::ids::SubnetId;
use crate::base::message::listed;

use crate::cloud::ec2::Subnet;
use crate::cloud::elb::Address;
use crate::cloud::network::Observed;
use crate::model::balancer::SpecField;
use crate::plan::balancer::adoption::WHOLE;
use crate::plan::balancer::builder::PlanBuilder;

use crate::plan::balancer::subnets;

/// Returns each subnet that the load balancer will be in, with its address there.
pub(super) fn plan<'a>(
    builder: &mut PlanBuilder<'a>,
    found: Option<&'a Observed>,
) -> Vec<(&'a Subnet, Address)> {
    let placement = &builder.desired.placement;
    let attached = Vec::from_iter(
        found
            .iter()
            .flat_map(|found| found.addressing.subnets.keys()),
    );
    let mut chosen = subnets::choose(builder, &attached);
    let fixed = placement.addresses.len();
    if fixed > 0 && placement.subnets.is_empty() && chosen.len() > fixed && attached.len() == fixed
    {
        // Each subnet needs an address, so a zone that appears later has to wait for one.
        chosen.retain(|subnet| attached.contains(&&subnet.id));
    }
    let mut addresses = placement.addresses.clone();
    addresses.resize(chosen.len(), Address::default());
    let (count, asked) = (chosen.len(), listed(chosen.iter().map(|subnet| &subnet.id)));
    let miscounted = (fixed > 0 && fixed != count && count > 0)
        .then(|| format!("{fixed} fixed addresses are given for {count} subnets ({asked})"));

    let Some(found) = found else {
        if let Some(problem) = miscounted {
            let text = format!("{problem}; give one for each subnet");
            builder.refuse(SpecField::Subnets, text);
        }
        // A private address can only be in the subnet that holds it, whatever the order.
        addresses.sort_by_key(|address| {
            let own = IpAddr::V4(address.private?);
            let holds = |subnet: &&Subnet| subnet.cidr.is_some_and(|range| range.contains(&own));
            chosen.iter().position(holds)
        });
        return chosen.into_iter().zip(addresses).collect();
    };
    let paired = match miscounted {
        Some(problem) => Err(format!("{problem}, and each subnet needs one")),
        None => pair(builder, &chosen, addresses, found),
    };
    // cloud-provider-aws never changes these subnets. Discovering a new zone harms nothing.
    let is_news =
        |subnet: &&Subnet| !placement.subnets.is_empty() && !attached.contains(&&subnet.id);
    let is_left = |id: &&SubnetId| chosen.iter().all(|subnet| subnet.id != **id);
    let moves = chosen.iter().any(is_news) || attached.iter().any(is_left);
    let difference = paired.as_ref().err().cloned().or_else(|| {
        let live = listed(&attached);
        moves.then(|| format!("this gives {asked}, but the load balancer is in {live}"))
    });
    let held = difference
        .is_some_and(|difference| builder.keeps_difference(SpecField::Subnets, WHOLE, &difference));
    match paired {
        Ok(paired) if !held => return paired,
        Err(problem) if !held => builder.refuse(SpecField::Subnets, problem),
        _ => {}
    }
    let subnets = builder.context.vpc.subnets.iter();
    subnets
        .filter_map(|subnet| Some((subnet, found.addressing.subnets.get(&subnet.id)?.clone())))
        .collect()
}

/// An attached subnet keeps its address, wherever that is in the list. New ones get the rest.
fn pair<'a>(
    builder: &mut PlanBuilder<'_>,
    chosen: &[&'a Subnet],
    addresses: Vec<Address>,
    found: &Observed,
) -> Result<Vec<(&'a Subnet, Address)>, String> {
    // AWS reports a private address whether or not one was asked for.
    let fits = |wanted: &Address, live: &Address| {
        wanted.allocation == live.allocation
            && (wanted.private.is_none()
                || live.private.is_none()
                || wanted.private == live.private)
    };
    let mut spare = addresses.clone();
    let mut paired = Vec::new();
    for (&subnet, typed) in chosen.iter().zip(&addresses) {
        let Some(live) = found.addressing.subnets.get(&subnet.id) else {
            continue;
        };
        let any_fit = spare.iter().position(|wanted| fits(wanted, live));
        let as_typed = |wanted: &Address| wanted == typed && fits(wanted, live);
        let Some(position) = spare.iter().position(as_typed).or(any_fit) else {
            return Err(format!(
                "this changes the fixed address in {}, which AWS cannot do in place; take that \
                 subnet out in one edit, and put it back in another",
                subnet.id,
            ));
        };
        if spare.remove(position) != *typed && !builder.desired.placement.subnets.is_empty() {
            builder.warn(
                SpecField::Subnets,
                "the fixed addresses are paired with the subnets in another order than this one, \
                 and stay so",
            );
        }
        paired.push((subnet, live.clone()));
    }
    let joining = chosen
        .iter()
        .copied()
        .filter(|subnet| !found.addressing.subnets.contains_key(&subnet.id));
    paired.extend(joining.zip(spare));
    Ok(paired)
}
