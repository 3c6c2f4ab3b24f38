use snapbox::{assert_data_eq, str};

use crate::input::service::annotations::{self, EXTERNAL};
use crate::input::service::{Service, TargetPort};
use crate::plan::testing::{Story, service};

pub(super) fn story() -> Story {
    let mut story = Story::with_nodes(&[1, 2]);
    story.settings.external.enabled = true;
    story
}

pub(super) fn external(target_type: &str, more: &[(&str, &str)]) -> Service {
    let class = [("type", "external"), ("nlb-target-type", target_type)];
    let mut service = service(&[class.as_slice(), more].concat());
    service.spec.ports[0].target_port = Some(TargetPort::Name("http".into()));
    service
}

#[test]
fn it_is_internal_and_the_nodes_admit_the_shared_group() {
    assert_data_eq!(
        story().apply(external("instance", &[])),
        str![[r#"
create security group k8s-shop-web-94e6701733
create security group k8s-traffic-prod-6754af9632
create target group k8s-shop-web-7818d54a93 for TCP:30080, checked by TCP:traffic-port every 10 s, timeout 10 s, thresholds 3 and 3
allow into (new k8s-shop-web-94e6701733): tcp 80 0.0.0.0/0
set attributes of (new k8s-shop-web-7818d54a93): preserve_client_ip.enabled=false
register with (new k8s-shop-web-7818d54a93): i-1, i-2
allow into sg-nodes: tcp 30080 (new k8s-traffic-prod-6754af9632)
create internal network load balancer k8s-shop-web-b0cda3303b in subnet-a
create listener 80: TCP -> (new k8s-shop-web-7818d54a93)

"#]]
    );
}

#[test]
fn pods_are_left_to_their_own_writer() {
    let more = [
        ("name", "front"),
        ("target-group-attributes.80", "stickiness.enabled=true"),
    ];
    assert_data_eq!(
        story().apply(external("ip", &more)),
        str![[r#"
create security group k8s-shop-web-94e6701733
create security group k8s-traffic-prod-6754af9632
create target group k8s-shop-web-29fc16b809 for pods on TCP:1, checked by TCP:traffic-port every 10 s, timeout 10 s, thresholds 3 and 3
allow into (new k8s-shop-web-94e6701733): tcp 80 0.0.0.0/0
set attributes of (new k8s-shop-web-29fc16b809): stickiness.enabled=true
create internal network load balancer front in subnet-a
create listener 80: TCP -> (new k8s-shop-web-29fc16b809)

"#]]
    );
}

#[test]
fn an_adopted_one_keeps_its_scheme_its_zones_and_what_is_not_named() {
    let mut story = story();
    let public = ("scheme", "internet-facing");
    let cross_zone = ("cross-zone-load-balancing-enabled", "true");
    story.apply(external("instance", &[public, cross_zone]));
    story.aws.add_subnet("subnet-b", "r-1b");
    assert_eq!(story.forget().apply(external("instance", &[])), "");
}

#[test]
fn one_that_shares_its_targets_is_not_touched() {
    let mut story = story();
    story.apply(external("instance", &[]));
    story.known.nodes.pop();
    let shared = external("instance", &[("multi-cluster-target-group", "true")]);
    assert_data_eq!(
        story.forget().apply(shared),
        str![[r#"
Warning: the load balancer stays as it was, and its targets do not follow the cluster until this is put right
Error: true is not supported, because elbow would deregister the other clusters' targets; leave this Service to the AWS Load Balancer Controller

"#]]
    );
}

#[test]
fn a_manifest_that_relied_on_the_webhook_gets_no_public_classic_load_balancer() {
    assert_data_eq!(
        story().apply(service(&[("nlb-target-type", "ip")])),
        str![[r#"
Error: is written for the AWS Load Balancer Controller, but this Service has no class, and would get a Classic load balancer; set spec.loadBalancerClass to service.k8s.aws/nlb, or the type annotation to nlb or clb

"#]]
    );
}

#[test]
fn turning_the_setting_off_leaves_the_load_balancer_to_the_other_controller() {
    let mut story = story();
    story.apply(external("instance", &[]));
    story.settings.external.enabled = false;
    story.known.nodes.pop();
    assert_data_eq!(
        story.apply(external("instance", &[])),
        str![[r#"
Error: elbow no longer keeps this load balancer, because the stack's ExternalServices is false; turn that on again, or run `elbow forget` once another controller has the Service

"#]]
    );
}

#[test]
fn and_does_not_delete_it_either() {
    let mut story = story();
    story.apply(external("instance", &[]));
    story.settings.external.enabled = false;
    let plan = story.delete(external("instance", &[]));
    assert!(plan.starts_with("Warning: elbow has not deleted"));
}

#[test]
fn the_manual_has_the_table_of_annotations() {
    let manual = include_str!("../../../../../docs/pod-targets.md");
    let table = annotations::markdown_of(EXTERNAL);
    assert!(
        manual.contains(&table),
        "docs/pod-targets.md must have:\n{table}"
    );
}
