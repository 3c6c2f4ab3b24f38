//! Counts of calls, and times on the simulated clock.

use std::collections::BTreeSet;

use elbow_core::cloud::ec2::Route;
use elbow_sim::cluster::{Api, Pod, Service};
use elbow_sim::{MINUTE, Sim, Usage, stories, workloads};

#[test]
fn duplicate_and_stale_events_make_no_call() {
    let usage = workloads::duplicates();
    assert!(usage.deliveries >= 6);
    assert_eq!(usage.network_calls(), 0);
}

#[test]
fn a_sweep_of_20_correct_services_takes_70_reads_and_one_for_each_of_its_10_classic_ones() {
    let usage = workloads::sweep_of_20();
    assert!(
        (50..=70 + 10).contains(&usage.network_calls()) && usage.writes.is_empty(),
        "{}",
        usage.network_calls()
    );
}

#[test]
fn a_burst_of_100_nodes_takes_3_registrations_for_each_pool_at_most() {
    let (_, most) = workloads::burst_of_100();
    assert!(most <= 3, "{most}");
}

#[test]
fn services_that_come_together_ask_for_the_backend_group_once_in_each_batch() {
    let mut sim = Sim::with_nodes(2, &[("EXTERNAL_SERVICES", "true")]);
    for number in 0..20 {
        let name = format!("web-{number}");
        sim.apply(&Service::external(&name, "instance").port(80, 30000 + number));
    }
    let groups = sim.rest().calls_to("ec2:CreateSecurityGroup");
    // Each has a group of its own, and two batches run at a time.
    assert!((20 + 1..=20 + 2).contains(&groups), "{groups}");
}

#[test]
fn the_pods_of_several_services_share_their_turns_at_the_node_rules() {
    let mut sim = Sim::with_nodes(2, &[("EXTERNAL_SERVICES", "true")]);
    let names = Vec::from_iter((1..=20).map(|number| (number, format!("web-{number}"))));
    for (_, name) in &names {
        sim.apply(&Service::external(name, "ip").port(80, 8080));
    }
    sim.rest();
    for (number, name) in &names {
        sim.run_pods(name, &[Pod::new(*number, 1)]);
    }
    let reads = sim.rest().calls_to("ec2:DescribeSecurityGroups");
    assert!((1..=10).contains(&reads), "{reads}");
}

#[test]
fn a_spot_notice_is_nearly_as_fast_as_the_rate_limits_allow() {
    for creations in [0, 50] {
        let drain = workloads::spot_notice(creations);
        assert!(
            drain.took * 10 <= drain.floor * 12,
            "{} ms beside {creations} creations",
            drain.took
        );
        assert_eq!(drain.usage.dead_letters, 0);
    }
}

/// `tests/integration` compares the stack's roles with this file.
#[test]
fn the_list_of_each_functions_calls_is_current() {
    let mut calls = BTreeSet::new();
    let mut note = |usage: Usage| {
        let iam = |name: &str| {
            name.replace("elbv2:", "elb:")
                .replace("elb:", "elasticloadbalancing:")
        };
        calls.extend(
            usage
                .calls
                .iter()
                .map(|call| format!("{} {}\n", call.function, iam(call.name))),
        );
    };
    for story in stories::all() {
        let mut sim = story.before.clone();
        (story.play)(&mut sim);
        note(sim.converge());
        note(sim.relist().sweep().rest());
    }

    // What only a failure or a coincidence leads to.
    let mut sim = Sim::with_nodes(2, &[]);
    // The judge would blame elbow for the route that this takes away.
    sim.unchecked();
    sim.tamper(|aws| {
        let table = aws.tables.get_mut(&"rtb-public".into()).unwrap();
        let routes = &mut std::rc::Rc::make_mut(table).routes;
        routes.insert(
            "100.96.1.0/24".parse().unwrap(),
            Route::Instance("i-2".into()),
        );
    });
    note(sim.run_for(MINUTE).sweep().rest());

    let listed = Service::classic("listed")
        .port(80, 30080)
        .with("security-group-prefix-lists", "pl-1");
    note(Sim::with_nodes(1, &[]).apply(&listed.refused()).rest());

    let mut sim = Sim::with_nodes(1, &[("HEALTH_PROBE_MODE", "Shared")]);
    let [known, unknown] = [("known", 30080), ("unknown", 30081)]
        .map(|(name, port)| Service::network(name).port(80, port));
    sim.apply(&known).rest();
    sim.apply(&unknown).rest();
    note(
        sim.damage("balancer", &format!("service/{}", unknown.uid))
            .terminate("i-1")
            .rest(),
    );

    let mut sim = Sim::with_nodes(2, &[("NLB_SECURITY_GROUPS", "false")]);
    let [old, heir] = ["old", "heir"].map(|name| Service::network(name).port(80, 30080));
    let shared = Service::classic("shared")
        .port(80, 30081)
        .with("security-groups", "sg-user");
    sim.apply(&old.with("target-node-labels", "pool=odd"))
        .apply(&shared)
        .apply_api(&Api::new("Classic"))
        .rest();
    sim.apply(&heir).rest();
    note(sim.clone().delete("old").rest());
    note(sim.clone().delete_node(1).rest());
    sim.weather().refusals = [
        ("elb:DeregisterInstancesFromLoadBalancer", "AccessDenied"),
        ("elbv2:DeregisterTargets", "AccessDenied"),
    ]
    .into();
    note(sim.terminate("i-1").terminate("i-cp1").rest());
    let mut sim = Sim::with_nodes(1, &[]);
    note(sim.redeploy(&[("CLUSTER_NAME", "staging")]).sweep().rest());

    let patient = Service::network("patient")
        .port(80, 30080)
        .with("listener-attributes.TCP-80", "tcp.idle_timeout.seconds=600")
        .with("elbow/replace", "true");
    let mut sim = Sim::with_nodes(1, &[]);
    note(sim.apply(&patient).rest());
    note(sim.sweep().rest());

    let mut sim = Sim::with_nodes(1, &[("EXTERNAL_SERVICES", "true")]);
    let pod = Pod {
        address: "2001:db8::7".parse().unwrap(),
        ..Pod::new(0, 1)
    };
    let ipv6 = Service {
        families: &["IPv6"],
        ..Service::external("ipv6", "ip")
    };
    sim.provision(|aws| {
        _ = aws
            .pods
            .delegated
            .insert("i-1".into(), vec![pod.address.into()])
    });
    sim.apply(&ipv6.port(80, 8080).with("ip-address-type", "dualstack"))
        .rest();
    note(sim.run_pods("ipv6", &[pod]).rest());
    let calls: String = calls.into_iter().collect();
    snapbox::assert_data_eq!(calls, snapbox::file!["../../calls.txt"].raw());
}
