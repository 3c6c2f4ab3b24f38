//! TargetGroupBindings, with the relay's own decisions between the cluster and the stack.

use std::collections::BTreeSet;

use elbow_core::base::mode::Mode;
use elbow_core::cloud::action::{Action, PodTargets};
use elbow_core::cloud::target::{Health, Target};
use elbow_core::event::Function;
use elbow_core::event::report::{Kind, Outcome};
use elbow_core::model::health::Flow;
use elbow_sim::cluster::{Binding, Pod, Service};
use elbow_sim::{MINUTE, Mishap, SECOND, Sim};

const PODS: &str = "lent-pods";
const NODES: &str = "lent-nodes";

fn service(name: &str, node_port: u16) -> Service {
    Service {
        kind: "NodePort",
        target_port: Some(8080),
        ..Service::classic(name).port(80, node_port)
    }
}

/// Two Nodes, two gated pods behind the Service `web`, and two empty groups that let `default` in.
fn cluster(settings: &[(&str, &str)]) -> Sim {
    let mut sim = Sim::empty(
        0,
        &[&[("TARGET_GROUP_BINDINGS", "true")], settings].concat(),
    );
    sim.install_relay();
    sim.provision(|aws| {
        [PODS, NODES]
            .into_iter()
            .for_each(|name| aws.lend(name, Some("default")))
    });
    sim.join(1)
        .join(2)
        .relist()
        .apply(&service("web", 30080))
        .deploy("web", 2, true)
        .rest();
    sim
}

fn bound(group: &'static str) -> Sim {
    let mut sim = cluster(&[]);
    sim.bind(&Binding::new("web", group, "web")).rest();
    check(&mut sim);
    sim
}

#[track_caller]
fn check(sim: &mut Sim) {
    sim.rest();
    sim.or_fail(sim.check_bindings());
}

fn targets(sim: &Sim, group: &str) -> BTreeSet<String> {
    sim.aws()
        .lent_targets(group)
        .iter()
        .map(ToString::to_string)
        .collect()
}

fn task() -> Target {
    Target::Ip {
        address: [10, 0, 50, 1].into(),
        port: 8080,
        zone: None,
    }
}

#[track_caller]
fn assert_binding(sim: &Sim, outcome: Outcome, words: &[&str]) {
    sim.assert_result(Kind::Binding, "binding/default/web", outcome, words);
}

#[test]
fn a_binding_writes_only_targets_and_its_own_rule_and_leaves_nothing_behind() {
    for (group, port) in [(PODS, 8080), (NODES, 30080)] {
        let mut sim = cluster(&[]);
        let mut written = sim
            .bind(&Binding::new("web", group, "web"))
            .rest()
            .written();
        written.sort();
        assert_eq!(
            written,
            ["ec2:AuthorizeSecurityGroupIngress", "elbv2:RegisterTargets"]
        );
        assert_eq!(
            sim.added_rules("sg-nodes"),
            [format!("tcp {port} sg-lender")]
        );
        check(&mut sim);
        assert!(sim.sweep().rest().writes.is_empty());

        sim.unbind("web").rest();
        assert!(targets(&sim, group).is_empty() && sim.added_rules("sg-nodes").is_empty());
        assert!(sim.cluster.etcd.bindings.is_empty());
    }
}

#[test]
fn a_rollout_waits_for_each_pod_to_be_healthy() {
    let mut sim = bound(PODS);
    let old = sim.run_for(MINUTE).ready_pods("web");
    sim.deploy("web", 2, true);
    for _ in 0..180 {
        let now = sim.run_for(1000).now();
        let health = sim.aws().lent_health(sim.aws().lent(PODS), now);
        let is_healthy = |pod| {
            health.iter().any(|(target, health)| {
                target.socket().unwrap().ip() == pod && *health == Health::Healthy
            })
        };
        let early = sim
            .ready_pods("web")
            .into_iter()
            .find(|&pod| !is_healthy(pod));
        sim.or_fail(early.map_or(Ok(()), |pod| Err(format!("{pod} is ready in {health:?}"))));
    }
    assert_ne!(sim.ready_pods("web"), old);
    check(&mut sim);
}

#[test]
fn pods_of_other_services_cost_no_event() {
    let mut sim = bound(PODS);
    let usage = sim
        .apply(&service("wiki", 30081))
        .deploy("wiki", 3, false)
        .rest();
    assert_eq!((usage.relay_events, usage.calls.len()), (0, 0));
}

