use snapbox::{assert_data_eq, str};

use crate::input::service::annotations::{self, EXTERNAL};
use crate::input::service::{Service, TargetPort};
use crate::plan::testing::{Story, service};

fn story() -> Story {
    let mut story = Story::with_nodes(&[1, 2]);
    story.settings.external.enabled = true;
    story
}

fn external(target_type: &str, more: &[(&str, &str)]) -> Service {
    let mut service = service(
        &[
            &[("type", "external"), ("nlb-target-type", target_type)],
            more,
        ]
        .concat(),
    );
    service.spec.ports[0].target_port = Some(TargetPort::Name("http".into()));
    service
}

#[test]
fn it_is_internal_and_the_nodes_admit_the_shared_group() {
    assert_data_eq!(story().apply(external("instance", &[])), str![""]);
}

#[test]
fn pods_are_left_to_their_own_writer() {
    let more = [
        ("name", "front"),
        ("target-group-attributes.80", "stickiness.enabled=true"),
        ("minimum-load-balancer-capacity", "CapacityUnits=1"),
    ];
    assert_data_eq!(story().apply(external("ip", &more)), str![""]);
}

#[test]
fn an_adopted_one_keeps_its_scheme_its_zones_and_what_is_not_named() {
    let mut story = story();
    story.apply(external(
        "instance",
        &[
            ("scheme", "internet-facing"),
            ("cross-zone-load-balancing-enabled", "true"),
        ],
    ));
    story.aws.add_subnet("subnet-b", "r-1b");
    assert_eq!(story.forget().apply(external("instance", &[])), "");
}

#[test]
fn one_that_shares_its_targets_is_not_touched() {
    let mut story = story();
    story.apply(external("instance", &[]));
    story.known.nodes.pop();
    assert_data_eq!(
        story.forget().apply(external(
            "instance",
            &[("multi-cluster-target-group", "true")]
        )),
        str![""]
    );
}

#[test]
fn a_manifest_that_relied_on_the_webhook_gets_no_public_classic_load_balancer() {
    assert_data_eq!(
        story().apply(service(&[("nlb-target-type", "ip")])),
        str![""]
    );
}

#[test]
fn turning_the_setting_off_leaves_the_load_balancer_to_the_other_controller() {
    let mut story = story();
    story.apply(external("instance", &[]));
    story.settings.external.enabled = false;
    story.known.nodes.pop();
    assert_data_eq!(story.apply(external("instance", &[])), str![""]);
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
