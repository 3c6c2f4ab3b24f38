//! The promises that must hold after every single write.

use std::collections::{BTreeMap, BTreeSet};

use elbow_core::base::ids::InstanceId;
use elbow_core::cloud::action::Action;
use elbow_core::cloud::ec2::Route;
use elbow_core::cloud::{classic, network};
use elbow_core::event::Version;
use elbow_core::event::report::{Kind, Outcome, Report};

use crate::aws::{Account, Path};
use crate::cluster::{Api, CONTROL_PLANE, Promise};

/// The versions of an object that elbow may be acting on: from the last one that it reported as
/// done. No promise means no load balancer.
type Window = Vec<(Version, Option<Promise>)>;

/// The version that a result answers.
pub(crate) fn version_of(report: &Report) -> Version {
    Version {
        epoch: report.epoch,
        resource_version: report.resource_version.parse().unwrap(),
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Judge {
    /// What AWS would hold without elbow.
    pub theirs: Account,
    /// By load balancer name.
    windows: BTreeMap<String, Window>,
    /// The instances that have been fit to serve since the last rest, with their pools.
    pub steady: BTreeMap<InstanceId, &'static str>,
    /// The first broken promise.
    pub broken: Option<String>,
    pub asleep: bool,
    /// Hostnames that clients may be using, each with the paths that it must keep.
    pub published: BTreeMap<String, BTreeSet<Path>>,
}

pub(crate) fn selects(promise: &Promise, pool: &str) -> bool {
    promise
        .pool
        .as_ref()
        .map_or(pool != CONTROL_PLANE, |wanted| wanted == pool)
}

pub(crate) fn admits(promise: &Promise, path: &Path) -> bool {
    promise
        .clients
        .iter()
        .any(|range| range.contains(&path.client))
}

/// The target groups whose check meets only UDP, or sends kube-proxy the PROXY header.
fn failing_checks(aws: &Account) -> impl Iterator<Item = &String> {
    let groups = aws.target_groups.values().filter(|group| {
        let check = &group.health_check;
        let asks_kube_proxy = check.port.is_some() && check.probe.path() == Some("/healthz");
        let has_only_udp = group.protocol == network::Protocol::Udp && check.port.is_none();
        let has_header = group
            .attributes
            .get(network::PROXY_PROTOCOL)
            .is_some_and(|on| on == "true");
        !group.kind.is_ip && (has_only_udp || (asks_kube_proxy && has_header))
    });
    groups.map(|group| &group.name)
}

impl Judge {
    pub fn new(theirs: Account) -> Self {
        Self {
            theirs,
            windows: BTreeMap::new(),
            steady: BTreeMap::new(),
            broken: None,
            asleep: false,
            published: BTreeMap::new(),
        }
    }

    pub fn expect(&mut self, balancer: String, version: Version, promise: Option<Promise>) {
        self.windows
            .entry(balancer)
            .or_default()
            .push((version, promise));
    }

    pub fn hear(&mut self, report: &Report) {
        let balancer = match (report.kind, report.outcome) {
            (Kind::Service, Outcome::Ready | Outcome::Deleted) => {
                format!("a{:.31}", report.uid.as_str())
            }
            (Kind::ApiLoadBalancer, Outcome::Ready | Outcome::Deleted) => Api::balancer(),
            _ => return,
        };
        let done = version_of(report);
        if let Some(window) = self.windows.get_mut(&balancer) {
            window.drain(
                ..window
                    .iter()
                    .rposition(|(version, _)| *version <= done)
                    .unwrap_or(0),
            );
        }
    }

    pub fn review(&self, action: &Action, before: &Account, after: &Account) -> Result<(), String> {
        for (hostname, paths) in &self.published {
            let open = after.paths_to(hostname);
            if let Some(path) = paths
                .iter()
                .find(|path| !open.get(path).is_some_and(|way| way.1))
            {
                return Err(format!("{hostname} is published, and lost {path:?}"));
            }
        }
        if self.asleep {
            return Ok(());
        }
        if let Some(thing) = after
            .damage_to(&self.theirs)
            .filter(|_| before.damage_to(&self.theirs).is_none())
        {
            return Err(format!("{thing} is not elbow's, and was changed"));
        }
        if let Action::Network(network::Change::DeleteTargetGroup(arn)) = action
            && let Some(holder) = before.attached.get(arn)
        {
            return Err(format!(
                "{holder} holds {arn}, and can launch nothing now that it is deleted"
            ));
        }
        if let Some(group) =
            failing_checks(after).find(|&group| failing_checks(before).all(|old| old != group))
        {
            return Err(format!(
                "{group} was given a health check that can never pass"
            ));
        }
        self.review_routes(before, after)?;
        for (name, window) in &self.windows {
            let promises: Vec<_> = window
                .iter()
                .filter_map(|(_, promise)| promise.as_ref())
                .collect();
            let may_go = promises.len() < window.len();
            let deleted = match action {
                Action::Classic {
                    name,
                    change: classic::Change::Delete,
                } => Some(name),
                Action::Network(network::Change::Delete(arn)) => {
                    before.network.get(arn).map(|found| &found.name)
                }
                _ => None,
            };
            if deleted == Some(name) && !may_go {
                return Err(format!("{name} is wanted, and was deleted"));
            }
            let (old, new) = (before.paths(name), after.paths(name));
            let mut opened = new.keys().filter(|path| !old.contains_key(path));
            if let Some(path) =
                opened.find(|path| !promises.iter().any(|promise| admits(promise, path)))
            {
                return Err(format!("{name} is open wider than was asked: {path:?}"));
            }
            let mut closed = old.iter().filter(|&(path, &(_, checked))| {
                checked && !new.get(path).is_some_and(|way| way.1)
            });
            if let Some((path, _)) =
                closed.find(|(path, _)| !may_go && self.must_stay(path, &promises, action))
            {
                return Err(format!(
                    "{name} lost a path that every recent spec has: {path:?}"
                ));
            }
        }
        Ok(())
    }

    fn must_stay(&self, path: &Path, promises: &[&Promise], action: &Action) -> bool {
        let Some(pool) = self.steady.get(&path.instance) else {
            return false;
        };
        let serves = |promise: &&Promise| {
            promise.ports.contains_key(&path.traffic)
                && admits(promise, path)
                && selects(promise, pool)
        };
        let differ = |same: &dyn Fn(&Promise, &Promise) -> bool| {
            promises.iter().any(|other| !same(promises[0], other))
        };
        let moved = differ(&|a, b| a.ports.get(&path.traffic) == b.ports.get(&path.traffic));
        let swap = matches!(
            action,
            Action::Classic {
                change: classic::Change::DeleteListeners(_),
                ..
            }
        ) && (moved || differ(&|a, b| a.protocols == b.protocols));
        // A refused spec still gives up its old node ports.
        let given_up = moved && promises.iter().any(|promise| promise.refused);
        promises.iter().all(serves) && !swap && !given_up
    }

    fn review_routes(&self, before: &Account, after: &Account) -> Result<(), String> {
        for table in after.tables.values() {
            let old = &before.tables[&table.id].routes;
            for (net, route) in old
                .iter()
                .filter(|&(net, route)| table.routes.get(net) != Some(route))
            {
                if matches!(route, Route::Instance(id) if self.steady.contains_key(id)) {
                    return Err(format!(
                        "{net} in {} lost its route to a steady node",
                        table.id
                    ));
                }
            }
            for (net, route) in table
                .routes
                .iter()
                .filter(|&(net, route)| old.get(net) != Some(route))
            {
                if matches!(route, Route::Instance(id) if after.instances[id].checks_source) {
                    return Err(format!(
                        "{net} was routed to an instance that still checks sources"
                    ));
                }
            }
        }
        Ok(())
    }
}
