//! What a real account does with pod targets and IPv6, and no emulator shows.

use std::net::SocketAddr;

use elbow_core::base::ids::Arn;
use elbow_core::cloud::ec2::Route;
use elbow_core::cloud::target::Health;
use elbow_core::event::report::Kind::Pods;
use elbow_core::event::report::Outcome::{Ready, Refused};
use elbow_sim::aws::{WARM_UP, by_hand};
use elbow_sim::cluster::{Pod, Service};
use elbow_sim::{MINUTE, SECOND, Sim};

const ON: (&str, &str) = ("EXTERNAL_SERVICES", "true");

fn web() -> Service {
    Service::external("web", "ip").port(80, 8080)
}

fn serving(nodes: usize, settings: &[(&str, &str)], service: &Service, pods: &[Pod]) -> Sim {
    let mut sim = Sim::with_nodes(nodes, &[&[ON], settings].concat());
    sim.apply(service).run_pods("web", pods).rest();
    sim
}

fn healthy(sim: &mut Sim) -> Vec<SocketAddr> {
    let all = sim.run_for(WARM_UP).pod_health("web");
    assert!(
        all.iter().all(|(_, health)| *health == Health::Healthy),
        "{all:?}"
    );
    all.into_iter().map(|(target, _)| target).collect()
}

/// Their table loses its pod routes, and the tag that would bring those back.
fn unroute_public_subnets(sim: &mut Sim) {
    sim.provision(|aws| {
        let public = by_hand(&mut aws.tables, "rtb-public");
        public.tags.clear();
        public
            .routes
            .retain(|_, route| !matches!(route, Route::Instance(_)));
    });
}

fn only_group(sim: &Sim) -> Arn {
    sim.aws().target_groups.keys().next().unwrap().clone()
}

#[test]
fn pods_on_two_hundred_instances_pass_the_limit_on_filters() {
    let pods = Vec::from_iter((1..=200).map(|number| Pod::new(number, number.into())));
    assert_eq!(
        serving(200, &[], &web(), &pods).pod_health("web").len(),
        200
    );
}

#[test]
fn pods_come_and_go_while_another_zone_is_impaired() {
    let [unseen, ended, new, unseen_new] =
        [(1, 1), (2, 2), (3, 3), (4, 1)].map(|(number, node)| Pod::new(number, node));
    let mut sim = serving(3, &[], &web(), &[unseen.clone(), ended]);
    sim.provision(|aws| aws.impaired_zone = Some("us-east-1a".into()))
        .run_pods("web", &[unseen.clone(), new.clone(), unseen_new.clone()])
        .run_for(MINUTE);
    assert_eq!(healthy(&mut sim), [unseen.target(), new.target()]);

    sim.provision(|aws| aws.impaired_zone = None).rest();
    assert_eq!(
        healthy(&mut sim),
        [unseen, new, unseen_new].map(|pod| pod.target())
    );
}

#[test]
fn routed_pods_are_refused_until_the_load_balancers_subnets_have_routes() {
    let mut sim = Sim::with_nodes(2, &[ON]);
    let tags = sim.aws().tables[&"rtb-public".into()].tags.clone();
    unroute_public_subnets(&mut sim);
    let pod = Pod::routed(7, 1);
    sim.apply(&web().with("scheme", "internet-facing"))
        .run_pods("web", std::slice::from_ref(&pod))
        .rest();
    sim.assert_result(
        Pods,
        "web",
        Ready,
        &["left out 100.96.1.7:8080", "follows rtb-public"],
    );

    sim.provision(|aws| {
        by_hand(&mut aws.tables, "rtb-public")
            .tags
            .clone_from(&tags)
    })
    .sweep()
    .rest();
    assert_eq!(healthy(&mut sim), [pod.target()]);
}

#[test]
fn a_target_outside_the_vpc_is_deregistered_with_the_zone_that_it_has() {
    let (old, new) = (Pod::new(1, 1), Pod::new(2, 2));
    let mut sim = serving(2, &[], &web(), &[old]);
    let group = only_group(&sim);
    sim.tamper(|aws| {
        aws.register_by_hand(&group, "192.168.7.7:8080".parse().unwrap(), "us-east-1b")
    });
    sim.run_pods("web", std::slice::from_ref(&new)).rest();
    assert_eq!(healthy(&mut sim), [new.target()]);
}

#[test]
fn a_load_balancer_does_not_move_to_subnets_that_have_no_routes_to_its_pods() {
    let pod = Pod::routed(7, 1);
    let mut sim = serving(2, &[], &web(), std::slice::from_ref(&pod));
    unroute_public_subnets(&mut sim);
    sim.apply(&web().with("subnets", "subnet-1a,subnet-1b"))
        .rest();
    sim.assert_service("web", Refused, &["would follow rtb-public"]);
    assert_eq!(healthy(&mut sim), [pod.target()]);
}

