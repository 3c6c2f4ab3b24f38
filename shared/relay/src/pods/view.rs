//! The cluster's pods, slices and Nodes, and the set of pods that follows from them for one Service.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use elbow_core::base::ids::Uid;
use elbow_core::input::endpoints::{Endpoint, ObjectRef, PodSet, Ports};
use elbow_core::model::pods::Family;
use elbow_core::plan::targets::HANDOVER;

use super::objects::{Entry, NodeState, Pod, ServiceName, Slice};

#[derive(Default)]
pub(super) struct View {
    /// Of every Service, since the stack may come to need the pods of any.
    slices: BTreeMap<ServiceName, BTreeMap<String, Slice>>,
    pub nodes: HashMap<String, NodeState>,
    pub pods: HashMap<Uid, Pod>,
}

/// The pods that a Service selects, and those that it has only just stopped selecting.
///
/// When a selector turns to other pods, the old ones run on, and AWS has yet to find a new one healthy.
/// Only the relay can tell such a pod from one that has ended, and whose address may be another's now.
#[derive(Default)]
pub(super) struct Members {
    selected: BTreeMap<Uid, Vec<(Ports, Entry)>>,
    /// Each with the time until which it is offered.
    former: BTreeMap<Uid, (Instant, Vec<(Ports, Entry)>)>,
}

impl Members {
    pub fn has(&self, pod: &Uid) -> bool {
        self.selected.contains_key(pod) || self.former.contains_key(pod)
    }

    /// Says whether any other pod is left.
    pub fn forget(&mut self, pod: &Uid) -> bool {
        self.selected.remove(pod);
        self.former.remove(pod);
        !(self.selected.is_empty() && self.former.is_empty())
    }

    pub fn has_former(&self) -> bool {
        !self.former.is_empty()
    }

    pub fn has_lapsed(&self, now: Instant) -> bool {
        self.former.values().any(|(until, _)| *until <= now)
    }

    fn update(&mut self, view: &View, service: &ServiceName, now: Instant) {
        let earlier = std::mem::take(&mut self.selected);
        for (ports, entry) in view.entries(service) {
            self.selected
                .entry(entry.pod.clone())
                .or_default()
                .push((ports.clone(), entry.clone()));
        }
        let until = now + Duration::from_millis(HANDOVER);
        self.former.extend(
            earlier
                .into_iter()
                .map(|(uid, entries)| (uid, (until, entries))),
        );
        self.former.retain(|uid, (until, _)| {
            let runs_on = view.pods.get(uid).is_some_and(|pod| pod.containers_ready);
            runs_on && now < *until && !self.selected.contains_key(uid)
        });
    }
}

impl View {
    /// Returns the Services that it concerns. Its label may have moved it from another.
    pub fn put_slice(
        &mut self,
        service: ServiceName,
        name: String,
        slice: Slice,
    ) -> Vec<ServiceName> {
        let mut concerned = vec![service.clone()];
        let others = self.slices.range_mut((service.0.clone(), String::new())..);
        for (other, slices) in others.take_while(|(other, _)| other.0 == service.0) {
            concerned.extend(slices.remove(&name).map(|_| other.clone()));
        }
        self.slices.entry(service).or_default().insert(name, slice);
        concerned
    }

    pub fn remove_slice(&mut self, service: &ServiceName, name: &str) {
        if let Some(slices) = self.slices.get_mut(service) {
            slices.remove(name);
            if slices.is_empty() {
                self.slices.remove(service);
            }
        }
    }

    pub fn entries(
        &self,
        service: &ServiceName,
    ) -> impl Iterator<Item = (&Ports, &Entry)> + use<'_> {
        let slices = self
            .slices
            .get(service)
            .into_iter()
            .flat_map(BTreeMap::values);
        slices.flat_map(|slice| slice.entries.iter().map(|entry| (&slice.ports, entry)))
    }

    /// Nothing, if the Service has no slice at all, which says nothing of its pods. A set that `may_be_stranded` then
    /// goes on with the pods that it had, for as long as they run.
    pub fn set_of(
        &self,
        service: ObjectRef,
        families: &BTreeSet<Family>,
        (members, may_be_stranded): (&mut Members, bool),
        now: Instant,
    ) -> Option<PodSet> {
        let name = (service.namespace.clone(), service.name.clone());
        if self.slices.get(&name).is_none_or(BTreeMap::is_empty) {
            if !may_be_stranded {
                members.former.retain(|_, (until, _)| now < *until);
                return None;
            }
            members
                .former
                .values_mut()
                .for_each(|(until, _)| *until = now + Duration::from_millis(HANDOVER));
        }
        members.update(self, &name, now);
        let mut endpoints = Vec::new();
        for (ports, entry) in members.selected.values().flatten() {
            endpoints.extend(self.endpoints(ports, entry, families));
        }
        for (ports, entry) in members.former.values().flat_map(|(_, entries)| entries) {
            let leaving = |endpoint| Endpoint {
                ready: false,
                serving: true,
                terminating: true,
                ..endpoint
            };
            endpoints.extend(self.endpoints(ports, entry, families).map(leaving));
        }
        let slices = self
            .slices
            .get(&name)
            .into_iter()
            .flat_map(BTreeMap::values);
        Some(PodSet {
            without_pod: slices.map(|slice| slice.without_pod).sum(),
            ..PodSet::of(service, &endpoints)
        })
    }

    /// One for each of the pod's addresses in these families. A load balancer can need a family that
    /// the Service has given up, and for which it has no slice any more.
    fn endpoints<'a>(
        &'a self,
        ports: &'a Ports,
        entry: &'a Entry,
        families: &'a BTreeSet<Family>,
    ) -> impl Iterator<Item = Endpoint<'a>> {
        let pod = self.pods.get(&entry.pod);
        let node = entry.node.as_deref().and_then(|name| self.nodes.get(name));
        let both = pod
            .and_then(|pod| pod.both_addresses.as_deref())
            .into_iter()
            .flatten();
        let other = both.filter(|&&address| Family::of(address) != Family::of(entry.address));
        let addresses = other
            .chain([&entry.address])
            .filter(|&&address| families.contains(&Family::of(address)));
        addresses.map(move |&address| Endpoint {
            address,
            ports,
            ready: entry.ready,
            serving: entry.serving,
            terminating: entry.terminating,
            containers_ready: pod.is_some_and(|pod| pod.containers_ready),
            gated: pod.and_then(|pod| pod.gating.as_ref()).map(|_| &entry.pod),
            has_gate: pod.is_some_and(|pod| pod.has_gate),
            node_ready: node.map_or(Some(false), |node| node.ready),
            instance: node.and_then(|node| node.instance.as_ref()),
        })
    }
}
