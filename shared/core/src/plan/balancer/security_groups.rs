//! The security groups on a load balancer. Its own is made, kept right and deleted here; any
//! other is only attached.

use super::Context;
use super::builder::PlanBuilder;
use super::stages::{Plan, Stage};
use crate::base::ids::{Assigned, GroupId};
use crate::base::message::{Message, listed};
use crate::cloud::action::{Action, Resource, Step};
use crate::cloud::ec2::SecurityGroup;
use crate::cloud::rules::{Direction, Rule, Rules, Traffic, quota_used};
use crate::model::balancer::{Class, SpecField};
use crate::model::node_ingress::NodeIngress;
use crate::plan::node_rules::edit;

/// The groups that were made for this owner's load balancers, of either class.
pub(super) fn own_groups(context: Context<'_>) -> impl Iterator<Item = &SecurityGroup> {
    let Context { settings, owner, memory, observed, vpc, .. } = context;
    let names = [false, true].map(|network| owner.group_name(settings, network).name);
    let balancers = observed.network.iter().filter(|found| owner.owns(&settings.cluster, &found.tags));
    let attached: Vec<_> = balancers.flat_map(|found| &found.groups).collect();
    vpc.groups.values().filter(move |group| {
        let named = names.contains(&group.name) || memory.security_groups.contains(&group.name);
        // A lookalike may be another Service's, so it counts only if it was the first group found.
        let inherited =
            || memory.origin.is_none() && attached.contains(&&group.id) && owner.had_group_made(group);
        (named || inherited())
            && settings.cluster.is_on(&group.tags)
            && settings.elb_security_group.as_ref() != Some(&group.id)
    })
}

/// Returns the groups to attach, the main one first. `open` is the traffic that clients send.
pub(super) fn plan(draft: &mut PlanBuilder<'_>, open: &[Traffic]) -> Vec<GroupId> {
    let (context, firewall) = (draft.context, &draft.desired.firewall);
    let network = matches!(draft.desired.class, Class::Network(_));
    for id in firewall.given.iter().chain(&firewall.extra).filter(|&id| !context.vpc.groups.contains_key(id))
    {
        draft.refuse(
            SpecField::Groups,
            format!("there is no security group {id} in {}; name one that is", context.settings.vpc),
        );
    }
    let other_class = context.owner.group_name(context.settings, !network).name;
    let name = context.owner.group_name(context.settings, network).name;
    let mut own = own_groups(context).filter(|group| group.name == name || group.name != other_class);
    let mut groups = match firewall.given.as_slice() {
        [] => vec![keep_own(draft, own.next(), open)],
        given => given.to_vec(),
    };
    for extra in &firewall.extra {
        if !groups.contains(extra) {
            groups.push(extra.clone());
        }
    }
    groups
}

/// Deletes the owner's groups that none of its load balancers will have.
pub(super) fn retire(draft: &mut PlanBuilder<'_>, attached: &[GroupId]) {
    let Context { observed, .. } = draft.context;
    let network = matches!(draft.desired.class, Class::Network(_));
    let on_spare = |id| {
        observed.classic.iter().any(|found| network && found.groups.contains(id))
            || observed
                .network
                .iter()
                .any(|found| (!network || found.name != draft.name) && found.groups.contains(id))
    };
    let (kept, unused): (Vec<_>, Vec<_>) =
        own_groups(draft.context).partition(|group| attached.contains(&group.id) || on_spare(&group.id));
    draft.memory.security_groups.extend(kept.iter().map(|group| group.name.clone()));
    // kops makes a group for every API load balancer, used or not. An adopted one may as well stay.
    let idle_by_design = draft.desired.firewall.control_plane.is_some() && attached.is_empty();
    for group in unused.into_iter().filter(|_| !idle_by_design) {
        delete(draft.context, group, &mut draft.plan);
    }
}

