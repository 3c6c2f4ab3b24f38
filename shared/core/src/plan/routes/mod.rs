//! Plans the VPC routes that lead each Node's pod range to its instance.
//!
//! Routes have no tags. One is elbow's if its table is the cluster's, its destination is inside
//! the pod CIDRs, and it leads to a cluster instance or nowhere.

mod outcome;
mod shortfall;

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;

pub use self::outcome::{Reporter, RoutesSummary, Unlisted, fingerprint};
pub use self::shortfall::Shortfall;

use crate::base::ids::TableId;
use crate::base::ids::{InstanceId, Uid};
use crate::base::message::{Message, listed, quoted};
use crate::base::settings::Settings;
use crate::cloud::action::{Action, Hop};
use crate::cloud::ec2::{Instance, Instances, Route, RouteTable};
use crate::cloud::ec2::{Subnet, Vpc};
use crate::cloud::target::InstanceIds;
use crate::input::node::{Machine, Node};
use crate::plan::nodes::{ResolvedNodes, may_be_on};

const FIELD: &str = "spec.podCIDRs";

#[derive(Debug, Default)]
pub struct Plan {
    /// These go first: they are dead, and a full table needs their room.
    pub deletions: Vec<Action>,
    /// Every Node that is on EC2 and has a pod range.
    pub nodes: BTreeMap<Uid, NodePlan>,
    /// About the tables as a whole.
    pub warnings: Vec<Message>,
    /// A mass removal is waiting for approval.
    pub held: bool,
    /// Nodes' instances that routes lead to, but that EC2 does not list. Such a route is someone
    /// else's, unless the instance has only just ended and the route is yet to show as a blackhole.
    pub unlisted: InstanceIds,
    /// The tables that get pod routes.
    pub tables: BTreeSet<TableId>,
    /// The calls about routes that lead nowhere at present.
    pub harmless: Vec<Action>,
}

#[derive(Debug, Default)]
pub struct NodePlan {
    pub routes: Vec<IpNet>,
    /// In order: the source/destination check goes off before a route leads to the instance.
    pub actions: Vec<Action>,
    /// Why some route cannot be made. The Node is routed if there are none.
    pub problems: Vec<Message>,
}

impl Plan {
    pub fn actions(&self) -> impl Iterator<Item = &Action> {
        self.deletions
            .iter()
            .chain(self.nodes.values().flat_map(|node| &node.actions))
    }

    /// For when only some instances could be seen. A route to any other looks dead, but is not.
    pub fn without_removals(self, was_held: bool) -> Self {
        Self {
            deletions: Vec::new(),
            held: was_held,
            ..self
        }
    }

    fn node(&mut self, node: &Node) -> &mut NodePlan {
        self.nodes.entry(node.metadata.uid.clone()).or_default()
    }

    fn refuse(&mut self, node: &Node, text: String) {
        self.node(node).problems.push(Message::error(FIELD, text));
    }
}

type Claims<'a> = BTreeMap<IpNet, (&'a Node, &'a Instance)>;

/// Fails, touching nothing, if the stack's settings do not fit the VPC.
/// `was_held` says whether the last plan held a mass removal.
pub fn plan(
    settings: &Settings,
    tables: &[RouteTable],
    resolved: &ResolvedNodes<'_>,
    was_held: bool,
) -> Result<Plan, Message> {
    let tables = cluster_tables(settings, tables)?;
    let mut plan = Plan {
        unlisted: unlisted(&tables, resolved),
        tables: tables.iter().map(|table| table.id.clone()).collect(),
        ..Plan::default()
    };
    let claims = claims(settings, &tables, resolved, &mut plan);
    for (&destination, &(node, instance)) in &claims {
        let node = plan.node(node);
        node.routes.push(destination);
        if instance.is_running() && instance.checks_source && node.actions.is_empty() {
            node.actions.push(Action::StopCheckingSource(hop(instance)));
        }
    }
    for table in &tables {
        let dead = prune(settings, table, resolved, &claims, was_held, &mut plan);
        fill(settings, table, resolved, &claims, &dead, &mut plan);
    }
    plan.harmless = plan
        .actions()
        .filter(|action| is_about_blackhole(action, &tables))
        .cloned()
        .collect();
    Ok(plan)
}

