//! External Services' subnets, and IPv6.

use snapbox::{assert_data_eq, str};

use super::external_tests::{external, story};
use crate::base::MINUTE;
use crate::cloud::network::TargetKind;
use crate::input::service::{Service, ServicePort};
use crate::plan::testing::Story;

const DUAL_STACK: (&str, &str) = ("ip-address-type", "dualstack");

fn with_ipv6() -> Story {
    let mut story = story();
    story.aws.add_ipv6();
    story
}

fn with_families(mut service: Service, families: &[&str]) -> Service {
    service.spec.ip_families = families.iter().map(|&family| family.into()).collect();
    service
}

fn udp(annotations: &[(&str, &str)], families: &[&str]) -> Service {
    let mut service = with_families(
        external(
            "ip",
            &[annotations, &[("healthcheck-port", "8081")]].concat(),
        ),
        families,
    );
    service.spec.ports[0].protocol = "UDP".into();
    service
}

fn subnets(story: &Story) -> Vec<&str> {
    let attached = story.aws.balancers.network[0].addressing.subnets.keys();
    attached.map(|id| id.as_str()).collect()
}

fn tag(story: &mut Story, indices: &[usize], key: &str, value: &str) {
    for &index in indices {
        story.aws.vpc.subnets[index]
            .tags
            .insert(key.into(), value.into());
    }
}

fn in_three_zones() -> Story {
    let mut story = with_ipv6();
    story.aws.add_subnet("subnet-c", "r-1b");
    story.aws.add_subnet("subnet-b", "r-1c");
    story
}

#[test]
fn discovery_keeps_to_tagged_subnets_and_pairs_addresses_by_their_ids() {
    let mut story = in_three_zones();
    tag(&mut story, &[1, 2], "kubernetes.io/role/elb", "1");
    story.apply(external(
        "ip",
        &[
            ("scheme", "internet-facing"),
            ("eip-allocations", "eipalloc-1,eipalloc-2"),
        ],
    ));
    assert_eq!(subnets(&story), ["subnet-b", "subnet-c"]);
    let first = &story.aws.balancers.network[0].addressing.subnets[&"subnet-b".into()];
    assert_eq!(first.allocation.as_deref(), Some("eipalloc-1"));
}

#[test]
fn discovery_for_dual_stack_passes_over_subnets_without_ipv6() {
    let mut story = in_three_zones();
    story.apply(external("ip", &[DUAL_STACK]));
    assert_eq!(subnets(&story), ["subnet-a"]);
}

#[test]
fn each_mention_of_a_name_takes_another_subnet() {
    let taken = |names| {
        let mut story = in_three_zones();
        tag(&mut story, &[0, 1, 2], "Name", "apps");
        story.apply(external("ip", &[("subnets", names)]));
        subnets(&story).join(" ")
    };
    assert_eq!(taken("apps,apps"), "subnet-a subnet-b");
    assert_eq!(taken("apps,apps,apps,apps"), "subnet-a subnet-b subnet-c");
}

#[test]
fn a_service_with_both_families_is_reached_over_the_one_that_works() {
    let is_v6 = |service| {
        let mut story = with_ipv6();
        story.apply(with_families(service, &["IPv4", "IPv6"]));
        story.aws.balancers.target_groups[0].kind.is_v6
    };
    assert!(!is_v6(external("ip", &[])) && !is_v6(external("instance", &[DUAL_STACK])));
    assert!(is_v6(external("ip", &[DUAL_STACK])) && is_v6(udp(&[DUAL_STACK], &[])));
}

