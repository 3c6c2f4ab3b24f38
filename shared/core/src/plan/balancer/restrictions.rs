//! Who may connect, where the spec alone cannot say.
//!
//! A wish to restrict access is honoured or refused. The one exception is a load balancer that has
//! been serving with that wish ignored: it is not cut off, and it is reported.

use std::collections::BTreeSet;

use super::stages::Stage;
use super::{Context, security_groups};
use crate::base::ids::GroupId;
use crate::base::message::{Message, listed};
use crate::cloud::action::{Action, Step};
use crate::cloud::observed::Found;
use crate::cloud::rules::{Direction, Peer, Rule, Rules, Traffic, common_clients, quota_used};
use crate::cloud::{classic, network};
use crate::model::balancer::{Class, Firewall, LoadBalancer, SpecField};
use crate::model::managed::{LISTS_APPLIED, Origin};
use crate::model::node_ingress::{NodeIngress, Purpose, described};
use crate::plan::balancer::Plan;
use crate::plan::node_rules;
use crate::plan::node_rules::edit;

/// A spec as it is to be built.
pub(super) struct Settled {
    pub spec: LoadBalancer,
    pub warnings: Vec<Message>,
    /// The errors that it is built in spite of.
    tolerated: Vec<Message>,
}

/// Decides on a spec's tolerated errors and prefix lists, given the spec that was `accepted` before it.
pub(super) fn settle(
    context: Context<'_>,
    wanted: &LoadBalancer,
    accepted: Option<&LoadBalancer>,
) -> Result<Settled, Vec<Message>> {
    let mut settled = Settled {
        spec: wanted.clone(),
        warnings: Vec::new(),
        tolerated: Vec::new(),
    };
    let Some(found) = context.found() else {
        let errors = tolerable_errors(context, wanted, None);
        return errors.is_empty().then_some(settled).ok_or(errors);
    };
    let live = live_clients(context, found);
    if let Some(lists) = &wanted.firewall.lists {
        let were_asked_for = match accepted {
            Some(accepted) => accepted
                .firewall
                .lists
                .as_ref()
                .is_some_and(|old| old.source == lists.source),
            None => context.memory.origin != Some(Origin::Created),
        };
        let are_in_force = context.memory.settings.contains(LISTS_APPLIED)
            || live.iter().any(Peer::is_prefix_list);
        if were_asked_for && !are_in_force {
            let clients = &mut settled.spec.firewall.clients;
            clients.clone_from(&lists.clients_without);
            settled.warnings.push(Message::warning(
                &lists.source.field,
                "is not in force. The load balancer has been serving without it, and applying it \
                 could cut clients off; to apply it, edit this annotation in any way, such as by \
                 adding a comma at its end",
            ));
        }
    }

    settled.tolerated = tolerable_errors(context, wanted, Some(found));
    let is_old = |error| {
        accepted
            .is_none_or(|accepted| tolerable_errors(context, accepted, Some(found)).contains(error))
    };
    // With a restriction misspelt, the rest of the spec says too little to let anyone new in.
    let clients = &settled.spec.firewall.clients;
    let widens = !live.is_empty() && common_clients(clients, &live) != *clients;
    let repairs =
        accepted.is_some_and(|accepted| accepted.firewall.clients == wanted.firewall.clients);
    if !settled.tolerated.is_empty()
        && (!settled.tolerated.iter().all(is_old) || (widens && !repairs))
    {
        return Err(settled.tolerated);
    }
    for Message { field, text, .. } in &settled.tolerated {
        let text =
            format!("{text}. The load balancer has been serving like this, so it stays as it is");
        settled.warnings.push(Message::warning(field, text));
    }
    Ok(settled)
}

impl Settled {
    /// Refuses a plan that takes security groups away, if the annotation that names them may be the
    /// one that is misspelt.
    pub fn approve(&self, plan: Plan) -> Result<Plan, Vec<Message>> {
        let changes_groups = |action: &Action| {
            matches!(
                action,
                Action::Classic {
                    change: classic::Change::SetGroups(_),
                    ..
                } | Action::Network(network::Change::SetGroups { .. })
            )
        };
        if !self.tolerated.is_empty()
            && self.spec.firewall.given.is_empty()
            && plan.writes.all().any(changes_groups)
        {
            return Err(self.tolerated.clone());
        }
        Ok(plan)
    }
}

/// A spec's own tolerated errors, and the restrictions that this load balancer cannot enforce.
fn tolerable_errors(
    context: Context<'_>,
    spec: &LoadBalancer,
    found: Option<Found<'_>>,
) -> Vec<Message> {
    let (mut tolerated_errors, firewall) = (spec.tolerated_errors.clone(), &spec.firewall);
    if firewall.control_plane.is_some() {
        return tolerated_errors;
    }
    let mut refuse_if_new = |field, text: String| {
        tolerated_errors.push(Message::error(spec.field(field), text));
    };
    // Nodes that admit a load balancer's group do so whoever the client is.
    let live = found.and_then(Found::v2);
    let has_no_groups = live.is_some_and(|live| live.groups.is_empty());
    let is_by_range = has_no_groups
        || (!spec.convention.behaviour().shares_node_rules && keeps_ranges(context, spec, live));
    let (nodes_restrict, is_dual_stack) = match &spec.class {
        Class::Network(v2) => (
            is_by_range && v2.nodes_tell_clients_apart(context.settings),
            v2.dual_stack,
        ),
        Class::Classic(_) => (false, false),
    };
    let is_too_open = |id: &&GroupId| admits_others(context, id, firewall);
    if has_no_groups {
        let reason = "this network load balancer was made without security groups, and AWS cannot \
                      add any; the annotation elbow/replace: \"true\" builds one that has them";
        if !firewall.given.is_empty() {
            let text = format!("{} cannot be attached: {reason}", listed(&firewall.given));
            refuse_if_new(SpecField::Groups, text);
        }
        if firewall.is_restricted(false) && !nodes_restrict {
            let text = format!(
                "source ranges have no effect while preserve_client_ip.enabled is false or \
                 DisableSecurityGroupIngress is on, nor for pod targets: {reason}"
            );
            refuse_if_new(SpecField::Clients, text);
        }
    } else if (is_dual_stack || !nodes_restrict)
        && let Some(group) = firewall.given.iter().find(is_too_open)
    {
        let text = format!(
            "{group} decides who connects, and it admits clients outside these source ranges; \
             narrow its rules, or remove the ranges"
        );
        refuse_if_new(SpecField::Clients, text);
    }
    tolerated_errors
}