fn is_about_blackhole(action: &Action, tables: &[&RouteTable]) -> bool {
    let (Action::DeleteRoute {
        table: id,
        destination,
    }
    | Action::ReplaceRoute {
        table: id,
        destination,
        ..
    }) = action
    else {
        return false;
    };
    let table = tables.iter().find(|table| table.id == *id);
    matches!(
        table.and_then(|table| table.routes.get(destination)),
        Some(Route::Blackhole(_))
    )
}

/// The tables that get pod routes.
pub fn cluster_tables<'a>(
    settings: &Settings,
    all: &'a [RouteTable],
) -> Result<Vec<&'a RouteTable>, Message> {
    let fail = |text| Err(Message::error("", text));
    let mut named = settings.route_tables.iter();
    if let Some(missing) = named.find(|&id| all.iter().all(|table| table.id != *id)) {
        return fail(format!(
            "ELBOW_ROUTE_TABLE_IDS names {missing}, which is not in {}; correct it",
            settings.vpc
        ));
    }
    let mut tables: Vec<_> = all
        .iter()
        .filter(|table| is_chosen(settings, table))
        .collect();
    tables.sort_by_key(|table| &table.id);
    if tables.is_empty() {
        let [key, _] = settings.cluster.tag_keys();
        return fail(format!(
            "no route table in {} has the tag {key}; tag one, or set ELBOW_ROUTE_TABLE_IDS",
            settings.vpc
        ));
    }
    let routes = all.iter().flat_map(|table| &table.routes);
    for (range, _) in routes.filter(|(_, route)| **route == Route::Local) {
        let overlaps = |&pods: &&IpNet| pods.contains(range) || range.contains(pods);
        if let Some(pods) = settings.pod_cidrs.iter().find(overlaps) {
            return fail(format!(
                "ELBOW_POD_CIDRS has {pods}, which overlaps the VPC's {range}; use a range \
                 outside the VPC"
            ));
        }
    }
    Ok(tables)
}

/// The pod routes that AWS has, but that are outside the pod CIDRs. Without any Node's range to go
/// by, every route to one of the cluster's instances counts, except a default route.
pub fn uncovered(
    settings: &Settings,
    tables: &[RouteTable],
    instances: &Instances,
    nodes: &[Node],
) -> BTreeSet<IpNet> {
    let texts = nodes.iter().flat_map(Node::pod_cidrs);
    let ranges: BTreeSet<IpNet> = texts.filter_map(|text| text.parse().ok()).collect();
    let is_for_pods =
        |net: &IpNet| ranges.contains(net) || (nodes.is_empty() && net.prefix_len() > 0);
    let all = tables.iter().flat_map(|table| &table.routes);
    let ours =
        all.filter(|(_, route)| matches!(route, Route::Instance(id) if instances.contains_key(id)));
    ours.map(|(net, _)| *net)
        .filter(|net| is_for_pods(net) && !in_pod_range(settings, net))
        .collect()
}

fn is_chosen(settings: &Settings, table: &RouteTable) -> bool {
    match settings.route_tables.as_slice() {
        [] => settings.cluster.is_on(&table.tags),
        ids => ids.contains(&table.id),
    }
}

/// Whether pods are routed, but neither elbow nor anyone else has this table lead to them.
pub fn passes_over(settings: &Settings, table: &RouteTable) -> bool {
    let is_for_pods = |range: &IpNet| {
        range.prefix_len() > 0
            && settings
                .pod_cidrs
                .iter()
                .any(|pods| pods.contains(range) || range.contains(pods))
    };
    !settings.pod_cidrs.is_empty()
        && !is_chosen(settings, table)
        && !table.routes.keys().any(is_for_pods)
}

