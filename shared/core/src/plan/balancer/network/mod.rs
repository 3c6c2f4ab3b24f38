//! Plans a network load balancer.

mod admission;
mod attributes;
mod defaults;
mod listeners;
mod node_ingress;
mod placement;
mod target_groups;

use std::collections::{BTreeMap, BTreeSet};

use super::adoption::WHOLE;
use crate::cloud::network::TargetGroup;
use crate::model::balancer::Backend;
use crate::model::names::Part;
use crate::model::pods::{Binding, Bindings};
use crate::plan::blocker::Blocker;

use self::admission::Source;
use self::attributes::Scope;
use self::node_ingress::needs;
use self::target_groups::Chosen;
use super::builder::{ClassPlan, PlanBuilder};
use super::restrictions::keeps_ranges;
use super::security_groups;
use super::stages::Stage;
use crate::base::ids::{Arn, GroupId, short_arn};
use crate::base::message::listed;
use crate::base::settings::Settings;
use crate::cloud::action::{Action, Resource};
use crate::cloud::ec2::Subnet;
use crate::cloud::elb::Scheme;
use crate::cloud::network::{
    Attributes, CROSS_ZONE, Change, Observed, PROXY_PROTOCOL, drain_seconds, is_on,
};
use crate::model::balancer::{Class, NetworkListener, NetworkSpec, SpecField};
use crate::model::owner::Owner;
use crate::plan::node_rules::Needs;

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

