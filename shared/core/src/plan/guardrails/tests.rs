use snapbox::{assert_data_eq, str};

use crate::base::guardrails::Patterns;
use crate::plan::testing::{Story, service};

#[test]
fn a_violation_is_refused_with_the_parameter_and_the_value() {
    let mut story = Story::with_nodes(&[1]);
    story.settings.guardrails.public_services = Some(Patterns::default());
    story.settings.guardrails.node_ports = "31000-32000".parse().ok();
    assert_data_eq!(
        story.apply(service(&[])),
        str![[r#"
Error: the stack's PublicServices does not let shop/web be internet-facing; use an internal load balancer, or have the Service added to that parameter
Error: port 30080 of the nodes is outside the stack's NodePortRange, 31000-32000; use a port in that range

"#]]
    );
}

#[test]
fn a_live_violation_is_reported_and_a_classic_rule_is_narrowed_to_its_ports() {
    let mut story = Story::serving(service(&[]));
    story.settings.guardrails.source_ranges = Some(Vec::new());
    story.settings.guardrails.node_ports = "30000-32767".parse().ok();
    assert_data_eq!(
        story.apply(service(&[])),
        str![[r#"
allow into sg-nodes: tcp 30080 sg-own
stop allowing into sg-nodes: all sg-own
Warning: out of bounds: the clients 0.0.0.0/0 are outside the stack's AllowedSourceRanges. The load balancer keeps serving, and takes no edit that widens this; set spec.loadBalancerSourceRanges to ranges inside that parameter, or have it widened

"#]]
    );
}
