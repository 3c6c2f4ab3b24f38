use elbow_core::cloud::ec2::{InstanceState, Route};
use elbow_core::event::report::Kind;
use elbow_core::event::report::Outcome::{Ready, Refused};
use elbow_sim::aws::instance;
use elbow_sim::cluster::Node;
use elbow_sim::{SECOND, Sim};

fn route(sim: &Sim, cidr: &str) -> Option<Route> {
    sim.aws().tables[&"rtb-private".into()]
        .routes
        .get(&cidr.parse().unwrap())
        .cloned()
}

fn join_with(sim: &mut Sim, number: usize, cidrs: &[&str]) {
    let node = Node {
        pod_cidrs: cidrs.iter().map(|&cidr| cidr.into()).collect(),
        ..Node::new(number)
    };
    sim.launch(instance(node.instance.as_str(), 'a', "sg-nodes"))
        .register(&node);
}

#[test]
fn the_source_check_goes_off_and_then_every_table_gets_each_family() {
    let mut sim = Sim::with_nodes(0, &[]);
    join_with(&mut sim, 1, &["100.96.1.0/24", "fd00:10:0:1::/64"]);
    let writes = sim.converge().written();
    assert_eq!(
        writes,
        [
            ["ec2:ModifyInstanceAttribute"].as_slice(),
            &["ec2:CreateRoute"; 4]
        ]
        .concat()
    );
}

#[test]
fn a_foreign_route_is_left_alone_and_holds_up_no_other_node() {
    let mut sim = Sim::with_nodes(0, &[]);
    join_with(&mut sim, 1, &["100.127.255.0/24"]);
    sim.join(2).rest();
    sim.assert_result(Kind::Route, "node-1", Refused, &["is not elbow's"]);
    sim.assert_result(Kind::Route, "node-2", Ready, &[]);
}

#[test]
fn blackholes_go_only_inside_the_pod_range() {
    let mut sim = Sim::with_nodes(2, &[]);
    sim.terminate("i-1").converge();
    assert_eq!(
        [route(&sim, "100.96.1.0/24"), route(&sim, "172.16.0.0/16")],
        [None, Some(Route::Blackhole(None))]
    );
}

#[test]
fn a_reused_pod_range_moves_in_one_call_for_each_table() {
    let mut sim = Sim::with_nodes(1, &[]);
    sim.set_state("i-1", InstanceState::Halted).rest();
    join_with(&mut sim, 2, &["100.96.1.0/24"]);
    assert_eq!(
        sim.rest().written(),
        [
            "ec2:ModifyInstanceAttribute",
            "ec2:ReplaceRoute",
            "ec2:ReplaceRoute"
        ]
    );
}

#[test]
fn a_full_table_warns_ahead_names_the_quota_and_is_pruned_first() {
    let mut sim = Sim::with_nodes(6, &[("QUOTA_ROUTES_PER_TABLE", "10")]);
    sim.assert_result(
        Kind::Route,
        "node-6",
        Ready,
        &["holds 10 routes of a quota of 10"],
    );
    sim.tamper(|aws| aws.limits.routes = 10).join(7).rest();
    sim.assert_result(
        Kind::Route,
        "node-7",
        Refused,
        &["is full", "the quota is 10"],
    );
    sim.terminate("i-1").rest();
    sim.assert_result(Kind::Route, "node-7", Ready, &[]);
}

#[test]
fn a_quota_below_the_configured_one_is_reported_in_aws_words() {
    let mut sim = Sim::with_nodes(1, &[]);
    sim.tamper(|aws| aws.limits.routes = 5).join(2).rest();
    sim.assert_result(Kind::Route, "node-2", Refused, &["RouteLimitExceeded"]);
}

#[test]
fn a_node_whose_instance_ec2_is_slow_to_show_is_looked_for_again() {
    let mut sim = Sim::with_nodes(0, &[]);
    sim.register(&Node::new(1)).run_for(2 * SECOND);
    sim.provision(|aws| {
        _ = aws
            .instances
            .insert("i-1".into(), instance("i-1", 'a', "sg-nodes").into())
    })
    .converge();
    assert_eq!(
        route(&sim, "100.96.1.0/24"),
        Some(Route::Instance("i-1".into()))
    );
}

#[test]
fn wrong_pod_cidrs_take_no_working_node_out_of_service() {
    let routed = Sim::with_nodes(1, &[]).aws().clone();
    let mut sim = Sim::empty(0, &[("POD_CIDRS", "10.200.0.0/16")]);
    sim.join(1).tamper(|aws| *aws = routed);
    join_with(&mut sim, 2, &["10.200.2.0/24", "fd00:10:0:2::/64"]);
    sim.relist().rest();
    for node in ["node-1", "node-2"] {
        sim.assert_result(Kind::Route, node, Ready, &["add them to ELBOW_POD_CIDRS"]);
    }
}

#[test]
fn a_route_that_shows_as_dead_only_after_its_instance_has_left_the_list_needs_no_sweep() {
    let mut sim = Sim::with_nodes(2, &[]);
    let before = sim.aws().tables.clone();
    let after = sim.terminate("i-2").aws().tables.clone();
    sim.tamper(|aws| aws.tables = before)
        .run_for(2 * SECOND)
        .tamper(|aws| aws.tables = after)
        .rest();
    assert_eq!(route(&sim, "100.96.2.0/24"), None);
}

#[test]
fn a_stale_read_keeps_no_route_to_an_instance_that_has_ended() {
    for seed in 0..40 {
        let mut sim = Sim::empty(seed, &[]);
        sim.join(1).relist().rest();
        if seed % 2 == 0 {
            sim.set_state("i-1", InstanceState::Halted).rest();
        }
        sim.weather().lag = 3 * SECOND;
        // The new Node's pass can read after the event has arrived, and yet not see it.
        sim.join(3).terminate("i-1").rest();
        assert_eq!(route(&sim, "100.96.1.0/24"), None, "seed {seed}");
    }
}