pub(super) fn plan<'a>(
    builder: &mut PlanBuilder<'a>,
    spec: &NetworkSpec,
    found: Option<&'a Observed>,
) -> ClassPlan {
    let context = builder.context;
    let placed = placement::plan(builder, found);
    let subnets: Vec<_> = placed.iter().map(|(subnet, _)| *subnet).collect();
    let mut groups = groups(builder, spec, found);
    let attached = found.map(|found| found.groups.as_slice());
    let backend = if groups.is_empty() {
        None
    } else {
        security_groups::backend(builder, attached)
    };
    groups.extend(backend.clone().filter(|group| !groups.contains(group)));
    let source = Source::of(builder, &groups, backend.as_ref());
    security_groups::retire(builder, &groups);
    let dual_stack = dual_stack(builder, spec, found, &subnets, &groups);
    let arn = found.map_or_else(|| Arn::pending(&builder.name), |found| found.arn.clone());
    if let Some(found) = found {
        if let Some(reason) = &found.failure {
            builder.findings.error(
                "",
                format!(
                    "AWS could not provision {}: {reason}; delete it, and elbow makes another",
                    found.name
                ),
            );
        }
        if found.groups.iter().collect::<BTreeSet<_>>() != groups.iter().collect() {
            builder.push(
                Stage::Attach,
                Action::Network(Change::SetGroups(arn.clone(), groups.clone())),
            );
        }
        if found.dual_stack != dual_stack {
            // IPv6 goes before a subnet without it joins, and comes after such a subnet has left.
            let stage = if dual_stack {
                Stage::Last
            } else {
                Stage::Attach
            };
            builder.push(
                stage,
                Action::Network(Change::SetDualStack(arn.clone(), dual_stack)),
            );
        }
        builder.retag(Resource::Network(arn.clone()), &found.tags);
    } else {
        let create = Change::Create {
            name: builder.name.clone(),
            scheme: builder.desired.scheme,
            subnets: placed
                .into_iter()
                .map(|(subnet, address)| (subnet.id.clone(), address))
                .collect(),
            groups: groups.clone(),
            dual_stack,
            tags: builder.tags(Part::Balancer),
        };
        builder.push(Stage::Balancer, Action::Network(create));
    }

    let live = found.map(|found| &found.attributes);
    let mut all = live.cloned().unwrap_or_default();
    let changes = attributes::changes(
        builder,
        Scope::Balancer,
        &spec.attributes,
        &spec.extra_attributes,
        &all,
        live,
    );
    if !changes.is_empty() {
        all.extend(changes.clone());
        builder.push(
            Stage::Last,
            Action::Network(Change::SetAttributes(arn.clone(), changes)),
        );
    }

    let keeps_ranges = source.is_none() && keeps_ranges(context, builder.desired, found);
    let is_admitted_by_group = match &source {
        Some(source) => matches!(source, Source::Group(_)),
        None => !groups.is_empty() && !keeps_ranges && context.settings.node_rules,
    };
    let mut spec = spec.clone();
    if is_admitted_by_group {
        let mut live = target_groups::owned(builder, &arn);
        live.retain(|group| !group.balancers.is_empty());
        defaults::allow_hairpins(builder, &mut spec, &live);
    }
    let Paths { live: paths, idle } = paths(builder, &spec, &arn, found);
    let (to_pods, to_nodes): (Vec<_>, Vec<_>) = paths
        .iter()
        .cloned()
        .partition(|(listener, _)| listener.backend.kind.is_ip);
    let (capacity, zone_capacity) = capacity(
        context.settings,
        paths
            .iter()
            .map(|(_, group)| &group.arn)
            .collect::<BTreeSet<_>>()
            .len(),
        &all,
    );
    let pools: BTreeMap<_, _> = to_nodes
        .iter()
        .map(|(_, group)| (&group.arn, group.pool()))
        .collect();
    let attached =
        |subnet: &&Subnet| found.is_some_and(|found| found.subnets.contains_key(&subnet.id));
    let old_and_new: Vec<_> = context
        .vpc
        .subnets
        .iter()
        .filter(attached)
        .chain(subnets.iter().copied())
        .collect();
    let [settled, moving] = [&subnets, &old_and_new].map(|subnets| match &source {
        None => needs(
            builder,
            &to_nodes,
            subnets,
            &groups,
            dual_stack,
            keeps_ranges,
        ),
        Some(source) => {
            let of_path = |(NetworkListener { backend, .. }, chosen): &Path| {
                source
                    .admission(builder, backend, chosen, subnets)
                    .needs(backend.port)
            };
            vec![Vec::from_iter(
                to_nodes
                    .iter()
                    .flat_map(of_path)
                    .collect::<BTreeMap<_, _>>(),
            )]
        }
    });
    let bind = |(NetworkListener { backend, .. }, chosen): &Path, is_idle| Binding {
        group: chosen.arn.clone(),
        name: chosen.name.clone(),
        port_name: backend.port_name.clone(),
        is_v6: backend.kind.is_v6,
        is_idle,
        admission: source.as_ref().unwrap_or(&Source::Unmanaged).admission(
            builder,
            backend,
            chosen,
            &old_and_new,
        ),
    };
    let bound: Vec<_> = to_pods
        .iter()
        .map(|path| bind(path, false))
        .chain(idle.iter().map(|path| bind(path, true)))
        .collect();
    let drain_seconds = paths
        .iter()
        .map(|(_, group)| drain_seconds(&group.attributes))
        .max()
        .unwrap_or(0);
    ClassPlan {
        pools: pools.into_values().collect(),
        zones: subnets.iter().map(|subnet| subnet.zone.clone()).collect(),
        capacity,
        zone_capacity,
        drain_seconds,
        folds: source.is_some(),
        pods: (!bound.is_empty()).then(|| Bindings {
            balancer: builder.name.clone(),
            groups: bound,
            capacity,
            zone_capacity,
            drain_seconds,
            adopted: builder.adopted(),
        }),
        needs: settled
            .into_iter()
            .zip(moving)
            .map(|(settled, moving)| Needs { settled, moving })
            .collect(),
        as_built: Class::Network(NetworkSpec {
            listeners: paths.iter().map(|(listener, _)| listener.clone()).collect(),
            dual_stack,
            wants_groups: !groups.is_empty(),
            ..spec
        }),
        groups,
    }
}