fn unlisted(tables: &[&RouteTable], resolved: &ResolvedNodes<'_>) -> InstanceIds {
    let nodes = || resolved.known.nodes.iter().chain(&resolved.known.departed);
    let routes = tables.iter().flat_map(|table| table.routes.values());
    let hops = routes.filter_map(|route| match route {
        Route::Instance(id) if !resolved.instances.contains_key(id) => Some(id.clone()),
        _ => None,
    });
    hops.filter(|id| nodes().any(|node| matches!(node.machine(), Machine::Id(own) if own == *id)))
        .collect()
}

fn in_pod_range(settings: &Settings, destination: &IpNet) -> bool {
    let mut ranges = settings.pod_cidrs.iter();
    ranges.any(|pods| pods.contains(destination))
}

fn hop(instance: &Instance) -> Hop {
    Hop {
        instance: instance.id.clone(),
        interface: instance.interface.clone(),
    }
}

/// The Nodes with their instances: the running ones before the others, and then the newest first.
fn ranked<'a>(resolved: &ResolvedNodes<'a>) -> Vec<(&'a Node, Option<&'a Instance>)> {
    let nodes = resolved.matched.iter();
    let mut nodes = Vec::from_iter(nodes.map(|(node, id)| (*node, resolved.instance(id.as_ref()))));
    nodes.sort_by_key(|&(Node { metadata, .. }, instance)| {
        let is_running = instance.is_some_and(Instance::is_running);
        std::cmp::Reverse((is_running, &metadata.creation_timestamp, &metadata.uid))
    });
    nodes
}

/// Gives each pod range to the first Node that asks for it.
fn claims<'a>(
    settings: &Settings,
    tables: &[&RouteTable],
    resolved: &ResolvedNodes<'a>,
    plan: &mut Plan,
) -> Claims<'a> {
    let (mut claims, mut passed_over, mut untagged) = (Claims::new(), Vec::new(), BTreeSet::new());
    for (node, instance) in ranked(resolved) {
        for text in node.pod_cidrs() {
            let destination = text.trim().parse::<IpNet>().ok().map(|net| net.trunc());
            if destination.is_some_and(|net| can_do_without(settings, tables, &net, node, instance))
            {
                passed_over.push(&node.metadata.name);
                continue;
            }
            let destination = destination.filter(|net| in_pod_range(settings, net));
            let problem = match (destination, instance) {
                (None, _) => format!(
                    "{} is not a range inside the cluster's pod CIDRs ({}); correct the Node or \
                     ELBOW_POD_CIDRS",
                    quoted(text),
                    listed(&settings.pod_cidrs),
                ),
                (Some(destination), None)
                    if is_still_routed(tables, &destination, node, resolved) =>
                {
                    plan.node(node).routes.push(destination);
                    untagged.insert(&node.metadata.name);
                    continue;
                }
                (_, None) => format!(
                    "no instance for this Node is in {} with the cluster's tag; check \
                     spec.providerID ({}) and the tags",
                    settings.vpc,
                    quoted(&node.spec.provider_id),
                ),
                (Some(destination), Some(instance)) => {
                    match claims.entry(destination).or_insert((node, instance)) {
                        // A Node that is registered again shares its route with its former self.
                        (_, routed) if routed.id == instance.id => continue,
                        (winner, _) => format!(
                            "{destination} is routed to Node {}; delete one of the two",
                            winner.metadata.name
                        ),
                    }
                }
            };
            plan.refuse(node, problem);
        }
    }
    if !passed_over.is_empty() {
        let text = format!(
            "{} have ranges outside the cluster's pod CIDRs ({}), whose routes elbow does not \
             keep; add them to ELBOW_POD_CIDRS",
            listed(passed_over),
            listed(&settings.pod_cidrs),
        );
        plan.warnings.push(Message::warning(FIELD, text));
    }
    if !untagged.is_empty() {
        let [key, _] = settings.cluster.tag_keys();
        let text = format!(
            "the instances of {} lack the cluster's tag, so their routes are left as they \
             are; tag them with {key}",
            listed(untagged),
        );
        plan.warnings.push(Message::warning("", text));
    }
    claims
}

