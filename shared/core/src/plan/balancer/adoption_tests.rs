//! What adoption holds stays until an edit is about that very difference.

use snapbox::{assert_data_eq, str};

use crate::cloud::network::{PROXY_PROTOCOL, Probe};
use crate::cloud::target::{Health, Target};
use crate::input::service::{Service, ServicePort};
use crate::plan::testing::{CERTIFICATE, Story, service};

const NLB: (&str, &str) = ("type", "nlb");

fn two_ports(annotations: &[(&str, &str)]) -> Service {
    let mut web = service(annotations);
    web.spec.ports.push(ServicePort {
        port: 81,
        node_port: 30081,
        ..ServicePort::default()
    });
    web
}

/// A load balancer that was built for `built`, and is then adopted for `asked`.
fn adopted(built: Service, asked: Service) -> Story {
    let mut story = Story::serving(built);
    assert_eq!(writes(&story.forget().apply(asked)), "");
    story
}

fn writes(plan: &str) -> String {
    let lines = plan.lines().filter(|line| !line.starts_with("Warning"));
    lines.collect::<Vec<_>>().join("\n")
}

#[test]
fn a_renewed_certificate_does_not_turn_tls_on() {
    for class in ["nlb", "clb"] {
        let portal = |certificate: &str| service(&[("type", class), ("ssl-cert", certificate)]);
        let renewed = format!("{CERTIFICATE}2");
        // A stored hold may name no parts.
        for has_parts in [true, false] {
            let mut story = adopted(service(&[("type", class)]), portal(CERTIFICATE));
            story.memory.adopted_parts.retain(|_, _| has_parts);
            assert_eq!(writes(&story.apply(portal(&renewed))), "");
            let plan = story.apply(portal(&format!("{renewed},")));
            assert!(plan.contains("listener"));
        }
    }
}

#[test]
fn an_edit_releases_only_its_own_port() {
    let proxied = |ports| two_ports(&[NLB, ("proxy-protocol", ports)]);
    let mut story = adopted(two_ports(&[NLB]), proxied("80"));
    assert_data_eq!(
        story.apply(proxied("80,81")),
        str![[r#"
set attributes of k8s-shop-web-7f2a7f54f1: proxy_protocol_v2.enabled=true
Warning: the Service asks for the PROXY protocol to be on for port 80, but on the load balancer it is off. It was adopted like this and a change could break live traffic, so it stays until this setting is edited

"#]]
    );
}

#[test]
fn an_edit_releases_only_its_own_key() {
    let with = |attributes| service(&[NLB, ("target-group-attributes", attributes)]);
    let mut story = adopted(service(&[NLB]), with("stickiness.enabled=true"));
    let more = "stickiness.enabled=true,deregistration_delay.timeout_seconds=30";
    assert_data_eq!(
        story.apply(with(more)),
        str![[r#"
set attributes of k8s-shop-web-97d0c18771: deregistration_delay.timeout_seconds=30
Warning: this asks for stickiness.enabled=true, but it is false. It was adopted like this and a change could break live traffic, so it stays until this setting is edited

"#]]
    );
}

#[test]
fn a_port_that_was_not_held_is_still_repaired() {
    let asked = two_ports(&[NLB, ("proxy-protocol", "80")]);
    let mut story = adopted(two_ports(&[NLB]), asked.clone());
    let by_hand = &mut story.aws.balancers.target_groups[1].attributes;
    by_hand.insert(PROXY_PROTOCOL.into(), "true".into());
    assert_data_eq!(
        writes(&story.apply(asked)),
        str!["set attributes of k8s-shop-web-7f2a7f54f1: proxy_protocol_v2.enabled=false"]
    );
}

#[test]
fn a_check_that_was_set_by_hand_stays_unless_it_is_failing() {
    let failing = Health::Unhealthy {
        code: "Target.Timeout".into(),
        description: String::new(),
    };
    let plans = [Health::Healthy, failing].map(|health| {
        let mut story = Story::serving(service(&[NLB]));
        let group = &mut story.aws.balancers.target_groups[0];
        group.health_check.probe = Probe::Http("/ready".into());
        group.health = [(Target::Instance("i-1".into()), health)].into();
        story.forget().apply(service(&[NLB]))
    });
    assert_data_eq!(
        plans.concat(),
        str![[r#"
Warning: this asks for the health check TCP:traffic-port on port 80, but it is HTTP:traffic-port/ready. It was adopted like this and a change could break live traffic, so it stays until this setting is edited
set the health check of k8s-shop-web-97d0c18771: TCP:traffic-port every 30 s, thresholds 3 and 3

"#]]
    );
}

#[test]
fn a_held_check_goes_with_its_node_port() {
    let mut story = Story::serving(service(&[]));
    story.aws.balancers.classic[0].health_check.target = "HTTP:30080/ready".into();
    assert_eq!(writes(&story.forget().apply(service(&[]))), "");
    let mut moved = service(&[]);
    moved.spec.ports[0].node_port = 30090;
    story.apply(moved);
    let check = &story.aws.balancers.classic[0].health_check;
    assert_eq!(check.target, "TCP:30090");
}

#[test]
fn a_replacement_waits_until_nothing_is_held() {
    let mut story = adopted(service(&[NLB, ("proxy-protocol", "*")]), service(&[NLB]));
    let internal = service(&[NLB, ("internal", "true"), ("elbow/replace", "true")]);
    assert_data_eq!(
        story.apply(internal),
        str![[r#"
Error: the load balancer serves otherwise than its spec says, and a new one would not; undo this edit, settle each difference that elbow warns of, and then make it again

"#]]
    );
}

#[test]
fn a_replacement_loses_no_certificate() {
    let (cert, replace) = (("ssl-cert", CERTIFICATE), ("elbow/replace", "true"));
    let mut story = Story::without_groups(service(&[NLB, cert]));
    let listener = &mut story.aws.balancers.network[0].listeners[0];
    listener.extra_certificates.insert("arn:by-hand".into());
    assert_data_eq!(
        story.apply(service(&[NLB, cert, replace])),
        str![[r#"
Error: a new load balancer would lack arn:by-hand, which someone added by hand; remove them from the old one, or list them in a Service's ssl-cert

"#]]
    );
}

#[test]
fn a_passing_check_of_another_services_node_port_is_adopted() {
    for class in [&[][..], &[NLB]] {
        let checked = [class, &[("healthcheck-port", "31999")]].concat();
        let mut story = Story::serving(service(&checked));
        let adoption = story.forget().apply(service(class));
        assert!(
            adoption.starts_with("Warning: this asks for the health check"),
            "{adoption}"
        );
        assert_eq!(adoption.lines().count(), 1, "{adoption}");
    }
}
