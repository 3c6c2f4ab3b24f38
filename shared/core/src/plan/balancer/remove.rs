//! Plans the end of a load balancer. Each part is found by itself, whatever the spec now says and
//! whether or not the load balancer is still there.

use super::api_rules::plan_revocations;
use super::stages::Stage;
use super::{Context, security_groups};
use crate::base::ids::{Arn, GroupId};
use crate::base::message::{Message, Severity};
use crate::cloud::action::Action;
use crate::cloud::elb::Kind;
use crate::cloud::network;
use crate::model::balancer::LoadBalancer;
use crate::model::node_ingress::NodeIngress;
use crate::plan::balancer::Plan;
use crate::plan::record::BalancerRecord;

pub(super) fn plan(context: Context<'_>, last: Option<&LoadBalancer>) -> Plan {
    let mut plan = Plan::default();
    // Node rules are traced by a load balancer's name, so those of the next one to have it are its own.
    if context.memory.name.is_some() && context.has_passed_name_on() {
        let mut memory = context.memory.clone();
        memory.name = None;
        let balancer = Context {
            memory: &memory,
            ..context
        }
        .balancer_name();
        memory.node_ingress = memory.node_ingress.map(|ingress| NodeIngress {
            balancer,
            ..ingress
        });
        return self::plan(
            Context {
                memory: &memory,
                ..context
            },
            last,
        );
    }
    // It may be the owner's own, without a tag. Its groups and rules stay too, to keep it serving.
    if let Some(conflict) = context.name_conflict() {
        return plan.saying([Message {
            severity: Severity::Warning,
            ..conflict
        }]);
    }
    let (balancers, earlier) = (context.existing(), context.memory);
    let mut memory = BalancerRecord::default();
    let mut ingress = NodeIngress {
        balancer: context.balancer_name(),
        ..NodeIngress::default()
    };
    let given = last.and_then(|last| last.firewall.given.first());
    for found in &balancers {
        plan.writes.push(Stage::Balancer, found.deletion());
        let is_its_source =
            |group: &&GroupId| found.kind() == Kind::Classic && found.groups().contains(group);
        ingress.sources.extend(given.filter(is_its_source).cloned());
    }
    let is_going = |user: &Arn| {
        let mut going = balancers.iter().filter_map(|found| found.v2());
        going.any(|found| found.arn == *user)
    };
    for group in &context.observed.target_groups {
        if context.ownership.of_part(&group.tags) && group.balancers.iter().all(is_going) {
            memory.target_groups.insert(group.name.clone());
            let deletion = network::Change::DeleteTargetGroup(group.arn.clone());
            plan.writes.push(Stage::Last, Action::Network(deletion));
        }
    }
    let attached = balancers.first().map(|found| found.groups());
    memory.grants = plan_revocations(context, last.zip(attached), &mut plan);
    for group in security_groups::own_groups(context) {
        memory.security_groups.insert(group.name.clone());
        ingress.sources.insert(group.id.clone());
        security_groups::delete(context, group, &mut plan);
    }
    let has_node_rules = context.settings.node_rules && context.behaviour().declares_node_rules;
    memory.node_ingress = has_node_rules.then_some(ingress);
    plan.memory.lead_to(memory, earlier);

    // Until the load balancer is gone it may be serving, and AWS may refuse to delete it. So it keeps
    // the node rules that it has, but gets none that it lacks: those might never fit.
    let closing = plan.memory.closing.node_ingress.clone();
    let as_found = closing.filter(|_| !balancers.is_empty());
    let opening = BalancerRecord {
        node_ingress: earlier.node_ingress.clone().or(as_found),
        origin: earlier.origin,
        adopted_differences: earlier.adopted_differences.clone(),
        adopted_parts: earlier.adopted_parts.clone(),
        ..plan.memory.opening
    };
    plan.memory.opening = opening.dormant();
    // The names stay, so that a second look finds whatever a lagging read hid from this one.
    plan.memory.settled = BalancerRecord {
        node_ingress: None,
        ..plan.memory.closing.clone()
    };
    plan.at(balancers.first().map(|found| found.hostname()))
}

#[cfg(test)]
mod tests {
    use snapbox::{assert_data_eq, str};

    use crate::plan::testing::{Story, service};

    #[test]
    fn a_security_group_goes_after_the_rule_that_admits_it() {
        assert_data_eq!(
            Story::serving(service(&[])).delete(service(&[])),
            str![[r#"
delete Classic load balancer a1
stop allowing into sg-nodes: all sg-own
delete security group sg-own

"#]]
        );
    }

    #[test]
    fn the_parts_go_though_the_load_balancer_has_gone_already() {
        let web = service(&[("type", "nlb")]);
        let mut story = Story::serving(web.clone());
        story.aws.balancers.network.clear();
        story.aws.balancers.target_groups[0].balancers.clear();
        assert_data_eq!(
            story.delete(web),
            str![[r#"
stop allowing into sg-nodes: tcp 30080 sg-own
delete target group k8s-shop-web-97d0c18771
delete security group sg-own

"#]]
        );
    }
}
