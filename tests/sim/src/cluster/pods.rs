//! Pods, the relay's sets of them, and a Deployment that waits for readiness gates.

use std::net::{IpAddr, SocketAddr};

use elbow_core::base::Port;
use elbow_core::cloud::target::{Health, Target};
use elbow_core::event::PODS_CHANGED;
use elbow_core::event::report::Kind;
use serde_json::{Value, json};

use super::Binding;

use crate::aws::own_address;
use crate::verify::ensure;
use crate::{MINUTE, SECOND, Sim};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pod {
    pub address: IpAddr,
    pub port: Port,
    /// The number of its Node.
    pub node: usize,
    pub gated: bool,
    pub terminating: bool,
}

impl Pod {
    /// It has a secondary address of its node's interface, once it has started.
    pub fn new(number: u16, node: usize) -> Self {
        let [high, low] = number.to_be_bytes();
        Self {
            address: [10, 0, 100 + high, low].into(),
            port: 8080,
            node,
            gated: false,
            terminating: false,
        }
    }

    /// It is inside its Node's pod range.
    pub fn routed(number: u8, node: u8) -> Self {
        Self {
            address: [100, 96, node, number].into(),
            ..Self::new(0, node.into())
        }
    }

    pub fn on_host_network(node: usize, port: Port) -> Self {
        Self {
            address: own_address(&format!("i-{node}").as_str().into()).unwrap(),
            port,
            ..Self::new(0, node)
        }
    }

    pub fn target(&self) -> SocketAddr {
        SocketAddr::new(self.address, self.port)
    }

    fn uid(&self) -> String {
        format!("pod-{}", self.address)
    }
}

impl Sim {
    /// Gives a pod its address, and has it answer.
    pub fn start_pod(&mut self, pod: &Pod) -> &mut Self {
        self.tamper(|aws| {
            if matches!(pod.address, IpAddr::V4(address) if matches!(address.octets(), [10, 0, 100..200, _])) {
                let instance = format!("i-{}", pod.node).as_str().into();
                aws.pods.delegated.entry(instance).or_default().push(pod.address.into());
            }
            aws.pods.listening.insert(pod.target());
        })
    }

    /// Starts these pods and stops the Service's others, and the relay says so.
    pub fn run_pods(&mut self, service: &str, pods: &[Pod]) -> &mut Self {
        let earlier = self.cluster.pods.get(service).cloned().unwrap_or_default();
        for old in earlier
            .iter()
            .filter(|old| pods.iter().all(|new| new.target() != old.target()))
        {
            self.tamper(|aws| _ = aws.pods.listening.remove(&old.target()));
        }
        for new in pods
            .iter()
            .filter(|new| earlier.iter().all(|old| new.target() != old.target()))
        {
            self.start_pod(new);
        }
        self.claim_pods(service, pods)
    }

    /// The relay says that these are the Service's pods, whether or not they are.
    pub fn claim_pods(&mut self, service: &str, pods: &[Pod]) -> &mut Self {
        self.trace(format_args!("{service} has {pods:?}"));
        self.cluster.pods.insert(service.into(), pods.into());
        self.cluster.sets += 1;
        self.publish_pods(service);
        self
    }

    pub(super) fn publish_pods(&self, name: &str) {
        let Some((service, _)) = self.cluster.etcd.services.get(name) else {
            return;
        };
        let service = json!({"uid": service.uid, "namespace": "default", "name": name});
        self.publish_set(
            json!({"service": service}),
            &self.cluster.pods[name],
            self.cluster.sets,
        );
    }

    /// The relay says that these are a binding's pods, whether or not they are.
    pub fn publish_bound_pods(&self, binding: &Binding, pods: &[Pod], sequence: u64) {
        let service = json!({"namespace": binding.namespace, "name": binding.service});
        let own = json!({"uid": binding.uid, "namespace": binding.namespace, "name": binding.name});
        self.publish_set(json!({"service": service, "binding": own}), pods, sequence);
    }

