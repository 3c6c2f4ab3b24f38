//! Plans the end of a load balancer. Each part is found by itself, whatever the spec now says and
//! whether or not the load balancer is still there.

use super::api_rules::plan_revocations;
use super::existing::{Existing, existing};
use super::stages::{Plan, Stage};
use super::{Context, security_groups};
use crate::base::message::{Message, Severity};
use crate::cloud::action::Action;
use crate::cloud::{classic, network};
use crate::model::balancer::LoadBalancer;
use crate::model::managed::ManagedState;
use crate::model::node_ingress::NodeIngress;
use crate::model::owner::Owner;

pub(super) fn plan(context: Context<'_>, last: Option<&LoadBalancer>) -> Plan {
    let Context {
        settings,
        owner,
        memory: earlier,
        observed,
        ..
    } = context;
    let mut plan = Plan::default();
    let balancers = match existing(context) {
        Ok(balancers) => balancers,
        // Its groups and rules stay too: they are what keeps it serving.
        Err(foreign) => {
            return Plan {
                messages: vec![Message {
                    severity: Severity::Warning,
                    ..foreign
                }],
                ..plan
            };
        }
    };
    let mut memory = ManagedState::default();
    let mut ingress = NodeIngress {
        balancer: context.balancer_name(),
        ..NodeIngress::default()
    };
    for found in &balancers {
        if let Some(found) = found.classic {
            plan.push(
                Stage::Balancer,
                Action::Classic {
                    name: found.name.clone(),
                    change: classic::Change::Delete,
                },
            );
            let given = last.and_then(|last| last.firewall.given.first());
            ingress
                .sources
                .extend(given.filter(|&group| found.groups.contains(group)).cloned());
        }
        if let Some(found) = found.network {
            plan.push(
                Stage::Balancer,
                Action::Network(network::Change::Delete(found.arn.clone())),
            );
        }
    }
    let arns: Vec<_> = balancers
        .iter()
        .filter_map(|found| Some(&found.network?.arn))
        .collect();
    for group in &observed.target_groups {
        if context.ownership().of_part(&group.tags)
            && group.balancers.iter().all(|user| arns.contains(&user))
        {
            memory.target_groups.insert(group.name.clone());
            plan.push(
                Stage::Last,
                Action::Network(network::Change::DeleteTargetGroup(group.arn.clone())),
            );
        }
    }
    if *owner == Owner::ApiServer {
        let attached = balancers.first().map(Existing::groups);
        memory.grants = plan_revocations(context, last.zip(attached), &mut plan);
    }
    for group in security_groups::own_groups(context) {
        memory.security_groups.insert(group.name.clone());
        ingress.sources.insert(group.id.clone());
        security_groups::delete(context, group, &mut plan);
    }
    memory.node_ingress = (settings.node_rules && *owner != Owner::ApiServer).then_some(ingress);
    plan.remember(memory, earlier);
    // Until the load balancer is gone it may be serving, and AWS may refuse to delete it. So it keeps
    // the node rules that it has, but gets none that it lacks: those might never fit.
    let as_found = plan
        .closing
        .node_ingress
        .clone()
        .filter(|_| !balancers.is_empty());
    plan.opening = ManagedState {
        node_ingress: earlier.node_ingress.clone().or(as_found),
        origin: earlier.origin,
        adopted_differences: earlier.adopted_differences.clone(),
        adopted_parts: earlier.adopted_parts.clone(),
        ..plan.opening
    }
    .dormant();
    // The names stay, so that a second look finds whatever a lagging read hid from this one.
    plan.settled = ManagedState {
        node_ingress: None,
        ..plan.closing.clone()
    };
    plan.hostname = balancers.first().map(|found| found.hostname.into());
    plan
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