fn groups(
    builder: &mut PlanBuilder<'_>,
    spec: &NetworkSpec,
    found: Option<&Observed>,
) -> Vec<GroupId> {
    if builder.desired.external.is_some()
        && !spec.wants_groups
        && found.is_some_and(|found| !found.groups.is_empty())
    {
        builder.refuse(SpecField::Groups, "disable-nlb-sg is true, but the load balancer has security groups and AWS cannot take them all away; remove it, or add the annotation elbow/replace: \"true\"");
    }
    if found.map_or(spec.wants_groups, |found| !found.groups.is_empty()) {
        let open: Vec<_> = spec
            .listeners
            .iter()
            .flat_map(|listener| listener.front.protocol.traffic(listener.port))
            .collect();
        return security_groups::plan(builder, &open);
    }
    if *builder.context.owner == Owner::ApiServer && found.is_none() {
        builder.warn(
            SpecField::Groups,
            "this network load balancer gets no security group, and `kops reconcile cluster` \
             replaces such a one, which changes the API's hostname; make it with \
             NlbSecurityGroups on, or never run that command",
        );
    }
    if found.is_some() && (spec.wants_groups || builder.desired.external.is_none()) {
        let outcome = if spec.wants_groups {
            "builds one that has a group, with a new hostname"
        } else {
            "builds one that has a group, with a new hostname; but first deploy the stack with NlbSecurityGroups=true"
        };
        builder.keeps_old_access(
            "has no security group, so clients can go round it to its targets",
            outcome,
        );
    }
    let firewall = &builder.desired.firewall;
    // A Service's own choice of groups is a restriction, which has been reported as one.
    let given = firewall
        .given
        .iter()
        .filter(|_| firewall.control_plane.is_some());
    let unattached: Vec<_> = given.chain(&firewall.extra).collect();
    if !unattached.is_empty() {
        builder.warn(SpecField::Groups, format!(
            "{} will not be attached: this network load balancer was made without security groups, \
             and AWS cannot add any", listed(unattached)));
    }
    Vec::new()
}

fn dual_stack(
    builder: &mut PlanBuilder<'_>,
    spec: &NetworkSpec,
    found: Option<&Observed>,
    subnets: &[&Subnet],
    groups: &[GroupId],
) -> bool {
    let (desired, live) = (builder.desired, found.map(|found| found.dual_stack));
    if let Some(live) = live.filter(|&live| live != spec.dual_stack) {
        let stays_ipv4 = !live
            && *builder.context.owner == Owner::ApiServer
            && desired.scheme == Scheme::Internal; // As in kops.
        let difference = format!(
            "the load balancer is {}, which is not what this asks for",
            if live { "dual-stack" } else { "IPv4 only" }
        );
        if stays_ipv4 || builder.keeps_difference(SpecField::AddressType, WHOLE, &difference) {
            return live;
        }
    }
    if !spec.dual_stack {
        return false;
    }
    let lacking: Vec<_> = subnets
        .iter()
        .filter(|subnet| !subnet.has_ipv6)
        .map(|subnet| &subnet.id)
        .collect();
    if !lacking.is_empty() {
        builder.refuse(
            SpecField::AddressType,
            format!(
                "dualstack needs an IPv6 range in {}; add one, or name other subnets",
                listed(lacking)
            ),
        );
    }
    if groups.is_empty() && desired.firewall.is_restricted(true) {
        // IPv6 clients reach the targets from the load balancer's own addresses, as health checks do.
        let problem = "source ranges cannot keep IPv6 clients out of a network load balancer that \
                       has no security group";
        if *builder.context.owner == Owner::ApiServer {
            // A cluster cannot do without it, so it is never refused. It gains no IPv6 either.
            let fix = "`elbow apply --replace` builds a dual-stack one that has a group";
            builder.warn(SpecField::Clients, format!("{problem}; {fix}"));
            return live == Some(true);
        } else {
            let say = if live == Some(true) {
                PlanBuilder::warn
            } else {
                PlanBuilder::refuse
            };
            say(
                builder,
                SpecField::AddressType,
                format!(
                    "{problem}; use ipv4, or the annotation elbow/replace: \"true\" for a new load balancer, which gets one"
                ),
            );
        }
    }
    true
}

