//! Not knowing is no reason to act.

use elbow_core::base::settings::Mode;
use elbow_core::cloud::ec2::InstanceState;
use elbow_core::event::report::Kind;
use elbow_core::event::report::Outcome::{Ready, Waiting};
use elbow_sim::aws::by_hand;
use elbow_sim::cluster::{Api, Service};
use elbow_sim::{MINUTE, Sim};

use crate::{classic, network, serving};

#[test]
fn instances_that_lose_their_tag_keep_their_traffic_and_their_routes() {
    for service in [classic(), network()] {
        let mut sim = serving(&service);
        sim.apply_api(&Api::new("Network")).rest();
        sim.set_tagged("i-1", false).set_tagged("i-cp1", false);
        assert_eq!(
            sim.sweep().run_for(MINUTE).relist().rest().written(),
            [""; 0]
        );
        sim.assert_service("web", Ready, &["lost the cluster's tag: i-1"]);
        sim.assert_result(Kind::Route, "node-1", Ready, &["lack the cluster's tag"]);

        sim.edit("web", |web| web.port(80, 30081)).rest();
        assert_eq!(sim.members(&service.balancer()), ["i-1", "i-2"]);
        sim.set_state("i-1", InstanceState::Halted).rest();
        assert_eq!(sim.members(&service.balancer()), ["i-2"]);
        assert!(
            sim.aws().tables[&"rtb-public".into()]
                .routes
                .contains_key(&"100.96.1.0/24".parse().unwrap())
        );
    }
}

#[test]
fn the_last_control_plane_instance_stays_when_it_loses_its_role_tag() {
    let mut sim = Sim::with_nodes(1, &[]);
    sim.apply_api(&Api::new("Classic")).rest();
    sim.tamper(|aws| {
        _ = by_hand(&mut aws.instances, "i-cp1")
            .tags
            .remove("k8s.io/role/control-plane")
    });
    assert!(sim.sweep().rest().writes.is_empty());
    sim.assert_result(Kind::ApiLoadBalancer, "api", Ready, &["kept i-cp1"]);
}

#[test]
fn a_node_group_that_loses_its_tag_keeps_its_rules() {
    let mut sim = serving(&network());
    sim.provision(|aws| {
        by_hand(&mut aws.groups, "sg-nodes").tags.clear();
        by_hand(&mut aws.groups, "sg-user").tags.clear();
        for id in ["i-1", "i-2"] {
            by_hand(&mut aws.instances, id)
                .groups
                .push("sg-user".into());
        }
    });
    assert!(sim.sweep().rest().writes.is_empty());
    sim.assert_service(
        "web",
        Ready,
        &["tag one of each instance's security groups"],
    );
}

#[test]
fn a_shared_rule_passes_to_a_load_balancer_that_a_new_table_does_not_know_yet() {
    let mut sim = Sim::with_nodes(2, &[("HEALTH_PROBE_MODE", "Shared")]);
    sim.apply(&network()).rest();
    sim.apply(&Service::network("other").port(80, 30081)).rest();
    sim.replace_items([]).delete("web").rest();
    assert!(sim.wants_listing());
    sim.relist().converge();
    sim.delete("other").converge();
}

#[test]
fn an_empty_load_balancer_is_not_ready_until_the_nodes_are_listed() {
    let mut sim = Sim::with_nodes(2, &[]);
    sim.replace_items([]).apply(&classic()).rest();
    sim.assert_service("web", Waiting, &["waits for the relay to list"]);
    sim.relist().converge();
}

#[test]
fn a_sweep_or_a_notice_asks_for_a_listing_only_of_a_new_table() {
    let asks: [fn(&mut Sim) -> &mut Sim; 2] = [Sim::sweep, |sim| sim.spot_notice("i-1")];
    for ask in asks {
        let mut sim = serving(&classic());
        ask(&mut sim).rest();
        assert!(!sim.wants_listing());
        ask(sim.replace_items([])).rest();
        assert!(sim.wants_listing());
    }
}

#[test]
fn with_no_instance_left_a_sweep_makes_nothing_again_but_a_person_can() {
    let mut sim = Sim::with_nodes(1, &[]);
    sim.apply(&network()).apply_api(&Api::new("Classic")).rest();
    sim.terminate("i-1").terminate("i-cp1").rest();
    sim.tamper(|aws| {
        aws.network.clear();
        aws.target_groups.retain(|_, group| group.name == "theirs");
        aws.classic.remove(&Api::balancer());
    });
    assert_eq!(sim.sweep().rest().written(), [""; 0]);
    sim.assert_service("web", Waiting, &["not made again"]);
    assert!(
        sim.apply_api(&Api::new("Classic"))
            .rest()
            .written()
            .contains(&"elb:CreateLoadBalancer")
    );
    sim.join(2).launch_control_plane("i-cp2").sweep().converge();
}

#[test]
fn enforcing_again_does_not_put_back_a_rule_that_another_controller_removed() {
    let mut sim = serving(&network());
    let table = sim.items();
    sim.apply(&network().only_from(&["192.0.2.0/24"])).rest();
    sim.replace_items(table)
        .set_mode(Mode::Observe)
        .relist()
        .rest();
    sim.set_mode(Mode::Enforce)
        .apply(&Service::classic("other").port(80, 30081))
        .rest();
    assert!(
        !sim.added_rules("sg-nodes")
            .contains(&"tcp 30080 0.0.0.0/0".into())
    );
    sim.relist().converge();
}
