//! The cluster as it really is, and all that people and EC2 can do to it.
//!
//! In a story, each step here also sends the events that tell of it, so that a test can lose or repeat
//! any of them. In a history, [`relay`] decides what is sent.

mod bindings;
mod ingresses;
mod machines;
mod objects;
mod pods;
mod promise;
mod relay;
mod watches;
mod workloads;

use std::collections::{BTreeMap, BTreeSet};

use elbow_core::base::ids::{InstanceId, Uid};
use elbow_core::base::{Millis, limits};
use elbow_core::event::digest::{Buckets, ClusterDigest};
use elbow_core::event::report::{Kind, Outcome};
use elbow_core::event::request::Purpose;
use elbow_core::event::{
    API_CHANGED, CLUSTER_DIGEST, CLUSTER_SNAPSHOT, NODE_CHANGED, REMOVAL_APPROVED, ROUTE_NEEDED,
    SCHEDULE, SERVICE_CHANGED, Version,
};
use elbow_core::event::{RECONCILE_REQUESTED, RELAY_HEARTBEAT, WATCH_REQUESTED};
use elbow_core::plan::sweep;
use serde_json::{Value, json};

pub use self::bindings::Binding;
pub use self::ingresses::{Ingress, WEB_ACL};
pub(crate) use self::machines::CONTROL_PLANE_TAG;
pub(crate) use self::objects::NAMED_TARGET;
pub use self::objects::{Api, CERTIFICATE, Node, Service};
pub use self::pods::Pod;
pub(crate) use self::promise::{CONTROL_PLANE, Promise, TYPO, Targets};
pub(crate) use self::relay::{Relay, Status};
pub(crate) use self::workloads::{POD_PORTS, Replica, Workload};
use crate::{SECOND, Sim};

/// What etcd holds. Each object has its resourceVersion.
#[derive(Clone, Debug, Default)]
pub struct Etcd {
    pub services: BTreeMap<String, (Service, u64)>,
    pub nodes: BTreeMap<String, (Node, u64)>,
    pub bindings: BTreeMap<String, (Binding, u64)>,
    pub ingresses: BTreeMap<String, (Ingress, u64)>,
    revision: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Cluster {
    pub etcd: Etcd,
    pub api: Option<Api>,
    /// Instances that have had a Spot or scale-in notice.
    pub noticed: BTreeSet<InstanceId>,
    /// By the name of their Service.
    pub pods: BTreeMap<String, Vec<Pod>>,
    /// In a history: the pods behind each name of a Service, and what the relay has written, by UID.
    pub(crate) workloads: BTreeMap<String, Workload>,
    pub(crate) statuses: BTreeMap<String, Status>,
    sets: u64,
    pub(crate) epoch: Millis,
    digests: u64,
    manifests: u64,
}

impl Etcd {
    /// Each object's UID and resourceVersion.
    fn versions(&mut self) -> impl Iterator<Item = (&String, &mut u64)> {
        let services = self
            .services
            .values_mut()
            .map(|(one, version)| (&one.uid, version));
        let nodes = self
            .nodes
            .values_mut()
            .map(|(one, version)| (&one.uid, version));
        let bindings = self
            .bindings
            .values_mut()
            .map(|(one, version)| (&one.uid, version));
        let ingresses = self
            .ingresses
            .values_mut()
            .map(|(one, version)| (&one.uid, version));
        services.chain(nodes).chain(bindings).chain(ingresses)
    }
}

impl Sim {
    fn next_revision(&mut self) -> u64 {
        self.cluster.etcd.revision += 1;
        self.cluster.etcd.revision
    }

    fn watch_event(&self, change: &str, object: Value) -> Value {
        json!({"type": change, "object": object, "epoch": self.cluster.epoch})
    }

    /// Sends a watch event, whatever etcd holds.
    pub fn publish_service(&self, change: &str, service: &Service, resource_version: u64) {
        let promise = service.promise().filter(|_| change != "DELETED");
        let version = Version {
            epoch: self.cluster.epoch,
            resource_version,
        };
        self.state()
            .judge
            .expect(&service.name, &service.uid, version, promise);
        self.publish(
            SERVICE_CHANGED,
            &self.watch_event(change, service.json(resource_version)),
        );
    }

    pub fn publish_node(&self, change: &str, node: &Node, version: u64) {
        let detail = self.watch_event(change, node.json(version));
        self.publish(NODE_CHANGED, &detail);
        self.publish(ROUTE_NEEDED, &detail);
    }

    pub fn apply(&mut self, service: &Service) -> &mut Self {
        self.trace(format_args!("apply {service:?}"));
        let version = self.next_revision();
        self.cluster
            .etcd
            .services
            .insert(service.name.clone(), (service.clone(), version));
        let selected = self.selected_pods();
        self.state()
            .judge
            .steady_pods
            .retain(|pod, port| selected.get(pod) == Some(port));
        if !self.has_relay() {
            self.publish_service("MODIFIED", service, version);
        }
        self
    }

