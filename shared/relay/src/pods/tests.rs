use std::time::{Duration, Instant};

use elbow_core::base::external::Remit;
use elbow_core::event::report::{Followed, Gate, Kind, Outcome, Reason, Report};
use elbow_core::event::{PodsChange, Version};
use elbow_core::input::endpoints::GATE;
use elbow_core::model::pods::Family;
use serde_json::json;

use super::{Effect, Entry, Gating, Memory, NodeState, Object, Pod, PodSets, Slice};
use crate::ledger::{Live, Policy};

const POLICY: Policy<'static> = Policy {
    enforcing: true,
    remit: Remit {
        class: None,
        external: true,
    },
    bindings: false,
    ingresses: false,
    resend_after: Duration::from_secs(30),
    lease: ("kube-system", "elbow-relay"),
};

/// The decisions, and their clock.
struct Cluster {
    pod_sets: PodSets<'static>,
    now: Instant,
    sets: Vec<PodsChange>,
    /// The gates, and the code of the reason why they stay shut.
    writes: Vec<(Vec<String>, Option<String>)>,
}

impl Cluster {
    fn serving(names: &[&str]) -> Self {
        let mut cluster = Self {
            pod_sets: PodSets::new(POLICY, Memory::default()),
            now: Instant::now(),
            sets: Vec::new(),
            writes: Vec::new(),
        };
        let state = NodeState {
            ready: Some(true),
            instance: Some("i-1".into()),
        };
        cluster.see(Object::Node("node".into(), state));
        for name in names {
            cluster.add_service(name).follow(name, 1, &[Family::V4]);
        }
        cluster
    }

    fn add_service(&mut self, name: &str) -> &mut Self {
        let metadata = json!({"namespace": "shop", "name": name, "uid": name});
        let service = json!({"metadata": metadata, "spec": {"type": "LoadBalancer"}});
        let service = serde_json::from_value(service).unwrap();
        self.see(Object::User(Live::Service {
            service,
            finalizers: Vec::new(),
            conditions: Default::default(),
            generation: None,
            backend: Box::default(),
        }))
    }

    /// The stack says which of a Service's pods it needs.
    fn follow(&mut self, name: &str, time: u64, families: &[Family]) -> &mut Self {
        let (uid, name) = (name.into(), format!("shop/{name}"));
        let mut report = Report::new(
            Kind::Service,
            &uid,
            &name,
            Version::default(),
            time,
            Outcome::Refused,
        );
        let followed = Followed::own_pods(&report, families.iter().copied().collect());
        report.follows = Some(Vec::from_iter(followed));
        self.pod_sets.answered(report, self.now);
        self
    }

    /// Pod 1, whose gate is open if it has one.
    fn run(&mut self, containers_ready: bool, has_gate: bool) -> &mut Self {
        let both_addresses = Some(
            ["10.0.0.1", "fd00::1"]
                .map(|text| text.parse().unwrap())
                .into(),
        );
        self.see(Object::Pod(
            "1".into(),
            Pod {
                both_addresses,
                containers_ready,
                has_gate,
                gating: None,
            },
        ))
    }

    /// The addresses in the last set. One that is on its way out is in brackets.
    fn last_set(&self) -> Vec<String> {
        let pods = self.sets.last().unwrap().set.pods();
        let shown = pods.map(|pod| {
            if pod.terminating {
                format!("({})", pod.address)
            } else {
                pod.address.to_string()
            }
        });
        shown.collect()
    }

    fn see(&mut self, object: Object) -> &mut Self {
        self.pod_sets.saw(object, self.now);
        self
    }

    fn gate(&mut self, gate: &str, shown: Option<Reason>) -> &mut Self {
        let gating = Gating {
            shut: [(gate.into(), shown)].into(),
            ..Gating::default()
        };
        let pod = Pod {
            containers_ready: true,
            has_gate: true,
            gating: Some(gating.into()),
            ..Pod::default()
        };
        self.see(Object::Pod("1".into(), pod))
    }

