//! The weather clears, people put right what they are told to, and then everything must be as it should.

use elbow_core::event::report::{Kind, Outcome};

use super::services::{KEEP, REPLACE};
use super::{History, Theme};
use crate::cluster::{Service, TYPO};
use crate::verify::ensure;
use crate::{MINUTE, Weather};

/// Refusals that a person can get past only by making the Service again.
const DEAD_ENDS: [&str; 4] = [
    "serves otherwise than its spec says",
    "cannot tell which the pods expect",
    "which someone set by hand",
    "in through",
];

pub(super) const SPARE: &str = "an earlier load balancer is still there";

impl History {
    /// An operator does what the alarms ask for. Only a history that has lost something, or that has left
    /// something to the sweep, gets a listing and a sweep.
    pub(super) fn recover(&mut self, has_lost_something: bool) -> Result<(), String> {
        *self.sim.weather() = Weather::default();
        // A message that meets crash after crash runs out of receives, and raises the alarm.
        self.tally.dead_letters += self.sim.dead_letters();
        self.sim.redrive().try_rest()?;
        if has_lost_something || self.has(Theme::Losses) {
            self.sim.relist().try_rest()?;
        }
        if has_lost_something || self.has(Theme::Losses) || self.deleted_nodes > 3 {
            self.sim.approve().try_rest()?; // So many can be a mass removal.
        }
        if std::mem::take(&mut self.needs_sweep) || has_lost_something {
            self.sim.sweep().try_rest()?;
        }
        Ok(())
    }

    pub(super) fn live_services(&self) -> Vec<Service> {
        let all = self.sim.cluster.etcd.services.values();
        all.map(|(service, _)| service.clone()).collect()
    }

    /// Limits are lifted, and what was begun in the cluster is finished.
    fn clear_the_way(&mut self) {
        self.lift_limits();
        let leaving = self
            .sim
            .cluster
            .etcd
            .nodes
            .values()
            .filter(|(node, _)| node.leaving);
        for id in Vec::from_iter(leaving.map(|(node, _)| node.instance.clone())) {
            if self.sim.aws().instances[&id].is_running() {
                self.sim.terminate(id.as_str());
            }
        }
        for (name, mut workload) in self.sim.cluster.workloads.clone() {
            let service = self.sim.cluster.etcd.services.get(&name);
            workload.label = service.map_or(workload.label, |(service, _)| service.selector);
            self.sim.cluster.workloads.get_mut(&name).unwrap().label = workload.label;
            for pod in workload
                .pods
                .iter()
                .filter(|pod| pod.label != workload.label || !pod.containers_ready)
            {
                self.sim.end_pod(&name, pod);
            }
        }
    }

    /// Does for one Service what its last result asks for. Says whether there was anything to do.
    fn mend(&mut self, service: Service) -> bool {
        let status = self.sim.status(&service.uid);
        let result = self
            .sim
            .state()
            .results
            .get(&(Kind::Service, service.uid.clone()))
            .cloned();
        let Some(result) = result.filter(|_| service.kind == "LoadBalancer" && !status.is_deleting)
        else {
            return false;
        };
        let says = |words: &str| {
            result
                .messages
                .iter()
                .any(|message| message.text.contains(words))
        };
        let mended = if service.says("healthcheck-interval", TYPO) {
            service.clone().without("healthcheck-interval")
        } else if DEAD_ENDS.into_iter().any(says)
            || says("the hostname stays")
            || says("stays on the target group")
            || says("the old load balancer stays")
        {
            let Service { uid, .. } = self.new_service(&service.name, Service::classic);
            self.sim.delete(&service.name);
            self.sim.try_rest().ok();
            Service {
                uid,
                ..service.clone()
            }
        } else if says("or else name the scheme") {
            service.clone().with("scheme", "internet-facing")
        } else if says(REPLACE) || says(SPARE) || result.replacement.is_some() {
            service.clone().with(REPLACE, "true").with(KEEP, "0")
        } else {
            return result.outcome == Outcome::Waiting;
        };
        if mended != service {
            self.sim.apply(&mended);
        }
        true
    }

