//! The cluster's objects as the relay's watches show them, and what follows from them for AWS's checks.

use std::collections::{BTreeMap, BTreeSet};

use elbow_core::input::endpoints::GATE;
use elbow_core::input::ingress::as_backend;
use elbow_core::input::{binding, node, service};
use elbow_relay_core::ledger::Live;
use elbow_relay_core::pods::{Entry, Gating, NodeState, Object, Pod, Slice};
use serde_json::from_value;
use serde_json::json;

use super::Ingress;
use super::{Binding, Node, Replica, Service, Status};
use crate::Sim;
use crate::judge::Backend;
use crate::judge::Offer;

pub(super) enum Sighting {
    Live(Live),
    ForPods(Object),
}

/// What the watches have seen so far.
#[derive(Default)]
pub(super) struct Watched {
    /// By UID, with their resourceVersions.
    objects: BTreeMap<String, (u64, Live)>,
    /// By the name of their Service.
    pods: BTreeMap<String, Vec<Replica>>,
    /// Each with whether the object is gone.
    news: Vec<(Sighting, bool)>,
}

impl Watched {
    pub fn take_news(&mut self) -> Vec<(Sighting, bool)> {
        std::mem::take(&mut self.news)
    }

    fn tell(&mut self, live: &Live, is_gone: bool) {
        let for_pods = match live {
            Live::Service { .. } | Live::Binding { .. } | Live::Ingress { .. } => {
                Object::User(live.clone())
            }
            Live::Node { node, .. } => {
                let instance = Some(node.spec.provider_id.rsplit('/').next().unwrap().into());
                Object::Node(
                    live.name().into(),
                    NodeState {
                        ready: Some(true),
                        instance,
                    },
                )
            }
        };
        self.news.extend([
            (Sighting::Live(live.clone()), is_gone),
            (Sighting::ForPods(for_pods), is_gone),
        ]);
    }

    fn tell_of_pod(&mut self, pod: &Replica, is_gone: bool) {
        let gating = pod
            .shut
            .clone()
            .filter(|_| pod.ends_at.is_none())
            .map(|shown| Gating {
                shut: [(GATE.into(), shown)].into(),
                ..Gating::default()
            });
        let seen = Pod {
            both_addresses: None,
            containers_ready: pod.containers_ready,
            has_gate: pod.has_gate,
            gating: gating.map(Into::into),
        };
        self.news.push((
            Sighting::ForPods(Object::Pod(pod.uid.as_str().into(), seen)),
            is_gone,
        ));
    }

    fn tell_of_slice(&mut self, name: &str, service: Option<&Service>, pods: &[Replica]) {
        let entry = |pod: &Replica| Entry {
            address: pod.address,
            pod: pod.uid.as_str().into(),
            node: Some(Node::name_of(pod.node).into()),
            ready: pod.is_ready(),
            serving: pod.containers_ready && pod.shut.is_none(),
            terminating: pod.ends_at.is_some(),
        };
        let slice = service.map(|service| Slice {
            without_pod: 0,
            ports: service
                .ports
                .iter()
                .map(|port| {
                    (
                        service.port_name(port.1),
                        service.target_port.unwrap_or(port.2),
                    )
                })
                .collect(),
            entries: pods
                .iter()
                .filter(|pod| pod.label == service.selector)
                .map(entry)
                .collect(),
        });
        let is_gone = slice.is_none();
        let object = Object::Slice(
            ("default".into(), name.into()),
            name.into(),
            slice.unwrap_or_default(),
        );
        self.news.push((Sighting::ForPods(object), is_gone));
    }
}

fn live_service(service: &Service, version: u64, status: Status) -> Live {
    let shown = Service {
        shown: status.hostname.clone(),
        ..service.clone()
    };
    let mut service: service::Service = from_value(shown.json(version)).unwrap();
    service.metadata.finalizers.retain(|_| status.has_finalizer);
    service.metadata.deletion_timestamp = status.deletion_timestamp();
    if !shown.has_node_ports() {
        service
            .spec
            .ports
            .iter_mut()
            .for_each(|port| port.node_port = 0);
    }
    Live::Service {
        finalizers: service.metadata.finalizers.clone(),
        backend: as_backend(&service).into(),
        service: service.trimmed().into(),
        conditions: status.conditions,
        generation: None,
    }
}

