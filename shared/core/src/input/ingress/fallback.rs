//! What the last accepted version of an Ingress takes from a later one that is refused.

use std::collections::BTreeSet;

use super::annotations::{OF_PARAMS, PREFIX, RANGES};
use super::reader::Reader;
use super::{Ingress, member};
use crate::base::message::Findings;
use crate::cloud::rules::{Peer, common_clients};
use crate::input::service::Service;
use crate::model::application::Backend;

impl Ingress {
    /// This version, with its Services as a `later` one has found them. Nothing, if that changes nothing.
    pub(crate) fn with_services_of(&self, later: &Self) -> Option<Self> {
        let mut all = self.clone();
        for name in self.services_known_to(later) {
            all.set_service(&name, later.service(&name));
        }
        if all != *self && all.member().is_err() {
            all = self
                .services_known_to(later)
                .fold(self.clone(), |version, name| {
                    version.following(&name, later.service(&name))
                });
        }
        (all != *self).then_some(all)
    }

    /// Whether it goes by an older form of a Service than a `later` version has found.
    pub(crate) fn lags_behind(&self, later: &Self) -> bool {
        self.services_known_to(later)
            .any(|name| self.service(&name) != later.service(&name))
    }

    /// This version, for those of its `clients` that a `later` one still names. Nothing, if that is all or none of them.
    pub(crate) fn narrowed_by(&self, later: &Self, clients: &BTreeSet<Peer>) -> Option<Self> {
        let mut findings = Findings::default();
        let named = member::clients(&Reader::new(later, &mut Findings::default()), &mut findings)?;
        let common = common_clients(clients, &named);
        // Nothing is known of what a prefix list holds.
        let is_clear =
            findings.0.is_empty() && !clients.iter().chain(&named).any(Peer::is_prefix_list);
        let is_narrower =
            !named.contains(&Peer::anywhere_v4()) && !common.is_empty() && common != *clients;

        (is_clear && is_narrower).then(|| {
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

    fn services_known_to(&self, later: &Self) -> impl Iterator<Item = String> {
        let looked_for = if later.is_elsewhere {
            BTreeSet::new()
        } else {
            later.service_names()
        };
        self.service_names()
            .into_iter()
            .filter(move |name| looked_for.contains(name))
    }

    fn set_service(&mut self, name: &str, service: Option<&Service>) {
        self.dead_ends.retain(|(dead, _)| dead != name);
        self.services.retain(|other| other.metadata.name != name);
        self.services.extend(service.cloned());
        self.services
            .sort_by(|one, other| one.metadata.name.cmp(&other.metadata.name));
    }

    /// A Service that no longer fits keeps its old form, so that requests go on arriving. But a node port that it has
    /// given up may be any other Service's by now.
    fn following(mut self, name: &str, service: Option<&Service>) -> Self {
        let mut followed = self.clone();
        followed.set_service(name, service);
        if followed.member().is_ok() {
            return followed;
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
        self
    }
}