#[test]
fn the_tag_is_all_that_a_refused_binding_needs() {
    let mut sim = cluster(&[]);
    sim.provision(|aws| aws.consent(PODS, None));
    assert!(
        sim.bind(&Binding::new("web", PODS, "web"))
            .rest()
            .writes
            .is_empty()
    );
    assert_binding(
        &sim,
        Outcome::Refused,
        &["add-tags", "elbow/cluster/prod.example.com"],
    );

    sim.provision(|aws| aws.consent(PODS, Some("default")))
        .sweep();
    check(&mut sim);
}

#[test]
fn without_consent_the_targets_stay_as_they_are() {
    let mut sim = bound(NODES);
    let before = targets(&sim, NODES);
    sim.provision(|aws| aws.consent(NODES, Some("shop")))
        .sweep()
        .rest();
    assert!(
        sim.join(3)
            .rest()
            .written()
            .iter()
            .all(|call| !call.starts_with("elb"))
    );
    assert_binding(&sim, Outcome::Refused, &["stay as they are"]);

    sim.unbind("web").rest();
    assert_eq!(targets(&sim, NODES), before);
    assert!(sim.cluster.etcd.bindings.is_empty());
}

#[test]
fn after_a_lost_table_only_the_clusters_own_targets_are_removed() {
    let mut sim = bound(PODS);
    sim.tamper(|aws| aws.place_by_hand(PODS, &task(), true));
    sim.replace_items([]).deploy("web", 1, false).rest();
    sim.relist().rest();

    let pod = format!("{}:8080", sim.ready_pods("web")[0]);
    assert_eq!(targets(&sim, PODS), [pod, task().to_string()].into());
    sim.unbind("web").rest();
    assert_eq!(targets(&sim, PODS), [task().to_string()].into());
}

#[test]
fn a_live_binding_is_adopted_without_a_write() {
    for group in [PODS, NODES] {
        let mut sim = bound(group);
        assert_eq!(sim.replace_items([]).relist().rest().written(), [""; 0]);
        check(&mut sim);
    }
}

#[test]
fn two_bindings_of_one_group_do_not_fight() {
    for group in [PODS, NODES] {
        let mut sim = bound(group);
        sim.apply(&service("wiki", 30081)).deploy("wiki", 1, false);
        sim.bind(&Binding::new("wiki", group, "wiki"))
            .bind(&Binding::new("twin", group, "web"));
        assert!(!sim.rest().written().contains(&"elbv2:DeregisterTargets"));
        assert!(sim.sweep().rest().writes.is_empty());

        for name in ["web", "wiki", "twin"] {
            check(sim.unbind(name));
        }
    }
}

#[test]
fn a_pod_that_moves_to_another_binding_of_its_group_is_a_target_whichever_call_is_slow() {
    let mut sim = Sim::with_nodes(2, &[("TARGET_GROUP_BINDINGS", "true")]);
    // Without a relay, the judge knows of no binding.
    sim.unchecked();
    sim.provision(|aws| aws.lend(PODS, Some("default")));
    let [from, to] = ["web", "wiki"].map(|name| Binding::new(name, PODS, name));
    // The middle one moves.
    let pods = [1, 2, 3].map(|number| Pod::new(number, 1));
    for pod in &pods {
        sim.start_pod(pod);
    }
    for (binding, pods) in [(&from, &pods[..2]), (&to, &pods[2..])] {
        sim.publish_binding("ADDED", binding, 30080, 1);
        sim.publish_bound_pods(binding, pods, 1);
    }
    sim.rest();
    let all = targets(sim.run_for(MINUTE), PODS);
    assert_eq!(all.len(), 3);

    for stalled in 0..30 {
        let mut sim = sim.clone();
        sim.weather().trap = Some((stalled, Mishap::Stall));
        sim.publish_bound_pods(&from, &pods[..1], 2);
        sim.run_for(SECOND).publish_bound_pods(&to, &pods[1..], 2);
        sim.rest();
        assert_eq!(targets(&sim, PODS), all, "with call {stalled} stalled");
    }
}

#[test]
fn a_binding_that_is_renamed_loses_no_target() {
    for group in [PODS, NODES] {
        let mut sim = bound(group);
        let usage = sim
            .bind(&Binding::new("shop", group, "web"))
            .unbind("web")
            .rest();
        assert!(
            usage
                .written()
                .iter()
                .all(|call| !call.contains("Deregister") && !call.contains("Revoke")),
            "{:?}",
            usage.written()
        );
        check(&mut sim);
    }
}

