//! TargetGroupBindings as tests write them, and the targets that they ask for.

use std::collections::BTreeSet;

use elbow_core::base::Port;
use elbow_core::cloud::target::Target;
use elbow_core::event::BINDING_CHANGED;
use serde_json::{Value, json};

use super::{CONTROL_PLANE, Service};
use crate::Sim;
use crate::aws::LENDER;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Binding {
    pub name: String,
    pub namespace: &'static str,
    pub uid: String,
    /// The target group's name.
    pub group: &'static str,
    /// What it gives in place of that name.
    pub arn: Option<String>,
    pub service: String,
    pub port: Port,
    /// The `pool` label of its Nodes.
    pub pool: Option<&'static str>,
    /// The security groups and ranges of its `networking`.
    pub sources: Vec<&'static str>,
    /// The port that it lists for those, if any.
    pub open_port: Option<Port>,
}

impl Binding {
    /// Of the Service's port 80, with rules for the group's load balancer.
    pub fn new(name: &str, group: &'static str, service: &str) -> Self {
        Self {
            name: name.into(),
            namespace: "default",
            uid: format!("binding-{name}"),
            group,
            arn: None,
            service: service.into(),
            port: 80,
            pool: None,
            sources: vec![LENDER],
            open_port: None,
        }
    }

    pub fn json(&self, version: u64) -> Value {
        let source = |source: &&str| match source.starts_with("sg-") {
            true => json!({"securityGroup": {"groupID": source}}),
            false => json!({"ipBlock": {"cidr": source}}),
        };
        let rule = json!({"from": Vec::from_iter(self.sources.iter().map(source)), "ports": [{"protocol": "TCP", "port": self.open_port}]});
        json!({
            "metadata": {"namespace": self.namespace, "name": self.name, "uid": self.uid, "resourceVersion": version.to_string()},
            "spec": {
                "targetGroupARN": self.arn,
                "targetGroupName": self.arn.is_none().then_some(self.group),
                "serviceRef": {"name": self.service, "port": self.port},
                "nodeSelector": self.pool.map(|pool| json!({"matchLabels": {"pool": pool}})),
                "networking": {"ingress": (!self.sources.is_empty()).then_some([rule])},
            },
        })
    }
}

impl Sim {
    /// Only the relay sends this on.
    pub fn bind(&mut self, binding: &Binding) -> &mut Self {
        self.trace(format_args!("apply {binding:?}"));
        let version = self.next_revision();
        self.cluster
            .etcd
            .bindings
            .insert(binding.name.clone(), (binding.clone(), version));
        self
    }

    pub fn unbind(&mut self, name: &str) -> &mut Self {
        self.trace(format_args!("delete the binding {name}"));
        let uid = self.cluster.etcd.bindings[name].0.uid.clone();
        self.mark_deleted(uid)
    }

    /// Sends a watch event, whatever etcd holds.
    pub fn publish_binding(&self, change: &str, binding: &Binding, node_port: Port, version: u64) {
        let mut object = binding.json(version);
        object["servicePorts"] = json!([{"port": binding.port, "nodePort": node_port}]);
        self.publish(BINDING_CHANGED, &self.watch_event(change, object));
    }

    /// Without those that are being deleted.
    pub(crate) fn live_bindings(&self) -> Vec<Binding> {
        let all = self
            .cluster
            .etcd
            .bindings
            .values()
            .map(|(binding, _)| binding);
        all.filter(|binding| !self.status(&binding.uid).is_deleting)
            .cloned()
            .collect()
    }

    /// Its Service, and the port of the targets. Nothing, if either is missing.
    pub(crate) fn backend_of(&self, binding: &Binding) -> Option<(&Service, Port)> {
        let (service, _) = self.cluster.etcd.services.get(&binding.service)?;
        let &(.., node_port) = service.ports.iter().find(|port| port.1 == binding.port)?;
        match self.aws().lent(binding.group).kind.is_ip {
            true => Some((service, service.target_port.unwrap_or(node_port))),
            false => service.has_node_ports().then_some((service, node_port)),
        }
    }

    /// Those that its group has to have, if that lets it in.
    pub(crate) fn targets_bound_by(&self, binding: &Binding) -> BTreeSet<Target> {
        let Some((service, port)) = self.backend_of(binding) else {
            return BTreeSet::new();
        };
        if !self.aws().lent(binding.group).kind.is_ip {
            let mut instances = self.fit_instances();
            instances.retain(|_, pool| {
                *pool != CONTROL_PLANE && binding.pool.is_none_or(|own| own == *pool)
            });
            return instances
                .into_keys()
                .map(|id| Target::NodePort(id, port))
                .collect();
        }

        let (fit, workload) = (self.fit_pods(), self.cluster.workloads.get(&service.name));
        let pods = workload.into_iter().flat_map(|workload| &workload.pods);
        let selected = pods.filter(|pod| fit.get(&pod.address) == Some(&service.selector));
        selected
            .map(|pod| Target::Ip {
                address: pod.address,
                port,
                zone: None,
            })
            .collect()
    }

    /// Each target that some binding asks for, with that binding.
    pub(crate) fn bound_targets(&self) -> BTreeSet<(Binding, Target)> {
        let of = |binding: Binding| {
            self.targets_bound_by(&binding)
                .into_iter()
                .map(move |target| (binding.clone(), target))
        };
        self.live_bindings().into_iter().flat_map(of).collect()
    }
}