pub(super) fn delete(context: Context<'_>, group: &SecurityGroup, plan: &mut Plan) {
    plan.push(Stage::Last, Action::DeleteGroup(group.id.clone()));
    let access = NodeIngress {
        balancer: context.owner.balancer_name(&context.settings.cluster),
        sources: [group.id.clone()].into(),
        ..NodeIngress::default()
    }
    .after(context.memory.access.as_ref());
    let refers = |other: &&SecurityGroup| {
        other.ingress.iter().chain(&other.egress).any(|(rule, description)| {
            rule.source_group() == Some(&group.id)
                && !access.made(rule, description, other, &context.settings.cluster)
                && !context.memory.grants.iter().any(|grant| grant.group == other.id && grant.rule == *rule)
        })
    };
    let others = context
        .vpc
        .groups
        .values()
        .filter(|other| other.id != group.id)
        .filter(refers)
        .map(|other| other.id.as_str());
    let instances = context.fleet.instances.values().filter(|instance| instance.groups.contains(&group.id));
    let users: Vec<_> = others.chain(instances.map(|instance| instance.id.as_str())).collect();
    plan.blockers.push(Message::warning("", match users.as_slice() {
        [] => format!(
            "{0} is still on some network interface. Those of a deleted load balancer go within minutes; to see others, run \
             `aws ec2 describe-network-interfaces --filters Name=group-id,Values={0}`",
            group.id,
        ),
        users => format!("{} cannot be deleted while {} refers to it; remove that reference", group.id, listed(users)),
    }));
}

fn keep_own(draft: &mut PlanBuilder<'_>, found: Option<&SecurityGroup>, open: &[Traffic]) -> GroupId {
    let Context { settings, owner, vpc, .. } = draft.context;
    let id = if let Some(found) = found {
        draft.retag(Resource::Group(found.id.clone()), &found.tags);
        found.id.clone()
    } else {
        let new = owner.group_name(settings, matches!(draft.desired.class, Class::Network(_)));
        if let Some(foreign) = vpc.groups.values().find(|group| group.name.eq_ignore_ascii_case(&new.name)) {
            draft.refuse(
                SpecField::Groups,
                format!(
                    "a security group named {} exists ({}) without the cluster's tag; tag it or delete it",
                    new.name, foreign.id,
                ),
            );
        }
        let (id, tags) =
            (GroupId::unborn(&new.name), draft.tags(owner.group_tags(&settings.cluster, &new.name)));
        draft.memory.security_groups.insert(new.name.clone());
        draft.push(Stage::Parts, Action::CreateGroup { name: new.name, description: new.description, tags });
        id
    };
    // kops and people add rules to the API server's group, so there elbow keeps a ledger instead.
    if draft.desired.firewall.control_plane.is_none() {
        converge_ingress(draft, &id, found.map(|found| &found.ingress).unwrap_or(&Rules::new()), open);
    }
    id
}

/// A Service's own group admits its clients and nothing else.
fn converge_ingress(draft: &mut PlanBuilder<'_>, id: &GroupId, found: &Rules, open: &[Traffic]) {
    let clients = &draft.desired.firewall.clients;
    let for_client =
        |peer| open.iter().map(move |traffic| Rule::new(traffic.clone(), peer)).chain([Rule::path_mtu(peer)]);
    let wanted: Rules = clients.iter().flat_map(for_client).map(|rule| (rule, String::new())).collect();
    let (needed, quota) = (quota_used(wanted.keys()), draft.context.settings.quotas.rules_per_group);
    let without = |rules: &Rules, others: &Rules| {
        rules.clone().into_iter().filter(|(rule, _)| !others.contains_key(rule)).collect::<Rules>()
    };
    let (added, dead) = (without(&wanted, found), without(found, &wanted));
    if needed > quota && !added.is_empty() {
        return draft.refuse(SpecField::Clients, format!(
            "{} ports and the path MTU rule for each of {} source ranges make {needed} rules, and a security group's quota \
             is {quota}; merge ranges, or raise the quota and QuotaRulesPerGroup",
            open.len(),
            clients.len(),
        ));
    }
    let full = quota_used(found.keys().chain(added.keys())) > quota;
    draft.push(Stage::Fill, Step::Chain(edit(id, Direction::Ingress, added, dead, full)));
}
