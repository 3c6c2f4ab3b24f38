//! The checks of what is in AWS: subnets, instances, node groups, route tables and quotas.

use std::collections::BTreeSet;

use elbow_core::base::message::listed;
use elbow_core::base::settings::Settings;
use elbow_core::base::tags::LegacyTag;
use elbow_core::base::tags::Tags;
use elbow_core::cloud::ec2::{Instance, Route};
use elbow_core::cloud::elb::Scheme;
use elbow_core::cloud::rules::quota_used;
use elbow_core::input::node::{Machine, Node};
use elbow_core::plan::balancer::subnets;
use elbow_core::plan::nodes::{KnownNodes, ResolvedNodes};
use elbow_core::plan::{node_rules, routes};
use elbow_engine::Inventory;

use super::{Checks, Level};

/// AWS's default quotas of Classic load balancers in a region, and of each other kind.
const DEFAULT_QUOTAS: (usize, usize) = (20, 50);

pub(super) fn check(
    settings: &Settings,
    inventory: &Inventory,
    nodes: &[Node],
    checks: &mut Checks,
) {
    let running: Vec<_> = inventory
        .instances
        .values()
        .filter(|instance| instance.is_running())
        .collect();
    check_subnets(settings, inventory, &running, checks);
    check_instances(settings, inventory, &running, nodes, checks);
    check_legacy_tag(settings, &running, checks);
    check_node_groups(settings, inventory, &running, nodes, checks);
    check_routes(settings, inventory, checks);
    check_pod_cidrs(settings, inventory, nodes, checks);
    let raise = "if the account still has AWS's default quota, ask for more";
    checks.headroom(
        "Classic load balancers in the region",
        inventory.balancers.classic.len(),
        DEFAULT_QUOTAS.0,
        raise,
    );
    checks.headroom(
        "network load balancers in the region",
        inventory.balancers.network.len(),
        DEFAULT_QUOTAS.1,
        raise,
    );
    if settings.ingresses {
        checks.headroom(
            "application load balancers in the region",
            inventory.balancers.application.len(),
            DEFAULT_QUOTAS.1,
            raise,
        );
    }
}

fn check_subnets(
    settings: &Settings,
    Inventory { vpc, .. }: &Inventory,
    running: &[&Instance],
    checks: &mut Checks,
) {
    for scheme in [Scheme::InternetFacing, Scheme::Internal] {
        let eligible: Vec<_> = vpc
            .subnets
            .iter()
            .filter(|subnet| subnets::is_eligible(subnet, vpc, &settings.cluster, scheme))
            .collect();
        let usable = eligible
            .iter()
            .filter(|subnet| subnet.free_addresses >= subnets::ADDRESSES_NEEDED);
        let zones: BTreeSet<_> = usable.map(|subnet| &subnet.zone).collect();
        let unreached: BTreeSet<_> = running
            .iter()
            .map(|instance| &instance.zone)
            .filter(|zone| !zones.contains(zone))
            .collect();
        let role = subnets::role_tag(scheme);
        let is_toss_up = |zone: &&&String| {
            let in_zone = || eligible.iter().filter(|subnet| subnet.zone == ***zone);
            let ranks = || in_zone().map(|subnet| subnets::rank(subnet, vpc, scheme));
            let best = ranks().min();
            in_zone().all(|subnet| !subnet.tags.contains_key(role))
                && ranks().filter(|&rank| Some(rank) == best).count() > 1
        };
        let toss_ups: Vec<_> = zones.iter().filter(is_toss_up).collect();
        let (level, finding) = if zones.is_empty() {
            (
                Level::Warning,
                format!("no subnet can take an {scheme} load balancer"),
            )
        } else if !unreached.is_empty() {
            (
                Level::Warning,
                format!(
                    "no subnet can take an {scheme} load balancer in {}, where instances run",
                    listed(unreached)
                ),
            )
        } else if !toss_ups.is_empty() {
            (
                Level::Warning,
                format!(
                    "several subnets could take an {scheme} load balancer in {}, and none has the \
                     role tag",
                    listed(toss_ups)
                ),
            )
        } else {
            (
                Level::Ok,
                format!("{scheme} load balancers go in {}", listed(zones)),
            )
        };
        let public = if scheme == Scheme::InternetFacing {
            " and a route to an internet gateway"
        } else {
            ""
        };
        checks.add(
            "subnets",
            level,
            finding,
            format!("in each zone, tag one subnet that has 8 free addresses{public} with {role}=1"),
        );
    }
}

fn check_instances(
    settings: &Settings,
    inventory: &Inventory,
    running: &[&Instance],
    nodes: &[Node],
    checks: &mut Checks,
) {
    let [key, _] = settings.cluster.tag_keys();
    let others = other_clusters(settings, inventory);
    let fix = if running.is_empty() && !others.is_empty() {
        format!(
            "the VPC has tags for the cluster {}; if that is this one, set ClusterName to it",
            listed(others)
        )
    } else {
        format!("tag every node's instance with {key}=owned, and check ClusterName and VpcId")
    };
    let level = if running.is_empty() {
        Level::Error
    } else {
        Level::Ok
    };
    checks.add(
        "instances",
        level,
        format!(
            "{} running in {} with the cluster's tag",
            running.len(),
            settings.vpc
        ),
        &fix,
    );
    let untagged = nodes.iter().filter(
        |node| matches!(node.machine(), Machine::Id(id) if !inventory.instances.contains_key(&id)),
    );
    let untagged: BTreeSet<_> = untagged.map(|node| &node.metadata.name).collect();
    if !untagged.is_empty() {
        checks.add(
            "instances",
            Level::Error,
            format!(
                "these Nodes have no instance in the VPC with the cluster's tag: {}",
                listed(untagged)
            ),
            fix,
        );
    }
}

