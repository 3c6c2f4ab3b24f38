//! What people do to their Services and Deployments.

use elbow_core::base::Port;

use super::{History, RANGES, Theme};
use crate::cluster::{CERTIFICATE, NAMED_TARGET, POD_PORTS, Service, TYPO, Workload};

/// Annotations for either class, each with its values. Any can also be removed.
const ANNOTATIONS: [(&str, &[&str]); 10] = [
    (
        "ssl-cert",
        &[
            CERTIFICATE,
            "arn:aws:acm:us-east-1:123456789012:certificate/two",
        ],
    ),
    ("ssl-negotiation-policy", &["Strict", "Lax"]),
    ("backend-protocol", &["ssl", "http", "https"]),
    ("proxy-protocol", &["*", "80"]),
    ("subnets", &["subnet-1a,subnet-1b", "subnet-1c"]),
    ("additional-resource-tags", &["team=a", "team=b,tier=1"]),
    ("cross-zone-load-balancing-enabled", &["true"]),
    ("target-node-labels", &["pool=odd", "pool=even"]),
    ("healthcheck-interval", &["20"]),
    ("healthcheck-timeout", &["3"]),
];
const PRIVATE_SUBNETS: &[&str] = &["subnet-2a,subnet-2b", "subnet-2c"];
const CLASSIC_ONLY: [(&str, &[&str]); 3] = [
    ("connection-draining-enabled", &["false"]),
    ("security-groups", &["sg-user"]),
    ("connection-idle-timeout", &["90"]),
];
const NETWORK_ONLY: [(&str, &[&str]); 6] = [
    (
        "listener-attributes.TCP-80",
        &[
            "tcp.idle_timeout.seconds=600",
            "tcp.idle_timeout.seconds=90",
        ],
    ),
    ("inbound-sg-rules-on-private-link-traffic", &["off"]),
    ("minimum-load-balancer-capacity", &["CapacityUnits=3000"]),
    ("healthcheck-healthy-threshold", &["4"]),
    ("target-group-attributes", &["stickiness.enabled=true"]),
    ("alpn-policy", &["HTTP2Only"]),
];

pub(super) const REPLACE: &str = "elbow/replace";
pub(super) const KEEP: &str = "elbow/replace-keep-seconds";

impl History {
    fn node_port(&mut self) -> Port {
        self.node_ports += 1;
        self.node_ports
    }

    pub(super) fn new_service(&mut self, name: &str, class: fn(&str) -> Service) -> Service {
        self.services += 1;
        let selector = self
            .sim
            .cluster
            .workloads
            .get(name)
            .map_or(0, |workload| workload.label);
        let service = Service {
            name: name.into(),
            target_port: Some(POD_PORTS[0]),
            port_prefix: "p",
            selector,
            ..class(&self.services.to_string())
        };
        service.port(80, self.node_port())
    }

    /// One of the Services, and the first most often. Its place may be empty.
    fn pick_service(&mut self) -> (usize, Option<Service>) {
        let slot = self.pick(&[0, 0, 0, 0, 1, 1, 2]);
        let service = self.sim.cluster.etcd.services.get(&format!("web-{slot}"));
        (slot, service.map(|(service, _)| service.clone()))
    }

    pub(super) fn create_service(&mut self, slot: usize) {
        let name = format!("web-{slot}");
        let workload = Workload::new(
            self.rng.usize(1..=2),
            (self.has(Theme::External) || self.has(Theme::Bindings) || self.has(Theme::Ingresses))
                && self.rng.bool(),
            self.rng.u32(0..4) == 0,
        );
        self.sim
            .cluster
            .workloads
            .entry(name.clone())
            .or_insert(workload);
        let new = self.new_service(&name, Service::classic);
        let new = self.with_class(new);
        let is_internal = self.rng.u32(0..3) == 0;
        let new = self.with_scheme(new, is_internal);
        let new = (0..self.rng.usize(0..3)).fold(new, |new, _| self.edited(new));
        self.sim.apply(&new);
    }

