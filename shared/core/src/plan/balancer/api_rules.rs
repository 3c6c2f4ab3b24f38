//! The security group rules of the API server's load balancer.
//!
//! They sit in groups that kops and people write to as well, and have no descriptions. So elbow
//! keeps a ledger of them, and revokes nothing that is not in it.

use std::collections::{BTreeMap, BTreeSet};

use super::builder::PlanBuilder;
use super::stages::Stage;
use super::{Context, security_groups};
use crate::base::ids::GroupId;
use crate::cloud::action::Step;
use crate::cloud::rules::{Direction, Peer, Rule, Rules, Traffic, quota_used};
use crate::model::balancer::{Class, LoadBalancer, SpecField};
use crate::model::kops::{API_PORT, ControlPlane, Group, PASS_THROUGH_PORT};
use crate::model::managed::Grant;
use crate::plan::balancer::Plan;
use crate::plan::node_rules::edit;

/// Plans the rules of a load balancer that will have the `attached` groups.
pub(super) fn plan_rules(
    builder: &mut PlanBuilder<'_>,
    control_plane: &ControlPlane,
    attached: &[GroupId],
) {
    let context = builder.context;
    let (groups, node_groups) = (&control_plane.groups, &control_plane.node_groups);
    let named = groups.iter().chain(node_groups);
    for group in named.filter(|group| find(context, group).is_none()) {
        let name = match group {
            Group::Id(id) => id.as_str(),
            Group::Named(name) => name,
        };
        let text = format!(
            "there is no security group {name} in {}; run `kops update cluster` first, or \
             correct securityGroupOverride",
            context.settings.vpc,
        );
        builder.refuse(SpecField::Groups, text);
    }
    let wanted = wanted(context, builder.desired, control_plane, attached.first());
    let exists = |grant: &&Grant| description(context, grant).is_some();
    // A source range narrows at once. The path through a group stays until traffic has left it.
    let unwanted = context.memory.grants.difference(&wanted).filter(exists);
    let (narrowed, old_path): (Vec<_>, Vec<_>) = unwanted.partition(|grant| {
        grant.rule.source_group().is_none()
            && wanted
                .iter()
                .any(|other| (&other.group, other.direction) == (&grant.group, grant.direction))
    });
    let mut added = by_group(wanted.iter().filter(|grant| !exists(grant)));
    let mut dead = by_group(narrowed);
    for side in BTreeSet::from_iter(added.keys().chain(dead.keys()).copied()) {
        let [added, dead] =
            [&mut added, &mut dead].map(|all| all.remove(&side).unwrap_or_default());
        plan_edit(builder, side, added, dead);
    }
    revoke(old_path, &mut builder.plan);
    builder.memory.grants = claimed(context, wanted);
}

/// The rules of one group in one direction. Each has a quota of its own.
type Side<'a> = (&'a GroupId, Direction);

fn by_group<'a>(grants: impl IntoIterator<Item = &'a Grant>) -> BTreeMap<Side<'a>, Rules> {
    let mut sides = BTreeMap::<_, Rules>::new();
    for grant in grants {
        let rules = sides.entry((&grant.group, grant.direction)).or_default();
        rules.insert(grant.rule.clone(), String::new());
    }
    sides
}

fn plan_edit(
    builder: &mut PlanBuilder<'_>,
    (group, direction): Side<'_>,
    added: Rules,
    dead: Rules,
) {
    let quota = builder.context.settings.quotas.rules_per_group;
    let live = builder.context.vpc.groups.get(group);
    let found = || live.iter().flat_map(|live| live.rules(direction).keys());
    let kept = found().filter(|&rule| !dead.contains_key(rule));
    let total = quota_used(kept.chain(added.keys()));
    if total > quota && !added.is_empty() {
        let text = format!(
            "{group} would hold {total} rules with the {} that this adds, and the quota is \
             {quota}; merge ranges, or raise the quota and QuotaRulesPerGroup",
            added.len(),
        );
        builder.refuse(SpecField::Clients, text);
    }
    let full = quota_used(found().chain(added.keys())) > quota;
    let calls = edit(group, direction, added, dead, full);
    builder.push(Stage::Fill, Step::Chain(calls));
}

