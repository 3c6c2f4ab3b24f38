//! A load balancer that cannot carry traffic is put right, or says why.

use snapbox::{assert_data_eq, str};

use crate::cloud::network::Probe;
use crate::cloud::rules::Traffic;
use crate::input::service::{Service, ServicePort};
use crate::plan::testing::{CERTIFICATE, Story, service};

const NLB: (&str, &str) = ("type", "nlb");
const PROXY: (&str, &str) = ("proxy-protocol", "*");

fn local(annotations: &[(&str, &str)]) -> Service {
    let mut web = service(annotations);
    web.spec.external_traffic_policy = "Local".into();
    web.spec.health_check_node_port = 32000;
    web
}

fn warnings(plan: &str) -> String {
    let lines = plan.lines().filter(|line| line.starts_with("Warning"));
    lines.collect::<Vec<_>>().join("\n")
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
    let check = &story.aws.balancers.target_groups[0].health_check;
    assert_eq!(check.port, Some(30080));
}

#[test]
fn the_proxy_header_takes_the_check_away_from_kube_proxy() {
    let mut story = Story::serving(local(&[NLB]));
    assert_eq!(warnings(&story.apply(local(&[NLB, PROXY]))), "");
    let check = &story.aws.balancers.target_groups[0].health_check;
    assert_eq!((&check.probe, check.port), (&Probe::Tcp, None));
}

