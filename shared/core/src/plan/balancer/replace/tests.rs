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
        str![[r#"
create security group k8s-shop-web-4ef362dcdc
create target group k8s-shop-web-97d0c18771 for TCP:30080, checked by TCP:traffic-port every 30 s, thresholds 3 and 3
allow into (new k8s-shop-web-4ef362dcdc): tcp 80 0.0.0.0/0, icmp 3/4 0.0.0.0/0
set attributes of (new k8s-shop-web-97d0c18771): proxy_protocol_v2.enabled=true
register with (new k8s-shop-web-97d0c18771): i-1, i-2
allow into sg-nodes: tcp 30080 (new k8s-shop-web-4ef362dcdc)
create internet-facing network load balancer a1 in subnet-a
create listener 80: TLS (arn:aws:acm:r:1:certificate/c, ELBSecurityPolicy-TLS13-1-2-2021-06) -> (new k8s-shop-web-97d0c18771)
Info: the hostname stays where it is, because the new load balancer is still being built
Info: once the new load balancer is healthy wherever the old one is, the hostname moves to it. 86400 s later, the old one goes with its rules: delete Classic load balancer a1, delete security group sg-own
Warning: the PROXY header changes from version 1 to version 2, and the pods get both while the two load balancers serve
Warning: a network load balancer adds no X-Forwarded-For, X-Forwarded-Proto or X-Forwarded-Port header, as the Classic one does
Warning: connections will reach the nodes from the clients' own addresses, and no longer from the load balancer's; check network policies and allow lists

"#]]
    );
}

#[test]
fn an_elastic_ip_that_both_need_is_refused_before_anything_is_built() {
    let common = [("type", "nlb"), ("eip-allocations", "eipalloc-1")];
    let mut story = Story::without_groups(service(&common));
    story.aws.add_group("sg-1");
    assert_data_eq!(
        story.apply(service(
            &[&common[..], &[("security-groups", "sg-1"), REPLACE]].concat()
        )),
        str![[r#"
Error: the old and the new load balancer would both need eipalloc-1, and an address can be on only one; name other addresses for the new one, or replace it twice, first with others and then with these

"#]]
    );
}

#[test]
fn a_guardrail_is_checked_before_anything_is_built() {
    let mut story = Story::serving(service(&[("internal", "true")]));
    story.settings.guardrails.public_services = Some(Default::default());
    assert_data_eq!(
        story.apply(service(&[REPLACE])),
        str![[r#"
Error: the stack's PublicServices does not let shop/web be internet-facing; use an internal load balancer, or have the Service added to that parameter

"#]]
    );
}

#[test]
fn the_annotation_alone_changes_nothing() {
    assert_eq!(Story::serving(service(&[])).apply(service(&[REPLACE])), "");
}
