//! Random histories: people edit, nodes come and go, and everything that can fail does.

mod calamities;

use std::rc::Rc;

use elbow_core::base::Port;
use elbow_core::cloud::action::Action;
use elbow_core::cloud::ec2::{InstanceState, Route};
use elbow_core::cloud::{classic, network, rules};
use fastrand::Rng;

use crate::cluster::{Api, CERTIFICATE, Etcd, Node, Service};
use crate::{Mishap, SECOND, Sabotage, Sim, Weather};

const SERVICES: usize = 3;
const RANGES: [&str; 3] = ["192.0.2.0/24", "198.51.100.0/24", "203.0.113.0/24"];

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
const NETWORK_ONLY: [(&str, &[&str]); 3] = [
    ("healthcheck-healthy-threshold", &["4"]),
    ("target-group-attributes", &["stickiness.enabled=true"]),
    ("alpn-policy", &["HTTP2Only"]),
];

/// What happened while the weather was bad.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub calls: usize,
    pub writes: usize,
    pub mishaps: usize,
    pub dead_letters: usize,
}

pub struct History {
    pub sim: Sim,
    rng: Rng,
    /// Events are lost and AWS is changed by hand, so only a listing and a sweep can put it right.
    lossy: bool,
    /// It also meets calamities, and the account's quota of rules may be below the stack's.
    harsh: bool,
    /// A calamity is under way. These are the Services that were deleted in it, which the relay
    /// goes on sending for as long as they have its finalizer.
    finalizing: Option<Vec<Service>>,
    /// elbow has adopted what it had made, and so leaves some settings as a new stack would not.
    has_forgotten: bool,
    tally: Tally,
    nodes: usize,
    deleted_nodes: usize,
    node_ports: Port,
    services: usize,
    backup: Option<Etcd>,
    /// Each Service as it was before its last edit.
    undo: [Option<Service>; SERVICES],
}

impl History {
    pub fn new(seed: u64, sabotage: Option<Sabotage>) -> Self {
        let mut rng = Rng::with_seed(seed);
        let harsh = rng.bool();
        let groups = (rng.u32(0..3) > 0).to_string();
        let mut settings = vec![("NLB_SECURITY_GROUPS", groups.as_str())];
        if harsh {
            settings.push((
                "QUOTA_RULES_PER_GROUP",
                if rng.bool() { "150" } else { "300" },
            ));
            settings.extend(rng.bool().then_some(("HEALTH_PROBE_MODE", "Shared")));
        }
        let mut sim = Sim::empty(seed, &settings);
        if harsh {
            sim.provision(|aws| aws.limits.rules = 150);
        }
        sim.sabotage(sabotage);
        sim.set_concurrency(rng.usize(2..=4));
        let (lossy, undo) = (rng.bool(), Default::default());
        Self {
            sim,
            rng,
            lossy,
            harsh,
            finalizing: None,
            has_forgotten: false,
            tally: Tally::default(),
            nodes: 2,
            deleted_nodes: 0,
            node_ports: 30000,
            services: 0,
            backup: None,
            undo,
        }
    }

    /// Fails with the first promise that is broken.
    pub fn play(&mut self) -> Result<Tally, String> {
        *self.sim.weather() = self.storm();
        self.sim
            .join(1)
            .join(2)
            .launch_control_plane("i-cp1")
            .relist();
        for _ in 0..self.rng.usize(1..=3) {
            self.round()?;
        }
        self.recover(self.lossy)?;
        self.check()?;
        for _ in 0..if self.harsh { self.rng.usize(1..=2) } else { 0 } {
            self.calamity()?;
            self.check()?;
        }
        self.check_digest()?;
        Ok(self.tally)
    }

    /// Some steps, in whatever weather there is, and then rest.
    fn round(&mut self) -> Result<(), String> {
        for _ in 0..self.rng.usize(2..=8) {
            self.step();
            let longest = self.pick(&[0, SECOND / 2, 3 * SECOND, 20 * SECOND]);
            self.sim.run_for(self.rng.u64(0..=longest));
        }
        // A notice expires, so its instance has to go before the wait is long.
        for id in std::mem::take(&mut self.sim.cluster.noticed) {
            self.sim.terminate(id.as_str());
        }
        self.rest()
    }

    fn rest(&mut self) -> Result<(), String> {
        let usage = self.sim.try_rest()?;
        self.tally.calls += usage.calls.len();
        self.tally.writes += usage.writes.len();
        self.tally.mishaps += usage.mishaps;
        Ok(())
    }

    /// The weather clears, and an operator does what the alarms ask for. Only a history that has
    /// lost something gets a listing and a sweep.
    fn recover(&mut self, has_lost_something: bool) -> Result<(), String> {
        *self.sim.weather() = Weather::default();
        // A message that meets crash after crash runs out of receives, and raises the alarm.
        self.tally.dead_letters += self.sim.dead_letters();
        self.sim.redrive().try_rest()?;
        if has_lost_something {
            self.relist();
            self.sim.try_rest()?;
            self.sim.approve().try_rest()?;
            self.sim.sweep().try_rest()?;
        } else if self.deleted_nodes > 3 {
            self.sim.approve().try_rest()?; // So many can be a mass removal.
        }
        Ok(())
    }

