//! Plans a network load balancer, part by part.

mod addressing;
mod attributes;
mod balancer;
mod defaults;
mod ingress;
mod listeners;
mod own_rules;
mod placement;
mod pod_routes;
mod standby;
mod target_groups;

use std::collections::BTreeMap;

use self::ingress::Admitting;
use self::standby::Standby;
use super::builder::{ClassPlan, PlanBuilder};
use crate::base::ids::Arn;
use crate::base::settings::Settings;
use crate::cloud::network::{
    Attributes, CROSS_ZONE, MOST_LISTENERS, Observed, drain_seconds, is_on,
};
use crate::model::balancer::{Class, GroupUse, V2Spec};
use crate::model::pods::PodGroups;
use crate::plan::routes;

pub(super) use self::attributes::set_by_hand;

/// How many instances one load balancer may have, in all and in one zone. Each counts once for
/// every target group.
pub(super) fn capacity(
    settings: &Settings,
    target_groups: usize,
    attributes: &Attributes,
) -> (usize, usize) {
    let (quotas, groups) = (&settings.quotas, target_groups.max(1));
    let total = if is_on(attributes, CROSS_ZONE) {
        quotas.network_targets_per_zone
    } else {
        quotas.network_targets
    };
    (
        quotas.targets_per_group.min(total / groups),
        quotas.network_targets_per_zone / groups,
    )
}

/// For an owner whose network load balancer has gone, and that is to have a Classic one.
pub(super) fn retire_target_groups(builder: &mut PlanBuilder<'_>) {
    let unused = target_groups::owned(builder, &Arn::default());
    target_groups::retire(builder, &[], &unused);
}

pub(super) fn plan<'a>(
    builder: &mut PlanBuilder<'a>,
    spec: &V2Spec,
    found: Option<&'a Observed>,
) -> ClassPlan {
    let balancer = balancer::plan(builder, spec, found);
    let admitting = Admitting::of(builder, &balancer, found);
    let owned = target_groups::owned(builder, &balancer.arn);
    let live = found.map_or(&[][..], |found| &found.listeners);

    let mut spec = V2Spec {
        dual_stack: balancer.addressing.dual_stack,
        security_groups: GroupUse::wanted_if(!balancer.groups.is_empty()),
        ..spec.clone()
    };
    // A live load balancer may be staying IPv4 only, whatever its spec says.
    for group in spec
        .groups
        .iter_mut()
        .filter(|group| group.takes_either_family && !spec.dual_stack)
    {
        (group.kind.is_v6, group.takes_either_family) = (false, false);
    }
    defaults::keep_idle_timeout(builder, &mut spec, live);
    // Whoever takes over its rules finds it sending traffic as it did.
    let had_hairpins = matches!(admitting, Admitting::Unmanaged)
        && builder.context.memory.settings.contains(defaults::HAIRPINS);
    if had_hairpins || admitting.is_by_group(builder, &balancer) {
        defaults::allow_hairpins(builder, &mut spec, &owned);
    }
    let firewall = &builder.desired.firewall;
    // Only a security group that is elbow's own is known to keep clients from a test listener.
    let can_test = !balancer.groups.is_empty()
        && firewall.given.is_empty()
        && firewall.extra.is_empty()
        && 2 * spec.listeners.len() <= MOST_LISTENERS;
    let serving = listeners::keep_what_serves(builder, &mut spec, live, &owned, can_test);
    let groups = target_groups::plan(builder, &spec.groups, &serving, &owned, can_test);
    if let Some(found) = found {
        addressing::change(builder, found, &balancer.addressing, &owned, &groups);
    }
    listeners::plan(builder, &balancer.arn, &spec.listeners, &groups, live);
    target_groups::retire(builder, &groups, &owned);

    let with_clients = groups.iter().filter(|group| group.standby.is_none());
    spec.groups = with_clients.map(|group| group.spec.clone()).collect();
    let in_use = Vec::from_iter(
        groups
            .iter()
            .filter(|group| !group.spec.kind.is_ip || group.standby != Some(Standby::Targets)),
    );
    let distinct: BTreeMap<_, _> = in_use.iter().map(|&group| (&group.arn, group)).collect();
    let settings = builder.context.settings;
    let (capacity, zone_capacity) = capacity(settings, distinct.len(), &balancer.attributes);
    let drains = in_use.iter().map(|group| drain_seconds(&group.attributes));
    let drain_seconds = drains.max().unwrap_or(0);
    let zones = balancer.subnets.iter().map(|subnet| subnet.zone.clone());
    let of_nodes = distinct.values().filter(|group| !group.spec.kind.is_ip);
    let pod_groups = admitting.pod_groups(builder, &balancer, &groups);
    let (unrouted_tables, lacks_routes) = routes::without_pod_routes(
        builder.context.settings,
        builder.context.vpc,
        balancer.subnets.iter().copied(),
    );
    if let Some(found) = found.filter(|_| !pod_groups.is_empty()) {
        pod_routes::refuse_move(builder, found, &owned, &unrouted_tables);
    }
    ClassPlan {
        pools: of_nodes.map(|group| group.pool()).collect(),
        zones: zones.collect(),
        capacity,
        zone_capacity,
        drain_seconds,
        folds: admitting.folds(),
        needs: admitting.needs(builder, &balancer, &in_use),
        pods: (!pod_groups.is_empty()).then(|| PodGroups {
            guest: None,
            balancer: builder.name.clone(),
            groups: pod_groups,
            capacity,
            zone_capacity,
            drain_seconds,
            adopted: builder.adopted(),
            unrouted_tables,
            lacks_routes,
        }),
        as_built: Class::Network(spec),
        groups: balancer.groups,
    }
}

#[cfg(test)]
mod tests {
    use snapbox::{assert_data_eq, str};

    use crate::plan::testing::{Story, service};

    #[test]
    fn targets_and_node_rules_come_before_the_listener() {
        assert_data_eq!(
            Story::with_nodes(&[1, 2]).apply(service(&[("type", "nlb")])),
            str![[r#"
create security group k8s-shop-web-4ef362dcdc
create target group k8s-shop-web-97d0c18771 for TCP:30080, checked by TCP:traffic-port every 30 s, thresholds 3 and 3
allow into (new k8s-shop-web-4ef362dcdc): tcp 80 0.0.0.0/0, icmp 3/4 0.0.0.0/0
register with (new k8s-shop-web-97d0c18771): i-1, i-2
allow into sg-nodes: tcp 30080 (new k8s-shop-web-4ef362dcdc)
create internet-facing network load balancer a1 in subnet-a
create listener 80: TCP -> (new k8s-shop-web-97d0c18771)

"#]]
        );
    }

    #[test]
    fn a_new_node_port_opens_before_the_old_one_closes() {
        let mut web = service(&[("type", "nlb")]);
        let mut story = Story::serving(web.clone());
        web.spec.ports[0].node_port = 30081;
        assert_data_eq!(
            story.apply(web),
            str![[r#"
create target group k8s-shop-web-a90291d9a2 for TCP:30081, checked by TCP:traffic-port every 30 s, thresholds 3 and 3
register with (new k8s-shop-web-a90291d9a2): i-1, i-2
allow into sg-nodes: tcp 30081 sg-own
change listener 80: TCP -> (new k8s-shop-web-a90291d9a2)
stop allowing into sg-nodes: tcp 30080 sg-own
delete target group k8s-shop-web-97d0c18771

"#]]
        );
    }
}
