//! Holds one load balancer's plan against the guardrails.

use std::collections::BTreeSet;

use super::{Context, inspection};
use crate::base::message::Message;
use crate::cloud::observed::Found;
use crate::cloud::rules::{Peer, Traffic};
use crate::model::balancer::LoadBalancer;
use crate::model::exposure::Exposure;
use crate::model::node_ingress::Purpose;
use crate::plan::balancer::Plan;
use crate::plan::guardrails;
use crate::plan::guardrails::Violation;

/// Refuses a plan that would pass a guardrail, or go further past one than the load balancer is.
pub(super) fn admit(
    context: Context<'_>,
    plan: Plan,
    accepted: Option<&LoadBalancer>,
) -> Result<Plan, Vec<Message>> {
    let (Some(name), Some(wanted)) = (context.owner.service_name(), &plan.status.exposure) else {
        return Ok(plan);
    };
    let live = context
        .found()
        .map(|found| baseline(context, found, accepted))
        .unwrap_or_default();
    match guardrails::widening(context.settings, &name, wanted, &live).as_slice() {
        [] => Ok(plan),
        violations => Err(violations.iter().map(Violation::refusal).collect()),
    }
}

/// Whether these clients are themselves a reason to refuse a spec.
pub(super) fn adds_forbidden_client(context: Context<'_>, clients: &BTreeSet<Peer>) -> bool {
    let live = context.found().map(|found| as_found(context, found));
    let live = live.unwrap_or_default();
    let guardrails = &context.settings.guardrails;
    let is_forbidden =
        |client: &Peer| matches!(client, Peer::Cidr(range) if !guardrails.allow_range(range));
    live.is_public
        && clients
            .iter()
            .any(|client| is_forbidden(client) && !live.admits(client))
}

/// Says where the load balancer will be out of bounds once this plan has run.
pub(super) fn report(context: Context<'_>, mut plan: Plan) -> Plan {
    let planned = plan.status.exposure.take();
    let exposure = planned.or_else(|| Some(as_found(context, context.found()?)));
    let (Some(name), Some(exposure)) = (context.owner.service_name(), exposure) else {
        return plan;
    };
    let exposure = with_nodes(context, &plan, exposure);
    let violations = guardrails::violations(context.settings, &name, &exposure);
    plan.status.out_of_bounds = violations.iter().map(Violation::to_string).collect();
    plan.status.exposure = Some(exposure);
    plan.saying(violations.iter().map(Violation::warning))
}

/// Adds what the plan's targets and node rules reach.
pub(super) fn with_nodes(context: Context<'_>, plan: &Plan, mut exposure: Exposure) -> Exposure {
    if let Some(service) = context.subject.service() {
        exposure
            .unassigned_ports
            .clone_from(&service.unassigned_ports);
    }

    let members = plan.memory.members.iter().flatten();
    let instances = members.filter_map(|id| context.nodes.instances.get(id));
    let instances = instances.filter(|instance| context.nodes.is_control_plane(instance));
    exposure.control_plane = instances.map(|instance| instance.id.to_string()).collect();
    if let Some(ingress) = &plan.memory.settled.node_ingress {
        let groups = &ingress.groups & &context.nodes.control_plane_groups();
        let names = groups.iter().map(ToString::to_string);
        exposure.control_plane.extend(names);
        let mut needs = ingress.needs.iter();
        exposure.has_every_node_port = needs.any(|(_, purpose)| *purpose == Purpose::Classic);
    }
    exposure
}

/// Without its subnets, since nothing shows whether a Service named those.
pub(super) fn as_found(context: Context<'_>, found: Found<'_>) -> Exposure {
    let class = inspection::class(context, found);
    let clients = inspection::clients(context, found, None);
    let mut exposure = Exposure::new(context.settings, found.scheme(), &class, clients);
    if let Some(found) = found.v2() {
        let addresses = found.addressing.subnets.values();
        let allocations = addresses.filter_map(|address| address.allocation.clone());
        exposure.resources.extend(allocations);
    }
    exposure
}

/// All that a live load balancer may keep: what it has, and what a repair would give back to it.
fn baseline(context: Context<'_>, found: Found<'_>, accepted: Option<&LoadBalancer>) -> Exposure {
    let mut live = as_found(context, found);
    live.resources
        .extend(found.subnets().iter().map(ToString::to_string));
    let rules = context.all_ingress().map(|(rule, _)| rule);
    let wide_open = rules.filter(|rule| rule.traffic == Traffic::All);
    let sources: BTreeSet<_> = wide_open.filter_map(|rule| rule.source_group()).collect();
    live.has_every_node_port = found.groups().iter().any(|group| sources.contains(group));
    // Its health check is left out: a refused edit can change that one's port.
    if let Some(spec) = accepted {
        let accepted = Exposure::of_spec(context.settings, spec, &spec.class, &[]);
        live.listeners.extend(accepted.listeners);
        live.clients.extend(accepted.clients);
        live.resources.extend(accepted.resources);
        live.node_ports.extend(accepted.node_ports);
    }
    live
}
