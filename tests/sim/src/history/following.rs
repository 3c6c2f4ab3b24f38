//! Whatever has been refused, held or rejected, every load balancer that has clients follows its targets.

use std::collections::BTreeSet;

use elbow_core::cloud::target::BackendPool;
use elbow_core::cloud::target::{Health, Target};
use elbow_core::event::report::Kind;

use super::History;
use super::recovery::SPARE;
use crate::aws::{Account, Balancer, CLIENTS, Leg, Path};
use crate::cluster::{Node, Promise, Replica, Targets};
use crate::verify::ensure;

impl History {
    fn in_use<'a>(&self, aws: &'a Account) -> Vec<Balancer<'a>> {
        let in_use = &self.sim.state().judge.in_use;
        aws.balancers()
            .filter(|balancer| in_use.contains(balancer.found.hostname()))
            .collect()
    }

    /// The pod that a target stands for, if it is one of the load balancer's Service's.
    fn pod_of(&self, balancer: Balancer<'_>, target: &Target) -> Option<&Replica> {
        let pods = &self.sim.cluster.workloads.get(balancer.owner()?)?.pods;
        pods.iter()
            .find(|pod| matches!(target, Target::Ip { address, .. } if *address == pod.address))
    }

    /// Whether its Service is there. One that has gone has no pods to follow.
    fn is_owned(&self, balancer: Balancer<'_>) -> bool {
        let service = balancer
            .owner()
            .and_then(|name| self.sim.cluster.etcd.services.get(name));
        service.is_some_and(|(service, _)| {
            balancer.is_for(&service.uid) && !self.is_left_alone(balancer, &service.uid)
        })
    }

    /// Without a record or consent, elbow cannot tell that a second load balancer is its own, and says so.
    fn is_left_alone(&self, balancer: Balancer<'_>, uid: &str) -> bool {
        let state = self.sim.state();
        let result = state
            .results
            .get(&(Kind::Service, uid.into()))
            .filter(|_| self.has_forgotten);
        result.is_some_and(|result| {
            result.hostname.as_deref() != Some(balancer.found.hostname())
                && result
                    .messages
                    .iter()
                    .any(|message| message.text.contains(SPARE))
        })
    }

    /// No instance that has a notice is a target, and no pod of one.
    pub(super) fn check_drained(&self) -> Result<(), String> {
        let aws = self.sim.aws().clone();
        for balancer in self
            .in_use(&aws)
            .into_iter()
            .filter(|&balancer| self.is_owned(balancer))
        {
            for target in balancer.legs().into_iter().flat_map(|leg| leg.targets) {
                let instance = match &target {
                    Target::Instance(id) | Target::NodePort(id, _) => Some(id.clone()),
                    Target::Ip { .. } => self
                        .pod_of(balancer, &target)
                        .map(|pod| Node::new(pod.node).instance),
                };
                let has_notice = instance.is_some_and(|id| self.sim.cluster.noticed.contains(&id));
                ensure(!has_notice, || {
                    format!(
                        "{} still has {target}, which has a notice",
                        balancer.found.hostname()
                    )
                })?;
            }
        }
        self.check_routed_targets(false)
    }

    /// Call this at rest, in fair weather.
    pub(super) fn check_following(&self) -> Result<(), String> {
        let aws = self.sim.aws().clone();
        for balancer in self
            .in_use(&aws)
            .into_iter()
            .filter(|&balancer| self.is_owned(balancer))
        {
            let window = self
                .sim
                .state()
                .judge
                .specs
                .window(balancer)
                .map(|window| Vec::from_iter(window.promises.into_iter().cloned()));
            for leg in balancer.legs() {
                self.check_leg(balancer, &leg, window.as_deref().unwrap_or_default())?;
            }
        }
        self.check_bound_targets()?;
        self.check_routed_targets(true)?;
        self.check_routed_ports()?;
        self.check_gates(&aws)
    }

    fn check_leg(
        &self,
        balancer: Balancer<'_>,
        leg: &Leg,
        promises: &[Promise],
    ) -> Result<(), String> {
        let (hostname, name) = (balancer.found.hostname(), balancer.owner().unwrap());
        for target in &leg.targets {
            let is_alive = match target {
                Target::Instance(id) | Target::NodePort(id, _) => {
                    balancer.aws.instances[id].is_running()
                }
                Target::Ip { .. } => self.pod_of(balancer, target).is_some(),
            };
            ensure(is_alive, || {
                format!("{hostname} still has {target}, which has ended")
            })?;
        }
        let (service, _) = &self.sim.cluster.etcd.services[name];
        let has_port = service.ports.iter().any(|port| {
            leg.front
                .as_range()
                .is_some_and(|(_, own, _)| own == port.1)
        });
        // A listener can be stuck on a node port that the Service has given up. No node could serve there.
        let leads_nowhere = !leg.has_pods && service.ports.iter().all(|port| port.2 != leg.port);
        if !has_port
            || leads_nowhere
            || promises
                .iter()
                .any(|promise| !promise.ports.contains_key(&leg.front))
            || self.limits.contains("QUOTA_TARGETS_PER_GROUP")
        {
            return Ok(());
        }
        let offered = |promise: &Promise| {
            let mut promise = promise.clone();
            if leg.has_pods {
                promise.targets = Targets::Pods(service.selector);
                promise
                    .ports
                    .insert(leg.front.clone(), service.target_port.unwrap());
            } else if matches!(promise.targets, Targets::Pods(_)) {
                promise.targets = Targets::Nodes(promise.pool.clone());
            }
            self.sim.targets_of(name, &promise, &leg.front)
        };
        let offered = promises
            .iter()
            .map(offered)
            .reduce(|all, one| &all & &one)
            .unwrap_or_default();
        let missing = &offered - &leg.targets;
        ensure(missing.is_empty(), || {
            format!("{hostname} lacks {missing:?} for {:?}", leg.front)
        })?;
        let (paths, clients) = (
            balancer.paths(),
            CLIENTS
                .into_iter()
                .filter(|&client| promises.iter().all(|promise| promise.admits(client))),
        );
        let is_wanted =
            service.kind == "LoadBalancer" && !self.sim.status(&service.uid).is_deleting;
        // Without an accepted spec, a load balancer serves as it was found, on whatever node ports it has.
        let has_spec = !self.has_forgotten
            && self
                .sim
                .state()
                .judge
                .specs
                .has_served(&service.uid, hostname);
        for client in clients.filter(|_| !self.is_hampered && has_spec && is_wanted) {
            for target in offered.iter().cloned() {
                let path = Path {
                    client,
                    traffic: leg.front.clone(),
                    target,
                };
                let is_open = paths
                    .get(&path)
                    .is_some_and(|&(port, checked)| checked && !balancer.aws.is_given_up(port));
                ensure(is_open, || format!("{hostname} has no way for {path:?}"))?;
            }
        }
        Ok(())
    }

    /// A gate stays shut only while a load balancer finds its pod unhealthy, or has no room for it.
    fn check_gates(&self, aws: &Account) -> Result<(), String> {
        let mut unhealthy = BTreeSet::new();
        let routed = aws
            .routed_groups()
            .map(|group| BackendPool::Group(group.arn.clone()));
        for pool in aws
            .balancers()
            .flat_map(Balancer::legs)
            .map(|leg| leg.pool)
            .chain(routed)
        {
            let health = aws
                .health(&pool, self.sim.now())
                .unwrap_or_default()
                .into_iter();
            unhealthy.extend(health.filter_map(|(target, health)| match target {
                Target::Ip { address, .. }
                    if ![Health::Healthy, Health::Draining].contains(&health) =>
                {
                    Some(address)
                }
                _ => None,
            }));
        }
        let workloads = self.sim.cluster.workloads.iter();
        let mut pods = workloads
            .filter(|(name, _)| !self.has_unserved_binding(name))
            .flat_map(|(_, workload)| &workload.pods);
        let is_stuck = |pod: &&Replica| {
            pod.shut.is_some()
                && pod.containers_ready
                && pod.ends_at.is_none()
                && !unhealthy.contains(&pod.address)
        };
        let stuck = pods.find(is_stuck).filter(|_| !self.has_tight_quota());
        stuck.map_or(Ok(()), |pod| {
            Err(format!("nothing holds the gate of {pod:?}"))
        })
    }
}
