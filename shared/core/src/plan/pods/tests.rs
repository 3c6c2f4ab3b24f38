use std::collections::BTreeMap;
use std::net::IpAddr;

use serde_json::{Value, from_value, json};
use snapbox::{assert_data_eq, str};

use super::whereabouts::Whereabouts;
use super::{Context, PodsMemory, plan};
use crate::cloud::action::{Action, Step};
use crate::cloud::host::{Host, Interface};
use crate::cloud::target::{Health, PoolHealth, Target};
use crate::input::endpoints::PodSet;
use crate::model::pods::{PodGroup, PodGroups};
use crate::plan::testing::{Story, lines};

/// One target group for the port `http`, on a node that has 10.0.1.0/28.
struct Group {
    story: Story,
    health: PoolHealth,
    capacity: usize,
    adopted: bool,
}

fn target(address: IpAddr, port: u16) -> Target {
    Target::Ip {
        address,
        port,
        zone: None,
    }
}

impl Group {
    fn holding(healthy: &[&str]) -> Self {
        let entry = |address: &&str| (target(address.parse().unwrap(), 8080), Health::Healthy);
        Self {
            story: Story::with_nodes(&[1]),
            health: healthy.iter().map(entry).collect(),
            capacity: 10,
            adopted: false,
        }
    }

    /// The plan. It is carried out, and a second one must be empty.
    fn converge(&mut self, port_name: &str, pods: Value) -> String {
        let service = json!({"uid": "1", "namespace": "shop", "name": "web"});
        let subset = json!({"ports": {port_name: 8080}, "pods": pods});
        let set = from_value(json!({"service": service, "subsets": [subset]})).unwrap();
        let (actions, said) = self.plan(&set);
        for action in &actions {
            let (targets, health) = match action {
                Action::RegisterPods(targets) => (targets, Health::Initial),
                Action::DeregisterPods(targets) => (targets, Health::Draining),
                _ => panic!("{action}"),
            };
            let pods = targets.pods.keys().map(|pod| target(pod.ip(), pod.port()));
            self.health.extend(pods.map(|pod| (pod, health.clone())));
        }
        assert_eq!(self.plan(&set).0, []);
        lines(actions) + &said
    }

    fn plan(&self, set: &PodSet) -> (Vec<Action>, String) {
        let Story {
            settings,
            aws,
            known,
            ..
        } = &self.story;
        let interface = Interface {
            groups: vec!["sg-nodes".into()],
            delegated: vec!["10.0.1.0/28".parse().unwrap()],
            ..Interface::default()
        };
        let mut whereabouts = Whereabouts::of(set);
        whereabouts.add_hosts(aws.instances.values().map(|instance| Host {
            instance: instance.clone(),
            interfaces: vec![interface.clone()],
        }));
        let pod_group = PodGroup {
            group: "group".into(),
            name: "group".into(),
            port_name: Some("http".into()),
            ..PodGroup::default()
        };
        let plan = plan(Context {
            settings,
            set,
            is_stale: false,
            is_protected: false,
            is_presumed: false,
            neighbours: &Default::default(),
            balancers: &[PodGroups {
                groups: vec![pod_group],
                capacity: self.capacity,
                zone_capacity: self.capacity,
                adopted: self.adopted,
                ..PodGroups::default()
            }],
            health: &BTreeMap::from([("group".into(), self.health.clone())]),
            whereabouts: &whereabouts,
            groups: &aws.vpc.groups,
            known,
            memory: &PodsMemory::default(),
            now: 0,
        });
        let gates = plan.gates.iter().map(|gate| {
            let state = gate.shut.as_ref().map_or("open", |reason| &reason.message);
            format!("gate of {}: {state}", gate.pods[0])
        });
        let actions = plan.steps.iter().flat_map(Step::actions).cloned().collect();
        (actions, lines(&plan.messages) + &lines(gates))
    }
}

#[test]
fn new_pods_come_before_old_ones_go_and_a_stranger_never() {
    let pods = json!([{"address": "10.0.1.2"}, {"address": "10.244.1.9"}, {"address": "10.0.9.9"}]);
    assert_data_eq!(
        Group::holding(&["10.0.1.1"]).converge("http", pods),
        str![[r#"
register with group: 10.0.1.2:8080, 10.244.1.9:8080
deregister from group: 10.0.1.1:8080
left out 10.0.9.9:8080, because the address is neither on a network interface of the cluster's instances nor inside the stack's PodCidrs

"#]]
    );
}

#[test]
fn each_gate_has_its_reason() {
    let mut group = Group::holding(&["10.0.1.1"]);
    group.capacity = 2;
    let pod = |last| json!({"address": format!("10.0.1.{last}"), "gated": format!("pod-{last}")});
    let pods = Value::from_iter((1..=3).map(pod));
    assert_data_eq!(
        group.converge("http", pods),
        str![[r#"
register with group: 10.0.1.2:8080
left out 10.0.1.3:8080, because the target quotas leave no room; raise the quota and the stack's Quota parameter
gate of pod-1: open
gate of pod-2: in group: AWS has yet to finish its first checks
gate of pod-3: left out of group, because the target quotas leave no room; raise the quota and the stack's Quota parameter

"#]]
    );
}

#[test]
fn a_renamed_port_does_not_empty_the_group() {
    let mut group = Group::holding(&["10.0.1.1", "10.0.1.2"]);
    assert_data_eq!(
        group.converge("web", json!([{"address": "10.0.1.1"}])),
        str![[r#"
deregister from group: 10.0.1.2:8080
no pod can be a target of group, because none has both an IPv4 address and that port; check the Service's targetPort and ipFamilies

"#]]
    );
}

#[test]
fn adoption_keeps_a_target_that_ec2_cannot_account_for() {
    let mut group = Group::holding(&["10.0.9.1"]);
    group.adopted = true;
    let pods = json!([{"address": "10.0.9.1"}, {"address": "10.0.9.2"}]);
    assert_data_eq!(
        group.converge("http", pods),
        str![[r#"
left out 10.0.9.2:8080, because the address is neither on a network interface of the cluster's instances nor inside the stack's PodCidrs
kept 10.0.9.1, because they were targets before elbow came, though the address is neither on a network interface of the cluster's instances nor inside the stack's PodCidrs

"#]]
    );
}