    /// Applies what `edit` makes of a Service.
    pub fn edit(&mut self, name: &str, edit: impl FnOnce(Service) -> Service) -> &mut Self {
        self.apply(&edit(self.cluster.etcd.services[name].0.clone()))
    }

    pub fn delete(&mut self, name: &str) -> &mut Self {
        self.trace(format_args!("delete {name}"));
        if self.has_relay() {
            return self.mark_deleted(self.cluster.etcd.services[name].0.uid.clone());
        }
        let ((service, _), version) = (
            self.cluster.etcd.services.remove(name).unwrap(),
            self.next_revision(),
        );
        self.publish_service("DELETED", &service, version);
        self
    }

    /// Creates or changes a Node.
    pub fn register(&mut self, node: &Node) -> &mut Self {
        self.trace(format_args!("register {node:?}"));
        let version = self.next_revision();
        self.cluster
            .etcd
            .nodes
            .insert(node.name.clone(), (node.clone(), version));
        self.state().judge.steady.remove(&node.instance);
        if !self.has_relay() {
            self.publish_node("MODIFIED", node, version);
        }
        self
    }

    pub fn delete_node(&mut self, number: usize) -> &mut Self {
        self.trace(format_args!("delete node {number}"));
        let (node, _) = self
            .cluster
            .etcd
            .nodes
            .remove(&Node::new(number).name)
            .unwrap();
        let version = self.next_revision();
        self.state().judge.steady.remove(&node.instance);
        if !self.has_relay() {
            self.publish_node("DELETED", &node, version);
        }
        self
    }

    /// A listing in which the relay has noticed nothing amiss.
    pub fn digest(&mut self) -> &mut Self {
        self.trace(format_args!("digest"));
        if self.has_relay() {
            return self.list_for_digest();
        }
        self.cluster.digests += 1;
        let Cluster {
            etcd,
            epoch,
            digests,
            ..
        } = &self.cluster;
        let services = etcd
            .services
            .values()
            .map(|(service, version)| (&service.uid, version));
        let nodes = etcd
            .nodes
            .values()
            .map(|(node, version)| (&node.uid, version));
        let objects: Vec<(Uid, _)> = services
            .chain(nodes)
            .map(|(uid, &resource_version)| {
                (
                    uid.as_str().into(),
                    Version {
                        epoch: *epoch,
                        resource_version,
                    },
                )
            })
            .collect();
        let refused = |kind| {
            let state = self.state();
            let all = state.results.values();
            all.filter(|result| result.kind == kind && result.outcome == Outcome::Refused)
                .map(|result| result.uid.clone())
                .collect()
        };
        let digest = ClusterDigest {
            epoch: *epoch,
            sequence: *digests,
            buckets: Buckets::of(objects.iter().map(|(uid, version)| (uid, *version))),
            unrouted: refused(Kind::Route),
            unsettled: refused(Kind::Service),
            pod_sets: BTreeMap::new(),
            has_bindings: false,
            has_ingresses: false,
            relay: None,
        };
        self.publish(CLUSTER_DIGEST, &json!(digest));
        self
    }

    /// Whether the last digest's result spares the relay a full listing.
    pub fn is_digest_enough(&self) -> bool {
        let result = self.result(Kind::Digest, "digest");
        let version = Version {
            epoch: self.cluster.epoch,
            resource_version: self.cluster.digests,
        };
        result.answers(version) && result.outcome == Outcome::Ready && result.differing.is_empty()
    }

    /// What the relay does at its start and when in doubt: a new epoch, every object, a snapshot.
    pub fn relist(&mut self) -> &mut Self {
        self.cluster.epoch = self.now().max(self.cluster.epoch + 1);
        self.trace(format_args!("relist"));
        if self.has_relay() {
            return self.list_in_full();
        }
        let (
            Etcd {
                services, nodes, ..
            },
            epoch,
        ) = (&self.cluster.etcd, self.cluster.epoch);
        let listed =
            |uid: &str, version: &u64| json!({"uid": uid, "resourceVersion": version.to_string()});
        let mut all = Vec::new();
        for (service, version) in services.values() {
            self.publish_service("ADDED", service, *version);
            all.push(("services", listed(&service.uid, version)));
        }
        for (node, version) in nodes.values() {
            self.publish_node("ADDED", node, *version);
            all.push(("nodes", listed(&node.uid, version)));
        }
        for name in self.cluster.pods.keys() {
            self.publish_pods(name);
        }
        let parts = all.len().div_ceil(limits::SNAPSHOT_PART).max(1);
        for part in 0..parts {
            let of = |kind| {
                let entries = all
                    .iter()
                    .skip(part * limits::SNAPSHOT_PART)
                    .take(limits::SNAPSHOT_PART);
                entries
                    .filter(|entry| entry.0 == kind)
                    .map(|entry| &entry.1)
                    .collect::<Vec<_>>()
            };
            let detail = json!({"epoch": epoch, "part": part + 1, "parts": parts, "services": of("services"), "nodes": of("nodes")});
            self.publish(CLUSTER_SNAPSHOT, &detail);
        }
        self
    }

