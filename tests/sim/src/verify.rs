//! The promises that must hold at rest.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use elbow_core::base::Port;
use elbow_core::base::ids::InstanceId;
use elbow_core::cloud::ec2::Route;
use elbow_core::cloud::rules::Traffic;
use elbow_core::cloud::target::BackendPool;
use elbow_core::cloud::target::{Health, Target};
use elbow_core::event::report::{Kind, Outcome};

use crate::aws::{Answer, Request};
use crate::aws::{CLIENTS, Path, Paths};
use crate::cluster::Ingress;
use crate::cluster::{CONTROL_PLANE, CONTROL_PLANE_TAG, Node, Promise, Replica, Targets};
use crate::lambda::Lambda;
use crate::state::State;
use crate::{MINUTE, Sim, Usage};

pub(crate) fn ensure(holds: bool, otherwise: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(otherwise()) }
}

impl Sim {
    /// The instances that should be targets, with their pools.
    pub(crate) fn fit_instances(&self) -> BTreeMap<InstanceId, &'static str> {
        let state = self.lambda.state.borrow();
        let aws = &state.aws;
        let nodes = self
            .cluster
            .etcd
            .nodes
            .values()
            .filter(|(node, _)| !node.leaving);
        let control_plane = aws
            .instances
            .values()
            .filter(|instance| instance.tags.contains_key(CONTROL_PLANE_TAG));
        (nodes.map(|(node, _)| (node.instance.clone(), node.pool)))
            .chain(control_plane.map(|instance| (instance.id.clone(), CONTROL_PLANE)))
            .filter(|(id, _)| {
                // It is the cluster's even while someone has taken its tag away.
                let is_ours = state
                    .judge
                    .theirs
                    .instances
                    .get(id)
                    .is_some_and(|found| !found.tags.is_empty());
                is_ours && aws.instances[id].is_running()
            })
            .filter(|(id, _)| !self.cluster.noticed.contains(id))
            .collect()
    }

    /// The pods that should be targets of a Service that selects them, with their labels.
    pub(crate) fn fit_pods(&self) -> BTreeMap<IpAddr, usize> {
        let pods = self
            .cluster
            .workloads
            .values()
            .flat_map(|workload| &workload.pods);
        let is_fit = |pod: &&Replica| {
            pod.is_ready() && !self.cluster.noticed.contains(&Node::new(pod.node).instance)
        };
        pods.filter(is_fit)
            .map(|pod| (pod.address, pod.label))
            .collect()
    }

    /// Those of them that their Services select, with the port that is wanted of each.
    pub(crate) fn selected_pods(&self) -> BTreeMap<IpAddr, Option<Port>> {
        let (fit, mut selected) = (self.fit_pods(), BTreeMap::new());
        for (name, (service, _)) in &self.cluster.etcd.services {
            let pods = self
                .cluster
                .workloads
                .get(name)
                .into_iter()
                .flat_map(|workload| &workload.pods);
            let addresses = pods.map(|pod| pod.address);
            let own = addresses.filter(|address| fit.get(address) == Some(&service.selector));
            selected.extend(own.map(|address| (address, service.target_port)));
        }
        selected
    }

    /// Those of them, or of the instances, that a spec selects for this traffic.
    pub(crate) fn targets_of(
        &self,
        name: &str,
        promise: &Promise,
        traffic: &Traffic,
    ) -> BTreeSet<Target> {
        let Targets::Pods(label) = promise.targets else {
            let selected = self
                .fit_instances()
                .into_iter()
                .filter(|(_, pool)| promise.selects(pool));
            return selected.map(|(id, _)| Target::Instance(id)).collect();
        };
        let (fit, port) = (self.fit_pods(), promise.ports[traffic]);
        let pods = self
            .cluster
            .workloads
            .get(name)
            .into_iter()
            .flat_map(|workload| &workload.pods);
        let selected = pods.filter(|pod| fit.get(&pod.address) == Some(&label));
        selected
            .map(|pod| Target::Ip {
                address: pod.address,
                port,
                zone: None,
            })
            .collect()
    }

    /// Comes to rest. Then every client must have exactly the paths that the objects give it, AWS
    /// must be as a new stack would make it, and a sweep must write nothing.
    pub fn try_converge(&mut self) -> Result<Usage, String> {
        let usage = self.try_converge_beside(None)?;
        let clean = self.clean_run()?.aws().shape();
        let found = self.aws().shape();
        ensure(found == clean, || {
            let (extra, missing) = (&found - &clean, &clean - &found);
            format!("AWS differs from a clean run's.\nextra: {extra:#?}\nmissing: {missing:#?}")
        })?;
        self.check_sweep(false).map(|()| usage)
    }

    /// Comes to rest. Then every object but the `sufferer` must have its paths and routes, and every
    /// deletion must have finished.
    pub fn try_converge_beside(&mut self, sufferer: Option<&str>) -> Result<Usage, String> {
        let usage = self.try_rest()?;
        ensure(self.dead_letters() == 0, || {
            format!("dead letters: {:?}", self.state().queues.dead_letters)
        })?;
        self.check_paths(sufferer)?;
        self.check_routes()?;
        self.check_deletions().map(|()| usage)
    }

    pub(crate) fn check_sweep(&mut self, may_have_orphans: bool) -> Result<(), String> {
        let swept = self.sweep().try_rest()?;
        ensure(swept.writes.is_empty(), || {
            format!("a sweep at rest wrote: {:?}", swept.written())
        })?;
        ensure(
            may_have_orphans || swept.metrics.get("Orphans").is_none_or(|&count| count == 0),
            || "a sweep found orphans".into(),
        )
    }

    /// A Service that asks for no load balancer has none, and has been told so.
    fn check_deletions(&self) -> Result<(), String> {
        let state = self.lambda.state.borrow();
        let wanted = self
            .cluster
            .etcd
            .services
            .values()
            .filter(|(service, _)| service.promise().is_some());
        let wanted: Vec<_> = wanted.map(|(service, _)| service.uid.as_str()).collect();
        for ((kind, uid), result) in &state.results {
            if *kind != Kind::Service || wanted.contains(&uid.as_str()) {
                continue;
            }
            let mut balancers = state.aws.balancers();
            let is_left = balancers.any(|balancer| {
                balancer.is_for(uid)
                    && !balancer.identity().is_external
                    && wanted.iter().all(|heir| !balancer.is_for(heir))
            });
            // The relay says no more of a Service that has gone, and one that was never served has no cleanup.
            let is_there = self
                .cluster
                .etcd
                .services
                .values()
                .any(|(service, _)| service.uid == *uid);
            let is_told = if self.has_relay() {
                !is_there || !self.status(uid).has_finalizer
            } else {
                result.outcome == Outcome::Deleted
            };
            ensure(!is_left && is_told, || {
                format!(
                    "the deletion of {} has not finished: {result:?}",
                    result.name
                )
            })?;
        }
        Ok(())
    }

    #[track_caller]
    pub fn converge(&mut self) -> Usage {
        let converged = self.try_converge();
        self.or_fail(converged)
    }

    pub(crate) fn check_paths(&self, sufferer: Option<&str>) -> Result<(), String> {
        let services = self.cluster.etcd.services.values();
        let services = services.filter_map(|(service, _)| {
            Some((
                Kind::Service,
                &*service.name,
                &*service.uid,
                service.promise()?,
            ))
        });
        let api = self
            .cluster
            .api
            .iter()
            .map(|api| (Kind::ApiLoadBalancer, "api", "api", api.promise()));
        for (kind, name, uid, promise) in services
            .chain(api)
            .filter(|(_, name, ..)| Some(*name) != sufferer)
        {
            let (result, wanted, aws) = (
                self.result(kind, name),
                self.paths_of(name, &promise),
                self.aws().clone(),
            );
            let own = aws
                .balancers()
                .filter(|balancer| balancer.owner() == Some(name) && balancer.is_for(uid));
            let own = Vec::from_iter(own);
            let found = own
                .first()
                .map(|balancer| balancer.paths())
                .unwrap_or_default();
            ensure(found == wanted, || {
                format!("{name} has the paths {found:?}\nand should have {wanted:?}")
            })?;
            let hostnames =
                Vec::from_iter(own.iter().map(|balancer| Some(balancer.found.hostname())));
            let is_shown = kind != Kind::Service
                || !self.has_relay()
                || self.status(uid).hostname == result.hostname;
            ensure(
                result.outcome == Outcome::Ready
                    && hostnames == [result.hostname.as_deref()]
                    && is_shown,
                || format!("{name} is {hostnames:?}, and its last result is {result:?}"),
            )?;
        }
        Ok(())
    }

    fn paths_of(&self, name: &str, promise: &Promise) -> Paths {
        let mut paths = Paths::new();
        for (traffic, &port) in &promise.ports {
            for target in self.targets_of(name, promise, traffic) {
                for client in CLIENTS.into_iter().filter(|&client| promise.admits(client)) {
                    let (traffic, target) = (traffic.clone(), target.clone());
                    paths.insert(
                        Path {
                            client,
                            traffic,
                            target,
                        },
                        (port, true),
                    );
                }
            }
        }
        paths
    }

    /// The cluster's targets that no binding asks for, each with its group's name.
    pub(crate) fn surplus_targets(&self) -> Vec<(String, Target)> {
        let wanted = BTreeSet::from_iter(
            self.bound_targets()
                .into_iter()
                .map(|(binding, target)| (binding.group.to_owned(), target)),
        );
        let state = self.state();
        let of = |name: &String| {
            Vec::from_iter(
                state
                    .aws
                    .lent_targets(name)
                    .into_iter()
                    .map(|target| (name.clone(), target)),
            )
        };
        let all = state.aws.lent_groups().flat_map(|group| of(&group.name));
        all.filter(|entry| {
            !wanted.contains(entry) && !state.judge.bindings.foreign.contains(&entry.1)
        })
        .collect()
    }

    /// Each group has the targets that are asked for and no others of the cluster's, and all those are healthy.
    pub fn check_bindings(&self) -> Result<(), String> {
        let surplus = self.surplus_targets();
        ensure(surplus.is_empty(), || {
            format!("no binding asks for {surplus:?}")
        })?;

        for (binding, target) in self.bound_targets() {
            let aws = self.aws();
            let health = aws
                .lent_health(aws.lent(binding.group), self.now() + MINUTE)
                .remove(&target);
            ensure(health == Some(Health::Healthy), || {
                format!("{target} of {} is {health:?}", binding.name)
            })?;
        }
        for (binding, _) in self.cluster.etcd.bindings.values() {
            let result = self
                .state()
                .results
                .get(&(Kind::Binding, binding.uid.clone()))
                .cloned();
            let is_ready = result
                .as_ref()
                .is_some_and(|result| result.outcome == Outcome::Ready);
            ensure(is_ready && !self.status(&binding.uid).is_deleting, || {
                format!("{binding:?} has the result {result:?}")
            })?;
        }
        Ok(())
    }

    /// Each request reaches the healthy targets of the right Service, past its login, and no other is served.
    pub fn check_ingresses(&self) -> Result<(), String> {
        let aws = self.aws().clone();
        for (ingress, _) in self.cluster.etcd.ingresses.values() {
            let (status, result) = (
                self.status(&ingress.uid),
                self.state()
                    .results
                    .get(&(Kind::Ingress, ingress.uid.clone()))
                    .cloned(),
            );
            let is_ready = result
                .as_ref()
                .is_some_and(|result| result.outcome == Outcome::Ready)
                && !status.is_deleting;
            let found = aws
                .application_of(&ingress.stack())
                .filter(|found| is_ready && status.hostname.as_ref() == Some(&found.hostname));
            let found = found.ok_or(format!(
                "{ingress:?} shows {:?}, and has the result {result:?}",
                status.hostname
            ))?;
            for request in ingress.probes() {
                let answer = aws.answer(found, &request);
                let is_right = match (ingress.service_for(&request), answer) {
                    (
                        Some(service),
                        Answer::Forward {
                            group,
                            has_login,
                            has_web_acl,
                        },
                    ) => {
                        let (port, wanted) =
                            self.targets_behind(ingress, service).unwrap_or_default();
                        let health = aws
                            .health(&BackendPool::Group(group.arn.clone()), self.now() + MINUTE)
                            .unwrap();
                        let is_guarded = has_login == ingress.has("auth-type")
                            && (has_web_acl || !ingress.has("wafv2-acl-arn"));
                        answer.reaches(service)
                            && is_guarded
                            && (group.kind.is_ip || group.port == port)
                            && aws.targets_of(group) == wanted
                            && wanted
                                .iter()
                                .all(|target| health[target] == Health::Healthy)
                    }
                    (service, _) => service.is_none() && answer.group().is_none(),
                };
                let stranger = Request {
                    client: CLIENTS[2],
                    ..request.clone()
                };
                let is_closed =
                    !ingress.has("inbound-cidrs") || aws.answer(found, &stranger).group().is_none();
                ensure(is_right && is_closed, || {
                    let health = answer.group().map(|group| {
                        aws.health(&BackendPool::Group(group.arn.clone()), self.now() + MINUTE)
                    });
                    format!(
                        "{request:?} gets {answer} with {health:?}, and is closed to others: {is_closed}"
                    )
                })?;
            }
        }
        Ok(())
    }

    /// If AWS matches the Ingresses, the judge forgets their earlier versions.
    pub fn settle_ingresses(&mut self) -> &mut Self {
        if self.check_ingresses().is_ok()
            && self.aws().application.len()
                == BTreeSet::from_iter(self.live_ingresses().iter().map(Ingress::stack)).len()
        {
            let (ingresses, backends) = (self.live_ingresses(), self.backends());
            self.state().judge.ingresses.settle(ingresses, backends);
        }
        self
    }

    fn check_routes(&self) -> Result<(), String> {
        let aws = self.aws();
        for (node, _) in self
            .cluster
            .etcd
            .nodes
            .values()
            .filter(|(node, _)| aws.instances[&node.instance].is_running())
        {
            for (table, cidr) in aws
                .tables
                .values()
                .flat_map(|table| node.pod_cidrs.iter().map(move |cidr| (table, cidr)))
            {
                let route = table.routes.get(&cidr.parse().unwrap());
                ensure(
                    route == Some(&Route::Instance(node.instance.clone())),
                    || format!("{cidr} of {} is {route:?} in {}", node.name, table.id),
                )?;
            }
        }
        Ok(())
    }

    /// A new stack in fair weather, given only the objects as they are now.
    fn clean_run(&self) -> Result<Self, String> {
        let mut state = State::new(0, self.state().judge.theirs.clone());
        (state.now, state.judge.asleep, state.trace) = (self.now(), true, None);
        let mut clean = Self {
            cluster: self.cluster.clone(),
            relay: None,
            lambda: Lambda::new(state, self.lambda.deployment.clone()),
        };
        for id in &self.cluster.noticed {
            clean.spot_notice(id.as_str());
        }
        if let Some(api) = &self.cluster.api {
            clean.apply_api(api);
        }
        clean.relist().try_rest()?;
        Ok(clean)
    }
}