#[test]
fn pods_follow_an_edit_to_ipv6_once_tested_but_an_adoption_does_not_move_them() {
    let both = || with_families(external("ip", &[DUAL_STACK]), &["IPv4", "IPv6"]);
    let serving = || {
        let mut story = with_ipv6();
        story.apply(with_families(external("ip", &[DUAL_STACK]), &["IPv4"]));
        story
    };
    assert_eq!(serving().forget().apply(both()), "");
    assert_data_eq!(
        serving().apply(both()),
        str![[r#"
create IPv6 target group k8s-shop-web-29fc42f5f6 for pods on TCP:1, checked by TCP:traffic-port every 10 s, timeout 10 s, thresholds 3 and 3
create listener 65535: TCP -> (new k8s-shop-web-29fc42f5f6)
Warning: port 80 stays on the target group k8s-shop-web-29fc16b809 until k8s-shop-web-29fc42f5f6 has a healthy target

"#]]
    );
}

#[test]
fn an_ipv6_group_of_instances_stays_only_if_it_has_some() {
    let both = || with_families(external("instance", &[DUAL_STACK]), &["IPv4", "IPv6"]);
    let mut story = with_ipv6();
    story.apply(both());
    story.aws.balancers.target_groups[0].kind = TargetKind {
        is_ip: false,
        is_v6: true,
    };
    assert_eq!(story.forget().apply(both()), "");

    let group = &mut story.aws.balancers.target_groups[0];
    (group.members, group.health) = Default::default();
    assert_data_eq!(
        story.apply(both()),
        str![[r#"
create target group k8s-shop-web-78181ff606 for TCP:30080, checked by TCP:traffic-port every 10 s, timeout 10 s, thresholds 3 and 3
set attributes of (new k8s-shop-web-78181ff606): preserve_client_ip.enabled=false
register with (new k8s-shop-web-78181ff606): i-1, i-2
change listener 80: TCP -> (new k8s-shop-web-78181ff606)
delete target group k8s-shop-web-7818d54a93

"#]]
    );
}

#[test]
fn dual_stack_udp_gets_source_nat_unasked() {
    assert!(
        with_ipv6()
            .apply(udp(&[DUAL_STACK], &["IPv6"]))
            .contains("in subnet-a, with source NAT\n")
    );
    let off = ("enable-prefix-for-ipv6-source-nat", "off");
    assert_data_eq!(
        with_ipv6().apply(udp(&[DUAL_STACK, off], &["IPv6"])),
        str![[r#"
Error: off is not possible, because AWS allows a dual-stack load balancer no UDP without source NAT; remove it

"#]]
    );
}

#[test]
fn source_nat_comes_before_the_first_udp_listener() {
    let mut story = with_ipv6();
    story.apply(with_families(external("ip", &[DUAL_STACK]), &["IPv6"]));
    assert_data_eq!(
        story.apply(udp(&[DUAL_STACK], &["IPv6"])),
        str![[r#"
create IPv6 target group k8s-shop-web-674b40b6f9 for pods on UDP:1, checked by TCP:8081 every 10 s, timeout 10 s, thresholds 3 and 3
allow into sg-own: udp 80 0.0.0.0/0, udp 80 ::/0
stop allowing into sg-own: tcp 80 0.0.0.0/0, tcp 80 ::/0
set the subnets of dual-stack k8s-shop-web-b0cda3303b: subnet-a, with source NAT
change listener 80: UDP -> (new k8s-shop-web-674b40b6f9)
delete target group k8s-shop-web-29fc16b809

"#]]
    );
}

#[test]
fn the_address_type_cannot_change_under_a_udp_listener() {
    let mut story = with_ipv6();
    story.apply(udp(&[], &["IPv4", "IPv6"]));
    assert_data_eq!(
        story.apply(udp(&[DUAL_STACK], &["IPv4", "IPv6"])),
        str![[r#"
Info: the load balancer stays as it was, and still follows the pods
Error: AWS cannot change the address type while port 80 has UDP; take the UDP ports out in one edit and put them back in another, or make a second Service

"#]]
    );
}

#[test]
fn ipv6_is_there_for_as_long_as_a_listener_needs_it() {
    let mut story = with_ipv6();
    let both = |annotations| with_families(external("ip", annotations), &["IPv4", "IPv6"]);
    story.apply(both(&[]));
    assert_data_eq!(
        story.apply(with_families(external("ip", &[DUAL_STACK]), &["IPv6"])),
        str![[r#"
create IPv6 target group k8s-shop-web-29fc42f5f6 for pods on TCP:1, checked by TCP:traffic-port every 10 s, timeout 10 s, thresholds 3 and 3
allow into sg-own: tcp 80 ::/0
make k8s-shop-web-b0cda3303b dual-stack
change listener 80: TCP -> (new k8s-shop-web-29fc42f5f6)
delete target group k8s-shop-web-29fc16b809

"#]]
    );
    story.now += 10 * MINUTE;
    assert_data_eq!(
        story.apply(both(&[])),
        str![[r#"
create target group k8s-shop-web-29fc16b809 for pods on TCP:1, checked by TCP:traffic-port every 10 s, timeout 10 s, thresholds 3 and 3
stop allowing into sg-own: tcp 80 ::/0
change listener 80: TCP -> (new k8s-shop-web-29fc16b809)
make k8s-shop-web-b0cda3303b IPv4 only
delete target group k8s-shop-web-29fc42f5f6

"#]]
    );
}

#[test]
fn fixed_addresses_go_to_their_subnets_and_are_sent_back_with_every_move() {
    let mut story = in_three_zones();
    story.aws.add_ipv6();
    let fixed = |subnets, address| {
        external(
            "ip",
            &[
                DUAL_STACK,
                ("subnets", subnets),
                ("ipv6-addresses", address),
                ("enable-prefix-for-ipv6-source-nat", "on"),
                (
                    "source-nat-ipv6-prefixes",
                    "auto_assigned, 2001:db8:0:1:1::/80",
                ),
            ],
        )
    };
    story.apply(external("ip", &[("subnets", "subnet-a")]));
    assert_data_eq!(
        story.apply(fixed("subnet-a", "2001:db8:0:1::10")),
        str![[r#"
allow into sg-own: tcp 80 ::/0
set the subnets of dual-stack k8s-shop-web-b0cda3303b: subnet-a at 2001:db8:0:1::10 from 2001:db8:0:1:1::/80, with source NAT

"#]]
    );
    assert_data_eq!(
        story.apply(fixed(
            "subnet-a,subnet-c",
            "2001:db8:0:2::10,2001:db8:0:1::10"
        )),
        str![[r#"
set the subnets of dual-stack k8s-shop-web-b0cda3303b: subnet-a at 2001:db8:0:1::10 from 2001:db8:0:1:1::/80, subnet-c at 2001:db8:0:2::10, with source NAT

"#]]
    );
    assert_data_eq!(
        story.apply(fixed(
            "subnet-a,subnet-c",
            "2001:db8:0:1::11,2001:db8:0:9::10"
        )),
        str![[r#"
Info: the load balancer stays as it was, and still follows the pods
Error: 2001:db8:0:9::10 is in none of the load balancer's subnets (subnet-a, subnet-c); give at most one in each of its subnets
Error: this asks for the address 2001:db8:0:1::11, but the load balancer has another in subnet-a. AWS cannot change that in place; take the subnet out in one edit, and put it back in another

"#]]
    );
}

#[test]
fn a_udp_port_takes_no_other_port_to_ipv6() {
    let mut both = with_families(external("instance", &[DUAL_STACK]), &["IPv4", "IPv6"]);
    let mut story = with_ipv6();
    story.apply(both.clone());
    both.spec.ports.push(ServicePort {
        protocol: "UDP".into(),
        port: 53,
        node_port: 30053,
        ..ServicePort::default()
    });
    story.apply(both);
    let groups = story.aws.balancers.target_groups.iter();
    assert_eq!(
        Vec::from_iter(groups.map(|group| (group.port, group.kind.is_v6))),
        [(30080, false), (30053, true)]
    );
}

#[test]
fn adoption_gives_no_fixed_address_to_one_that_is_dual_stack_already() {
    let mut story = with_ipv6();
    story.apply(external("ip", &[DUAL_STACK]));
    let fixed = external("ip", &[DUAL_STACK, ("ipv6-addresses", "2001:db8:0:1::10")]);
    assert!(
        story
            .forget()
            .apply(fixed)
            .starts_with("Warning: this asks for the address")
    );
}