    /// Puts etcd back as it was, resourceVersions and all. The relay then lists again.
    pub fn restore(&mut self, backup: &Etcd) -> &mut Self {
        self.trace(format_args!("restore etcd"));
        let lost = std::mem::replace(&mut self.cluster.etcd, backup.clone());
        self.cluster
            .statuses
            .values_mut()
            .for_each(|status| status.is_deleting = false);
        for name in lost.ingresses.keys() {
            self.state().judge.ingresses.expect_gone(name);
        }
        for (ingress, _) in backup.ingresses.values() {
            self.state().judge.ingresses.expect(ingress);
        }
        self.restart_relay().relist();
        let version = Version {
            epoch: self.cluster.epoch,
            resource_version: 0,
        };
        for (service, _) in lost.services.values() {
            if backup
                .services
                .values()
                .all(|(kept, _)| kept.uid != service.uid)
            {
                self.state()
                    .judge
                    .expect(&service.name, &service.uid, version, None);
            }
        }
        for (name, entry) in lost.nodes.iter().chain(&backup.nodes) {
            if lost.nodes.get(name) != backup.nodes.get(name) {
                self.state().judge.steady.remove(&entry.0.instance);
            }
        }
        self
    }

    /// Makes the cluster anew from its manifests, so that every object has another UID. Nobody has
    /// asked for the old load balancers to go, until [`Self::give_up`] says so.
    pub fn rebuild(&mut self, mut reborn: impl FnMut(&Service) -> Service) -> &mut Self {
        self.trace(format_args!("rebuild the cluster"));
        let now = self.now();
        for (service, _) in self.cluster.etcd.services.values_mut() {
            *service = reborn(service);
        }
        for (node, _) in self.cluster.etcd.nodes.values_mut() {
            node.uid = format!("{}-{now}", node.name);
        }
        for (binding, _) in self.cluster.etcd.bindings.values_mut() {
            binding.uid = format!("{}-{now}", binding.uid);
        }
        for (ingress, _) in self.cluster.etcd.ingresses.values_mut() {
            ingress.uid = format!("{}-{now}", ingress.uid);
        }
        self.restart_relay().relist()
    }

    /// A person accepts that these Services are gone.
    pub fn give_up<'a>(&mut self, services: impl IntoIterator<Item = &'a Service>) -> &mut Self {
        let version = Version {
            epoch: self.cluster.epoch,
            resource_version: 0,
        };
        for service in services {
            self.state()
                .judge
                .expect(&service.name, &service.uid, version, None);
        }
        self
    }

    /// `elbow apply`.
    pub fn apply_api(&mut self, api: &Api) -> &mut Self {
        self.cluster.api = Some(api.clone());
        self.publish_api("MODIFIED", api, Some(api.promise()))
    }

    pub fn edit_api(&mut self, edit: impl FnOnce(&mut Api)) -> &mut Self {
        let mut api = self.cluster.api.clone().unwrap();
        edit(&mut api);
        self.apply_api(&api)
    }

    /// `elbow delete`.
    pub fn delete_api(&mut self) -> &mut Self {
        let api = self.cluster.api.take().unwrap();
        self.publish_api("DELETED", &api, None)
    }

    fn publish_api(&mut self, change: &str, api: &Api, promise: Option<Promise>) -> &mut Self {
        self.trace(format_args!("{change} {api:?}"));
        self.cluster.manifests += 1;
        let version = Version {
            epoch: self.now() / SECOND * SECOND,
            resource_version: self.cluster.manifests,
        };
        self.state().judge.expect("api", "api", version, promise);
        self.publish(API_CHANGED, &api.json(change, self.cluster.manifests));
        self
    }

    pub fn sweep(&mut self) -> &mut Self {
        self.trace(format_args!("sweep"));
        self.publish(SCHEDULE, &json!({}));
        self
    }

    pub fn watch(&mut self) -> &mut Self {
        self.trace(format_args!("watch"));
        self.publish(WATCH_REQUESTED, &json!({}));
        self
    }

    pub fn heartbeat(&mut self) -> &mut Self {
        self.publish(RELAY_HEARTBEAT, &json!({}));
        self
    }

    /// `elbow sync`.
    pub fn sync(&mut self, keys: &[&str]) -> &mut Self {
        self.trace(format_args!("sync {}", keys.join(" ")));
        for request in sweep::requests_for(keys.iter().copied(), &Purpose::Sync("1".into())) {
            self.publish(RECONCILE_REQUESTED, &json!(request));
        }
        self
    }

    /// `elbow approve`.
    pub fn approve(&mut self) -> &mut Self {
        self.send_approval(None)
    }

    /// `elbow approve NAME`.
    pub fn approve_only(&mut self, key: &str) -> &mut Self {
        self.send_approval(Some(key))
    }

    fn send_approval(&mut self, key: Option<&str>) -> &mut Self {
        self.trace(format_args!("approve {}", key.unwrap_or("all")));
        self.state().judge.excuse_handovers();
        self.publish(REMOVAL_APPROVED, &json!({"key": key, "by": "operator"}));
        self
    }
}