    fn publish_set(&self, mut set: Value, pods: &[Pod], sequence: u64) {
        let subset = |pod: &Pod| {
            let entry = json!({"address": pod.address, "instance": format!("i-{}", pod.node), "gated": pod.gated.then(|| pod.uid()), "terminating": pod.terminating});
            json!({"ports": {"": pod.port}, "pods": [entry]})
        };
        (set["epoch"], set["sequence"]) = (self.cluster.epoch.into(), sequence.into());
        set["subsets"] = pods.iter().map(subset).collect();
        self.publish(PODS_CHANGED, &set);
    }

    /// The health of what is registered behind the Service's first listener.
    pub fn pod_health(&self, service: &str) -> Vec<(SocketAddr, Health)> {
        let (aws, stack) = (self.aws(), format!("default/{service}"));
        let is_it =
            |tags: &elbow_core::base::tags::Tags| tags.get("service.k8s.aws/stack") == Some(&stack);
        let listener = aws
            .network
            .values()
            .find(|found| is_it(&found.tags))
            .and_then(|found| found.listeners.first());
        let group =
            listener.map(|listener| &aws.target_groups[listener.target_group.as_ref().unwrap()]);
        let health = group
            .into_iter()
            .flat_map(|group| aws.pod_health(group, self.now()));
        let entry = |(target, health)| match target {
            Target::Ip { address, port, .. } if health != Health::Draining => {
                Some((SocketAddr::new(address, port), health))
            }
            _ => None,
        };
        health.filter_map(entry).collect()
    }

    /// Whether the last result opens this pod's gate.
    pub fn is_gate_open(&self, service: &str, pod: &Pod) -> bool {
        let uid = self.cluster.etcd.services[service].0.uid.clone();
        let state = self.state();
        let gates = state
            .results
            .get(&(Kind::Pods, uid))
            .into_iter()
            .flat_map(|result| &result.gates);
        gates
            .filter(|gate| gate.shut.is_none())
            .flat_map(|gate| &gate.pods)
            .any(|uid| uid.as_str() == pod.uid())
    }

    /// Replaces the Service's pods, `wave` at a time, as a Deployment does: an old one stops as soon as
    /// a new one is ready. Fails if the listener is without a healthy target in any second.
    pub fn roll_out(
        &mut self,
        service: &str,
        new: &[Pod],
        wave: usize,
        gated: bool,
    ) -> Result<(), String> {
        let (mut old, mut ready, started) =
            (self.cluster.pods[service].clone(), Vec::new(), self.now());
        for wave in new.chunks(wave) {
            let mut waiting: Vec<_> = wave
                .iter()
                .map(|pod| Pod {
                    gated,
                    ..pod.clone()
                })
                .collect();
            self.run_pods(service, &[old.as_slice(), &ready, &waiting].concat());
            while !waiting.is_empty() {
                self.watch_listener(service, 5)?;
                ensure(self.now() < started + 120 * MINUTE, || {
                    "the rollout never ends".into()
                })?;
                let opened: Vec<_> = waiting
                    .extract_if(.., |pod| !gated || self.is_gate_open(service, pod))
                    .collect();
                if opened.is_empty() {
                    self.publish_pods(service);
                    continue;
                }
                old.drain(..opened.len().min(old.len()));
                ready.extend(opened.into_iter().map(|pod| Pod {
                    gated: false,
                    ..pod
                }));
                self.run_pods(service, &[old.as_slice(), &ready, &waiting].concat());
            }
        }
        self.watch_listener(service, 60)
    }

    fn watch_listener(&mut self, service: &str, seconds: usize) -> Result<(), String> {
        (0..seconds).try_for_each(|_| {
            let health = self.run_for(SECOND).pod_health(service);
            ensure(
                health.iter().any(|(_, health)| *health == Health::Healthy),
                || format!("{service} has no healthy target: {health:?}"),
            )
        })
    }
}