    fn check(&mut self) -> Result<(), String> {
        if self.has_forgotten {
            self.sim.try_converge_beside(None)?;
            self.sim.check_sweep()
        } else {
            self.sim.try_converge().map(drop)
        }
    }

    /// After one full listing at most, a digest is enough and changes nothing.
    fn check_digest(&mut self) -> Result<(), String> {
        let mut usage = self.sim.digest().try_rest()?;
        if !self.sim.is_digest_enough() {
            self.relist();
            self.sim.try_rest()?;
            usage = self.sim.digest().try_rest()?;
        }
        let is_quiet = self.sim.is_digest_enough() && usage.writes.is_empty();
        crate::verify::ensure(is_quiet, || "a digest at rest is not enough".into())
    }

    fn relist(&mut self) {
        self.sim.relist();
        for service in self.finalizing.iter().flatten() {
            self.sim
                .publish_service("DELETED", service, u32::MAX.into());
        }
    }

    fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.rng.usize(..items.len())]
    }

    fn storm(&mut self) -> Weather {
        let mut odds = |most| self.pick(&[0.0, most / 4.0, most]);
        let mishaps = vec![
            (Mishap::CrashBefore, odds(0.004)),
            (Mishap::CrashAfter, odds(0.004)),
            (Mishap::LostReply, odds(0.02)),
            (Mishap::Stall, odds(0.02)),
            (Mishap::ServerError, odds(0.05)),
            (Mishap::Throttle, odds(0.2)),
        ];
        let (duplicated, delayed, dropped) = (odds(0.4), odds(0.6), odds(0.2));
        Weather {
            latency: 20..=self.pick(&[100, 1000]),
            lag: self.pick(&[0, SECOND, 3 * SECOND]),
            page: self.pick(&[3, 400]),
            mishaps,
            duplicated,
            delayed,
            dropped: if self.lossy { dropped } else { 0.0 },
            ..Weather::default()
        }
    }

    fn step(&mut self) {
        match self.rng.u32(0..if self.lossy { 24 } else { 20 }) {
            0..=11 => self.change_service(),
            12..=15 => self.change_node(),
            16 | 17 => self.change_api(),
            18 if self.rng.bool() => _ = self.sim.digest(),
            18 => self.relist(),
            19 => _ = self.sim.sweep(),
            20 | 21 => self.drift(),
            _ if self.finalizing.is_some() => {}
            _ => match self.backup.take() {
                Some(backup) => _ = self.sim.restore(&backup),
                None => self.backup = Some(self.sim.cluster.etcd.clone()),
            },
        }
    }

    fn node_port(&mut self) -> Port {
        self.node_ports += 1;
        self.node_ports
    }

    fn new_service(&mut self, name: &str, class: fn(&str) -> Service) -> Service {
        self.services += 1;
        Service {
            name: name.into(),
            ..class(&self.services.to_string())
        }
        .port(80, self.node_port())
    }

    fn change_service(&mut self) {
        let slot = self.pick(&[0, 0, 0, 1, 1, 2]);
        let name = format!("web-{slot}");
        let Some((old, _)) = self.sim.cluster.etcd.services.get(&name).cloned() else {
            let class = if self.rng.bool() {
                Service::classic
            } else {
                Service::network
            };
            let mut new = self.new_service(&name, class);
            if self.rng.u32(0..3) == 0 {
                new = new.with("internal", "true");
            }
            let new = (0..self.rng.usize(0..3)).fold(new, |new, _| self.edited(new));
            self.sim.apply(&new);
            return;
        };
        match (
            self.rng.u32(0..10),
            self.undo[slot]
                .replace(old.clone())
                .filter(|undo| undo.uid == old.uid),
        ) {
            (0, _) => {
                self.finalizing
                    .iter_mut()
                    .for_each(|finalizing| finalizing.push(old.clone()));
                self.sim.delete(&name)
            }
            (1..=3, Some(undo)) => self.sim.apply(&undo),
            _ => {
                let new = self.edited(old);
                self.sim.apply(&new)
            }
        };
    }

    fn edited(&mut self, service: Service) -> Service {
        let port = self.pick(&[80, 443, 8080]);
        match self.rng.u32(0..15) {
            _ if service.kind != "LoadBalancer" => Service {
                kind: "LoadBalancer",
                ..service
            },
            0 => service.cluster_ip(),
            1 | 2 => service.port(port, self.node_port()),
            3 if port != 80 => service.without_port(port),
            7 if service.annotations.contains_key("type") => {
                let is_added = self.rng.bool();
                let without = service.without_port(53);
                if is_added {
                    without.udp(53, self.node_port())
                } else {
                    without
                }
            }
            // `sg-user` admits everyone, so it is refused beside source ranges.
            4 | 5 => service.without("security-groups").only_from(
                &RANGES
                    .into_iter()
                    .filter(|_| self.rng.bool())
                    .collect::<Vec<_>>(),
            ),
            6 => Service {
                local: service.local.xor(Some(self.node_port())),
                ..service
            },
            _ => {
                let own = if service.annotations.contains_key("type") {
                    NETWORK_ONLY
                } else {
                    CLASSIC_ONLY
                };
                let (key, values) = self.pick(&[&ANNOTATIONS[..], &own].concat());
                // Attached subnets stay when the annotation goes. So that a clean run still ends
                // alike, it names only subnets that would be discovered.
                let values = match key {
                    "subnets" if service.annotations.contains_key("internal") => PRIVATE_SUBNETS,
                    _ => values,
                };
                match self.pick(values) {
                    value if service.annotations.get(key).is_some_and(|old| old == value) => {
                        service.without(key)
                    }
                    "sg-user" => service.only_from(&[]).with(key, "sg-user"),
                    value => service.with(key, value),
                }
            }
        }
    }

    fn change_node(&mut self) {
        let number = self.rng.usize(1..=self.nodes);
        let (
            Node {
                name, instance: id, ..
            },
            choice,
        ) = (Node::new(number), self.rng.u32(0..8));
        let node = self
            .sim
            .cluster
            .etcd
            .nodes
            .get(&name)
            .map(|(node, _)| node.clone());
        let state = self.sim.aws().instances[&id].state;
        match (choice, node, state) {
            (0, Some(_), _) => {
                self.deleted_nodes += 1;
                self.sim.delete_node(number)
            }
            (1, Some(node), _) => self.sim.register(&Node {
                leaving: !node.leaving,
                ..node
            }),
            (2, _, InstanceState::Running) => self.sim.terminate(id.as_str()),
            (3, _, InstanceState::Running) => self.sim.spot_notice(id.as_str()),
            (4, _, InstanceState::Running) if !self.sim.cluster.noticed.contains(&id) => {
                self.sim.set_state(id.as_str(), InstanceState::Halted)
            }
            (_, _, InstanceState::Halted) => {
                self.sim.set_state(id.as_str(), InstanceState::Running)
            }
            _ => {
                self.nodes += 1;
                let group = self.pick(&["sg-nodes", "sg-spare-nodes"]);
                self.sim.join_in(self.nodes, group)
            }
        };
    }

    fn change_api(&mut self) {
        // A change of class is refused unless the deletion before it is known to be done.
        let class = if self.lossy { "Network" } else { "Classic" };
        let Some(mut api) = self.sim.cluster.api.clone() else {
            self.sim.apply_api(&Api::new(class));
            return;
        };
        match self.rng.u32(0..6) {
            0 => {
                self.sim.delete_api();
                return;
            }
            1 => {
                _ = self
                    .sim
                    .launch_control_plane(&format!("i-cp{}", self.rng.u32(2..)))
            }
            2 => api.certificate = !api.certificate && class == "Network",
            3 => api.zones = self.pick(&["ab", "bc"]),
            _ => {
                api.access = RANGES
                    .into_iter()
                    .filter(|_| self.rng.bool())
                    .map(Into::into)
                    .collect()
            }
        }
        self.sim.apply_api(&api);
    }

    /// Someone deletes one of elbow's things in the console.
    fn drift(&mut self) {
        let (mut actions, aws) = (Vec::new(), self.sim.aws().clone());
        for name in aws.classic.keys().filter(|&name| name != "theirs") {
            let changes = [
                classic::Change::Delete,
                classic::Change::DeleteListeners(vec![80]),
            ];
            actions.extend(changes.map(|change| Action::Classic {
                name: name.clone(),
                change,
            }));
        }
        for found in aws.network.values() {
            actions.push(Action::Network(network::Change::Delete(found.arn.clone())));
            actions.extend(found.listeners.iter().map(|listener| {
                Action::Network(network::Change::DeleteListener {
                    listener: listener.arn.clone(),
                    port: listener.port,
                })
            }));
        }
        let theirs = self.sim.state().judge.theirs.clone();
        for group in aws.groups.values() {
            let mut rules = group.ingress.clone();
            rules.retain(|rule, _| {
                theirs
                    .groups
                    .get(&group.id)
                    .is_none_or(|old| !old.ingress.contains_key(rule))
            });
            let direction = rules::Direction::Ingress;
            actions.extend((!rules.is_empty()).then(|| Action::Revoke {
                group: group.id.clone(),
                direction,
                rules,
            }));
        }
        for table in aws.tables.values().map(Rc::as_ref) {
            let ours = table
                .routes
                .iter()
                .find(|(_, route)| matches!(route, Route::Instance(id) if id.as_str() != "i-vpn"));
            actions.extend(ours.map(|(&destination, _)| Action::DeleteRoute {
                table: table.id.clone(),
                destination,
            }));
        }
        if let Some(action) = self.rng.choice(actions) {
            self.sim.trace(format_args!("by hand: {action}"));
            self.sim.tamper(|aws| _ = aws.write(&action).unwrap());
        }
    }
}