/// Plans the end of all the rules, and returns them. `live` is a load balancer's spec and groups,
/// by which its rules are known if elbow never got to adopt it.
pub(super) fn plan_revocations(
    context: Context<'_>,
    live: Option<(&LoadBalancer, &[GroupId])>,
    plan: &mut Plan,
) -> BTreeSet<Grant> {
    let mut grants = context.memory.grants.clone();
    if let Some((desired, attached)) = live
        && let Some(control_plane) = &desired.firewall.control_plane
    {
        let mut own_ids = security_groups::own_groups(context).map(|group| &group.id);
        let own = own_ids.find(|&id| attached.contains(id));
        let given = desired.firewall.given.first();
        let main = given.filter(|&id| attached.contains(id)).or(own);
        if context.memory.origin.is_none() {
            let wanted = wanted(context, desired, control_plane, main);
            grants.extend(claimed(context, wanted));
        }
        // kops also admits its group on a port where nothing listens. That rule would keep the group.
        if let Some(own) = own {
            let rule = Rule::new(Traffic::Tcp(PASS_THROUGH_PORT), &Peer::Group(own.clone()));
            let named = control_plane.groups.iter();
            let groups = named.filter_map(|group| find(context, group));
            let kops = groups.map(|group| Grant {
                group: group.clone(),
                direction: Direction::Ingress,
                rule: rule.clone(),
            });
            grants.extend(claimed(context, kops.collect()));
        }
    }
    grants.retain(|grant| description(context, grant).is_some());
    revoke(grants.iter().collect(), plan);
    grants
}

fn revoke(grants: Vec<&Grant>, plan: &mut Plan) {
    for ((group, direction), rules) in by_group(grants) {
        let calls = edit(group, direction, Rules::new(), rules, false);
        plan.writes.push(Stage::Tidy, Step::Chain(calls));
    }
}

fn find<'a>(context: Context<'a>, group: &Group) -> Option<&'a GroupId> {
    let mut all = context.vpc.groups.values();
    let found = all.find(|found| match group {
        Group::Id(id) => found.id == *id,
        Group::Named(name) => found.name == *name && context.settings.cluster.is_on(&found.tags),
    });
    found.map(|found| &found.id)
}

/// The description of a rule, if the rule exists.
fn description<'a>(context: Context<'a>, grant: &Grant) -> Option<&'a str> {
    match context.vpc.groups.get(&grant.group) {
        Some(group) => group
            .rules(grant.direction)
            .get(&grant.rule)
            .map(String::as_str),
        // AWS gives a new group this one rule.
        None => (grant.direction == Direction::Egress
            && grant.rule == Rule::new(Traffic::All, &Peer::anywhere_v4()))
        .then_some(""),
    }
}

/// The wanted rules that are elbow's to revoke later: those it adds, and those that kops added for
/// the same purpose. A rule that someone described is theirs, and egress that was there is AWS's.
fn claimed(context: Context<'_>, mut wanted: BTreeSet<Grant>) -> BTreeSet<Grant> {
    wanted.retain(|grant| {
        let inherited = |text: &str| text.is_empty() && grant.direction == Direction::Ingress;
        context.memory.grants.contains(grant) || description(context, grant).is_none_or(inherited)
    });
    wanted
}