/// A listener, and the group that it forwards to.
type Path = (NetworkListener, Chosen);

struct Paths {
    live: Vec<Path>,
    /// Those that are to be, once pods have been registered with their groups.
    idle: Vec<Path>,
}

/// A path that stays as it is for now.
fn as_found(wanted: &NetworkListener, group: &TargetGroup) -> Path {
    let backend = Backend {
        kind: group.kind,
        protocol: group.protocol,
        port: group.port,
        health_check: group.health_check.clone(),
        ..wanted.backend.clone()
    };
    (
        NetworkListener {
            backend,
            ..wanted.clone()
        },
        Chosen::as_found(group),
    )
}

/// Plans each listener with its target group, and the end of all others.
fn paths(
    builder: &mut PlanBuilder<'_>,
    spec: &NetworkSpec,
    balancer: &Arn,
    found: Option<&Observed>,
) -> Paths {
    let owned = target_groups::owned(builder, balancer);
    let found = found
        .map(|found| found.listeners.as_slice())
        .unwrap_or_default();
    let (mut paths, mut idle) = (Vec::new(), Vec::new());
    for wanted in &spec.listeners {
        let listener = found.iter().find(|listener| listener.port == wanted.port);
        let group = owned.iter().copied().find(|group| {
            listener.is_some_and(|listener| listener.target_group.as_ref() == Some(&group.arn))
        });
        // Nothing is known of such a group, so moving the listener could change what the pods are sent.

        if let Some(listener) = listener.filter(|_| builder.is_adopting() && group.is_none()) {
            let problem = match &listener.target_group {
                Some(arn) => format!(
                    "the target group {}, which lacks the load balancer's ownership tags; copy \
                     them to it",
                    short_arn(arn)
                ),
                None => "several target groups by weight, which elbow cannot keep; leave only one"
                    .into(),
            };
            builder
                .findings
                .error("", format!("port {} forwards to {problem}", wanted.port));
        }
        let mut wanted = wanted.clone();
        defaults::keep_plain_text(builder, &mut wanted, listener.zip(group));
        let mut wanted = listeners::unless_held(builder, &wanted, listener.zip(group));
        if let Some(group) = group {
            target_groups::keep_live_check(builder, &mut wanted, group);
        }
        let chosen = target_groups::plan(builder, &wanted, group, &owned);
        // Pods have a writer of their own, so their new group cannot be filled by this plan.
        let serving = group.filter(|group| {
            group.arn != chosen.arn && wanted.backend.kind.is_ip && !chosen.is_filled
        });
        if let Some(old) = serving
            .map(|group| as_found(&wanted, group))
            .filter(|(_, old)| old.is_filled)
        {
            builder.findings.warn(
                "",
                format!(
                    "port {} stays on the target group {} until {} has a pod",
                    wanted.port, old.1.name, chosen.name
                ),
            );
            builder.plan.waiting_on.push(Blocker::Pods);
            builder.memory.target_groups.insert(old.1.name.clone());
            paths.push(old);
            idle.push((wanted, chosen));
            continue;
        }
        listeners::plan(builder, balancer, &wanted, &chosen.arn, listener);
        wanted.backend.proxy_protocol = is_on(&chosen.attributes, PROXY_PROTOCOL);
        paths.push((wanted, chosen));
    }
    listeners::drop_others(builder, &spec.listeners, found);
    for group in owned.iter().filter(|group| {
        paths
            .iter()
            .chain(&idle)
            .all(|(_, chosen)| chosen.arn != group.arn)
    }) {
        builder.retired_groups.insert(group.name.clone());
        builder.push(
            Stage::Last,
            Action::Network(Change::DeleteTargetGroup(group.arn.clone())),
        );
    }
    Paths { live: paths, idle }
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