#[test]
fn a_proxy_header_that_is_held_back_fails_no_check() {
    let mut story = Story::serving(local(&[NLB]));
    assert_data_eq!(
        story.forget().apply(local(&[NLB, PROXY])),
        str![[r#"
Warning: the Service asks for the PROXY protocol to be on for port 80, but on the load balancer it is off. It was adopted like this and a change could break live traffic, so it stays until this setting is edited

"#]]
    );
}

#[test]
fn what_has_no_working_default_gets_a_warning() {
    let key = "service.beta.kubernetes.io/load-balancer-source-ranges";
    let ranges = |text| service(&[(key, text)]);
    let all = [
        service(&[
            PROXY,
            ("backend-protocol", "ssl"),
            ("ssl-cert", CERTIFICATE),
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
Warning: a Classic load balancer supports the PROXY header only towards TCP, and port 80 goes to the nodes as SSL; set backend-protocol to tcp, or take the port out of proxy-protocol
Warning: no client can connect, because every range is IPv6 and the load balancer has only IPv4; add an IPv4 range
Warning: every range is private, but clients reach an internet-facing load balancer from public addresses; list those, or use an internal load balancer
Warning: no client can connect to port 80, because no rule of sg-1 admits it; add one
"#]]
    );
}

fn udp(mut web: Service) -> Service {
    web.spec.ports[0].protocol = "UDP".into();
    web
}

fn with_tcp_port(mut web: Service) -> Service {
    web.spec.ports.push(ServicePort {
        port: 81,
        node_port: 30081,
        ..ServicePort::default()
    });
    web
}

#[test]
fn a_new_check_can_pass_unless_the_service_names_another() {
    let external = [("type", "external"), ("nlb-target-type", "instance")];
    let for_port = (
        "target-group-attributes.80",
        "proxy_protocol_v2.enabled=true",
    );
    for (web, check) in [
        (udp(service(&[NLB])), "HTTP:10256/healthz"),
        (udp(service(&external)), "HTTP:10256/healthz"),
        (udp(service(&[NLB, PROXY])), "TCP:10256"),
        (
            udp(service(&[NLB, ("healthcheck-protocol", "TCP")])),
            "TCP:10256",
        ),
        (udp(local(&[NLB])), "HTTP:32000/healthz"),
        (with_tcp_port(udp(local(&[NLB, PROXY]))), "TCP:30081"),
        (with_tcp_port(udp(service(&[("type", "nlb-ip")]))), "TCP:81"),
        (
            local(&[external[0], external[1], PROXY]),
            "TCP:traffic-port",
        ),
        (
            local(&[external[0], external[1], for_port]),
            "TCP:traffic-port",
        ),
        (
            service(&[external[0], external[1], ("healthcheck-port", "80")]),
            "TCP:30080",
        ),
    ] {
        let mut story = Story::with_nodes(&[1]);
        story.settings.external.enabled = true;
        assert_eq!(warnings(&story.apply(web)), "");
        let built = &story.aws.balancers.target_groups[0].health_check;
        assert_eq!(built.target(), check);
    }
}

#[test]
fn what_can_never_work_is_refused() {
    let mut v6_only = service(&[]);
    v6_only.spec.ip_families = vec!["IPv6".into()];
    let (cert, http) = (("ssl-cert", CERTIFICATE), ("healthcheck-protocol", "HTTP"));
    let said = [
        v6_only,
        udp(service(&[NLB, ("healthcheck-port", "traffic-port")])),
        udp(local(&[NLB, PROXY])),
        service(&[cert, http, ("backend-protocol", "https")]),
        service(&[cert, ("healthcheck-protocol", "HTTPS")]),
        local(&[NLB, PROXY, ("healthcheck-path", "/healthz")]),
    ]
    .map(|web| Story::with_nodes(&[1]).apply(web));
    assert_data_eq!(
        said.concat(),
        str![[r#"
Error: an IPv6-only Service has no node ports on IPv4, which is how the load balancer reaches the nodes; set ipFamilyPolicy to PreferDualStack
Error: the TCP check of port 30080 on the nodes can never pass, because that port has only UDP; set healthcheck-port to a TCP node port, or to kube-proxy's 10256
Error: the HTTP check of port 32000 on the nodes can never pass, because it starts with the PROXY header, which kube-proxy cannot read; set healthcheck-protocol to TCP and healthcheck-port to a TCP node port, or 10256
Error: the HTTP check of port 30080 on the nodes can never pass, because that port speaks TLS; set healthcheck-protocol to TCP or HTTPS
Error: the HTTPS check of port 30080 on the nodes can never pass, because that port serves plain text; set healthcheck-protocol to TCP or HTTP
Error: the HTTP check of port 32000 on the nodes can never pass, because it starts with the PROXY header, which kube-proxy cannot read; set healthcheck-protocol to TCP and healthcheck-port to traffic-port

"#]]
    );
}

#[test]
fn an_edit_to_a_check_that_cannot_pass_changes_nothing() {
    let mut story = Story::serving(local(&[NLB, PROXY]));
    assert_data_eq!(
        story.apply(local(&[NLB, PROXY, ("healthcheck-path", "/healthz")])),
        str![[r#"
Info: the load balancer stays as it was, and still follows the nodes
Error: the HTTP check of port 32000 on the nodes can never pass, because it starts with the PROXY header, which kube-proxy cannot read; set healthcheck-protocol to TCP and healthcheck-port to traffic-port

"#]]
    );
}

#[test]
fn a_live_check_that_cannot_pass_is_tolerated_but_not_passed_on() {
    let mut story = Story::serving(udp(service(&[NLB])));
    let check = &mut story.aws.balancers.target_groups[0].health_check;
    (check.probe, check.port) = (Probe::Tcp, None);
    let mut moved = udp(service(&[NLB]));
    moved.spec.ports[0].node_port = 30090;
    let nodes = story.aws.vpc.groups.get_mut(&"sg-nodes".into()).unwrap();
    let rules = &mut nodes.ingress;
    let (mut rule, text) = rules.pop_first().unwrap();
    rule.traffic = Traffic::Tcp(30080);
    rules.insert(rule, text);
    let adoption = story.forget().apply(udp(service(&[NLB])));
    assert!(adoption == warnings(&adoption) + "\n" && adoption.contains("can never pass"));
    assert_data_eq!(
        story.apply(moved),
        str![[r#"
create target group k8s-shop-web-eccb7b39a4 for UDP:30090, checked by HTTP:10256/healthz every 30 s, thresholds 3 and 3
register with (new k8s-shop-web-eccb7b39a4): i-1, i-2
allow into sg-nodes: tcp 10256 sg-own, udp 30090 sg-own
change listener 80: UDP -> (new k8s-shop-web-eccb7b39a4)
stop allowing into sg-nodes: tcp 30080 sg-own, udp 30080 sg-own
delete target group k8s-shop-web-57275bf5a8

"#]]
    );
}

#[test]
fn the_header_never_meets_a_check_of_kube_proxy() {
    let mut story = Story::serving(local(&[NLB]));
    let both_ways = story.apply(local(&[NLB, PROXY])) + &story.apply(local(&[NLB]));
    assert_data_eq!(
        both_ways,
        str![[r#"
set the health check of k8s-shop-web-97d0c18771: TCP:traffic-port every 10 s, thresholds 2 and 2
set attributes of k8s-shop-web-97d0c18771: proxy_protocol_v2.enabled=true
stop allowing into sg-nodes: tcp 32000 sg-own
allow into sg-nodes: tcp 32000 sg-own
set attributes of k8s-shop-web-97d0c18771: proxy_protocol_v2.enabled=false
set the health check of k8s-shop-web-97d0c18771: HTTP:32000/healthz every 10 s, thresholds 2 and 2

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
        let creation = Story::with_nodes(&[1]).apply(web.clone());
        assert!(creation.starts_with("Error"), "{wrong:?} is built");
        let adoption = Story::serving(service(&sound)).forget().apply(web);
        assert_eq!(adoption, warnings(&adoption) + "\n", "{wrong:?}");
    }
}
