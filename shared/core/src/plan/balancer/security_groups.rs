//! The security groups on a load balancer. Its own is made, kept right and deleted here; any
//! other is only attached.

use std::collections::BTreeSet;

use super::Context;
use super::builder::PlanBuilder;
use super::stages::Stage;
use crate::base::external::BackendGroupUse;
use crate::base::ids::GroupId;
use crate::base::message::{Message, listed};
use crate::base::tags::EXTERNAL_PART;
use crate::cloud::action::{Action, Resource, Step};
use crate::cloud::ec2::SecurityGroup;
use crate::cloud::elb::Kind;
use crate::cloud::observed::Found;
use crate::cloud::rules::{Direction, Peer, Rule, Rules, Traffic, quota_used_with};
use crate::model::backend_group;
use crate::model::balancer::{SharedGroup, SpecField};
use crate::model::convention::Convention;
use crate::model::names::{Naming, OWN_GROUP, Part};
use crate::model::node_ingress::{FOLDED, INHERITED, NodeIngress};
use crate::plan::balancer::Plan;
use crate::plan::node_rules::edit;

/// The groups that were made for this owner's load balancers, of either class.
pub(super) fn own_groups(context: Context<'_>) -> impl Iterator<Item = &SecurityGroup> {
    let (settings, owner, memory) = (context.settings, context.owner, context.memory);
    let names = [Kind::Classic, Kind::Network]
        .map(|kind| group_names(context, kind))
        .concat();
    let network = context.existing().into_iter().filter_map(Found::v2);
    let balancers = network.filter(|found| owner.owns(&settings.cluster, &found.tags));
    let attached: Vec<_> = balancers.flat_map(|found| &found.groups).collect();
    let ownership = context.ownership;
    context.vpc.groups.values().filter(move |group| {
        let named = names.contains(&group.name) || memory.security_groups.contains(&group.name);
        // A lookalike may be another Service's, so it counts only if it was the first group found.
        let inherited = || {
            memory.origin.is_none() && attached.contains(&&group.id) && owner.had_group_made(group)
        };
        let part = group.tags.get(EXTERNAL_PART);
        let is_external =
            ownership.is_external(&group.tags) && part.is_some_and(|part| part == OWN_GROUP);
        (is_external || ((named || inherited()) && settings.cluster.is_on(&group.tags)))
            && settings.elb_security_group.as_ref() != Some(&group.id)
    })
}

/// The first and the second name of its own group for one class, unless it is external.
fn group_names(context: Context<'_>, kind: Kind) -> [String; 2] {
    Naming::both(Convention::Provider)
        .map(|naming| context.ownership.names(naming).group(kind).name)
}

/// The shared backend group, if the load balancer is to have it. `attached` are the groups of a
/// live one, which keeps it or goes on without.
pub(super) fn backend(
    builder: &mut PlanBuilder<'_>,
    attached: Option<&[GroupId]>,
) -> Option<GroupId> {
    let (Context { settings, vpc, .. }, desired) = (builder.context, builder.desired);
    let groups = vpc.groups.values();
    let shared = groups.filter(|group| backend_group::is(group, settings));
    let shared: Vec<_> = shared.map(|group| &group.id).collect();
    let live = shared
        .iter()
        .find(|id| attached.is_some_and(|attached| attached.contains(id)));
    let is_wanted = match desired.firewall.shared {
        SharedGroup::Never => false,
        SharedGroup::IfAttached => live.is_some(),
        SharedGroup::IfNew => live.is_some() || attached.is_none(),
        SharedGroup::Always => true,
    };
    if !is_wanted {
        return None;
    }
    if live.is_none() && settings.external.backend_group == BackendGroupUse::None {
        let text = "manage-backend-security-group-rules needs the shared backend group, and the \
                    stack's SharedBackendGroup is none; write the rules yourself, or have that changed";
        builder.refuse(SpecField::Groups, text);
    }
    if let Some(&id) = live.or(shared.first()) {
        return Some(id.clone());
    }
    let name = backend_group::name(settings);
    let id = GroupId::pending(&name);
    let creation = Action::CreateGroup {
        name,
        description: backend_group::DESCRIPTION.into(),
        tags: builder.with_kops_tag(backend_group::tags(settings)),
    };
    builder.push(Stage::Parts, creation);
    Some(id)
}

/// The one of its security groups by which the targets admit it, in a rule that others may share.
pub(super) fn shared_source(context: Context<'_>, found: Found<'_>) -> Option<Peer> {
    let shared = context
        .all_ingress()
        .filter(|(_, text)| [FOLDED, INHERITED].contains(&text.as_str()));
    let mut sources = shared.filter_map(|(rule, _)| rule.source_group());
    let source = sources.find(|source| found.groups().contains(source))?;
    Some(Peer::Group(source.clone()))
}

