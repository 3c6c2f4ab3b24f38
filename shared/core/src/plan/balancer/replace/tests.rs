use snapbox::{assert_data_eq, str};

use crate::plan::testing::{CERTIFICATE, Story, service};

const REPLACE: (&str, &str) = ("elbow/replace", "true");

#[test]
fn a_network_load_balancer_is_built_beside_the_classic_one() {
    let common = [
        ("proxy-protocol", "*"),
        ("ssl-cert", CERTIFICATE),
        ("backend-protocol", "http"),
    ];
    let mut story = Story::serving(service(&common));
    assert_data_eq!(
        story.apply(service(
            &[&common[..], &[("type", "nlb"), REPLACE]].concat()
        )),
        str![""]
    );
}

#[test]
fn an_elastic_ip_that_both_need_is_refused_before_anything_is_built() {
    let common = [("type", "nlb"), ("eip-allocations", "eipalloc-1")];
    let mut story = Story::serving(service(&common));
    story.aws.add_group("sg-1");
    assert_data_eq!(
        story.apply(service(
            &[&common[..], &[("security-groups", "sg-1"), REPLACE]].concat()
        )),
        str![""]
    );
}

#[test]
fn a_guardrail_is_checked_before_anything_is_built() {
    let mut story = Story::serving(service(&[("internal", "true")]));
    story.settings.guardrails.public_services = Some(Default::default());
    assert_data_eq!(story.apply(service(&[REPLACE])), str![""]);
}

#[test]
fn the_annotation_alone_changes_nothing() {
    assert_eq!(Story::serving(service(&[])).apply(service(&[REPLACE])), "");
}
