//! A load balancer that cannot carry traffic is put right, or says why.

use snapbox::{assert_data_eq, str};

use crate::cloud::network::Probe;
use crate::input::service::Service;
use crate::plan::testing::{CERTIFICATE, Story, service};

const NLB: (&str, &str) = ("type", "nlb");

fn local(annotations: &[(&str, &str)]) -> Service {
    let mut web = service(annotations);
    (
        web.spec.external_traffic_policy,
        web.spec.health_check_node_port,
    ) = ("Local".into(), 32000);
    web
}

fn warnings(plan: &str) -> String {
    plan.lines()
        .filter(|line| line.starts_with("Warning"))
        .collect::<Vec<_>>()
        .join("\n")
}

#[test]
fn a_new_classic_check_works_and_an_adopted_one_stays_with_a_warning() {
    let cases = [
        (
            service(&[("backend-protocol", "https")]),
            "SSL:30080",
            "seems to serve plain text",
        ),
        (
            service(&[("healthcheck-port", "80")]),
            "TCP:80",
            "set healthcheck-port to the node port, 30080",
        ),
        (
            local(&[("healthcheck-protocol", "TCP")]),
            "TCP:32000",
            "passes on nodes without pods",
        ),
    ];
    for (web, upstream, warning) in cases {
        let mut story = Story::with_nodes(&[1]);
        assert_eq!(warnings(&story.apply(web.clone())), "");
        let target = &mut story.aws.balancers.classic[0].health_check.target;
        assert_eq!(std::mem::replace(target, upstream.into()), "TCP:30080");

        let adoption = story.forget().apply(web);
        assert!(
            adoption == warnings(&adoption) + "\n" && adoption.contains(warning),
            "{adoption}"
        );
    }
}

#[test]
fn a_check_can_name_a_port() {
    let story = Story::serving(service(&[NLB, ("healthcheck-port", "http")]));
    assert_eq!(
        story.aws.balancers.target_groups[0].health_check.port,
        Some(30080)
    );
}

#[test]
fn the_proxy_header_takes_the_check_away_from_kube_proxy() {
    let mut story = Story::serving(local(&[NLB]));
    assert_eq!(
        warnings(&story.apply(local(&[NLB, ("proxy-protocol", "*")]))),
        ""
    );
    let check = &story.aws.balancers.target_groups[0].health_check;
    assert_eq!((&check.probe, check.port), (&Probe::Tcp, None));
}

#[test]
fn a_proxy_header_that_is_held_back_fails_no_check() {
    let mut story = Story::serving(local(&[NLB]));
    assert_data_eq!(
        story.forget().apply(local(&[NLB, ("proxy-protocol", "*")])),
        str![[r#"
Warning: the Service asks for the PROXY protocol to be on for port 80, but on the load balancer it is off. It was adopted like this and a change could break live traffic, so it stays until this setting is edited

"#]]
    );
}

#[test]
fn what_has_no_working_default_gets_a_warning() {
    let (mut udp, mut v6_only) = (service(&[NLB, ("backend-protocol", "udp")]), service(&[]));
    udp.spec.ports[0].protocol = "UDP".into();
    v6_only.spec.ip_families = vec!["IPv6".into()];
    let ranges = |text| {
        service(&[(
            "service.beta.kubernetes.io/load-balancer-source-ranges",
            text,
        )])
    };
    let all = [
        udp,
        v6_only,
        service(&[
            ("proxy-protocol", "*"),
            ("backend-protocol", "ssl"),
            ("ssl-cert", CERTIFICATE),
        ]),
        service(&[
            ("healthcheck-protocol", "HTTP"),
            ("backend-protocol", "ssl"),
            ("ssl-cert", CERTIFICATE),
        ]),
        local(&[
            NLB,
            ("proxy-protocol", "*"),
            ("healthcheck-protocol", "HTTP"),
        ]),
        ranges("2001:db8::/32"),
        ranges("10.0.0.0/8"),
        service(&[("security-groups", "sg-1")]),
    ];
    let said = all.map(|web| {
        let mut story = Story::with_nodes(&[1]);
        story.aws.add_group("sg-1");
        warnings(&story.apply(web))
    });
    assert_data_eq!(
        said.join("\n"),
        str![[r#"
Warning: the TCP check of port 30080 on the nodes can never pass, because that port has only UDP; set healthcheck-port to a TCP node port, or to kube-proxy's 10256
Warning: "udp" has no effect; remove it, or use one of tcp, ssl, tls, http, https
Warning: an IPv6-only Service has no node ports on IPv4, which is how the load balancer reaches the nodes; set ipFamilyPolicy to PreferDualStack
Warning: a Classic load balancer supports the PROXY header only towards TCP, and port 80 goes to the nodes as SSL; set backend-protocol to tcp, or take the port out of proxy-protocol
Warning: the HTTP check of port 30080 on the nodes can never pass, because that port speaks TLS; set healthcheck-protocol to TCP or HTTPS
Warning: the HTTP check of port 32000 on the nodes can never pass, because it starts with the PROXY header, which kube-proxy cannot read, so every target turns unhealthy; set healthcheck-protocol to TCP and healthcheck-port to traffic-port
Warning: no client can connect, because every range is IPv6 and the load balancer has only IPv4; add an IPv4 range
Warning: every range is private, but clients reach an internet-facing load balancer from public addresses; list those, or use an internal load balancer
Warning: no client can connect to port 80, because no rule of sg-1 admits it; add one
"#]]
    );
}

#[test]
fn a_named_subnet_needs_a_way_to_the_internet() {
    let mut story = Story::with_nodes(&[1]);
    story.aws.vpc.route_tables[0].routes.clear();
    assert_data_eq!(
        warnings(&story.apply(service(&[("subnets", "subnet-a")]))),
        str![
            "Warning: clients cannot reach the load balancer's address in subnet-a, which has no \
             route to an internet gateway; name a public subnet instead"
        ]
    );
}

#[test]
fn an_error_that_upstream_lets_pass_blocks_no_migration() {
    let on_classic = [
        ("type", "alb"),
        ("scheme", "public"),
        ("additional-resource-tags", "KubernetesCluster=other"),
    ];
    let on_network = [
        ("proxy-protocol", "true"),
        ("healthcheck-timeout", "60"),
        ("ip-address-type", "v4"),
        ("attributes", "on"),
    ];
    let cases = on_classic
        .map(|wrong| (vec![], wrong))
        .into_iter()
        .chain(on_network.map(|wrong| (vec![NLB], wrong)));
    for (sound, wrong) in cases {
        let web = service(&[sound.as_slice(), &[wrong]].concat());
        assert!(
            Story::with_nodes(&[1])
                .apply(web.clone())
                .starts_with("Error"),
            "{wrong:?} is built"
        );
        let adoption = Story::serving(service(&sound)).forget().apply(web);
        assert_eq!(adoption, warnings(&adoption) + "\n", "{wrong:?}");
    }
}