#[test]
fn a_missing_service_is_reported_and_cuts_no_traffic() {
    let mut sim = bound(PODS);
    let before = targets(&sim, PODS);
    sim.delete("web").rest();
    assert!(sim.run_for(30 * MINUTE).sweep().rest().writes.is_empty());
    assert_binding(&sim, Outcome::Waiting, &["there is no Service default/web"]);
    assert_eq!(targets(&sim, PODS), before);

    sim.deploy("web", 0, true).rest();
    sim.sweep().rest();
    assert!(targets(&sim, PODS).is_empty());
}

#[test]
fn a_group_that_is_made_again_is_filled_again() {
    for group in [PODS, NODES] {
        let mut sim = cluster(&[]);
        let arn = Some(sim.aws().lent(group).arn.to_string());
        sim.bind(&Binding {
            arn,
            ..Binding::new("web", group, "web")
        })
        .rest();
        check(
            sim.provision(|aws| aws.lend(group, Some("default")))
                .sweep(),
        );
        assert_binding(&sim, Outcome::Ready, &["has been made again"]);
    }
}

#[test]
fn a_notice_takes_out_an_instance_and_its_pods() {
    let mut sim = bound(PODS);
    sim.bind(&Binding::new("nodes", NODES, "web"))
        .deploy("web", 6, false)
        .rest();
    sim.spot_notice("i-1").run_for(MINUTE / 4);
    assert_eq!(targets(&sim, NODES), ["i-2:30080".into()].into());
    assert!(
        targets(&sim, PODS)
            .iter()
            .all(|pod| pod.starts_with("10.0.102."))
    );
}

#[test]
fn a_target_that_someone_removes_is_put_back_and_their_own_are_no_news() {
    let mut sim = bound(PODS);
    let group = sim.aws().lent(PODS).arn.clone();
    let of = |target: &Target| PodTargets {
        group: group.clone(),
        pods: [(target.socket().unwrap(), None)].into(),
    };
    let own = sim.aws().lent_targets(PODS).pop_first().unwrap();

    sim.call_as("deploy", &Action::RegisterPods(of(&task())))
        .call_as("deploy", &Action::DeregisterPods(of(&task())));
    assert!(sim.rest().writes.is_empty() && sim.take_drift_notices().is_empty());

    check(sim.call_as("script", &Action::DeregisterPods(of(&own))));
    assert!(sim.take_drift_notices().concat().contains("script"));
}

#[test]
fn other_peoples_healthy_targets_do_not_hide_an_outage() {
    let mut sim = bound(PODS);
    sim.tamper(|aws| {
        aws.pods.listening.clear();
        aws.place_by_hand(PODS, &task(), true);
    });
    for _ in 0..3 {
        sim.run_for(3 * MINUTE).watch().rest();
    }
    let health = sim
        .result(Kind::Binding, "binding/default/web")
        .health
        .unwrap();
    assert_eq!((health.state, health.registered), (Flow::Unhealthy, 2));
}

#[test]
fn the_deletion_of_a_protected_binding_waits_for_an_approval() {
    let mut sim = cluster(&[("PROTECTED_SERVICES", "default/web")]);
    sim.bind(&Binding::new("front", PODS, "web")).rest();
    assert!(sim.unbind("front").rest().writes.is_empty());
    sim.deploy("web", 3, false).rest();
    assert_eq!(targets(&sim, PODS).len(), 3);

    sim.approve().rest();
    assert!(targets(&sim, PODS).is_empty() && sim.cluster.etcd.bindings.is_empty());
}

#[test]
fn in_observe_mode_a_binding_is_only_planned() {
    let mut sim = cluster(&[]);
    sim.set_mode(Mode::Observe)
        .bind(&Binding::new("web", NODES, "web"));
    assert!(sim.rest().writes.is_empty());
    let result = sim.result(Kind::Binding, "binding/default/web");
    assert_eq!(
        (result.outcome, result.actions.len()),
        (Outcome::Planned, 2)
    );

    check(sim.set_mode(Mode::Enforce).sweep());
}

#[test]
fn a_stack_that_stops_serving_bindings_leaves_their_targets_and_rules() {
    let mut sim = bound(PODS);
    sim.redeploy(&[("TARGET_GROUP_BINDINGS", "false")]);
    assert!(sim.sweep().rest().writes.is_empty());
    assert_binding(&sim, Outcome::Refused, &["TargetGroupBindings is false"]);

    check(sim.redeploy(&[("TARGET_GROUP_BINDINGS", "true")]).sweep());
}

