use std::time::{Duration, Instant};

use elbow_core::base::external::Remit;
use elbow_core::event::report::{Gate, Kind, Outcome, Reason, Report};
use elbow_core::event::{PodsChange, Version};
use elbow_core::input::endpoints::GATE;
use serde_json::json;

use super::gates::Gating;
use super::objects::{Entry, NodeState, Object, Pod, Slice};
use super::sets::{Effect, PodSets};
use crate::ledger::{Live, Policy};

const POLICY: Policy<'static> = Policy {
    enforcing: true,
    remit: Remit {
        class: None,
        external: true,
    },
    resend_after: Duration::from_secs(30),
};

/// A roster, and its clock.
struct Cluster<'a> {
    pod_sets: PodSets<'a>,
    now: Instant,
    sets: Vec<PodsChange>,
    /// The gates, and the code of the reason why they stay shut.
    writes: Vec<(Vec<String>, Option<String>)>,
}

impl<'a> Cluster<'a> {
    fn serving(names: &[&str], sequence: &'a mut u64) -> Self {
        let mut cluster = Self {
            pod_sets: PodSets::new(POLICY, sequence),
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
            let annotations =
                json!({"service.beta.kubernetes.io/aws-load-balancer-type": "nlb-ip"});
            let metadata =
                json!({"namespace": "shop", "name": name, "uid": name, "annotations": annotations});
            let service = serde_json::from_value(
                json!({"metadata": metadata, "spec": {"type": "LoadBalancer"}}),
            )
            .unwrap();
            cluster.see(Object::Service(Live::Service {
                service,
                finalizers: Vec::new(),
                health: None,
            }));
        }
        cluster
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
        ports: [(String::new(), 8080)].into(),
        entries: (1..=pods).map(entry).collect(),
    };
    let owner = ("shop".into(), service.into());
    Object::Slice(owner, format!("{service}-a"), slice)
}

#[test]
fn a_wave_of_pods_is_one_set() {
    let mut sequence = 0;
    let mut cluster = Cluster::serving(&["web"], &mut sequence);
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
    let mut sequence = 0;
    let mut cluster = Cluster::serving(&["web"], &mut sequence);
    cluster.see(slice("web", 1, true)).wait(1000).sets.clear();
    cluster.see(slice("other", 9, true)).wait(1000);
    assert!(cluster.sets.is_empty());
}

#[test]
fn a_service_that_has_lost_its_slices_is_not_said_to_have_no_pods() {
    let mut sequence = 0;
    let mut cluster = Cluster::serving(&["web"], &mut sequence);
    cluster.see(slice("web", 2, true)).wait(1000).sets.clear();
    cluster.pod_sets.lost(slice("web", 2, true));
    assert!(cluster.wait(5000).sets.is_empty());
    cluster.see(slice("web", 0, true)).wait(1000);
    assert_eq!(cluster.sets[0].set.pods().count(), 0);
}

#[test]
fn a_gate_opens_when_every_service_agrees_and_the_polls_then_end() {
    let mut sequence = 0;
    let mut cluster = Cluster::serving(&["a", "b"], &mut sequence);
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
fn a_gate_that_no_service_can_open_says_so() {
    let mut sequence = 0;
    let mut cluster = Cluster::serving(&[], &mut sequence);
    assert_eq!(
        cluster.gate(GATE, None).wait(11_000).writes,
        [(vec![GATE.into()], Some("NoTargetGroup".into()))]
    );
}

#[test]
fn the_other_controllers_gate_is_opened_unless_it_is_an_ingresss() {
    let written = || Some(Reason::new("Elb.RegistrationInProgress", ""));
    for (group, shown, opens) in [
        ("group-of-web", written(), true),
        ("gone", None, true),
        ("ingress", written(), false),
    ] {
        let (mut sequence, gate) = (0, format!("target-health.elbv2.k8s.aws/{group}"));
        let mut cluster = Cluster::serving(&["web"], &mut sequence);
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