fn live_binding(binding: &Binding, version: u64, status: Status) -> Live {
    let mut binding = binding::Binding::from_api(&binding.json(version));
    binding.metadata.deletion_timestamp = status.deletion_timestamp();
    Live::Binding {
        binding: binding.into(),
        finalizers: Vec::from_iter(status.has_finalizer.then(|| binding::FINALIZER.into())),
        conditions: status.conditions,
        shown: Vec::new(),
        generation: None,
    }
}

fn live_ingress(ingress: &Ingress, version: u64, status: Status) -> Live {
    let mut object = ingress.json(version);
    object["metadata"]["deletionTimestamp"] = status.deletion_timestamp().into();
    object["metadata"]["finalizers"] = status.finalizers.into();
    object["status"] = json!({"loadBalancer": {"ingress": status.hostname.map(|hostname| [json!({"hostname": hostname})])}});
    Live::of_ingress(from_value(object).unwrap())
}

impl Status {
    fn deletion_timestamp(&self) -> Option<String> {
        self.is_deleting.then(|| "2026-01-01T00:00:00Z".into())
    }
}

impl Sim {
    pub(crate) fn status(&self, uid: &str) -> Status {
        self.cluster.statuses.get(uid).cloned().unwrap_or_default()
    }

    fn versions(&self) -> impl Iterator<Item = (&String, u64)> {
        let etcd = &self.cluster.etcd;
        let services = etcd
            .services
            .values()
            .map(|(service, version)| (&service.uid, *version));
        let nodes = etcd
            .nodes
            .values()
            .map(|(node, version)| (&node.uid, *version));
        let bindings = etcd
            .bindings
            .values()
            .map(|(binding, version)| (&binding.uid, *version));
        let ingresses = etcd
            .ingresses
            .values()
            .map(|(ingress, version)| (&ingress.uid, *version));
        services.chain(nodes).chain(bindings).chain(ingresses)
    }

    pub(super) fn live_object(&self, uid: &str) -> Option<Live> {
        let etcd = &self.cluster.etcd;
        if let Some((service, version)) = etcd
            .services
            .values()
            .find(|(service, _)| service.uid == uid)
        {
            return Some(live_service(service, *version, self.status(uid)));
        }
        if let Some((binding, version)) = etcd
            .bindings
            .values()
            .find(|(binding, _)| binding.uid == uid)
        {
            return Some(live_binding(binding, *version, self.status(uid)));
        }
        if let Some((ingress, version)) = etcd
            .ingresses
            .values()
            .find(|(ingress, _)| ingress.uid == uid)
        {
            return Some(live_ingress(ingress, *version, self.status(uid)));
        }
        let (node, version) = etcd.nodes.values().find(|(node, _)| node.uid == uid)?;
        let node: node::Node = from_value(node.json(*version)).unwrap();
        Some(Live::Node {
            node: node.trimmed().into(),
            unavailable: self.status(uid).unavailable,
        })
    }

    pub(super) fn live_objects(&self) -> Vec<Live> {
        self.versions()
            .filter_map(|(uid, _)| self.live_object(uid))
            .collect()
    }

