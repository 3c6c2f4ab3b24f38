//! Ingresses as tests write them, and where Kubernetes says that their requests are to go.

use std::collections::{BTreeMap, BTreeSet};

use elbow_core::base::Port;
use elbow_core::cloud::target::Target;
use elbow_core::event::INGRESS_CHANGED;
use serde_json::{Value, json};

use super::{CONTROL_PLANE, Service};
use crate::Sim;
use crate::aws::{CLIENTS, Request};

pub const WEB_ACL: &str = "arn:aws:wafv2:us-east-1:123456789012:regional/webacl/one/1";
const LOGIN: &str = r#"{"userPoolARN": "arn:aws:cognito-idp:us-east-1:123456789012:userpool/one", "userPoolClientID": "a", "userPoolDomain": "a"}"#;
/// Between them, they meet every path that a history uses, and none.
const PROBED_PATHS: [&str; 5] = ["/", "/api", "/api/v2/a", "/apiary", "/shop/a"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ingress {
    pub name: String,
    pub namespace: &'static str,
    pub uid: String,
    /// Orders Ingresses by age.
    pub number: usize,
    pub host: String,
    /// Each prefix, with the Service to whose port 80 it leads.
    pub paths: BTreeMap<String, String>,
    /// Without their prefix.
    pub annotations: BTreeMap<&'static str, String>,
}

impl Ingress {
    /// For the host `NAME.example.com`.
    pub fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            namespace: "default",
            uid: format!("ingress-{name}"),
            number: 0,
            host: format!("{name}.example.com"),
            paths: BTreeMap::new(),
            annotations: BTreeMap::new(),
        }
    }

    pub fn path(mut self, prefix: &str, service: &str) -> Self {
        self.paths.insert(prefix.into(), service.into());
        self
    }

    pub fn with(mut self, annotation: &'static str, value: &str) -> Self {
        self.annotations.insert(annotation, value.into());
        self
    }

    pub fn without(mut self, annotation: &str) -> Self {
        self.annotations.remove(annotation);
        self
    }

    pub fn with_tls(self) -> Self {
        self.with("listen-ports", r#"[{"HTTP": 80}, {"HTTPS": 443}]"#)
    }

    pub fn with_login(self) -> Self {
        self.with_tls()
            .with("auth-type", "cognito")
            .with("auth-idp-cognito", LOGIN)
    }

    pub fn has(&self, annotation: &str) -> bool {
        self.annotations.contains_key(annotation)
    }

    pub(crate) fn has_pods(&self) -> bool {
        self.annotations
            .get("target-type")
            .is_some_and(|kind| kind == "ip")
    }

    /// What its load balancer is tagged with.
    pub fn stack(&self) -> String {
        self.annotations
            .get("group.name")
            .cloned()
            .unwrap_or(format!("{}/{}", self.namespace, self.name))
    }

    /// From a client that any range of a test's admits.
    pub fn request(&self, port: Port, path: &str) -> Request {
        Request {
            client: CLIENTS[0],
            port,
            host: self.host.clone(),
            path: path.into(),
        }
    }

    pub(crate) fn probes(&self) -> impl Iterator<Item = Request> {
        [80, 443]
            .into_iter()
            .flat_map(|port| PROBED_PATHS.map(|path| self.request(port, path)))
    }

    /// The longest prefix wins, and a prefix is made of whole elements. Plain HTTP does not pass a login.
    pub(crate) fn service_for(&self, request: &Request) -> Option<&str> {
        let listens = if request.port == 80 {
            !self.has("auth-type")
        } else {
            self.has("listen-ports")
        };
        let is_prefix = |prefix: &str| {
            format!("{}/", request.path).starts_with(&format!("{}/", prefix.trim_end_matches('/')))
        };
        let matching = self
            .paths
            .iter()
            .filter(|(prefix, _)| listens && is_prefix(prefix));
        matching
            .max_by_key(|(prefix, _)| prefix.len())
            .map(|(_, service)| service.as_str())
    }

    pub fn json(&self, version: u64) -> Value {
        let annotations = self
            .annotations
            .iter()
            .map(|(key, value)| (format!("alb.ingress.kubernetes.io/{key}"), value));
        let paths = self.paths.iter().map(|(prefix, service)| json!({"path": prefix, "pathType": "Prefix", "backend": {"service": {"name": service, "port": {"number": 80}}}}));
        json!({
            "metadata": {
                "namespace": self.namespace,
                "name": self.name,
                "uid": self.uid,
                "resourceVersion": version.to_string(),
                "creationTimestamp": format!("2026-01-01T00:00:00.{:06}Z", self.number),
                "annotations": BTreeMap::from_iter(annotations),
            },
            "spec": {"ingressClassName": "alb", "rules": [{"host": self.host, "http": {"paths": Vec::from_iter(paths)}}]},
        })
    }
}

impl Sim {
    /// Only the relay sends this on.
    pub fn route(&mut self, ingress: &Ingress) -> &mut Self {
        self.trace(format_args!("apply {ingress:?}"));
        let version = self.next_revision();
        self.cluster
            .etcd
            .ingresses
            .insert(ingress.name.clone(), (ingress.clone(), version));
        self.state().judge.ingresses.expect(ingress);
        self
    }

    pub fn unroute(&mut self, name: &str) -> &mut Self {
        self.trace(format_args!("delete the Ingress {name}"));
        self.state().judge.ingresses.expect_gone(name);
        self.mark_deleted(self.cluster.etcd.ingresses[name].0.uid.clone())
    }

    /// Sends a watch event, whatever etcd holds.
    pub fn publish_ingress(
        &self,
        change: &str,
        ingress: &Ingress,
        services: &[Service],
        version: u64,
    ) {
        let mut object = ingress.json(version);
        object["services"] = services
            .iter()
            .map(|service| service.json(version))
            .collect();
        self.publish(INGRESS_CHANGED, &self.watch_event(change, object));
    }

    /// Without those that are being deleted.
    pub(crate) fn live_ingresses(&self) -> Vec<Ingress> {
        let all = self
            .cluster
            .etcd
            .ingresses
            .values()
            .map(|(ingress, _)| ingress);
        all.filter(|ingress| !self.status(&ingress.uid).is_deleting)
            .cloned()
            .collect()
    }

    /// The port of the targets behind a Service, and those targets. Nothing, if the Service cannot have any.
    pub(crate) fn targets_behind(
        &self,
        ingress: &Ingress,
        service: &str,
    ) -> Option<(Port, BTreeSet<Target>)> {
        let (service, _) = self.cluster.etcd.services.get(service)?;
        let &(.., node_port) = service.ports.iter().find(|port| port.1 == 80)?;
        if !ingress.has_pods() {
            let instances = self
                .fit_instances()
                .into_iter()
                .filter(|(_, pool)| *pool != CONTROL_PLANE);
            return service.has_node_ports().then(|| {
                (
                    node_port,
                    instances.map(|(id, _)| Target::Instance(id)).collect(),
                )
            });
        }
        let (fit, port) = (self.fit_pods(), service.target_port.unwrap_or(node_port));
        let pods = self
            .cluster
            .workloads
            .get(&service.name)
            .into_iter()
            .flat_map(|workload| &workload.pods);
        let selected = pods.filter(|pod| fit.get(&pod.address) == Some(&service.selector));
        Some((
            port,
            selected
                .map(|pod| Target::Ip {
                    address: pod.address,
                    port,
                    zone: None,
                })
                .collect(),
        ))
    }
}
