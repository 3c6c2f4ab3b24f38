use elbow_core::base::tags::SERVICE_NAME;
use elbow_core::cloud::rules::{Peer, Rule, Traffic};
use elbow_core::event::report::Outcome::{Deleted, Failed, Ready, Waiting};
use elbow_sim::aws::{by_hand, cluster_tag};
use elbow_sim::cluster::Service;
use elbow_sim::{MINUTE, SECOND, Sim};

use crate::{classic, network, serving};

#[test]
fn one_edit_to_cluster_ip_that_also_drops_the_class_removes_everything() {
    let mut sim = serving(&network());
    sim.apply(&network().cluster_ip().without("type"))
        .converge();
    sim.assert_service("web", Deleted, &[]);
    assert!(sim.aws().network.is_empty() && sim.added_rules("sg-nodes").is_empty());
}

#[test]
fn an_invalid_service_can_still_be_deleted() {
    let mut sim = serving(&classic());
    sim.apply(&classic().with("healthcheck-interval", "soon").refused())
        .delete("web")
        .converge();
    sim.assert_service("web", Deleted, &[]);
}

#[test]
fn a_service_that_never_got_its_load_balancer_leaves_nothing() {
    for service in [classic(), network()] {
        let mut sim = Sim::with_nodes(2, &[]);
        sim.tamper(|aws| (aws.limits.classic_balancers, aws.limits.network_balancers) = (0, 0));
        assert!(!sim.apply(&service).rest().writes.is_empty());
        sim.assert_service("web", Failed, &["TooManyLoadBalancers"]);
        sim.delete("web").converge();
    }
}

#[test]
fn cleanup_names_its_blocker_and_outlasts_its_message() {
    let mut sim = serving(&classic());
    let rule = Rule::new(
        Traffic::Tcp(5432),
        &Peer::Group(sim.classic(&classic()).groups[0].clone()),
    );
    sim.tamper(|aws| {
        _ = by_hand(&mut aws.groups, "sg-masters")
            .ingress
            .insert(rule.clone(), String::new())
    });
    sim.delete("web").run_for(20 * MINUTE);
    sim.assert_service("web", Waiting, &["while sg-masters refers to it"]);
    assert_eq!(sim.sweep().rest().metrics["StuckKeys"], 1);

    sim.tamper(|aws| _ = by_hand(&mut aws.groups, "sg-masters").ingress.remove(&rule))
        .sweep()
        .rest();
    sim.assert_service("web", Deleted, &[]);
    assert_eq!(sim.aws().shape(), Sim::with_nodes(2, &[]).aws().shape());
}

#[test]
fn a_recreated_service_shares_nothing_with_the_old_one() {
    let (mut sim, again) = (
        serving(&network()),
        Service {
            uid: "b".repeat(32),
            ..network()
        },
    );
    let old = sim.target_group(&network(), 80).name;
    sim.delete("web").apply(&again).converge();
    assert_ne!(sim.target_group(&again, 80).name, old);
}

#[test]
fn a_load_balancer_deleted_by_hand_is_made_again_loudly() {
    let mut sim = serving(&classic());
    let old = sim.classic(&classic()).hostname;
    sim.tamper(|aws| _ = aws.classic.remove(&classic().balancer()))
        .sweep()
        .rest();
    sim.assert_service(
        "web",
        Ready,
        &[
            &format!("{old} was gone"),
            &sim.classic(&classic()).hostname,
        ],
    );
}

#[test]
fn an_orphan_is_reported_and_left() {
    let mut sim = serving(&classic());
    let mut tags = cluster_tag();
    tags.insert(SERVICE_NAME.into(), "default/gone".into());
    sim.provision(|aws| aws.add_classic(&"a".repeat(32), "sg-user", tags.clone()));
    let usage = sim.sweep().rest();
    assert_eq!((usage.metrics["Orphans"], usage.writes.len()), (1, 0));
}

#[test]
fn no_rule_stays_for_an_instance_that_only_a_stale_read_showed_as_running() {
    // A draining instance keeps its rules but is never registered, so no refusal tells of its end.
    for draining in [false, true] {
        for seed in 0..20 {
            let mut sim = Sim::empty(seed, &[]);
            sim.join(1).join_in(2, "sg-spare-nodes");
            if draining {
                sim.spot_notice("i-2");
            }
            sim.relist().rest();
            sim.weather().lag = 3 * SECOND;
            sim.terminate("i-2")
                .run_for(SECOND / 2)
                .apply(&classic())
                .converge();
        }
    }
}