/// Whether every table leads a range to a Node's instance, though that is not among the cluster's.
/// It has then lost its tag, which is no reason to take the Node out of service.
fn is_still_routed(
    tables: &[&RouteTable],
    range: &IpNet,
    node: &Node,
    resolved: &ResolvedNodes<'_>,
) -> bool {
    tables.iter().all(|table| match table.routes.get(range) {
        Some(Route::Instance(id)) => !resolved.instances.contains_key(id) && may_be_on(node, id),
        _ => false,
    })
}

/// Whether a Node works though elbow cannot route this range of it: someone else has, or it is the
/// second address family of a stack that knows one. A refusal would make every Node unschedulable.
fn can_do_without(
    settings: &Settings,
    tables: &[&RouteTable],
    range: &IpNet,
    node: &Node,
    instance: Option<&Instance>,
) -> bool {
    let leads_there = |table: &&RouteTable| {
        instance.is_some_and(|instance| {
            table.routes.get(range) == Some(&Route::Instance(instance.id.clone()))
        })
    };
    let mut ranges = settings.pod_cidrs.iter();
    let family_is_off = ranges.all(|pods| is_v6(pods) != is_v6(range));
    !in_pod_range(settings, range)
        && (tables.iter().any(leads_there) || (family_is_off && node.pod_cidrs().len() > 1))
}

fn is_v6(net: &IpNet) -> bool {
    matches!(net, IpNet::V6(_))
}

/// The cluster instance that a route leads to, or will again once that instance starts.
fn leads_to<'a>(route: &Route, resolved: &ResolvedNodes<'a>) -> Option<&'a InstanceId> {
    match route {
        Route::Instance(id) | Route::Blackhole(Some(id)) => {
            resolved.instance(Some(id)).map(|instance| &instance.id)
        }
        _ => None,
    }
}

/// Whether a route leads to a Node's instance that is stopped, and that has lost its tag.
fn awaits_untagged(route: &Route, resolved: &ResolvedNodes<'_>) -> bool {
    let Route::Blackhole(Some(id)) = route else {
        return false;
    };
    let mut nodes = resolved.matched.iter();
    !resolved.instances.contains_key(id) && nodes.any(|(_, own)| own.as_ref() == Some(id))
}

fn is_ours(route: &Route, resolved: &ResolvedNodes<'_>) -> bool {
    matches!(route, Route::Blackhole(_))
        || matches!(route, Route::Instance(id) if resolved.instances.contains_key(id))
}

/// Plans the deletions in one table, and returns their destinations.
fn prune(
    settings: &Settings,
    table: &RouteTable,
    resolved: &ResolvedNodes<'_>,
    claims: &Claims<'_>,
    was_held: bool,
    plan: &mut Plan,
) -> Vec<IpNet> {
    let ours: Vec<_> = table
        .routes
        .iter()
        .filter(|(net, route)| in_pod_range(settings, net) && is_ours(route, resolved))
        .collect();
    let (mut dead, mut strays) = (Vec::new(), Vec::new());
    for &(destination, route) in &ours {
        let target = leads_to(route, resolved);
        match claims.get(destination) {
            Some((_, instance)) if instance.is_running() || target == Some(&instance.id) => {}
            _ => match target {
                None if awaits_untagged(route, resolved) => {}
                None => dead.push(*destination),
                Some(target) if resolved.is_sure_of(target) => strays.push(*destination),
                Some(_) => {}
            },
        }
    }
    if resolved.brakes(strays.len(), ours.len(), was_held) {
        plan.held = true;
        let text = format!(
            "kept {} of {} pod routes in {}, because too many lost their Nodes; run `elbow \
             approve` to remove them",
            strays.len(),
            ours.len(),
            table.id,
        );
        plan.warnings.push(Message::warning("", text));
    } else {
        dead.append(&mut strays);
    }
    plan.deletions
        .extend(dead.iter().map(|&destination| Action::DeleteRoute {
            table: table.id.clone(),
            destination,
        }));
    dead
}

