//! Load balancers that use the nodes' rules, but have not said which.
//!
//! That is every one of them after the table is lost, or before adoption. Several can share the rule
//! for one health check port, and it is described with the name of only one.

use std::collections::{BTreeMap, BTreeSet};

use super::{BorrowedGroups, Plan, is_declared, plan};
use crate::base::ids::short_arn;
use crate::base::settings::Settings;
use crate::base::tags::is_of_one_balancer;
use crate::cloud::action::Action;
use crate::cloud::classic;
use crate::cloud::ec2::{Groups, SecurityGroup};
use crate::cloud::network::TargetGroup;
use crate::cloud::observed::ObservedBalancers;
use crate::cloud::rules::{Rule, Traffic};
use crate::model::backend_group;
use crate::model::node_ingress::{FOLDED, NodeIngress, Purpose, described};

fn undeclared_in<'a>(group: &'a SecurityGroup, ingresses: &[&NodeIngress]) -> BTreeSet<&'a str> {
    let rules = group.ingress.iter();
    let named = rules.filter_map(|(rule, text)| Some(described(rule, text)?.0));
    named.filter(|name| !is_declared(name, ingresses)).collect()
}

fn is_health((rule, text): (&Rule, &String)) -> bool {
    matches!(described(rule, text), Some((_, Purpose::Health)))
}

/// Whether an action revokes a health check rule that such a load balancer could be relying on.
pub fn may_close_to_undeclared(
    action: &Action,
    groups: &Groups,
    ingresses: &[&NodeIngress],
) -> bool {
    let Action::Revoke { group, rules, .. } = action else {
        return false;
    };
    let has_undeclared = |group| !undeclared_in(group, ingresses).is_empty();
    rules.iter().any(is_health) && groups.get(group).is_some_and(has_undeclared)
}

/// Whether an action takes away a rule that all the load balancers in a security group share.
pub fn may_narrow_for_undeclared(action: &Action) -> bool {
    matches!(action, Action::Revoke { rules, .. } if rules.values().any(|text| text == FOLDED))
}

/// Plans the node rules so that they stay open to every load balancer that AWS has, declared or not.
pub fn plan_beside_undeclared(
    settings: &Settings,
    groups: &Groups,
    ingresses: &[&NodeIngress],
    borrowed: &BorrowedGroups,
    all: &ObservedBalancers,
) -> Plan {
    let mut stand_ins = stand_ins(groups, ingresses, &all.target_groups);
    let classic = all
        .classic
        .iter()
        .filter(|found| !is_declared(&found.name, ingresses));
    stand_ins.extend(classic.flat_map(|found| classic_stand_ins(groups, found)));
    let everyone: Vec<_> = ingresses.iter().copied().chain(&stand_ins).collect();
    let network = all.network.iter();
    let undeclared = network.filter(|found| !is_declared(&found.name, ingresses));
    let mut in_use: BTreeSet<_> = undeclared.flat_map(|found| &found.groups).collect();
    let is_unanswered = |group: &&TargetGroup| {
        ingresses
            .iter()
            .all(|ingress| !ingress.target_groups.contains(&group.name))
    };
    let with_strangers = BTreeSet::from_iter(
        all.target_groups
            .iter()
            .filter(is_unanswered)
            .flat_map(|group| &group.balancers),
    );
    in_use.extend(
        all.application
            .iter()
            .filter(|found| with_strangers.contains(&found.arn))
            .flat_map(|found| &found.groups),
    );
    in_use.retain(|&id| {
        groups.get(id).is_some_and(|group| {
            backend_group::is(group, settings) || is_of_one_balancer(&group.tags)
        })
    });
    let spared = borrowed.spared(ingresses, &all.classic);
    plan(settings, groups, &everyone, |group, rule| {
        rule.source_group()
            .is_some_and(|source| in_use.contains(source))
            || spared(group, rule)
    })
}

/// For each of them, a need of the rules that its target groups are checked through.
fn stand_ins(
    groups: &Groups,
    ingresses: &[&NodeIngress],
    target_groups: &[TargetGroup],
) -> Vec<NodeIngress> {
    let mut checks = BTreeMap::<String, BTreeSet<Traffic>>::new();
    for group in target_groups {
        let check = Traffic::Tcp(group.health_check.port.unwrap_or(group.port));
        for balancer in &group.balancers {
            let its_own = checks.entry(short_arn(balancer)).or_default();
            its_own.insert(check.clone());
        }
    }
    let mut stand_ins = Vec::new();
    for group in groups.values() {
        for balancer in undeclared_in(group, ingresses) {
            let Some(checks) = checks.get(balancer) else {
                continue;
            };
            let health = group.ingress.iter().filter(|&rule| is_health(rule));
            let needs = health
                .filter(|(rule, _)| checks.contains(&rule.traffic) && rule.source_group().is_none())
                .map(|(rule, _)| (rule.clone(), Purpose::Health));
            stand_ins.push(NodeIngress {
                balancer: balancer.into(),
                needs: needs.collect(),
                groups: [group.id.clone()].into(),
                dormant: true,
                ..NodeIngress::default()
            });
        }
    }
    stand_ins
}

/// The same for a Classic load balancer, whose security group others may have too.
fn classic_stand_ins<'a>(
    groups: &'a Groups,
    found: &'a classic::Observed,
) -> impl Iterator<Item = NodeIngress> + 'a {
    let check = found.health_check.protocol_and_port().map(|(_, port)| port);
    let ports = found
        .listeners
        .values()
        .map(|listener| listener.instance_port)
        .chain(check);
    let ports = BTreeSet::from_iter(ports.map(Traffic::Tcp));
    groups.values().filter_map(move |group| {
        let is_its_way = |rule: &&Rule| {
            ports.contains(&rule.traffic)
                && rule
                    .source_group()
                    .is_some_and(|source| found.groups.contains(source))
        };
        let health = group
            .ingress
            .iter()
            .filter(|&rule| is_health(rule))
            .map(|(rule, _)| rule);
        let needs = Vec::from_iter(
            health
                .filter(is_its_way)
                .map(|rule| (rule.clone(), Purpose::Health)),
        );
        (!needs.is_empty()).then(|| NodeIngress {
            balancer: found.name.clone(),
            needs,
            groups: [group.id.clone()].into(),
            dormant: true,
            ..NodeIngress::default()
        })
    })
}