#[test]
fn a_routed_pod_in_a_range_that_aws_does_not_take_is_left_out() {
    let pod = Pod {
        address: [198, 18, 1, 7].into(),
        ..Pod::new(0, 1)
    };
    let sim = serving(
        2,
        &[("POD_CIDRS", "100.96.0.0/11,198.18.0.0/15")],
        &web(),
        &[pod],
    );
    sim.assert_result(
        Pods,
        "web",
        Ready,
        &["left out 198.18.1.7:8080", "takes only"],
    );
}

#[test]
fn routed_pods_count_in_every_zone() {
    let pods = [Pod::routed(1, 1), Pod::routed(1, 2), Pod::routed(1, 3)];
    let sim = serving(3, &[("QUOTA_NETWORK_TARGETS_PER_ZONE", "2")], &web(), &pods);
    assert_eq!(sim.pod_health("web").len(), 2);
    sim.assert_result(Pods, "web", Ready, &["quotas leave no room"]);
}

#[test]
fn preserved_addresses_get_a_warning_where_pods_are_routed() {
    let preserving = web().with("target-group-attributes", "preserve_client_ip.enabled=true");
    serving(2, &[], &preserving, &[Pod::routed(1, 1)]).assert_result(
        Pods,
        "web",
        Ready,
        &["replies from the pods"],
    );
}

#[test]
fn dual_stack_udp_is_built() {
    let voice = Service {
        families: &["IPv6"],
        ..Service::external("web", "ip")
    }
    .udp(5060, 5060)
    .with("ip-address-type", "dualstack")
    .with("healthcheck-port", "8081");
    let sim = serving(2, &[], &voice, &[]);
    sim.assert_service("web", Ready, &[]);
    assert!(
        sim.aws()
            .network
            .values()
            .all(|found| found.listeners.len() == 1)
    );
}

#[test]
fn nodes_without_a_primary_ipv6_address_are_reached_over_ipv4_or_named() {
    let with = |families| {
        Service {
            families,
            ..Service::external("web", "instance")
        }
        .port(80, 30080)
        .with("ip-address-type", "dualstack")
    };
    let mut sim = Sim::with_nodes(2, &[ON]);
    sim.apply(&with(&["IPv4", "IPv6"])).rest();
    assert_eq!(sim.aws().target_groups[&only_group(&sim)].members.len(), 2);

    let mut sim = Sim::with_nodes(2, &[ON]);
    sim.apply(&with(&["IPv6"])).run_for(MINUTE);
    sim.assert_service(
        "web",
        Ready,
        &["would not register", "InvalidTarget: says the model"],
    );
}

#[test]
fn the_old_way_stays_open_for_five_minutes_after_a_listener_has_moved() {
    let nodes = Service {
        target_port: Some(8080),
        ..Service::external("web", "instance")
    }
    .port(80, 30080);
    let mut sim = Sim::with_nodes(2, &[ON]);
    sim.apply(&nodes).rest();
    let old = only_group(&sim);
    sim.run_for(2 * MINUTE)
        .apply(&nodes.with("nlb-target-type", "ip"))
        .run_pods("web", &[Pod::new(1, 1)]);
    let has_moved = (0..600).any(|_| {
        sim.run_for(SECOND).aws().target_groups[&old]
            .balancers
            .is_empty()
    });
    assert!(has_moved);

    sim.run_for(4 * MINUTE);
    assert_eq!(sim.aws().target_groups[&old].members.len(), 2);
    assert!(sim.added_rules("sg-nodes").concat().contains("30080"));
    sim.rest();
    assert!(only_group(&sim) != old && !sim.added_rules("sg-nodes").concat().contains("30080"));
}

#[test]
fn capacity_is_reserved_once_the_load_balancer_is_active() {
    let mut sim = Sim::with_nodes(2, &[ON]);
    sim.provision(|aws| aws.provisioning = 3 * MINUTE);
    sim.apply(&web().with("minimum-load-balancer-capacity", "CapacityUnits=3000"))
        .rest();
    sim.assert_service("web", Ready, &[]);
    assert_eq!(
        Vec::from_iter(sim.aws().network.values().map(|found| found.capacity)),
        [3000]
    );
}

#[test]
fn only_new_services_without_a_class_become_external() {
    let plain = |name| Service::classic(name).port(80, 30080);
    let mut sim = Sim::with_nodes(2, &[ON]);
    sim.apply(&plain("old")).rest();
    sim.redeploy(&[ON, ("EXTERNAL_BY_DEFAULT", "true")])
        .relist()
        .rest();
    sim.unchecked();
    sim.apply(&plain("new").port(80, 30081)).rest();
    let is_classic = |name| sim.aws().classic.contains_key(&plain(name).balancer());
    assert_eq!(["old", "new"].map(is_classic), [true, false]);
    assert_eq!(sim.aws().network.len(), 1);

    let usage = sim
        .redeploy(&[ON, ("EXTERNAL_BY_DEFAULT", "false")])
        .relist()
        .sweep()
        .rest();
    assert!(usage.writes.is_empty(), "{:?}", usage.written());
    sim.assert_service("new", Ready, &[]);
}