    /// Adds to the watches' news all that has changed since the last call. Says whether anything has.
    pub(super) fn note_changes(&mut self, watched: &mut Watched) -> bool {
        let told = watched.news.len();
        let mut edited = BTreeSet::new();
        let is_gone = |uid: &String, _: &mut _| self.versions().all(|(own, _)| own != uid);
        for (_, (_, mut live)) in Vec::from_iter(watched.objects.extract_if(.., is_gone)) {
            // A deletion has a resourceVersion of its own.
            let version = self.next_revision().to_string();
            match &mut live {
                Live::Service { service, .. } => service.metadata.resource_version = version,
                Live::Node { node, .. } => node.metadata.resource_version = version,
                Live::Binding { binding, .. } => binding.metadata.resource_version = version,
                Live::Ingress {
                    written, ingress, ..
                } => {
                    (
                        written.metadata.resource_version,
                        ingress.metadata.resource_version,
                    ) = (version.clone(), version)
                }
            }
            watched.tell(&live, true);
            edited.insert(live.name().to_owned());
        }
        for (uid, version) in self.versions() {
            if watched
                .objects
                .get(uid)
                .is_none_or(|(seen, _)| *seen != version)
            {
                let live = self.live_object(uid).unwrap();
                watched.tell(&live, false);
                edited.insert(live.name().to_owned());
                watched.objects.insert(uid.clone(), (version, live));
            }
        }
        for (name, workload) in &self.cluster.workloads {
            let is_same = watched.pods.get(name) == Some(&workload.pods);
            if is_same && !edited.contains(name) {
                continue;
            }
            let service = self
                .cluster
                .etcd
                .services
                .get(name)
                .map(|(service, _)| service);
            watched.tell_of_slice(name, service, &workload.pods);
            let seen = watched
                .pods
                .insert(name.clone(), workload.pods.clone())
                .unwrap_or_default();
            for pod in seen
                .iter()
                .filter(|old| workload.pods.iter().all(|new| new.uid != old.uid))
            {
                watched.tell_of_pod(pod, true);
            }
            for pod in workload.pods.iter().filter(|new| !seen.contains(new)) {
                watched.tell_of_pod(pod, false);
            }
        }
        let has_changed = watched.news.len() > told;
        if has_changed {
            self.update_offer();
        }
        has_changed
    }

    /// What an Ingress reads of each Service.
    pub(crate) fn backends(&self) -> BTreeSet<Backend> {
        let backend = |(service, _): &(Service, u64)| Backend {
            name: service.name.clone(),
            uid: service.uid.clone(),
            node_port: service
                .ports
                .iter()
                .find(|port| port.1 == 80 && service.has_node_ports())
                .map(|port| port.2),
            target: (service.port_prefix, service.target_port),
        };
        self.cluster.etcd.services.values().map(backend).collect()
    }

    /// Has kube-proxy answer as the Services and their pods now are, and tells the judge.
    fn update_offer(&mut self) {
        let (mut offer, mut silent) = (Offer::default(), BTreeSet::new());
        let instances = Vec::from_iter(self.aws().instances.keys().cloned());
        for (name, workload) in &self.cluster.workloads {
            offer
                .pods
                .extend(workload.pods.iter().map(|pod| (pod.address, name.clone())));
        }
        for (name, (service, _)) in &self.cluster.etcd.services {
            offer.shown.extend(self.status(&service.uid).hostname);
            if !service.has_node_ports() {
                continue;
            }
            let ports = service.ports.iter().map(|port| port.2).chain(service.local);
            offer
                .node_ports
                .extend(ports.map(|port| (port, name.clone())));
            let pods = self
                .cluster
                .workloads
                .get(name)
                .into_iter()
                .flat_map(|workload| &workload.pods);
            let ready = pods.filter(|pod| pod.is_ready() && pod.label == service.selector);
            let hosts = Vec::from_iter(ready.map(|pod| Node::new(pod.node).instance));
            let idle = instances.iter().filter(|id| !hosts.contains(id));
            silent.extend(idle.filter_map(|id| Some((id.clone(), service.local?))));
        }
        let held = Some(offer.node_ports.keys().copied().collect());
        if (&self.aws().silent, &self.aws().node_ports) != (&silent, &held) {
            self.tamper(|aws| (aws.silent, aws.node_ports) = (silent, held));
        }
        let backends = self.backends();
        self.state()
            .judge
            .ingresses
            .steady_backends
            .retain(|backend| backends.contains(backend));
        let bound = self.bound_targets();
        self.state().judge.take_offer(offer);
        self.state()
            .judge
            .bindings
            .steady
            .retain(|target| bound.contains(target));
    }
}
