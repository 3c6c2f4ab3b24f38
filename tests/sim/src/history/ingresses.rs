//! What people do to their Ingresses, and what must come of it.

use elbow_core::cloud::action::Action;
use elbow_core::cloud::application::Change;
use elbow_core::cloud::network;
use elbow_core::cloud::target::{BackendPool, Target};
use elbow_core::event::report::Kind;

use super::meddling::deregistration;
use super::{History, RANGES, Theme};
use crate::aws::leads_to;
use crate::cluster::{Ingress, Node, WEB_ACL};
use crate::verify::ensure;

const PREFIXES: [&str; 4] = ["/", "/api", "/api/v2", "/shop"];
/// Each gets the Ingress refused, by elbow or by AWS.
const MISTAKES: [(&str, &str); 3] = [
    ("auth-idp-oidc", "{}"),
    ("healthcheck-interval-seconds", "often"),
    ("ssl-policy", "missing"),
];
const ANNOTATIONS: [(&str, &[&str]); 7] = [
    ("target-type", &["ip", "ip", "instance"]),
    ("group.order", &["-1", "1"]),
    ("inbound-cidrs", &[RANGES[0]]),
    ("wafv2-acl-arn", &[WEB_ACL]),
    ("healthcheck-path", &["/ready"]),
    (
        "load-balancer-attributes",
        &["idle_timeout.timeout_seconds=90"],
    ),
    ("tags", &["team=a"]),
];

impl History {
    pub(super) fn change_ingress(&mut self) {
        let name = self.pick(&["front", "front", "admin", "blog"]);
        let old = self
            .sim
            .cluster
            .etcd
            .ingresses
            .get(name)
            .map(|(ingress, _)| ingress.clone());
        match (self.rng.u32(0..12), old) {
            (_, None) => self.create_ingress(name),
            (0 | 1, Some(_)) => _ = self.sim.unroute(name),
            (2, Some(old)) if self.has(Theme::Typos) => {
                let (key, value) = self.pick(&MISTAKES);
                self.sim.route(&if old.has(key) {
                    old.without(key)
                } else {
                    old.with(key, value)
                });
            }
            (3, Some(old)) if self.has(Theme::Namesakes) => {
                self.sim
                    .trace(format_args!("the Ingress {name} is made again"));
                self.sim.state().judge.ingresses.expect_gone(name);
                self.services += 1;
                self.sim.route(&Ingress {
                    uid: format!("ingress-{}", self.services),
                    number: self.services,
                    ..old
                });
            }
            (4, Some(old)) if self.has(Theme::Replacements) => {
                self.sim.route(&if old.has("group.name") {
                    old.without("group.name")
                } else {
                    old.with("group.name", "edge")
                });
            }
            (_, Some(old)) => {
                let new = self.edited_ingress(old);
                self.sim.route(&new);
            }
        }
    }

    pub(super) fn create_ingress(&mut self, name: &str) {
        self.services += 1;
        let mut new = Ingress {
            uid: format!("ingress-{}", self.services),
            number: self.services,
            ..Ingress::new(name)
        }
        .path(self.pick(&PREFIXES), "web-0");
        if self.rng.u32(0..4) > 0 {
            new = new.with("group.name", "edge");
        }
        if self.rng.bool() {
            new = new.with("target-type", "ip");
        }
        let new = (0..self.rng.usize(0..4)).fold(new, |new, _| self.edited_ingress(new));
        self.sim.route(&new);
    }

    fn edited_ingress(&mut self, mut ingress: Ingress) -> Ingress {
        let prefix = self.pick(&PREFIXES);
        match self.rng.u32(0..10) {
            0..=2 => ingress.path(prefix, self.pick(&["web-0", "web-0", "web-1"])),
            3 if ingress.paths.len() > 1 => {
                ingress.paths.remove(prefix);
                ingress
            }
            4 if ingress.has("auth-type") => {
                ingress.without("auth-type").without("auth-idp-cognito")
            }
            4 => ingress.with_login(),
            5 if ingress.has("listen-ports") && !ingress.has("auth-type") => {
                ingress.without("listen-ports")
            }
            5 => ingress.with_tls(),
            _ => {
                let (key, values) = self.pick(&ANNOTATIONS);
                if ingress.has(key) {
                    ingress.without(key)
                } else {
                    ingress.with(key, self.pick(values))
                }
            }
        }
    }