    /// Applies an edit to one of the Services, so that it can be undone. An empty place gets a Service.
    fn edit(&mut self, edit: impl FnOnce(&mut Self, usize, Service) -> Option<Service>) {
        let (slot, Some(old)) = self.pick_service() else {
            let empty = (0..).find(|slot| {
                !self
                    .sim
                    .cluster
                    .etcd
                    .services
                    .contains_key(&format!("web-{slot}"))
            });
            return self.create_service(empty.unwrap());
        };
        if let Some(new) = edit(self, slot, old.clone()) {
            let (before, after) = (old.promise(), new.promise());
            if before
                .zip(after)
                .is_some_and(|(before, after)| before.targets != after.targets)
            {
                self.deselect();
            }
            self.undo[slot] = Some(old);
            self.sim.apply(&new);
        }
    }

    pub(super) fn change_service(&mut self) {
        self.edit(|history, slot, old| {
            let undo = history.undo[slot]
                .clone()
                .filter(|undo| undo.uid == old.uid);
            match (history.rng.u32(0..10), undo) {
                (0, _) => {
                    history.sim.delete(&old.name);
                    None
                }
                (1..=3, Some(undo)) => Some(Service {
                    selector: old.selector,
                    ..undo
                }),
                _ => Some(history.edited(old)),
            }
        });
    }

    pub(super) fn make_or_mend_typo(&mut self) {
        self.edit(|history, _, old| {
            let key = "healthcheck-interval";
            let new = if old.says(key, TYPO) {
                old.without(key)
            } else {
                old.with(key, TYPO)
            };
            Some(if history.rng.bool() {
                history.edited(new)
            } else {
                new
            })
        });
    }

    /// An edit that needs another load balancer, and that most often allows one.
    pub(super) fn change_identity(&mut self) {
        (self.has_a_past, self.needs_sweep) = (true, true);
        self.edit(|history, _, old| {
            let is_internal = old.identity().is_internal == Some(true);
            let mut new = if history.rng.bool() {
                let new = history.with_class(old);
                history.with_scheme(new, is_internal)
            } else {
                history.with_scheme(old, !is_internal)
            };
            if history.rng.u32(0..3) == 0 {
                new = history.with_other_ranges(new);
            }
            Some(match history.pick(&["", "0", "120", "86400", "86400"]) {
                "" => new.without(REPLACE),
                keep => new.with(REPLACE, "true").with(KEEP, keep),
            })
        });
    }

    /// Someone takes the finalizer off by hand, and applies the manifest again.
    pub(super) fn recreate_service(&mut self) {
        let (slot, Some(old)) = self.pick_service() else {
            return;
        };
        self.has_a_past = true;

        if self.rng.bool() {
            let pause = self.rng.u64(0..3000);
            self.sim.delete(&old.name).run_for(pause);
        }
        self.sim.trace(format_args!("{} is made again", old.name));
        let fresh = self.new_service(&old.name, Service::classic);
        let ports = Vec::from_iter(
            old.ports
                .iter()
                .map(|&(protocol, port, _)| (protocol, port, self.node_port())),
        );
        let reborn = Service {
            uid: fresh.uid,
            ports,
            local: None,
            ..old
        };
        self.undo[slot] = None;
        self.sim.apply(&reborn);
    }

    fn with_class(&mut self, mut service: Service) -> Service {
        let keys = CLASSIC_ONLY
            .iter()
            .chain(&NETWORK_ONLY)
            .map(|(key, _)| *key);
        service = keys
            .chain(["type", "nlb-target-type"])
            .fold(service, Service::without)
            .without_port(53);
        match self
            .rng
            .u32(0..if self.has(Theme::External) { 6 } else { 2 })
        {
            0 => service,
            1 => service.with("type", "nlb"),
            choice => {
                self.has_a_past = true;
                service.with("type", "external").with(
                    "nlb-target-type",
                    if choice == 2 { "instance" } else { "ip" },
                )
            }
        }
    }