/// Plans the routes that one table lacks.
fn fill(
    settings: &Settings,
    table: &RouteTable,
    resolved: &ResolvedNodes<'_>,
    claims: &Claims<'_>,
    dead: &[IpNet],
    plan: &mut Plan,
) {
    let quota = settings.quotas.routes_per_table;
    let mut used = BTreeMap::<bool, usize>::new();
    let routes = table.routes.iter();
    for (net, _) in
        routes.filter(|&(net, route)| *route != Route::Propagated && !dead.contains(net))
    {
        *used.entry(is_v6(net)).or_default() += 1;
    }
    for (&destination, &(node, instance)) in claims {
        let (id, hop) = (table.id.clone(), hop(instance));
        let used = used.entry(is_v6(&destination)).or_default();
        let outcome = match table.routes.get(&destination) {
            Some(Route::Instance(target)) if *target == instance.id => continue,
            _ if !instance.is_running() => Err(format!(
                "{} is not running, so {destination} cannot lead to it yet",
                instance.id
            )),
            Some(route) if is_ours(route, resolved) => Ok(Action::ReplaceRoute {
                table: id,
                destination,
                hop,
            }),
            Some(_) => Err(format!(
                "{id} has a route for {destination} that is not elbow's; remove it, or give the \
                 Node another range"
            )),
            None if *used >= quota => Err(format!(
                "{id} is full: it holds {used} routes and the quota is {quota}; raise the quota \
                 and QuotaRoutesPerTable"
            )),
            None => {
                *used += 1;
                Ok(Action::CreateRoute {
                    table: id,
                    destination,
                    hop,
                })
            }
        };
        match outcome {
            Ok(action) => plan.node(node).actions.push(action),
            Err(problem) => plan.refuse(node, problem),
        }
    }
    let most_used = used.into_values().max();
    if let Some(used) = most_used.filter(|used| used * 10 >= quota * 9) {
        let text = format!(
            "{} holds {used} routes of a quota of {quota}; raise the quota and \
             QuotaRoutesPerTable before adding nodes",
            table.id,
        );
        plan.warnings.push(Message::warning("", text));
    }
}

/// The route tables of these subnets that get no pod routes, and whether every subnet has such a one.
pub(crate) fn without_pod_routes<'a>(
    settings: &Settings,
    vpc: &Vpc,
    subnets: impl Iterator<Item = &'a Subnet>,
) -> (BTreeSet<TableId>, bool) {
    let tables = Vec::from_iter(subnets.filter_map(|subnet| vpc.table_of(subnet)));
    let unrouted = Vec::from_iter(
        tables
            .iter()
            .filter(|table| passes_over(settings, table))
            .map(|table| table.id.clone()),
    );
    let are_all = !tables.is_empty() && unrouted.len() == tables.len();
    (unrouted.into_iter().collect(), are_all)
}

#[cfg(test)]
mod tests {
    use snapbox::{assert_data_eq, str};

    use crate::plan::testing::{Story, known_nodes};

    #[test]
    fn the_source_check_goes_off_before_a_route_leads_to_the_instance() {
        assert_data_eq!(
            Story::with_nodes(&[1]).route(),
            str![[r#"
turn off the source/destination check of i-1
create route 10.244.1.0/24 -> i-1 in rtb-1

"#]]
        );
    }

    #[test]
    fn a_reused_range_moves_in_one_call() {
        let mut story = Story::with_nodes(&[1, 2]);
        story.route();
        story.known = known_nodes(&[2]);
        story.known.nodes[0].spec.pod_cidr = "10.244.1.0/24".into();
        assert_data_eq!(
            story.route(),
            str![[r#"
delete route 10.244.2.0/24 in rtb-1
replace route 10.244.1.0/24 -> i-2 in rtb-1

"#]]
        );
    }

    #[test]
    fn a_full_table_refuses_only_the_node_that_does_not_fit() {
        let mut story = Story::with_nodes(&[1, 2]);
        story.settings.quotas.routes_per_table = 2;
        assert_data_eq!(
            story.route(),
            str![[r#"
turn off the source/destination check of i-1
create route 10.244.1.0/24 -> i-1 in rtb-1
turn off the source/destination check of i-2
spec.podCIDRs: rtb-1 is full: it holds 2 routes and the quota is 2; raise the quota and QuotaRoutesPerTable
rtb-1 holds 2 routes of a quota of 2; raise the quota and QuotaRoutesPerTable before adding nodes

"#]]
        );
    }
}