/// The names in the cluster tags of the VPC's subnets, route tables and security groups.
fn other_clusters<'a>(
    settings: &Settings,
    Inventory { vpc, .. }: &'a Inventory,
) -> BTreeSet<&'a str> {
    let tags = (vpc.subnets.iter().map(|subnet| &subnet.tags))
        .chain(vpc.route_tables.iter().map(|table| &table.tags))
        .chain(vpc.groups.values().map(|group| &group.tags));
    let names = tags
        .flat_map(Tags::keys)
        .filter_map(|key| key.strip_prefix("kubernetes.io/cluster/"));
    names
        .filter(|&name| name != settings.cluster.name)
        .collect()
}

/// Pod routes that another controller keeps today work on, until the next node needs one.
fn check_pod_cidrs(
    settings: &Settings,
    inventory: &Inventory,
    nodes: &[Node],
    checks: &mut Checks,
) {
    let uncovered = routes::uncovered(
        settings,
        &inventory.vpc.route_tables,
        &inventory.instances,
        nodes,
    );
    if !uncovered.is_empty() {
        let finding = format!(
            "PodCidrs does not cover the live pod routes {}, so a new node would get none",
            listed(uncovered)
        );
        checks.add(
            "routes",
            Level::Error,
            finding,
            "set PodCidrs to the cluster's pod range, which is kube-controller-manager's \
             --cluster-cidr",
        );
    }
}

/// kops gives every instance this tag. Its roles and `kops delete cluster` go by it.
fn check_legacy_tag(settings: &Settings, running: &[&Instance], checks: &mut Checks) {
    let [_, key] = settings.cluster.tag_keys();
    if settings.cluster.legacy_tag == LegacyTag::Never
        && running
            .iter()
            .any(|instance| instance.tags.contains_key(&key))
    {
        let finding = format!(
            "instances have the tag {key}, but new load balancers do not get it, so kops could \
             neither take them back nor delete them"
        );
        checks.add(
            "instances",
            Level::Warning,
            finding,
            "deploy the stack with LegacyClusterTag=auto",
        );
    }
}

fn check_node_groups(
    settings: &Settings,
    Inventory { vpc, instances, .. }: &Inventory,
    running: &[&Instance],
    nodes: &[Node],
    checks: &mut Checks,
) {
    if !settings.node_rules {
        return checks.add(
            "node groups",
            Level::Ok,
            "not edited, because DisableSecurityGroupIngress is on",
            "",
        );
    }
    let (groups, unclear) = node_rules::groups_of(running, &vpc.groups, &settings.cluster);
    let known = KnownNodes {
        nodes: nodes.into(),
        ..KnownNodes::default()
    };
    let barred = &ResolvedNodes::new(&known, instances).shared_with_control_plane() & &groups;
    match unclear
        .as_ref()
        .and_then(|message| message.text.rsplit_once(": "))
    {
        Some((finding, fix)) => checks.add("node groups", Level::Error, finding, fix),
        None if groups.is_empty() => {
            checks.add("node groups", Level::Skipped, "no instance to look at", "")
        }
        None if settings.guardrails.bars_control_plane && !barred.is_empty() => checks.add(
            "node groups",
            Level::Warning,
            format!("the workers share {} with the control plane, so it gets no rule for a new load balancer", listed(barred)),
            "give the workers a security group of their own, or set ControlPlaneTargets=true",
        ),
        None => checks.add(
            "node groups",
            Level::Ok,
            format!("load balancers are admitted through {}", listed(&groups)),
            "",
        ),
    }
    for group in groups.iter().filter_map(|id| vpc.groups.get(id)) {
        let fix = "raise the quota and QuotaRulesPerGroup";
        checks.headroom(
            &format!("rules in {}", group.id),
            quota_used(group.ingress.keys()),
            settings.quotas.rules_per_group,
            fix,
        );
    }
}

fn check_routes(settings: &Settings, Inventory { vpc, .. }: &Inventory, checks: &mut Checks) {
    if settings.pod_cidrs.is_empty() {
        return checks.add(
            "route tables",
            Level::Ok,
            "routes are off, because PodCidrs is none",
            "",
        );
    }
    let tables = match routes::cluster_tables(settings, &vpc.route_tables) {
        Ok(tables) => tables,
        Err(problem) => {
            let (finding, fix) = problem
                .text
                .rsplit_once("; ")
                .unwrap_or((&problem.text, ""));
            return checks.add("route tables", Level::Error, finding, fix);
        }
    };
    checks.add(
        "route tables",
        Level::Ok,
        format!(
            "pod routes go in {}",
            listed(tables.iter().map(|table| &table.id))
        ),
        "",
    );
    for table in tables {
        let used = table
            .routes
            .values()
            .filter(|&route| *route != Route::Propagated)
            .count();
        checks.headroom(
            &format!("routes in {}", table.id),
            used,
            settings.quotas.routes_per_table,
            "raise the quota and QuotaRoutesPerTable",
        );
    }
}
