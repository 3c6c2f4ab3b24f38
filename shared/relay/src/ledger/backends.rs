//! The ports of every Service, of whatever type. A binding is published with those that it names.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use elbow_core::input::service::ServicePort;

use super::{Ledger, Live};

/// A namespace and a name.
type Name = (String, String);

#[derive(Debug, Default)]
pub(super) struct Backends {
    ports: BTreeMap<Name, Vec<ServicePort>>,
    /// Those that the listing which is under way has yet to show.
    unseen: BTreeSet<Name>,
    pub is_whole: bool,
}

impl Backends {
    pub fn join(&self, live: &mut Live) {
        if let Live::Binding { binding, .. } = live {
            let name = (
                binding.metadata.namespace.clone(),
                binding.spec.service_ref.name.clone(),
            );
            binding.join(self.ports.get(&name).map(Vec::as_slice));

            let others = self
                .ports
                .iter()
                .filter(|((namespace, _), _)| *namespace != name.0 && binding.lacks_node_port());
            let taken = others
                .flat_map(|(_, ports)| ports)
                .map(|port| port.node_port);
            binding.taken_node_ports = taken.filter(|&port| port != 0).collect();
        }
    }

    /// No watch runs between two listings, so a deletion then goes unreported.
    pub fn expect_listing(&mut self) {
        self.unseen = self.ports.keys().cloned().collect();
    }
}

impl Ledger<'_> {
    pub(super) fn note_backend(&mut self, live: &Live, is_gone: bool, now: Instant) {
        let (Live::Service { service, .. }, true) = (live, self.policy.bindings) else {
            return;
        };
        let name = (
            service.metadata.namespace.clone(),
            service.metadata.name.clone(),
        );
        self.backends.unseen.remove(&name);

        let ports = (!is_gone).then(|| service.spec.ports.clone());
        if self.backends.ports.get(&name) != ports.as_ref() {
            self.backends.ports.remove(&name);
            self.backends.ports.extend(ports.map(|ports| (name, ports)));
            self.rejoin(
                |live| {
                    live.binding().is_some_and(|binding| {
                        binding.refers_to(service) || binding.lacks_node_port()
                    })
                },
                now,
            );
        }
    }

    pub(super) fn backends_listed(&mut self, now: Instant) {
        let unseen = std::mem::take(&mut self.backends.unseen);
        self.backends.ports.retain(|name, _| !unseen.contains(name));
        self.backends.is_whole = true;
        self.rejoin(|live| live.binding().is_some(), now);
    }

    fn rejoin(&mut self, is_concerned: impl Fn(&Live) -> bool, now: Instant) {
        let concerned = self
            .objects
            .iter_mut()
            .filter(|(_, tracked)| is_concerned(&tracked.live));
        let joined = concerned.map(|(uid, tracked)| {
            self.backends.join(&mut tracked.live);
            uid.clone()
        });
        for uid in Vec::from_iter(joined) {
            self.advance(&uid, now);
        }
    }
}