#[test]
fn a_new_pod_costs_no_read_of_its_group_and_a_batch_asks_ec2_once() {
    let mut sim = cluster(&[]);
    let names = ["web", "wiki", "shop"];
    for (name, node_port) in names.into_iter().zip(30080..) {
        sim.apply(&service(name, node_port))
            .deploy(name, 1, false)
            .bind(&Binding::new(name, PODS, name));
    }
    sim.rest();
    // One is for the bindings, and one for all their pods.
    let sweep = sim.sweep().rest();
    let own = sweep
        .calls
        .iter()
        .filter(|call| call.function == Function::ServiceChanged);
    assert_eq!(
        own.filter(|call| call.name == "ec2:DescribeInstances")
            .count(),
        2
    );

    let growth = sim.scale("web", 2).rest();
    assert_eq!(
        (
            growth.calls_to("elbv2:DescribeTargetHealth"),
            growth.written()
        ),
        (0, vec!["elbv2:RegisterTargets"])
    );
    check(&mut sim);
}

#[test]
fn a_pod_whose_address_ec2_has_forgotten_goes_however_long_all_has_been_quiet() {
    let mut sim = bound(PODS);
    sim.run_for(60 * MINUTE)
        .tamper(|aws| aws.pods.answers_anyway = true);
    sim.tamper(|aws| aws.pods.delegated.clear())
        .scale("web", 0)
        .rest();
    sim.tamper(|aws| aws.pods.answers_anyway = false)
        .sweep()
        .rest();
    assert!(targets(&sim, PODS).is_empty());
}

#[test]
fn a_binding_that_is_not_let_in_keeps_only_targets_that_pass_their_checks() {
    let mut sim = bound(PODS);
    let before = targets(&sim, PODS);
    sim.bind(&Binding {
        namespace: "intruder",
        ..Binding::new("theirs", PODS, "web")
    })
    .rest();
    let dead = Target::Ip {
        address: [10, 0, 101, 99].into(),
        port: 8080,
        zone: None,
    };
    sim.tamper(|aws| aws.place_by_hand(PODS, &dead, true))
        .run_for(MINUTE)
        .sweep()
        .rest();
    assert_eq!(targets(&sim, PODS), before);
}

#[test]
fn a_pod_on_the_control_plane_never_opens_the_api_servers_port() {
    let mut sim = Sim::with_nodes(1, &[("TARGET_GROUP_BINDINGS", "true")]);
    let (binding, pod) = (
        Binding::new("web", PODS, "web"),
        Pod {
            port: 443,
            ..Pod::new(1, 1)
        },
    );
    sim.provision(|aws| {
        aws.lend(PODS, Some("default"));
        aws.pods
            .delegated
            .insert("i-cp1".into(), vec![pod.address.into()]);
    });
    sim.publish_binding("ADDED", &binding, 0, 100);

    for (sequence, pods) in (1..).zip([&[pod][..], &[]]) {
        sim.publish_bound_pods(&binding, pods, sequence);
        sim.rest();
        assert_eq!(
            (targets(&sim, PODS).len(), sim.added_rules("sg-masters")),
            (pods.len(), Vec::new())
        );
    }
}

#[test]
fn the_services_port_in_place_of_the_pods_cuts_no_traffic() {
    let mut sim = bound(PODS);
    let slip = Binding {
        open_port: Some(80),
        ..Binding::new("web", PODS, "web")
    };
    assert!(sim.bind(&slip).rest().writes.is_empty());
    sim.assert_result(
        Kind::Pods,
        "binding/default/web",
        Outcome::Ready,
        &["admits nothing to TCP port 8080"],
    );
}

#[test]
fn a_binding_that_leaves_waits_for_one_that_has_just_been_let_in() {
    let mut sim = bound(PODS);
    let before = targets(&sim, PODS);
    sim.provision(|aws| aws.consent(PODS, None)).sweep().rest();
    sim.bind(&Binding::new("twin", PODS, "web")).rest();

    sim.provision(|aws| aws.consent(PODS, Some("default")))
        .unbind("web")
        .run_for(5 * MINUTE);
    assert_eq!(targets(&sim, PODS), before);
    assert!(
        !sim.sweep()
            .rest()
            .written()
            .contains(&"elbv2:DeregisterTargets")
    );
    check(sim.sweep());
    assert_eq!(sim.cluster.etcd.bindings.len(), 1);
}

#[test]
fn a_frozen_binding_keeps_a_rule_that_its_neighbour_has_written() {
    let mut sim = bound(PODS);
    sim.bind(&Binding::new("twin", PODS, "web")).rest();
    sim.provision(|aws| aws.consent(PODS, None)).sweep().rest();

    assert!(
        !sim.unbind("web")
            .rest()
            .written()
            .contains(&"ec2:RevokeSecurityGroupIngress")
    );
    assert!(
        sim.unbind("twin")
            .rest()
            .written()
            .contains(&"ec2:RevokeSecurityGroupIngress")
    );
}
