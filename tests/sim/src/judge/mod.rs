//! The promises that must hold after every single write.

mod bindings;
mod ingresses;
mod paths;
mod serving;
mod specs;

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use elbow_core::base::ids::InstanceId;
use elbow_core::base::{Millis, Port};
use elbow_core::cloud::action::Action;
use elbow_core::cloud::ec2::Route;
use elbow_core::cloud::network;

pub(crate) use self::ingresses::Backend;
pub(crate) use self::serving::Offer;
use self::specs::Specs;
pub(crate) use self::specs::{Window, version_of};
use crate::aws::{Account, Path};

#[derive(Clone, Debug, Default)]
pub(crate) struct Judge {
    /// What AWS would hold without elbow.
    pub theirs: Account,
    pub specs: Specs,
    pub bindings: bindings::Bindings,
    pub ingresses: ingresses::Ingresses,
    /// The instances that have been fit to serve since the last rest, with their pools.
    pub steady: BTreeMap<InstanceId, &'static str>,
    /// The pods that have been fit to serve, and selected on one port.
    pub steady_pods: BTreeMap<IpAddr, Option<Port>>,
    /// The first broken promise.
    pub broken: Option<String>,
    pub asleep: bool,
    /// Hostnames that clients may be using, each with the paths that it must keep.
    pub published: BTreeMap<String, BTreeSet<Path>>,
    /// Hostnames whose objects have gone all at once, and that must outlast them until an approval.
    pub held: BTreeSet<String>,
    /// In a history: what the cluster offers, and every hostname that clients have been given.
    offer: Option<Offer>,
    pub in_use: BTreeSet<String>,
    /// The instances and pods that elbow may have heard, since the last rest, to be out of service.
    pub doubted_instances: BTreeSet<InstanceId>,
    doubted_pods: BTreeSet<IpAddr>,
    /// When each load balancer last lost a healthy target through no act of elbow's.
    disturbed_at: BTreeMap<String, Millis>,
    /// Since when some targets may have been waiting for a successor.
    pub deselected_at: Option<Millis>,
    /// The relay has not run all the time since the last rest.
    pub has_blind_relay: bool,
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
            ..Self::default()
        }
    }

    /// Everything has been heard and acted on, so these are to stay in service from now on.
    pub fn rest(
        &mut self,
        instances: BTreeMap<InstanceId, &'static str>,
        pods: BTreeMap<IpAddr, Option<Port>>,
    ) {
        (self.steady, self.steady_pods) = (instances, pods);
    }

    pub fn review(
        &mut self,
        action: &Action,
        before: &Account,
        after: &Account,
    ) -> Result<(), String> {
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
        self.review_bindings(action, before, after)?;
        self.review_ingresses(action, before, after)?;
        self.specs.meet(after);
        if matches!(action, Action::Authorize { .. }) && self.is_watching_traffic() {
            // A repair makes targets healthy that elbow has just read to be failing.
            self.note_change_of_health(before, after, Ordering::Greater);
        }
        self.review_balancers(action, before, after)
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