/// Whether a live load balancer is admitted by address ranges, and is to stay so. Its rules are as
/// remembered, or else as the groups show them.
pub(super) fn keeps_ranges(
    context: Context<'_>,
    spec: &LoadBalancer,
    found: Option<&network::Observed>,
) -> bool {
    let Some(found) = found.filter(|_| !spec.renews) else {
        return false;
    };
    let rules: Vec<_> = match &context.memory.node_ingress {
        Some(earlier) => earlier.needs.iter().map(|(rule, _)| rule).collect(),
        None => context
            .all_ingress()
            .filter(|(rule, text)| {
                described(rule, text).is_some_and(|(name, _)| name == found.name)
            })
            .map(|(rule, _)| rule)
            .collect(),
    };
    !rules.is_empty() && rules.iter().all(|rule| rule.source_group().is_none())
}

fn admits_others(context: Context<'_>, group: &GroupId, firewall: &Firewall) -> bool {
    let rules = context.ingress_of(group);
    let mut for_clients =
        rules.filter(|rule| !matches!(rule.traffic, Traffic::Icmp(..) | Traffic::Icmpv6(..)));
    let is_outside = |rule: &Rule| {
        let mut clients = firewall.clients.iter();
        rule.source_group().is_none() && !clients.any(|client| client.covers(&rule.peer))
    };
    firewall.is_restricted(false) && for_clients.any(is_outside)
}

/// Whom a load balancer admits now, as far as rules that are its own show.
pub(super) fn live_clients(context: Context<'_>, found: Found<'_>) -> BTreeSet<Peer> {
    let own = security_groups::own_groups(context).flat_map(|group| group.ingress.keys());
    let earlier = context.memory.node_ingress.as_ref();
    let on_nodes = context.all_ingress().filter(|(rule, text)| {
        described(rule, text) == Some((found.name(), Purpose::Client))
            || earlier.is_some_and(|ingress| ingress.inherited.contains(rule))
    });
    let rules = own.chain(on_nodes.map(|(rule, _)| rule));
    rules
        .filter(|rule| rule.source_group().is_none())
        .map(|rule| rule.peer.clone())
        .collect()
}

/// The rules that admit only those of a rule's clients who are among `clients`.
fn narrowed(rule: &Rule, clients: &BTreeSet<Peer>) -> Vec<Rule> {
    if !matches!(rule.peer, Peer::Cidr(_)) {
        return vec![rule.clone()];
    }
    let peers = common_clients(&[rule.peer.clone()].into(), clients);
    peers
        .iter()
        .map(|peer| Rule::new(rule.traffic.clone(), peer))
        .collect()
}

/// Narrows the own security group of a load balancer that has no usable spec. Ranges that do not
/// fit the quota leave it as it is: they would shut out every client.
pub(super) fn narrow_group(context: Context<'_>, clients: &BTreeSet<Peer>, plan: &mut Plan) {
    let quota = context.settings.quotas.rules_per_group;
    for group in security_groups::own_groups(context) {
        let live = group.ingress.keys();
        let wanted: BTreeSet<_> = live.flat_map(|rule| narrowed(rule, clients)).collect();
        let new = wanted
            .iter()
            .filter(|rule| !group.ingress.contains_key(rule));
        let added: Rules = new.map(|rule| (rule.clone(), String::new())).collect();
        let mut dead = group.ingress.clone();
        dead.retain(|rule, _| !wanted.contains(rule));
        let is_full = quota_used(group.ingress.keys().chain(added.keys())) > quota;
        if quota_used(&wanted) <= quota {
            let calls = edit(&group.id, Direction::Ingress, added, dead, is_full);
            plan.writes.push(Stage::Fill, Step::Chain(calls));
        } else {
            let text = format!(
                "the new source ranges are not in force, because {} has no room for them; merge \
                 some",
                group.id
            );
            plan.status.messages.push(Message::warning("", text));
        }
    }
}

/// The same for its node rules.
pub(super) fn narrow_node_rules(
    context: Context<'_>,
    ingress: &mut NodeIngress,
    clients: &BTreeSet<Peer>,
) {
    let narrow = |(rule, purpose): (Rule, Purpose)| {
        let is_for_clients = matches!(purpose, Purpose::Client | Purpose::PathMtu);
        let rules = if is_for_clients {
            narrowed(&rule, clients)
        } else {
            vec![rule]
        };
        rules.into_iter().map(move |rule| (rule, purpose))
    };
    let needs: BTreeSet<_> = ingress.needs.iter().cloned().flat_map(narrow).collect();
    let narrower = NodeIngress {
        needs: needs.into_iter().collect(),
        ..ingress.clone()
    };
    let Context { settings, vpc, .. } = context;
    if node_rules::plan(settings, &vpc.groups, &[&narrower], |_, _| false)
        .blocked
        .is_empty()
    {
        *ingress = narrower;
    }
}
