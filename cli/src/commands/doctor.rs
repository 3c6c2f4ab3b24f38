//! `elbow doctor`: whether the account is fit for elbow, and how to make it so.

use std::collections::BTreeSet;
use std::process::ExitCode;

use elbow_core::balancer::Scheme;
use elbow_core::message::listed;
use elbow_core::node::{Machine, Node};
use elbow_core::rules::quota_used;
use elbow_core::settings::{Mode, Settings};
use elbow_core::vpc::{Instance, Route};
use elbow_core::{node_rules, routes, subnets};
use elbow_engine::Inventory;
use serde::Serialize;
use serde_json::json;

use super::status::dead_letters;
use super::{RELAY_SILENCE, snapshot_trouble};
use crate::input::live;
use crate::screen::{BAD, GOOD, PLAIN, Screen, WARN, ago, count, paint};
use crate::site::Site;

/// AWS's default quotas of Classic and network load balancers in a region.
const DEFAULT_QUOTAS: (usize, usize) = (20, 50);

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    Ok,
    Skipped,
    Warning,
    Error,
}

#[derive(Serialize)]
struct Check {
    topic: &'static str,
    level: Level,
    finding: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    fix: Option<String>,
}

#[derive(Default)]
struct Checks(Vec<Check>);

impl Checks {
    fn add(&mut self, topic: &'static str, level: Level, finding: impl Into<String>, fix: impl Into<String>) {
        self.0.push(Check {
            topic,
            level,
            finding: finding.into(),
            fix: matches!(level, Level::Warning | Level::Error).then(|| fix.into()),
        });
    }

    fn headroom(&mut self, what: &str, used: usize, quota: usize, fix: &str) {
        let level = if used * 10 >= quota * 8 { Level::Warning } else { Level::Ok };
        self.add("quotas", level, format!("{what}: {used} of {quota}"), fix);
    }
}

/// `live` holds the kubeconfig context, if the cluster is to be read.
pub async fn run(site: &Site, live: Option<Option<String>>, screen: &Screen) -> anyhow::Result<ExitCode> {
    let Checks(mut checks) = screen.during("Looking around", examine(site, live)).await?;
    checks.sort_by_key(|check| check.topic == "quotas");
    let of = |level| checks.iter().filter(|check| check.level == level).count();
    screen.show(&json!({"checks": checks}), || {
        let lines = |check: &Check| {
            let label = match check.level {
                Level::Ok => paint(GOOD, "ok     "),
                Level::Skipped => paint(PLAIN, "skipped"),
                Level::Warning => paint(WARN, "warning"),
                Level::Error => paint(BAD, "error  "),
            };
            let fix = check.fix.as_ref().map(|fix| paint(PLAIN, format_args!("{:21}fix: {fix}", "")));
            [format!("{label} {:13}{}", check.topic, paint(PLAIN, &check.finding))].into_iter().chain(fix)
        };
        let summary =
            format!("{}, {}.", count(of(Level::Error), "error"), count(of(Level::Warning), "warning"));
        checks.iter().flat_map(lines).chain([String::new(), summary]).collect()
    });
    super::exit(of(Level::Error) == 0)
}

async fn examine(site: &Site, live: Option<Option<String>>) -> anyhow::Result<Checks> {
    let (engine, settings, mut checks) = (site.engine(), &site.settings, Checks::default());
    let (inventory, roster) = futures::try_join!(engine.inventory(), engine.roster())?;
    let (nodes, rivals) = match live {
        Some(context) => {
            let cluster = live::Cluster::connect(context).await?;
            (cluster.nodes().await?, Some(cluster.rival_controllers().await?))
        }
        None => (roster.nodes, None),
    };
    let running: Vec<_> = inventory.instances.values().filter(|instance| instance.is_running()).collect();
    check_subnets(settings, &inventory, &running, &mut checks);
    check_instances(settings, &inventory, &running, &nodes, &mut checks);
    check_node_groups(settings, &inventory, &running, &mut checks);
    check_routes(settings, &inventory, &mut checks);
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

    let switch_off = "run cloud-controller-manager with --controllers=*,-service,-route";
    let expected = settings.mode == Mode::Observe || !site.has_table();
    match rivals {
        Some(rivals) if !rivals.is_empty() => {
            let finding = format!("{} left Events within about the last hour", listed(rivals));
            checks.add(
                "controllers",
                Level::Warning,
                finding,
                if expected { format!("before enforcing, {switch_off}") } else { switch_off.into() },
            );
        }
        Some(_) => checks.add(
            "controllers",
            Level::Ok,
            "no Events from Kubernetes' own service or route controller",
            "",
        ),
        None => checks.add(
            "controllers",
            Level::Skipped,
            "the cluster's Events were not read; pass --live for that",
            "",
        ),
    }
    if site.has_table() {
        check_stack(site, switch_off, &mut checks).await?;
    }
    Ok(checks)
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
        let usable = eligible.iter().filter(|subnet| subnet.free_addresses >= subnets::ADDRESSES_NEEDED);
        let zones: BTreeSet<_> = usable.map(|subnet| &subnet.zone).collect();
        let unreached: BTreeSet<_> =
            running.iter().map(|instance| &instance.zone).filter(|zone| !zones.contains(zone)).collect();
        let role = subnets::role_tag(scheme);
        let tagged: BTreeSet<_> = eligible
            .iter()
            .filter(|subnet| subnet.tags.contains_key(role))
            .map(|subnet| &subnet.zone)
            .collect();
        let is_toss_up = |zone: &&&String| {
            !tagged.contains(*zone) && eligible.iter().filter(|subnet| subnet.zone == ***zone).count() > 1
        };
        let toss_ups: Vec<_> = zones.iter().filter(is_toss_up).collect();
        let (level, finding) = if zones.is_empty() {
            (Level::Warning, format!("no subnet can take an {scheme} load balancer"))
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
                    "several subnets could take an {scheme} load balancer in {}, and none has the role tag",
                    listed(toss_ups)
                ),
            )
        } else {
            (Level::Ok, format!("{scheme} load balancers go in {}", listed(zones)))
        };
        let public =
            if scheme == Scheme::InternetFacing { " and a route to an internet gateway" } else { "" };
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
    let fix = format!("tag every node's instance with {key}=owned, and check ClusterName and VpcId");
    let level = if running.is_empty() { Level::Error } else { Level::Ok };
    checks.add(
        "instances",
        level,
        format!("{} running in {} with the cluster's tag", running.len(), settings.vpc),
        &fix,
    );
    let untagged = nodes
        .iter()
        .filter(|node| matches!(node.machine(), Machine::Id(id) if !inventory.instances.contains_key(&id)));
    let untagged: BTreeSet<_> = untagged.map(|node| &node.metadata.name).collect();
    if !untagged.is_empty() {
        checks.add(
            "instances",
            Level::Error,
            format!("these Nodes have no such instance: {}", listed(untagged)),
            fix,
        );
    }
}