    fn with_scheme(&mut self, service: Service, is_internal: bool) -> Service {
        let service = service
            .without("subnets")
            .without("internal")
            .without("scheme");
        match (service.identity().is_external, is_internal) {
            (true, _) => service.with(
                "scheme",
                if is_internal {
                    "internal"
                } else {
                    "internet-facing"
                },
            ),
            (false, true) => service.with("internal", "true"),
            (false, false) => service,
        }
    }

    /// `sg-user` admits everyone, so it is refused beside source ranges.
    fn with_other_ranges(&mut self, service: Service) -> Service {
        let ranges = Vec::from_iter(RANGES.into_iter().filter(|_| self.rng.bool()));
        service.without("security-groups").only_from(&ranges)
    }

    fn edited(&mut self, service: Service) -> Service {
        let (port, identity) = (self.pick(&[80, 443, 8080]), service.identity());
        match self.rng.u32(0..18) {
            _ if service.kind != "LoadBalancer" => Service {
                kind: "LoadBalancer",
                ..service
            },
            0 => {
                // What a namesake has left to it, and it never looked at, goes when that one's deletion is verified.
                self.needs_sweep |= self.has(Theme::Namesakes);
                service.cluster_ip()
            }
            1 | 2 => service.port(port, self.node_port()),
            3 if port != 80 => service.without_port(port),
            4 | 5 => self.with_other_ranges(service),
            6 | 7 => Service {
                local: service.local.xor(Some(self.node_port())),
                ..service
            },
            8 if service.says("type", "nlb") && self.rng.bool() => {
                service.without_port(53).udp(53, self.node_port())
            }
            8 if service.says("type", "nlb") => service.without_port(53),
            8 | 9 if identity.is_external => {
                let other = if service.says("nlb-target-type", "ip") {
                    "instance"
                } else {
                    "ip"
                };
                self.needs_sweep = true;
                service.with("nlb-target-type", other)
            }
            10 if identity.is_external => Service {
                port_prefix: self.pick(&["p", "q", NAMED_TARGET]),
                target_port: Some(self.pick(&POD_PORTS)),
                ..service
            },
            _ => self.with_annotation_changed(service),
        }
    }

    fn with_annotation_changed(&mut self, service: Service) -> Service {
        let identity = service.identity();
        let own: &[_] = if identity.is_classic {
            &CLASSIC_ONLY
        } else {
            &NETWORK_ONLY
        };
        let (key, values) = self.pick(&[&ANNOTATIONS[..], own].concat());
        // Attached subnets stay when the annotation goes. So that a clean run still ends alike, it names
        // only subnets that would be discovered.
        let values = match key {
            "subnets" if identity.is_internal == Some(true) => PRIVATE_SUBNETS,
            _ => values,
        };
        match self.pick(values) {
            value if service.says(key, value) => service.without(key),
            "sg-user" => service.only_from(&[]).with(key, "sg-user"),
            value => service.with(key, value),
        }
    }

    pub(super) fn change_workload(&mut self) {
        let (_, Some(service)) = self.pick_service() else {
            return;
        };
        let (choice, replicas) = (self.rng.u32(0..7), self.rng.usize(0..=3));
        let workload = self.sim.cluster.workloads.get_mut(&service.name).unwrap();
        match choice {
            0..=2 => workload.generation += 1,
            3 => workload.replicas = replicas,
            4 => {
                let Some(pod) = self.rng.choice(workload.pods.iter_mut()) else {
                    return;
                };
                pod.containers_ready = !pod.containers_ready;
                let address = pod.address;
                self.sim.state().judge.doubt_pod(address);
                self.sim
                    .trace(format_args!("the readiness of {address} changes"));
            }
            _ => {
                // Blue-green: the next version starts beside the last, and then the selector turns to it.
                workload.label += 1;
                let (selector, pause) = (workload.label, self.pick(&[0, 15_000]));
                self.sim.run_for(pause);
                self.deselect();
                if self.sim.cluster.etcd.services.contains_key(&service.name) {
                    self.sim.edit(&service.name, |service| Service {
                        selector,
                        ..service
                    });
                }
            }
        }
    }
}