    fn wait(&mut self, millis: u64) -> &mut Self {
        for _ in 0..millis / 50 {
            self.now += Duration::from_millis(50);
            self.pod_sets.tick(1, self.now);
        }
        for effect in std::mem::take(&mut self.pod_sets.effects) {
            match effect {
                Effect::Publish(_, event) => {
                    self.sets.push(serde_json::from_str(&event.detail).unwrap())
                }
                Effect::Write(write) => {
                    self.pod_sets
                        .written(&write.uid, true, self.now + Duration::from_secs(1));
                    self.writes
                        .push((write.gates, write.shut.map(|reason| reason.code)));
                }
                Effect::Tell(..) => {}
            }
        }
        self
    }

    fn answer(&mut self, service: &str, time: u64, shut: Option<&str>) -> &mut Self {
        let (uid, version) = (service.into(), Version::default());
        let report = Report {
            gates: vec![Gate {
                shut: shut.map(|code| Reason::new(code, "")),
                pods: vec!["1".into()],
            }],
            target_groups: vec![format!("group-of-{service}")],
            ..Report::new(Kind::Pods, &uid, service, version, time, Outcome::Ready)
        };
        self.pod_sets.answered(report, self.now);
        self.wait(50)
    }
}

fn slice(service: &str, pods: u8, ready: bool) -> Object {
    let entry = |number: u8| Entry {
        address: [10, 0, 0, number].into(),
        pod: number.to_string().as_str().into(),
        node: Some("node".into()),
        ready,
        serving: ready,
        terminating: false,
    };
    let slice = Slice {
        without_pod: 0,
        ports: [(String::new(), 8080)].into(),
        entries: (1..=pods).map(entry).collect(),
    };
    let owner = ("shop".into(), service.into());
    Object::Slice(owner, format!("{service}-a"), slice)
}

#[test]
fn a_wave_of_pods_is_one_set() {
    let mut cluster = Cluster::serving(&["web"]);
    for pods in 1..=25 {
        cluster.see(slice("web", pods, true)).wait(50);
    }
    let sets = &cluster.wait(1000).sets;
    let sizes: Vec<_> = sets
        .iter()
        .map(|change| change.set.pods().count())
        .collect();
    assert_eq!(sizes, [25]);
}

#[test]
fn other_services_pods_cost_no_event() {
    let mut cluster = Cluster::serving(&["web"]);
    cluster.see(slice("web", 1, true)).wait(1000).sets.clear();
    cluster.see(slice("other", 9, true)).wait(1000);
    assert!(cluster.sets.is_empty());
}

#[test]
fn a_service_that_has_lost_its_slices_is_not_said_to_have_no_pods() {
    let mut cluster = Cluster::serving(&["web"]);
    cluster.see(slice("web", 2, true)).wait(1000).sets.clear();
    cluster.pod_sets.lost(slice("web", 2, true));
    assert!(cluster.wait(5000).sets.is_empty());
    cluster.see(slice("web", 0, true)).wait(1000);
    assert_eq!(cluster.sets[0].set.pods().count(), 0);
}

#[test]
fn a_gate_opens_when_every_service_agrees_and_the_polls_then_end() {
    let mut cluster = Cluster::serving(&["a", "b"]);
    cluster
        .gate(GATE, None)
        .see(slice("a", 1, false))
        .see(slice("b", 1, false))
        .wait(6000);
    assert_eq!(cluster.sets.len(), 4);
    assert_eq!(cluster.answer("a", 1, None).writes, []);
    cluster
        .answer("b", 1, Some("Target.Timeout"))
        .wait(2000)
        .answer("b", 2, None)
        .wait(1500);
    let reasons =
        [cluster.writes.first(), cluster.writes.last()].map(|write| write.unwrap().1.as_deref());
    assert_eq!(reasons, [Some("Target.Timeout"), None]);
    cluster.sets.clear();
    assert!(cluster.wait(10_000).sets.is_empty());
}

