//! Deployments: pods that start, wait for their gates, are replaced, and end with their nodes.

use std::net::{IpAddr, SocketAddr};

use elbow_core::base::{Millis, Port};

use elbow_core::event::report::Reason;

use super::Node;
use crate::{SECOND, Sim};

/// Every pod answers on both.
pub(crate) const POD_PORTS: [Port; 2] = [8080, 9090];
/// How long a pod serves on after it has been told to stop.
const GRACE: Millis = 20 * SECOND;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Replica {
    pub uid: String,
    pub address: IpAddr,
    /// The number of its Node.
    pub node: usize,
    pub label: usize,
    pub generation: usize,
    pub containers_ready: bool,
    pub has_gate: bool,
    /// Set while its gate is shut, with what its condition says.
    pub shut: Option<Option<Reason>>,
    pub ends_at: Option<Millis>,
}

impl Replica {
    pub fn is_ready(&self) -> bool {
        self.containers_ready && self.shut.is_none() && self.ends_at.is_none()
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Workload {
    /// Pods with another label are left as they are.
    pub label: usize,
    pub generation: usize,
    pub replicas: usize,
    pub has_gates: bool,
    /// Its pods' addresses are in their Nodes' ranges, and on no network interface.
    pub is_routed: bool,
    pub pods: Vec<Replica>,
    started: usize,
}

impl Workload {
    pub fn new(replicas: usize, has_gates: bool, is_routed: bool) -> Self {
        Self {
            replicas,
            has_gates,
            is_routed,
            ..Self::default()
        }
    }

    /// The pod that a Deployment would stop next: an old one, or else one too many.
    fn surplus(&mut self) -> Option<&mut Replica> {
        let (label, generation) = (self.label, self.generation);
        let mut own = Vec::from_iter(
            self.pods
                .iter_mut()
                .filter(|pod| pod.label == label && pod.ends_at.is_none()),
        );
        own.sort_by_key(|pod| (pod.generation == generation, pod.is_ready()));
        let ready = own.iter().filter(|pod| pod.is_ready()).count();
        let current = own
            .iter()
            .filter(|pod| pod.generation == generation)
            .count();
        let is_outdated = own
            .first()
            .is_some_and(|pod| pod.generation != generation && !pod.is_ready());
        let is_due = is_outdated || ready > self.replicas || current > self.replicas;
        own.into_iter().next().filter(|_| is_due)
    }

    fn lacks_a_pod(&self) -> bool {
        let own = || {
            self.pods
                .iter()
                .filter(|pod| pod.label == self.label && pod.ends_at.is_none())
        };
        own()
            .filter(|pod| pod.generation == self.generation)
            .count()
            < self.replicas
            && own().count() <= self.replicas
    }
}

impl Sim {
    /// Makes the Deployment behind a Service's name, or rolls it out again.
    pub fn deploy(&mut self, service: &str, replicas: usize, has_gates: bool) -> &mut Self {
        let workload = self.cluster.workloads.entry(service.into()).or_default();
        (workload.replicas, workload.has_gates) = (replicas, has_gates);
        workload.generation += 1;
        self
    }

    pub fn scale(&mut self, service: &str, replicas: usize) -> &mut Self {
        self.cluster.workloads.get_mut(service).unwrap().replicas = replicas;
        self
    }

    /// The addresses of its pods that are ready.
    pub fn ready_pods(&self, service: &str) -> Vec<IpAddr> {
        let pods = self.cluster.workloads[service].pods.iter();
        pods.filter(|pod| pod.is_ready())
            .map(|pod| pod.address)
            .collect()
    }

    /// Takes each Deployment one step. Says whether any pod has started, been told to stop, or ended.
    pub(super) fn tend_workloads(&mut self) -> bool {
        let (mut has_changed, now) = (false, self.now());
        for name in Vec::from_iter(self.cluster.workloads.keys().cloned()) {
            let has_ended = |pod: &&Replica| {
                let node = self.cluster.etcd.nodes.get(&Node::name_of(pod.node));
                let runs =
                    node.is_some_and(|(node, _)| self.aws().instances[&node.instance].is_running());
                !runs || pod.ends_at.is_some_and(|time| time <= now)
            };
            let ended = Vec::from_iter(
                self.cluster.workloads[&name]
                    .pods
                    .iter()
                    .filter(has_ended)
                    .cloned(),
            );
            for pod in &ended {
                self.end_pod(&name, pod);
            }
            let workload = self.cluster.workloads.get_mut(&name).unwrap();
            let stopped = workload.surplus().map(|pod| {
                pod.ends_at = Some(now + GRACE);
                pod.clone()
            });
            let has_started = workload.lacks_a_pod() && self.start_replica(&name);
            if let Some(pod) = &stopped {
                self.trace(format_args!("{} is told to stop", pod.uid));
                self.state().judge.steady_pods.remove(&pod.address);
            }
            has_changed |= !ended.is_empty() || stopped.is_some() || has_started;
        }
        has_changed
    }

    /// Whether some pod is going to end by itself.
    pub(super) fn has_ending_pods(&self) -> bool {
        let mut pods = self
            .cluster
            .workloads
            .values()
            .flat_map(|workload| &workload.pods);
        pods.any(|pod| pod.ends_at.is_some())
    }

    fn start_replica(&mut self, name: &str) -> bool {
        let fit = self.fit_instances();
        let nodes = self.cluster.etcd.nodes.values().map(|(node, _)| node);
        let numbers = Vec::from_iter(
            nodes
                .filter(|node| fit.contains_key(&node.instance))
                .map(|node| node.number),
        );
        let Some(node) = self.state().rng.choice(numbers) else {
            return false;
        };
        // The lowest free address, so that one which has just been given up is soon another pod's.
        let (third, is_routed) = (
            u8::try_from(node).unwrap(),
            self.cluster.workloads[name].is_routed,
        );
        let address = |last| {
            IpAddr::from(if is_routed {
                [100, 96, third, last]
            } else {
                [10, 0, 100 + third, last]
            })
        };
        let all = || {
            self.cluster
                .workloads
                .values()
                .flat_map(|workload| &workload.pods)
        };
        let address = (1..=250)
            .map(address)
            .find(|&address| all().all(|pod| pod.address != address))
            .unwrap();
        let workload = self.cluster.workloads.get_mut(name).unwrap();
        workload.started += 1;
        let pod = Replica {
            uid: format!("{name}-{}", workload.started),
            address,
            node,
            label: workload.label,
            generation: workload.generation,
            containers_ready: true,
            has_gate: workload.has_gates,
            shut: workload.has_gates.then_some(None),
            ends_at: None,
        };
        workload.pods.push(pod.clone());
        self.trace(format_args!(
            "{} starts at {address} with the label {}",
            pod.uid, pod.label
        ));
        self.tamper(|aws| {
            aws.pods
                .listening
                .extend(POD_PORTS.map(|port| SocketAddr::new(address, port)))
        });
        true
    }

    pub(crate) fn end_pod(&mut self, name: &str, pod: &Replica) {
        self.trace(format_args!("{} ends", pod.uid));
        self.cluster
            .workloads
            .get_mut(name)
            .unwrap()
            .pods
            .retain(|own| own.uid != pod.uid);
        self.state().judge.doubt_pod(pod.address);
        self.tamper(|aws| {
            aws.pods
                .listening
                .retain(|socket| socket.ip() != pod.address)
        });
    }
}