    /// Each takes a rule, a listener or a target away.
    pub(super) fn ingress_damages(&self) -> Vec<Action> {
        let (aws, mut actions) = (self.sim.aws(), Vec::new());
        for listener in aws.application.values().flat_map(|found| &found.listeners) {
            let port = listener.port;
            actions.push(Action::Network(network::Change::DeleteListener {
                listener: listener.arn.clone(),
                port,
            }));
            let deletion = |rule: &elbow_core::cloud::application::Rule| Change::DeleteRule {
                rule: rule.arn.clone(),
                port,
                conditions: rule.conditions.clone(),
            };
            actions.extend(
                listener
                    .rules
                    .first()
                    .map(deletion)
                    .map(Action::Application),
            );
        }
        actions.extend(
            aws.routed_groups()
                .filter_map(|group| deregistration(&aws, BackendPool::Group(group.arn.clone()))),
        );
        actions
    }

    /// Whatever has been refused, no rule leads to a target that has ended, or whose instance has a notice.
    pub(super) fn check_routed_targets(&self, is_at_rest: bool) -> Result<(), String> {
        let (aws, noticed) = (self.sim.aws().clone(), &self.sim.cluster.noticed);
        let pods = Vec::from_iter(
            self.sim
                .cluster
                .workloads
                .values()
                .flat_map(|workload| &workload.pods),
        );
        for group in aws.routed_groups().filter(|_| !self.has_forgotten) {
            for target in aws.targets_of(group) {
                let instance = match &target {
                    Target::Instance(id) | Target::NodePort(id, _) => {
                        Some(id.clone()).filter(|id| aws.instances[id].is_running())
                    }
                    Target::Ip { address, .. } => pods
                        .iter()
                        .find(|pod| pod.address == *address)
                        .map(|pod| Node::new(pod.node).instance),
                };
                let is_fit = instance.map_or(!is_at_rest, |id| !noticed.contains(&id));
                ensure(is_fit, || {
                    format!(
                        "{} still has {target}, which has ended or has a notice",
                        group.name
                    )
                })?;
            }
        }
        Ok(())
    }

    /// Whatever has been refused, no rule leads to a node port that its Service has given up.
    pub(super) fn check_routed_ports(&self) -> Result<(), String> {
        if self.has_forgotten || self.is_hampered || !self.limits.is_empty() {
            return Ok(());
        }
        let aws = self.sim.aws();
        for group in aws.routed_groups().filter(|group| !group.kind.is_ip) {
            let mut services = self
                .sim
                .cluster
                .etcd
                .services
                .values()
                .map(|(service, _)| service);
            let is_held = services.any(|service| {
                leads_to(group, &service.name)
                    && service.has_node_ports()
                    && service.ports.iter().any(|port| port.2 == group.port)
            });
            ensure(is_held, || {
                format!(
                    "{} leads to the node port {}, which its Service has given up",
                    group.name, group.port
                )
            })?;
        }
        Ok(())
    }

    /// People undo what is refused, and take out the paths that lead nowhere. Says whether there was any of that.
    pub(super) fn mend_ingresses(&mut self) -> bool {
        let mut is_mending = false;
        for old in self.sim.live_ingresses() {
            let mut new = MISTAKES
                .iter()
                .fold(old.clone(), |new, (key, _)| new.without(key));
            new.paths
                .retain(|_, service| self.sim.targets_behind(&old, service).is_some());
            let result = self
                .sim
                .state()
                .results
                .get(&(Kind::Ingress, old.uid.clone()))
                .cloned();
            let is_told = |words| {
                result
                    .iter()
                    .flat_map(|result| &result.messages)
                    .any(|message| message.text.contains(words))
            };
            let is_moving = is_told("would change its DNS name");
            if new.paths.is_empty() || is_moving {
                self.sim.unroute(&old.name);
            } else if new != old {
                self.sim.route(&new);
            } else if is_told("only an edit or `elbow sync`") {
                self.sim.sync(&[&format!("ingress/{}", old.uid)]);
            } else {
                continue;
            }
            is_mending = true;
        }
        is_mending
    }
}