#[test]
fn a_gate_opens_once_it_is_known_that_no_load_balancer_needs_the_pod() {
    let mut cluster = Cluster::serving(&[]);
    cluster
        .add_service("web")
        .gate(GATE, None)
        .see(slice("web", 1, false));
    let shut = (vec![GATE.into()], Some("NoResult".into()));
    assert_eq!(cluster.wait(11_000).writes, std::slice::from_ref(&shut));
    assert_eq!(
        cluster.follow("web", 1, &[]).wait(2000).writes,
        [shut, (vec![GATE.into()], None)]
    );
    assert!(cluster.sets.is_empty());
}

#[test]
fn the_newest_result_says_which_addresses_are_sent() {
    let mut cluster = Cluster::serving(&["web"]);
    cluster.run(true, false).see(slice("web", 1, true));
    assert_eq!(
        cluster
            .follow("web", 3, &[Family::V6])
            .follow("web", 2, &[])
            .wait(1000)
            .last_set(),
        ["fd00::1"]
    );
}

#[test]
fn a_pod_that_is_no_longer_selected_is_offered_for_a_while_and_only_while_it_runs() {
    let deselected = || {
        let mut cluster = Cluster::serving(&["web"]);
        cluster
            .run(true, false)
            .see(slice("web", 1, true))
            .wait(1000);
        assert_eq!(
            cluster.see(slice("web", 0, true)).wait(1000).last_set(),
            ["(10.0.0.1)"]
        );
        cluster
    };
    assert_eq!(deselected().wait(15 * 60 * 1000).last_set(), [""; 0]);
    let mut cluster = deselected();
    cluster
        .pod_sets
        .lost(Object::Pod("1".into(), Pod::default()));
    assert_eq!(cluster.wait(1000).last_set(), [""; 0]);
}

#[test]
fn a_pod_with_an_open_gate_leaves_when_it_turns_unready_whichever_watch_says_so_first() {
    let mut cluster = Cluster::serving(&["web"]);
    cluster
        .run(true, true)
        .see(slice("web", 1, true))
        .wait(1000);
    cluster.see(slice("web", 1, false)).wait(1000);
    assert_eq!(cluster.run(false, true).wait(1000).last_set(), [""; 0]);
}

#[test]
fn the_other_controllers_gate_is_opened_unless_it_is_an_ingresss() {
    let written = || Some(Reason::new("Elb.RegistrationInProgress", ""));
    for (group, shown, opens) in [
        ("group-of-web", written(), true),
        ("gone", None, true),
        ("ingress", written(), false),
    ] {
        let gate = format!("target-health.elbv2.k8s.aws/{group}");
        let mut cluster = Cluster::serving(&["web"]);
        cluster
            .gate(&gate, shown)
            .see(slice("web", 1, false))
            .wait(1000)
            .answer("web", 1, None);
        assert_eq!(
            cluster.writes,
            Vec::from_iter(opens.then_some((vec![gate], None))),
            "{group}"
        );
    }
}

#[test]
fn the_end_of_a_pod_that_is_no_target_any_more_costs_no_event() {
    for (terminating_are_out, events) in [(true, 0), (false, 1)] {
        let (mut cluster, mut leaving) = (Cluster::serving(&["web"]), slice("web", 2, true));
        if let Object::Slice(.., slice) = &mut leaving {
            (slice.entries[1].ready, slice.entries[1].terminating) = (false, true);
        }
        let sent = cluster.see(leaving).wait(1000).sets.remove(0);
        let version = Version {
            epoch: sent.epoch,
            resource_version: sent.sequence,
        };
        let report = Report {
            terminating_are_out,
            ..Report::new(Kind::Pods, &"web".into(), "web", version, 1, Outcome::Ready)
        };
        cluster.pod_sets.answered(report, cluster.now);

        assert_eq!(
            cluster.see(slice("web", 1, true)).wait(1000).sets.len(),
            events
        );
    }
}
