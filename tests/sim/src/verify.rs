//! The promises that must hold at rest.

use std::collections::BTreeMap;

use elbow_core::base::ids::InstanceId;
use elbow_core::cloud::ec2::Route;
use elbow_core::event::report::{Kind, Outcome};

use crate::aws::{CLIENTS, Path, Paths};
use crate::cluster::{Api, CONTROL_PLANE, CONTROL_PLANE_TAG, Promise};
use crate::judge::{admits, selects};
use crate::lambda::Lambda;
use crate::state::State;
use crate::{Sim, Usage};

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
        self.check_sweep().map(|()| usage)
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

    pub(crate) fn check_sweep(&mut self) -> Result<(), String> {
        let swept = self.sweep().try_rest()?;
        ensure(swept.writes.is_empty(), || {
            format!("a sweep at rest wrote: {:?}", swept.written())
        })?;
        ensure(
            swept.metrics.get("Orphans").is_none_or(|&count| count == 0),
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
            let name = format!("a{uid:.31}");
            let is_left =
                state.aws.classic.contains_key(&name) || state.aws.network_named(&name).is_some();
            ensure(!is_left && result.outcome == Outcome::Deleted, || {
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
        let services = (self.cluster.etcd.services.values()).filter_map(|(service, _)| {
            Some((
                Kind::Service,
                &*service.name,
                service.balancer(),
                service.promise()?,
            ))
        });
        let api = self
            .cluster
            .api
            .iter()
            .map(|api| (Kind::ApiLoadBalancer, "api", Api::balancer(), api.promise()));
        for (kind, name, balancer, promise) in services
            .chain(api)
            .filter(|(_, name, ..)| Some(*name) != sufferer)
        {
            let (found, wanted) = (self.aws().paths(&balancer), self.paths_of(&promise));
            ensure(found == wanted, || {
                format!("{name} has the paths {found:?}\nand should have {wanted:?}")
            })?;
            let (result, aws) = (self.result(kind, name), self.aws());
            let classic = aws.classic.get(&balancer).map(|found| &found.hostname);
            let hostname = classic.or(aws.network_named(&balancer).map(|found| &found.hostname));
            ensure(
                result.outcome == Outcome::Ready && result.hostname.as_ref() == hostname,
                || format!("{name} is {hostname:?}, and its last result is {result:?}"),
            )?;
        }
        Ok(())
    }

    fn paths_of(&self, promise: &Promise) -> Paths {
        let mut paths = Paths::new();
        for (instance, _) in self
            .fit_instances()
            .into_iter()
            .filter(|(_, pool)| selects(promise, pool))
        {
            for (traffic, &port) in &promise.ports {
                let all = CLIENTS.map(|client| Path {
                    client,
                    traffic: traffic.clone(),
                    instance: instance.clone(),
                });
                paths.extend(
                    all.into_iter()
                        .filter(|path| admits(promise, path))
                        .map(|path| (path, (port, true))),
                );
            }
        }
        paths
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
        (state.now, state.judge.asleep) = (self.now(), true);
        let mut clean = Self {
            cluster: self.cluster.clone(),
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
