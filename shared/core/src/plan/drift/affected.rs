//! Whose load balancers a call concerns.

use std::collections::BTreeSet;

use crate::base::ids::GroupId;
use crate::base::settings::Settings;
use crate::cloud::action::Action;
use crate::cloud::ec2::{Groups, SecurityGroup};
use crate::cloud::resource::ResourceId;
use crate::cloud::rules::{Rule, Traffic};
use crate::event::trail::ApiCall;
use crate::input::subject::Key;
use crate::model::kops::API_PORT;
use crate::model::node_ingress::NodeIngress;
use crate::plan::node_rules::{self, BorrowedGroups};
use crate::plan::record::BalancerRecord;

/// Whether it is part of taking an instance out of service. To undo that at once would send traffic to a
/// machine that is about to stop. `kops rolling-update` does it for the API server's load balancer.
pub fn is_routine(call: &ApiCall, key: &Key) -> bool {
    call.deregisters() && *key == Key::Api
}

/// Auto Scaling and ECS register and deregister targets all the time, and know best when.
pub fn is_by_a_scheduler(call: &ApiCall) -> bool {
    matches!(
        call.caller.service.as_deref(),
        Some("autoscaling.amazonaws.com" | "ecs.amazonaws.com")
    )
}

/// What a call on a binding's target group is to that binding. The group is not elbow's, so little of it is drift.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bearing {
    /// It is about other people's targets.
    None,
    /// The owner has made, changed, tagged or deleted the group.
    Edit,
    Drift,
}

/// `own` has the binding's instances and addresses.
pub fn bearing(call: &ApiCall, own: &BTreeSet<String>) -> Bearing {
    match call.name.as_str() {
        "DeregisterTargets" if !call.targets.is_disjoint(own) => Bearing::Drift,
        "DeregisterTargets" | "RegisterTargets" => Bearing::None,
        _ => Bearing::Edit,
    }
}

/// Whether the call is about something that is this load balancer's alone.
pub fn owns(call: &ApiCall, record: &BalancerRecord, settings: &Settings) -> bool {
    !record.own_resources(settings).is_disjoint(&call.resources) || opens_own_group(call, record)
}

/// The API server's group holds other people's rules too. One that lets more clients in is still news.
fn opens_own_group(call: &ApiCall, record: &BalancerRecord) -> bool {
    let mut groups = record.each().filter_map(|record| record.own_group.clone());

    call.name == "AuthorizeSecurityGroupIngress"
        && call
            .rules
            .iter()
            .any(|rule| rule.source_group().is_none() && rule.admits(&Traffic::Tcp(API_PORT)))
        && groups.any(|group| call.resources.contains(&ResourceId::SecurityGroup(group)))
}

/// Whether the call has left the API server's load balancer without one of its rules in this group.
pub fn loses_shared_rules(call: &ApiCall, record: &BalancerRecord, group: &SecurityGroup) -> bool {
    let mut grants = record
        .each()
        .flat_map(|record| &record.grants)
        .filter(|grant| grant.group == group.id);
    grants.any(|grant| {
        let is_missing = !group.rules(grant.direction).contains_key(&grant.rule);
        is_revoked(call, &grant.rule) || (is_missing && call.rules.is_empty())
    })
}

fn is_revoked(call: &ApiCall, rule: &Rule) -> bool {
    call.name.starts_with("Revoke") && call.rules.contains(rule)
}

/// The load balancers, by name, whose node rules the call has changed.
///
/// Others have rules in the nodes' groups too, so it is not enough that the call names the group. Either
/// it revokes the very rule that a load balancer needs, or the rules are now wrong in a way that it explains.
pub fn loses_node_rules(
    call: &ApiCall,
    settings: &Settings,
    groups: &Groups,
    ingresses: &[&NodeIngress],
    borrowed: &BorrowedGroups,
) -> BTreeSet<String> {
    let is_named = |id: &GroupId| {
        call.resources
            .contains(&ResourceId::SecurityGroup(id.clone()))
    };
    let is_explained = |action: &&Action| {
        action.rules().is_some_and(|(group, rules)| {
            let is_alike = |named: &Rule| {
                rules
                    .keys()
                    .any(|rule| rule.covers(named) || named.covers(rule))
            };
            is_named(group) && (call.rules.is_empty() || call.rules.iter().any(is_alike))
        })
    };

    let plan = node_rules::plan(settings, groups, ingresses, borrowed.spared(ingresses, &[]));
    let repairs = plan.groups.iter().flatten().filter(is_explained);
    let by_plan = repairs.flat_map(|action| node_rules::let_down(action, true, ingresses, groups));

    // The sweep may have put the rule back before the event came.
    let by_name = ingresses.iter().copied().filter(|ingress| {
        !ingress.dormant
            && ingress.groups.iter().any(is_named)
            && ingress.own_needs().any(|(rule, _)| is_revoked(call, rule))
    });
    by_plan
        .chain(by_name)
        .map(|ingress| ingress.balancer.clone())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cloud::rules::Peer;
    use crate::plan::testing::{Story, service};

    fn revocation(group: &GroupId, rules: &[Rule]) -> ApiCall {
        ApiCall {
            name: "RevokeSecurityGroupIngress".into(),
            resources: [ResourceId::SecurityGroup(group.clone())].into(),
            rules: rules.iter().cloned().collect(),
            ..ApiCall::default()
        }
    }

    #[test]
    fn only_a_call_about_its_own_node_rule_concerns_a_load_balancer() {
        let mut story = Story::serving(service(&[("type", "nlb")]));
        let ingress = story.memory.node_ingress.clone().unwrap();
        let (group, own) = (ingress.groups.first().unwrap(), &ingress.needs[0].0);
        let ssh = Rule::new(Traffic::Tcp(22), &Peer::anywhere_v4());
        let concerned = |story: &Story, rules: &[Rule]| {
            let (call, groups) = (revocation(group, rules), &story.aws.vpc.groups);
            loses_node_rules(
                &call,
                &story.settings,
                groups,
                &[&ingress],
                &BorrowedGroups::default(),
            )
            .len()
        };
        let each = |story: &Story| {
            [&[own.clone()][..], std::slice::from_ref(&ssh), &[]]
                .map(|rules| concerned(story, rules))
        };

        assert_eq!(each(&story), [1, 0, 0]);
        story
            .aws
            .vpc
            .groups
            .get_mut(group)
            .unwrap()
            .ingress
            .remove(own);
        assert_eq!(each(&story), [1, 0, 1]);
    }

    #[test]
    fn any_call_about_its_own_group_concerns_it() {
        let story = Story::serving(service(&[]));
        let is_its = |group| owns(&revocation(group, &[]), &story.memory, &story.settings);
        assert!(is_its(story.memory.own_group.as_ref().unwrap()));
        assert!(!is_its(
            story
                .memory
                .node_ingress
                .as_ref()
                .unwrap()
                .groups
                .first()
                .unwrap()
        ));
    }
}
