//! Which Services without a class the stack makes external.

use snapbox::{assert_data_eq, str};

use super::external_tests::story;
use crate::input::service::{EXTERNAL_CLASS, Ingress, Past, Service};
use crate::plan::testing::{service, settings};

fn is_external(service: &Service, past: Past<'_>, is_default: bool) -> bool {
    let mut settings = settings();
    (settings.external.enabled, settings.external.is_default) = (true, is_default);
    service
        .clone()
        .with_default_class(past, &settings)
        .is_external()
}

fn shown_at(hostname: &str) -> Service {
    let mut web = service(&[]);
    web.status.load_balancer.ingress.push(Ingress {
        hostname: Some(hostname.into()),
    });
    web
}

#[test]
fn a_new_service_gets_it_unless_it_asks_for_classic() {
    let gets_it = |kind| is_external(&service(&[("type", kind)]), Past::default(), true);
    assert_eq!(["", "nlb", "clb"].map(gets_it), [true, true, false]);
    assert!(!is_external(&service(&[]), Past::default(), false));
}

#[test]
fn one_that_has_a_load_balancer_stays_as_it_is() {
    let (plain, mut given) = (service(&[]), service(&[]));
    given.spec.load_balancer_class = Some(EXTERNAL_CLASS.into());
    let after = |versions, is_default| {
        is_external(
            &plain,
            Past {
                versions,
                is_engaged: true,
            },
            is_default,
        )
    };
    let (never, once) = ([&plain], [&plain, &given]);
    assert!(!after(&never, true) && after(&once, false));
}

#[test]
fn without_a_record_its_hostname_tells() {
    let is_given = |hostname| is_external(&shown_at(hostname), Past::default(), true);
    assert!(!is_given("internal-a1-7.example") && is_given("k8s-shop-web-b0cda.example"));
}

#[test]
fn an_internal_one_does_not_go_public_when_its_class_is_lost() {
    let mut plain = service(&[("elbow/replace", "true")]);
    plain.spec.external_traffic_policy = "Local".into();
    plain.spec.health_check_node_port = 32000;
    let mut given = plain.clone();
    given.spec.load_balancer_class = Some(EXTERNAL_CLASS.into());
    let mut story = story();
    story.apply(given);
    assert_data_eq!(
        story.forget().apply(plain),
        str![[r#"
Error: k8s-shop-web-b0cda3303b is internal, and a new load balancer would be public though no annotation asks for that; to keep it, set type to external and name the nlb-target-type, or else name the scheme

"#]]
    );
}
