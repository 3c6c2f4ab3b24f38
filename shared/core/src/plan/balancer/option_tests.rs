//! Listeners' attributes, PrivateLink and capacity, and input that only the AWS Load Balancer
//! Controller accepts.

use snapbox::{assert_data_eq, str};

use super::external_tests::{external, story};
use crate::input::service::{ServicePort, TargetPort};
use crate::plan::testing::{CERTIFICATE, Story, service};

const IDLE: (&str, &str) = (
    "listener-attributes.TCP-80",
    "tcp.idle_timeout.seconds=2400",
);
const PRIVATE_LINK: (&str, &str) = ("inbound-sg-rules-on-private-link-traffic", "off");
const CAPACITY: (&str, &str) = ("minimum-load-balancer-capacity", "CapacityUnits=3000");
const NO_RULES: (&str, &str) = ("manage-backend-security-group-rules", "false");

fn serving() -> Story {
    let mut story = story();
    story.apply(external("instance", &[]));
    story
}

#[test]
fn each_option_is_applied_and_goes_back_to_its_default() {
    let mut story = serving();
    assert_data_eq!(
        story.apply(external("instance", &[IDLE, PRIVATE_LINK, CAPACITY])),
        str![[r#"
set the security groups of k8s-shop-web-b0cda3303b: sg-own, sg-shared, except for PrivateLink
reserve 3000 capacity units for k8s-shop-web-b0cda3303b
set attributes of listener 80: tcp.idle_timeout.seconds=2400

"#]]
    );
    assert_data_eq!(
        story.apply(external("instance", &[])),
        str![[r#"
set the security groups of k8s-shop-web-b0cda3303b: sg-own, sg-shared
reserve 0 capacity units for k8s-shop-web-b0cda3303b
set attributes of listener 80: tcp.idle_timeout.seconds=350

"#]]
    );
}

#[test]
fn a_refused_edit_ends_the_exemption_for_private_link_and_never_begins_it() {
    let refused = |switch| {
        let edit = [(PRIVATE_LINK.0, switch), ("scheme", "internet-facing")];
        external("instance", &edit)
    };
    assert!(!serving().apply(refused("off")).contains("PrivateLink"));
    let mut story = story();
    story.apply(external("instance", &[PRIVATE_LINK]));
    assert_data_eq!(
        story.apply(refused("on")),
        str![[r#"
set the security groups of k8s-shop-web-b0cda3303b: sg-own, sg-shared
Info: the load balancer stays as it was, and still follows the nodes
Error: this asks for internet-facing, but k8s-shop-web-b0cda3303b is internal and AWS cannot change a scheme. Undo the edit; or add the annotation elbow/replace: "true", which builds a new load balancer beside this one and moves the hostname to it

"#]]
    );
}

#[test]
fn an_attribute_that_is_removed_while_its_listener_waits_goes_afterwards() {
    let mut story = story();
    story.apply(external("instance", &[IDLE]));
    assert_data_eq!(
        story.apply(external("ip", &[])),
        str![[r#"
create target group k8s-shop-web-29fc16b809 for pods on TCP:1, checked by TCP:traffic-port every 10 s, timeout 10 s, thresholds 3 and 3
create listener 65535: TCP -> (new k8s-shop-web-29fc16b809)
Warning: port 80 stays on the target group k8s-shop-web-7818d54a93 until k8s-shop-web-29fc16b809 has a healthy target

"#]]
    );
    assert_data_eq!(
        story.apply(external("instance", &[])),
        str![[r#"
delete listener 65535
set attributes of listener 80: tcp.idle_timeout.seconds=350
delete target group k8s-shop-web-29fc16b809

"#]]
    );
}

#[test]
fn what_was_set_by_hand_stays_and_is_sent_back() {
    let mut story = serving();
    let live = &mut story.aws.balancers.network[0];
    (live.exempts_private_link, live.capacity) = (true, 3000);
    story.aws.add_group("sg-1");
    assert_data_eq!(
        story.apply(external("instance", &[("extra-security-groups", "sg-1")])),
        str![[r#"
set the security groups of k8s-shop-web-b0cda3303b: sg-own, sg-1, sg-shared, except for PrivateLink

"#]]
    );
}

#[test]
fn an_option_that_an_earlier_version_ignored_waits_for_an_edit() {
    let asking = || external("instance", &[IDLE, PRIVATE_LINK, CAPACITY, NO_RULES]);
    let mut story = serving();
    story.memory.accepted = Some(std::sync::Arc::new(asking().into()));
    assert_data_eq!(
        story.apply(asking()),
        str![[r#"
Warning: this asks for PrivateLink's exemption to be true, but it is false. It has been serving like this and a change could break live traffic, so it stays until this setting is edited
Warning: this asks for tcp.idle_timeout.seconds=2400, but it is 350. It has been serving like this and a change could break live traffic, so it stays until this setting is edited
Warning: this leaves the targets' rules to someone else, but the load balancer gets in by a controller's rule. It has been serving like this and a change could break live traffic, so it stays until this setting is edited
Warning: this asks for capacity to be 3000, but it is 0. It has been serving like this and a change could break live traffic, so it stays until this setting is edited

"#]]
    );
    let edited = ("minimum-load-balancer-capacity", "CapacityUnits=3000,");
    assert!(
        story
            .apply(external(
                "instance",
                &[IDLE, PRIVATE_LINK, edited, NO_RULES]
            ))
            .starts_with("reserve 3000 capacity units for k8s-shop-web-b0cda3303b\nWarning")
    );
}

#[test]
fn a_wrong_option_is_named() {
    let wrong = [
        ("listener-attributes.TCP-80", "tcp.idle_timeout.seconds=7"),
        ("minimum-load-balancer-capacity", "3000"),
    ];
    assert_data_eq!(
        story().apply(external("instance", &wrong)),
        str![[r#"
Error: "tcp.idle_timeout.seconds"="7" is not valid; use a whole number from 60 to 6000
Error: "3000" is not valid; use CapacityUnits= and a whole number

"#]]
    );
    assert_data_eq!(
        serving().apply(external(
            "instance",
            &[("listener-attributes.TLS-80", "tcp.idle_timeout.seconds=90")]
        )),
        str![[r#"
Warning: names no listener, and has no effect; after the dot, use one of TCP-80

"#]]
    );
}

#[test]
fn a_new_load_balancer_keeps_a_classic_ones_idle_timeout() {
    let long = || service(&[("type", "nlb"), ("connection-idle-timeout", "3600")]);
    let mut story = Story::with_nodes(&[1]);
    assert!(
        story
            .apply(long())
            .contains("set attributes of listener 80: tcp.idle_timeout.seconds=3600")
    );

    story.aws.balancers.network[0].listeners[0]
        .attributes
        .clear();
    assert_eq!(story.upgrade().apply(long()), "");
    assert_data_eq!(
        story.old_defaults(long()),
        str![[r#"
does not go by connection-idle-timeout on port 80: set the annotation listener-attributes.TCP-80 to tcp.idle_timeout.seconds=3600

"#]]
    );
}

#[test]
fn targets_get_no_rule_if_someone_else_writes_those() {
    assert!(
        !story()
            .apply(external("instance", &[NO_RULES]))
            .contains("sg-nodes")
    );
    assert_data_eq!(
        serving().apply(external("instance", &[NO_RULES])),
        str![[r#"
stop allowing into sg-nodes: tcp 30080 sg-shared

"#]]
    );
}

#[test]
fn an_annotation_wins_over_a_list_of_attributes() {
    let twice = [
        ("attributes", "load_balancing.cross_zone.enabled=false"),
        ("cross-zone-load-balancing-enabled", "true"),
        ("target-group-attributes", "stickiness.enabled=true"),
        ("target-group-attributes.80", "stickiness.enabled="),
    ];
    assert_data_eq!(
        serving().apply(external("instance", &twice)),
        str![[r#"
set attributes of k8s-shop-web-7818d54a93: stickiness.enabled=true
set attributes of k8s-shop-web-b0cda3303b: load_balancing.cross_zone.enabled=true
Warning: load_balancing.cross_zone.enabled has no effect, because the annotation cross-zone-load-balancing-enabled says otherwise; keep one of them

"#]]
    );
}

#[test]
fn tcp_and_udp_share_a_listener_though_only_one_target_port_has_a_name() {
    let mut both = external("ip", &[("enable-tcp-udp-listener", "false")]);
    both.spec.ports.push(ServicePort {
        name: "quic".into(),
        protocol: "UDP".into(),
        port: 80,
        target_port: Some(TargetPort::Number(8080)),
        ..ServicePort::default()
    });
    assert_data_eq!(
        story().apply(both),
        str![[r#"
create security group k8s-shop-web-94e6701733
create security group k8s-traffic-prod-6754af9632
create target group k8s-shop-web-7d401bfde5 for pods on TCP_UDP:1, checked by TCP:traffic-port every 10 s, timeout 10 s, thresholds 3 and 3
allow into (new k8s-shop-web-94e6701733): tcp 80 0.0.0.0/0, udp 80 0.0.0.0/0
create internal network load balancer k8s-shop-web-b0cda3303b in subnet-a
create listener 80: TCP_UDP -> (new k8s-shop-web-7d401bfde5)
Warning: false has no effect: AWS has one listener for each port, so TCP and UDP share that of port 80; remove it, or take one of the two out of the Service

"#]]
    );
}

#[test]
fn the_default_certificate_is_listed_beside_others_but_not_by_an_upgrade() {
    let both = format!("{CERTIFICATE},{CERTIFICATE}2");
    let two = || service(&[("type", "nlb"), ("ssl-cert", &both)]);
    let mut story = Story::serving(two());
    assert!(
        story.aws.balancers.network[0].listeners[0]
            .extra_certificates
            .remove(CERTIFICATE)
    );
    assert_eq!(story.upgrade().apply(two()), "");
}

#[test]
fn a_renewed_certificate_leaves_the_list_that_the_other_controller_put_it_in() {
    let with = |arn| external("ip", &[("ssl-cert", arn)]);
    let mut story = story();
    story.apply(with(CERTIFICATE));
    story.aws.balancers.network[0].listeners[0]
        .extra_certificates
        .insert(CERTIFICATE.into());
    assert_eq!(story.forget().apply(with(CERTIFICATE)), "");
    assert_data_eq!(
        story.apply(with("arn:aws:acm:r:1:certificate/renewed")),
        str![[r#"
change listener 80: TLS (arn:aws:acm:r:1:certificate/renewed, ELBSecurityPolicy-TLS13-1-2-2021-06) -> k8s-shop-web-29fc16b809
remove certificates from listener 80: arn:aws:acm:r:1:certificate/c

"#]]
    );
}