/// `main` is the load balancer's first group. Without one, clients arrive at the instances directly.
fn wanted(
    context: Context<'_>,
    desired: &LoadBalancer,
    control_plane: &ControlPlane,
    main: Option<&GroupId>,
) -> BTreeSet<Grant> {
    let (front_ports, back_ports): (BTreeSet<_>, BTreeSet<_>) = match &desired.class {
        Class::Classic(_) => ([API_PORT].into(), [API_PORT].into()),
        Class::Network(spec) => spec
            .paths()
            .map(|(listener, group)| (listener.port, group.port))
            .unzip(),
    };
    let id = |group| find(context, group);
    let instances = Vec::from_iter(control_plane.groups.iter().filter_map(id));
    let mut grants = BTreeSet::new();
    let mut allow = |group: &GroupId, direction, traffic, peer: &Peer| {
        let (group, rule) = (group.clone(), Rule::new(traffic, peer));
        grants.insert(Grant {
            group,
            direction,
            rule,
        });
    };
    let (entrances, client_ports, sources) = match main {
        Some(main) => {
            let ports = &front_ports & &[API_PORT, PASS_THROUGH_PORT].into();
            (vec![main], ports, vec![Peer::Group(main.clone())])
        }
        None => {
            let ranges = control_plane.network_cidrs.iter().copied().map(Peer::Cidr);
            (instances.clone(), [API_PORT].into(), ranges.collect())
        }
    };
    for client in &desired.firewall.clients {
        let path_mtu = if client.is_v6() {
            Traffic::Icmpv6(-1, -1)
        } else {
            Traffic::PATH_MTU
        };
        let ports = client_ports.iter().copied().map(Traffic::Tcp);
        for traffic in ports.chain([path_mtu]) {
            for group in &entrances {
                allow(group, Direction::Ingress, traffic.clone(), client);
            }
        }
    }
    for group in instances {
        for source in &sources {
            for &port in &back_ports {
                allow(group, Direction::Ingress, Traffic::Tcp(port), source);
            }
        }
        if let (Some(main), Class::Network(_)) = (main, &desired.class) {
            for (to, from) in [(group, main), (main, group)] {
                let from = Peer::Group(from.clone());
                allow(to, Direction::Ingress, Traffic::PATH_MTU, &from);
            }
        }
    }
    if let Some(main) = main {
        allow(main, Direction::Egress, Traffic::All, &Peer::anywhere_v4());
        allow(main, Direction::Egress, Traffic::All, &Peer::anywhere_v6());
        for nodes in control_plane.node_groups.iter().filter_map(id) {
            let nodes = Peer::Group(nodes.clone());
            allow(main, Direction::Ingress, Traffic::All, &nodes);
        }
    }
    grants
}

#[cfg(test)]
mod tests {
    use snapbox::{assert_data_eq, str};

    use crate::plan::testing::{Story, manifest};

    #[test]
    fn only_the_rules_in_the_ledger_are_revoked() {
        let mut story = Story::with_nodes(&[1]);
        let tags = &mut story.aws.instance("i-1").tags;
        tags.insert("k8s.io/role/control-plane".into(), "1".into());
        assert_data_eq!(
            story.apply(manifest("Classic", "192.0.2.0/24")),
            str![[r#"
create security group api-elb.prod
allow into (new api-elb.prod): tcp 443 192.0.2.0/24, icmp 3/4 192.0.2.0/24
allow out of (new api-elb.prod): all ::/0
allow into sg-nodes: tcp 443 (new api-elb.prod)
create internet-facing Classic load balancer api-prod-u6namk in subnet-a: TCP:443 -> TCP:443
set the health check of api-prod-u6namk: SSL:443 every 10 s, timeout 5 s, thresholds 2 and 2
register with api-prod-u6namk: i-1
set the attributes of api-prod-u6namk: cross-zone off, idle timeout 300 s, draining 300 s, access log off

"#]]
        );
        assert_data_eq!(
            story.apply(manifest("Classic", "198.51.100.0/24")),
            str![[r#"
allow into sg-own: tcp 443 198.51.100.0/24, icmp 3/4 198.51.100.0/24
stop allowing into sg-own: tcp 443 192.0.2.0/24, icmp 3/4 192.0.2.0/24

"#]]
        );
    }
}
