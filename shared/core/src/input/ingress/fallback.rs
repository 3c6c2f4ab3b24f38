//! What the last accepted version of an Ingress takes from a later one that is refused.

use std::collections::BTreeSet;

use super::annotations::{OF_PARAMS, PREFIX, RANGES, SCHEME};
use super::reader::Reader;
use super::{Ingress, member};
use crate::base::message::Findings;
use crate::cloud::rules::{Peer, common_clients};
use crate::input::service::Service;
use crate::model::application::Backend;

impl Ingress {
    /// This version, with its Services as a `later` one has found them. Nothing, if that changes nothing.
    ///
    /// It gains no Service, and none loses an annotation: the login for either may be in the edit that is refused.
    pub(crate) fn with_services_of(&self, later: &Self) -> Option<Self> {
        let looked_for = later.services_looked_for();
        let known = self
            .services
            .iter()
            .map(|service| &service.metadata.name)
            .filter(|&name| looked_for.contains(name));
        let found = Vec::from_iter(known.map(|name| (name, later.service(name))));

        // Some changes fit only together.
        let mut next = self.clone();
        found
            .iter()
            .filter_map(|&(_, service)| service)
            .for_each(|service| next.update(service));
        if next != *self && next.member().is_err() {
            next = self.clone();
        }
        for (name, service) in found {
            next.follow(name, service);
        }
        (next != *self).then_some(next)
    }

    /// Whether any of its Services may be otherwise by now, going by what a `later` version has found.
    pub(crate) fn lags_behind(&self, later: &Self) -> bool {
        let looked_for = later.services_looked_for();
        self.service_names()
            .iter()
            .any(|name| !looked_for.contains(name) || self.service(name) != later.service(name))
    }

    /// This version, for those of its `clients` that a `later` one still names. Nothing, if that is all or none of them.
    pub(crate) fn narrowed_by(&self, later: &Self, clients: &BTreeSet<Peer>) -> Option<Self> {
        let mut findings = Findings::default();
        let [reader, later_reader] =
            [self, later].map(|version| Reader::new(version, &mut Findings::default()));
        let named = member::clients(&later_reader, &mut findings)?;
        // Ranges that are meant for another load balancer say nothing of this one's clients.
        let is_same_balancer =
            self.stack() == later.stack() && reader.text(&SCHEME) == later_reader.text(&SCHEME);
        let common = common_clients(clients, &named);
        // Nothing is known of what a prefix list holds.
        let is_clear = findings.0.is_empty()
            && later.defect.is_none()
            && !clients.iter().chain(&named).any(Peer::is_prefix_list);
        let is_narrower = !named.contains(&Peer::anywhere_v4())
            && !common.iter().all(Peer::is_v6)
            && common != *clients;

        (is_same_balancer && is_clear && is_narrower).then(|| {
            let mut narrowed = self.clone();
            let ranges = Vec::from_iter(common.iter().map(Peer::to_string)).join(",");
            narrowed
                .metadata
                .annotations
                .insert(format!("{PREFIX}{}", RANGES.name), ranges);
            for (key, _) in OF_PARAMS
                .iter()
                .filter(|(_, annotation)| annotation.name == RANGES.name)
            {
                narrowed.params.others.remove(*key);
            }
            narrowed
        })
    }

    fn services_looked_for(&self) -> BTreeSet<String> {
        if self.is_elsewhere {
            BTreeSet::new()
        } else {
            self.service_names()
        }
    }

    fn update(&mut self, service: &Service) {
        let name = &service.metadata.name;
        self.dead_ends.retain(|(dead, _)| dead != name);
        for old in self
            .services
            .iter_mut()
            .filter(|old| old.metadata.name == *name)
        {
            let mut annotations = std::mem::take(&mut old.metadata.annotations);
            annotations.extend(service.metadata.annotations.clone());
            old.clone_from(service);
            old.metadata.annotations = annotations;
        }
    }

    /// A Service that no longer fits keeps its old form, so that requests go on arriving. But a node port that it has
    /// given up may be any other Service's by now.
    fn follow(&mut self, name: &str, service: Option<&Service>) {
        if let Some(service) = service {
            let mut updated = self.clone();
            updated.update(service);
            if updated == *self || updated.member().is_ok() {
                *self = updated;
                return;
            }
        }

        self.dead_ends.retain(|(dead, _)| dead != name);
        let leads_there = |backend: &Backend| {
            let mut ports = service.iter().flat_map(|service| &service.spec.ports);
            ports.any(|port| backend.kind.is_ip || Some(port.node_port) == backend.port)
        };
        let backends = self
            .member()
            .map(|(member, _)| member.backends)
            .unwrap_or_default();
        let dead = backends
            .into_iter()
            .filter(|backend| backend.key.service == name && !leads_there(backend));
        self.dead_ends
            .extend(dead.map(|backend| (backend.key.service, backend.key.port)));
    }
}