/// Returns the groups to attach, the main one first. `open` is the traffic that clients send.
pub(super) fn plan(builder: &mut PlanBuilder<'_>, open: &[Traffic]) -> Vec<GroupId> {
    let (context, firewall) = (builder.context, &builder.desired.firewall);
    let kind = builder.desired.class.kind();
    let named = firewall.given.iter().chain(&firewall.extra);
    for id in named.filter(|&id| !context.vpc.groups.contains_key(id)) {
        let vpc = &context.settings.vpc;
        let text = format!("there is no security group {id} in {vpc}; name one that is");
        builder.refuse(SpecField::Groups, text);
    }
    let other_class = group_names(context, kind.other());
    let name = context.names().group(kind).name;
    let fits = |group: &&SecurityGroup| {
        group.name == name
            || (!other_class.contains(&group.name)
                && Naming::of(&group.tags) == context.memory.naming)
    };
    let mut own = own_groups(context).filter(fits);
    let mut groups = match firewall.given.as_slice() {
        [] => vec![keep_own(builder, own.next(), open)],
        given => given.to_vec(),
    };
    for extra in &firewall.extra {
        if !groups.contains(extra) {
            groups.push(extra.clone());
        }
    }
    if !firewall.given.is_empty() && firewall.control_plane.is_none() {
        warn_of_closed_ports(builder, &groups, open);
    }
    groups
}

/// elbow never edits a group that a Service names.
fn warn_of_closed_ports(builder: &mut PlanBuilder<'_>, groups: &[GroupId], open: &[Traffic]) {
    let context = builder.context;
    let rules = || groups.iter().flat_map(move |id| context.ingress_of(id));
    let closed = open
        .iter()
        .filter(|traffic| !rules().any(|rule| rule.admits(traffic)));
    let closed: BTreeSet<_> = closed
        .filter_map(|traffic| Some(traffic.to_wire().1?.0))
        .collect();
    if !closed.is_empty() {
        let text = format!(
            "no client can connect to port {}, because no rule of {} admits it; add one",
            listed(closed),
            listed(groups)
        );
        builder.warn(SpecField::Groups, text);
    }
}

/// Deletes the owner's groups that none of its load balancers will have.
pub(super) fn retire(builder: &mut PlanBuilder<'_>, attached: &[GroupId]) {
    let Context { observed, .. } = builder.context;
    let kind = builder.desired.class.kind();
    let is_spare = |found: &Found<'_>| {
        found.kind() != kind || (kind == Kind::Network && found.name() != builder.name)
    };
    let on_spare = |id| {
        let mut spares = observed.all().filter(is_spare);
        spares.any(|found| found.groups().contains(id))
    };
    let (kept, unused): (Vec<_>, Vec<_>) = own_groups(builder.context)
        .partition(|group| attached.contains(&group.id) || on_spare(&group.id));
    let names = kept.iter().map(|group| group.name.clone());
    builder.memory.security_groups.extend(names);
    // kops makes a group for every API load balancer, used or not. An adopted one may as well stay.
    let idle_by_design = builder.desired.firewall.control_plane.is_some() && attached.is_empty();
    for group in unused.into_iter().filter(|_| !idle_by_design) {
        delete(builder.context, group, &mut builder.plan);
    }
}

pub(super) fn delete(context: Context<'_>, group: &SecurityGroup, plan: &mut Plan) {
    plan.writes
        .push(Stage::Last, Action::DeleteGroup(group.id.clone()));
    let ingress = NodeIngress {
        balancer: context.balancer_name(),
        sources: [group.id.clone()].into(),
        ..NodeIngress::default()
    }
    .after(context.memory.node_ingress.as_ref());
    let is_foreign = |other: &SecurityGroup, rule: &Rule, description: &str| {
        let mut grants = context.memory.grants.iter();
        !ingress.made(rule, description, other, &context.settings.cluster)
            && ![FOLDED, INHERITED].contains(&description)
            && !grants.any(|grant| grant.group == other.id && grant.rule == *rule)
    };
    let refers = |other: &&SecurityGroup| {
        let rules = other.ingress.iter().chain(&other.egress);
        let mut naming_it = rules.filter(|(rule, _)| rule.source_group() == Some(&group.id));
        other.id != group.id && naming_it.any(|(rule, text)| is_foreign(other, rule, text))
    };
    let others = context.vpc.groups.values().filter(refers);
    let mut users: Vec<_> = others.map(|other| other.id.as_str()).collect();
    let instances = context.nodes.instances.values();
    let members = instances.filter(|instance| instance.groups.contains(&group.id));
    users.extend(members.map(|instance| instance.id.as_str()));
    let id = &group.id;
    let text = if users.is_empty() {
        format!(
            "{id} is still on some network interface. Those of a deleted load balancer go within \
             minutes; to see others, run `aws ec2 describe-network-interfaces --filters \
             Name=group-id,Values={id}`"
        )
    } else {
        let users = listed(users);
        format!("{id} cannot be deleted while {users} refers to it; remove that reference")
    };
    plan.status.if_in_use.push(Message::warning("", text));
}