    /// Whether some target that is no longer selected may still be waiting for a successor.
    fn is_handing_over(&self) -> bool {
        let results = &self.sim.state().results;
        let mut messages = results.values().flat_map(|result| &result.messages);
        messages.any(|message| message.text.starts_with("kept "))
    }

    fn has_had_pods(&self) -> bool {
        self.sim
            .state()
            .results
            .keys()
            .any(|(kind, _)| *kind == Kind::Pods)
    }

    /// Mends all but the `sufferer`, until nothing is left to mend.
    pub(super) fn mend_all(&mut self, sufferer: Option<&str>) -> Result<(), String> {
        self.clear_the_way();
        // Messages may have failed for as long as a quota was full.
        self.sim.redrive().try_rest()?;
        if self.has_forgotten && self.may_have_orphans {
            self.sim.forget_results_of_deleted_services();
        }
        for _ in 0..6 {
            if std::mem::take(&mut self.needs_sweep) {
                self.sim.sweep().try_rest()?;
            }
            let mut is_mending = self.mend_bindings() | self.mend_ingresses();
            for service in self
                .live_services()
                .into_iter()
                .filter(|service| Some(service.name.as_str()) != sufferer)
            {
                is_mending |= self.mend(service);
            }
            if !is_mending {
                break;
            }
            self.sim.try_rest()?;
            self.needs_sweep = true;
        }
        if self.is_handing_over() {
            self.sim.run_for(15 * MINUTE).sweep().try_rest()?;
        }
        self.is_hampered = false;
        self.sim.state().judge.clear_doubts();
        self.sim.settle_ingresses();
        Ok(())
    }

    pub(super) fn mend_and_check(&mut self) -> Result<(), String> {
        self.mend_all(None)?;
        if self.has_had_pods() {
            // The node rules of pods that were draining go with the first sweep after them.
            self.sim.run_for(5 * MINUTE).sweep().try_rest()?;
        }
        self.clear_abandoned_targets();
        self.sim.check_bindings()?;
        self.sim.check_ingresses()?;
        if self.has_a_past || self.has_forgotten {
            self.sim.try_converge_beside(None)?;
            self.sim.check_sweep(self.may_have_orphans)
        } else {
            self.sim.try_converge().map(drop)
        }
    }

    /// After one full listing at most, a digest is enough and changes nothing.
    pub(super) fn check_digest(&mut self) -> Result<(), String> {
        self.sim.digest().try_rest()?;
        let epoch = self.sim.cluster.epoch;
        let usage = self.sim.digest().try_rest()?;
        let is_quiet = self.sim.cluster.epoch == epoch
            && self.sim.is_relay_content()
            && usage.writes.is_empty();
        ensure(is_quiet, || "a digest at rest is not enough".into())
    }

    /// Once every Service has been deleted, nothing is left of them, or else the sweep reports it.
    pub(super) fn check_for_leaks(&mut self) -> Result<(), String> {
        for service in self.live_services() {
            self.sim.delete(&service.name);
        }
        for binding in self.sim.live_bindings() {
            self.sim.unbind(&binding.name);
        }
        for ingress in self.sim.live_ingresses() {
            self.sim.unroute(&ingress.name);
        }
        if self.sim.cluster.api.is_some() {
            self.sim.delete_api();
        }
        self.sim.try_rest()?;
        ensure(self.live_services().is_empty(), || {
            "a Service keeps its finalizer".into()
        })?;
        self.sim.check_bindings()?;
        self.sim.check_ingresses()?;
        let theirs = self.sim.state().judge.theirs.shape();
        let mut left = &self.sim.aws().shape() - &theirs;
        left.retain(|line| {
            !line.starts_with("rtb-")
                && !line
                    .trim_start_matches("out of ")
                    .starts_with("sg-k8s-traffic")
        });
        let mut is_reported = false;
        if !left.is_empty() && self.may_have_orphans {
            // One sweep verifies the deletions, and the next finds what they have not covered.
            self.sim.sweep().try_rest()?;
            is_reported = self.sim.sweep().try_rest()?.metrics.get("Orphans") > Some(&0);
        }
        ensure(left.is_empty() || is_reported, || {
            format!("{left:#?} is left")
        })
    }
}
