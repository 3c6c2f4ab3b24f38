//! What bindings and Ingresses refer to: every Service, of whatever type, and the classes. Each is published with
//! its part of those.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use elbow_core::base::ids::Uid;
use elbow_core::input::ingress::{Catalog, ClassSpec, Named, Params};
use elbow_core::input::service::Service;

use super::{Ledger, Live};

/// A namespace and a name.
type Name = (String, String);

/// What says whose an Ingress is.
#[derive(Clone, Debug)]
pub enum Classing {
    Class(Box<Named<ClassSpec>>),
    /// By its name. One that cannot be read counts as absent.
    Params(String, Option<Box<Named<Params>>>),
    /// With its labels.
    Namespace(String, BTreeMap<String, String>),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Known {
    Service(Name),
    Class(String),
    Params(String),
    Namespace(String),
}

#[derive(Default)]
pub(super) struct Backends {
    services: BTreeMap<Name, Service>,
    catalog: Catalog,
    labels: BTreeMap<String, BTreeMap<String, String>>,
    /// Other controllers' Ingresses, which a change of a class can make elbow's.
    pub bystanders: BTreeMap<Uid, Live>,
    /// Those that the listing which is under way has yet to show.
    unseen: BTreeSet<Known>,
    pub is_whole: bool,
}

impl Backends {
    pub fn join(&self, live: &mut Live) {
        match live {
            Live::Binding { binding, .. } => {
                let name = (
                    binding.metadata.namespace.clone(),
                    binding.spec.service_ref.name.clone(),
                );
                binding.join(
                    self.services
                        .get(&name)
                        .map(|service| service.spec.ports.as_slice()),
                );
                let others = self.services.iter().filter(|((namespace, _), _)| {
                    *namespace != name.0 && binding.lacks_node_port()
                });
                let taken = others
                    .flat_map(|(_, service)| &service.spec.ports)
                    .map(|port| port.node_port);
                binding.taken_node_ports = taken.filter(|&port| port != 0).collect();
            }
            Live::Ingress {
                written, ingress, ..
            } => {
                let (namespace, no_labels) = (&written.metadata.namespace, BTreeMap::new());
                let find = |name: &str| {
                    self.services
                        .get(&(namespace.clone(), name.into()))
                        .cloned()
                };
                **ingress = written.clone().joined(
                    &self.catalog,
                    self.labels.get(namespace).unwrap_or(&no_labels),
                    find,
                );
            }
            Live::Service { .. } | Live::Node { .. } => {}
        }
    }

    /// No watch runs between two listings, so a deletion then goes unreported.
    pub fn expect_listing(&mut self) {
        let (classes, params) = (
            self.catalog.classes.iter().map(|class| class.name().into()),
            self.catalog
                .params
                .iter()
                .map(|params| params.name().into()),
        );
        let others = self
            .services
            .keys()
            .cloned()
            .map(Known::Service)
            .chain(self.labels.keys().cloned().map(Known::Namespace));
        self.unseen = classes
            .map(Known::Class)
            .chain(params.map(Known::Params))
            .chain(others)
            .collect();
        self.bystanders.clear();
    }

    fn forget(&mut self, known: &Known) {
        self.unseen.remove(known);
        match known {
            Known::Service(name) => _ = self.services.remove(name),
            Known::Class(name) => self.catalog.classes.retain(|class| class.name() != name),
            Known::Params(name) => self.catalog.params.retain(|params| params.name() != name),
            Known::Namespace(name) => _ = self.labels.remove(name),
        }
    }
}

impl Ledger<'_> {
    pub(super) fn note_backend(&mut self, live: &Live, is_gone: bool, now: Instant) {
        let (
            Live::Service {
                service, backend, ..
            },
            true,
        ) = (live, self.policy.bindings || self.policy.ingresses)
        else {
            return;
        };
        let name = (
            service.metadata.namespace.clone(),
            service.metadata.name.clone(),
        );
        let backend = (!is_gone).then(|| Service::clone(backend));
        let is_news = self.backends.services.get(&name) != backend.as_ref();
        self.backends.forget(&Known::Service(name.clone()));
        self.backends
            .services
            .extend(backend.map(|backend| (name.clone(), backend)));
        let is_concerned = |live: &Live| match live {
            Live::Binding { binding, .. } => {
                binding.refers_to(service) || binding.lacks_node_port()
            }
            Live::Ingress { written, .. } => {
                written.metadata.namespace == name.0 && written.service_names().contains(&name.1)
            }
            Live::Service { .. } | Live::Node { .. } => false,
        };
        if is_news && self.backends.is_whole {
            self.rejoin(is_concerned, now);
        }
    }

    pub fn saw_classing(&mut self, classing: Classing, is_gone: bool, now: Instant) {
        let backends = &mut self.backends;
        let known = match &classing {
            Classing::Class(class) => Known::Class(class.name().into()),
            Classing::Params(name, _) => Known::Params(name.clone()),
            Classing::Namespace(name, _) => Known::Namespace(name.clone()),
        };
        backends.forget(&known);
        match classing {
            _ if is_gone => {}
            Classing::Class(class) => backends.catalog.classes.push(*class),
            Classing::Params(_, params) => {
                backends.catalog.params.extend(params.map(|params| *params))
            }
            Classing::Namespace(name, labels) => _ = backends.labels.insert(name, labels),
        }
        backends
            .catalog
            .classes
            .sort_by(|one, other| one.name().cmp(other.name()));
        if backends.is_whole {
            let is_concerned = |live: &Live| {
                live.ingress().is_some()
                    && !matches!(&known, Known::Namespace(name) if live.namespace() != Some(name))
            };
            self.rejoin(is_concerned, now);
        }
    }

    pub(super) fn backends_listed(&mut self, now: Instant) {
        for known in std::mem::take(&mut self.backends.unseen) {
            self.backends.forget(&known);
        }
        self.backends.is_whole = true;
        self.rejoin(Live::is_joined, now);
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
        for (_, live) in Vec::from_iter(
            self.backends
                .bystanders
                .extract_if(.., |_, live| is_concerned(live)),
        ) {
            self.saw(live, false, now);
        }
    }
}