fn keep_own(
    builder: &mut PlanBuilder<'_>,
    found: Option<&SecurityGroup>,
    open: &[Traffic],
) -> GroupId {
    let vpc = builder.context.vpc;
    let id = if let Some(found) = found {
        builder.retag(Resource::Group(found.id.clone()), &found.tags);
        found.id.clone()
    } else {
        let new = builder.context.names().group(builder.desired.class.kind());
        let mut groups = vpc.groups.values();
        if let Some(foreign) = groups.find(|group| group.name.eq_ignore_ascii_case(&new.name)) {
            let text = format!(
                "a security group named {} exists ({}) without the cluster's tag; tag it or \
                 delete it",
                new.name, foreign.id,
            );
            builder.refuse(SpecField::Groups, text);
        }
        let id = GroupId::pending(&new.name);
        let tags = builder.tags(Part::SecurityGroup(&new.name));
        builder.memory.security_groups.insert(new.name.clone());
        let creation = Action::CreateGroup {
            name: new.name,
            description: new.description,
            tags,
        };
        builder.push(Stage::Parts, creation);
        id
    };
    builder.memory.own_group = Some(id.clone());

    // kops and people add rules to the API server's group, so there elbow keeps a ledger instead.
    if builder.desired.firewall.control_plane.is_none() {
        let live = found.map(|found| &found.ingress);
        converge_ingress(builder, &id, live.unwrap_or(&Rules::new()), open);
    }
    id
}

/// A Service's own group admits its clients and nothing else.
fn converge_ingress(builder: &mut PlanBuilder<'_>, id: &GroupId, found: &Rules, open: &[Traffic]) {
    let clients = &builder.desired.firewall.clients;
    let path_mtu = !builder.desired.firewall.omits_path_mtu;
    let for_client = |peer| {
        open.iter()
            .map(move |traffic| Rule::new(traffic.clone(), peer))
            .chain(Rule::path_mtu_for(peer).filter(|_| path_mtu))
    };
    let lists = &builder.context.vpc.prefix_lists;
    let rules = clients.iter().flat_map(for_client);
    let wanted: Rules = rules.map(|rule| (rule, String::new())).collect();
    let needed = quota_used_with(wanted.keys(), lists);
    let quota = builder.context.settings.quotas.rules_per_group;
    let without = |rules: &Rules, others: &Rules| {
        let mut rest = rules.clone();
        rest.retain(|rule, _| !others.contains_key(rule));
        rest
    };
    let (added, dead) = (without(&wanted, found), without(found, &wanted));
    if needed > quota && !added.is_empty() {
        let sizes = if clients.iter().any(Peer::is_prefix_list) {
            ", with each prefix list at its maximum size"
        } else {
            ""
        };
        let text = format!(
            "{} ports and the path MTU rule for each of {} source ranges make {needed} \
             rules{sizes}, and a security group's quota is {quota}; merge ranges, or raise \
             the quota and QuotaRulesPerGroup",
            open.len(),
            clients.len(),
        );
        return builder.refuse(SpecField::Clients, text);
    }
    let full = quota_used_with(found.keys().chain(added.keys()), lists) > quota;
    let calls = edit(id, Direction::Ingress, added, dead, full);
    builder.push(Stage::Fill, Step::Chain(calls));
}

#[cfg(test)]
mod tests {
    use snapbox::{assert_data_eq, str};

    use crate::plan::testing::{Story, service};

    #[test]
    fn a_named_group_is_admitted_before_it_replaces_the_own_one() {
        let mut story = Story::serving(service(&[]));
        story.aws.add_group("sg-1");
        assert_data_eq!(
            story.apply(service(&[("security-groups", "sg-1")])),
            str![[r#"
allow into sg-nodes: tcp 30080 sg-1
set the security groups of a1: sg-1
stop allowing into sg-nodes: all sg-own
delete security group sg-own
Warning: no client can connect to port 80, because no rule of sg-1 admits it; add one

"#]]
        );
    }

    #[test]
    fn narrowing_adds_the_new_range_and_then_revokes_the_old() {
        let mut web = service(&[]);
        let mut story = Story::serving(web.clone());
        web.spec.load_balancer_source_ranges = vec!["192.0.2.0/24".into()];
        assert_data_eq!(
            story.apply(web),
            str![[r#"
allow into sg-own: tcp 80 192.0.2.0/24, icmp 3/4 192.0.2.0/24
stop allowing into sg-own: tcp 80 0.0.0.0/0, icmp 3/4 0.0.0.0/0

"#]]
        );
    }
}