fn check_node_groups(
    settings: &Settings,
    Inventory { vpc, .. }: &Inventory,
    running: &[&Instance],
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
    match unclear.as_ref().and_then(|message| message.text.rsplit_once(": ")) {
        Some((finding, fix)) => checks.add("node groups", Level::Error, finding, fix),
        None => checks.add(
            "node groups",
            Level::Ok,
            format!("load balancers are admitted through {}", listed(&groups)),
            "",
        ),
    }
    for group in groups.iter().filter_map(|id| vpc.groups.get(id)) {
        let fix = "raise the quota and QuotaRulesPerGroup, or turn on NlbSecurityGroups, under which rules can refer to groups";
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
        return checks.add("route tables", Level::Ok, "routes are off, because PodCidrs is empty", "");
    }
    let tables = match routes::cluster_tables(settings, &vpc.route_tables) {
        Ok(tables) => tables,
        Err(problem) => {
            let (finding, fix) = problem.text.rsplit_once("; ").unwrap_or((&problem.text, ""));
            return checks.add("route tables", Level::Error, finding, fix);
        }
    };
    checks.add(
        "route tables",
        Level::Ok,
        format!("pod routes go in {}", listed(tables.iter().map(|table| &table.id))),
        "",
    );
    for table in tables {
        let used = table.routes.values().filter(|&route| *route != Route::Propagated).count();
        checks.headroom(
            &format!("routes in {}", table.id),
            used,
            settings.quotas.routes_per_table,
            "raise the quota and QuotaRoutesPerTable",
        );
    }
}

async fn check_stack(site: &Site, switch_off: &str, checks: &mut Checks) -> anyhow::Result<()> {
    let (engine, now) = (site.engine(), site.now());
    let status = engine.status().await?;
    if status.snapshot_complete {
        let orphans = engine.orphans().await?;
        let strangers: Vec<_> = orphans
            .iter()
            .filter(|orphan| orphan.kind.ends_with("load balancer"))
            .map(|orphan| &orphan.name)
            .collect();
        if !strangers.is_empty() {
            let finding = format!(
                "load balancers with the cluster's tag belong to no Service that elbow knows: {}",
                listed(strangers)
            );
            checks.add(
                "controllers",
                Level::Warning,
                finding,
                format!("if they are new, {switch_off}; if not, see `elbow orphans`"),
            );
        }
    }
    let (level, finding) = match status.relay_heard_at {
        None => (Level::Warning, "the relay has never been heard".into()),
        Some(time) => (
            if now > time + RELAY_SILENCE { Level::Error } else { Level::Ok },
            format!("the relay was last heard {}", ago(time, now)),
        ),
    };
    checks.add("stack", level, finding, "install the relay, or read its log");
    if let Some(trouble) = status.relay_heard_at.and(snapshot_trouble(&status, now)) {
        let fix =
            "look in the relay's log for an object that it cannot send, and in `elbow redrive --dry-run`";
        checks.add("stack", Level::Warning, trouble, fix);
    }
    if let Some(letters) = dead_letters(site).await?.filter(|&letters| letters > 0) {
        checks.add("stack", Level::Warning, count(letters, "dead letter"), "see `elbow redrive --dry-run`");
    }
    for held in status.held {
        checks.add("stack", Level::Warning, format!("held: {held}"), "if that is right, run `elbow approve`");
    }
    Ok(())
}
