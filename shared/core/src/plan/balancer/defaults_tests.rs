//! A new load balancer gets the safe defaults. A live one keeps what it has, and names the edit.

use snapbox::{assert_data_eq, str};

use crate::base::tags::LegacyTag;
use crate::cloud::ec2::RouteTable;
use crate::cloud::network::{PRESERVE_CLIENT_IP, Protocol};
use crate::cloud::rules::{Peer, Rule, Traffic};
use crate::input::service::Service;
use crate::plan::testing::{CERTIFICATE, Story, manifest, service};

const NLB: (&str, &str) = ("type", "nlb");
const INTERNAL: (&str, &str) = ("internal", "true");
const CERT: (&str, &str) = ("ssl-cert", CERTIFICATE);
const REPLACE: (&str, &str) = ("elbow/replace", "true");

/// Neither an upgrade nor an adoption writes. Gives what `elbow doctor` then says.
#[track_caller]
fn kept(story: &mut Story, web: &Service) -> String {
    let is_warning = |line: &str| line.starts_with("Warning");
    let upgraded = story.upgrade().apply(web.clone());
    let adopted = story.forget().apply(web.clone());
    assert!(
        upgraded.lines().chain(adopted.lines()).all(is_warning),
        "{upgraded}{adopted}"
    );
    story.old_defaults(web.clone())
}

fn node_rules(story: &Story) -> Vec<String> {
    let rules = story.aws.vpc.groups[&"sg-nodes".into()].ingress.keys();
    rules.map(Rule::to_string).collect()
}

#[test]
fn a_new_internal_network_load_balancer_is_closed_and_works_from_inside() {
    let web = service(&[
        NLB,
        INTERNAL,
        CERT,
        ("backend-protocol", "https"),
        ("healthcheck-port", "22"),
    ]);
    let mut story = Story::with_nodes(&[1]);
    assert_data_eq!(
        story.apply(web.clone()),
        str![[r#"
create security group k8s-shop-web-4ef362dcdc
create target group k8s-shop-web-d2a41043b7 for TLS:30080, checked by TCP:22 every 30 s, thresholds 3 and 3
allow into (new k8s-shop-web-4ef362dcdc): tcp 80 0.0.0.0/0, icmp 3/4 0.0.0.0/0
set attributes of (new k8s-shop-web-d2a41043b7): preserve_client_ip.enabled=false
register with (new k8s-shop-web-d2a41043b7): i-1
allow into sg-nodes: tcp 22 (new k8s-shop-web-4ef362dcdc), tcp 30080 (new k8s-shop-web-4ef362dcdc)
create internal network load balancer a1 in subnet-a
create listener 80: TLS (arn:aws:acm:r:1:certificate/c, ELBSecurityPolicy-TLS13-1-2-2021-06) -> (new k8s-shop-web-d2a41043b7)

"#]]
    );
    assert_eq!(kept(&mut story, &web), "");
}

#[test]
fn one_without_a_group_gets_one_only_when_the_annotation_is_added() {
    let (web, allowed) = (service(&[NLB]), service(&[NLB, REPLACE]));
    let mut story = Story::without_groups(web.clone());
    assert_data_eq!(
        kept(&mut story, &web),
        str![[r#"
has no security group, so clients can go round it to its targets: add the annotation elbow/replace: "true", which builds one that has a group, with a new hostname

"#]]
    );
    let plan = story.apply(allowed.clone());
    assert!(plan.contains("create security group"));
    assert_eq!(story.aws.balancers.network[1].groups.len(), 1);

    assert_data_eq!(
        kept(&mut Story::without_groups(allowed.clone()), &allowed),
        str![[r#"
has no security group, so clients can go round it to its targets: remove the annotation elbow/replace, wait for the result, and add it again, which builds one that has a group, with a new hostname

"#]]
    );
}

#[test]
fn node_rules_for_ranges_stay_until_the_annotation_is_added() {
    let web = service(&[NLB]);
    let mut story = Story::without_groups(web.clone());
    let with_group = Story::serving(web.clone()).aws.vpc.groups;
    let own = with_group[&"sg-own".into()].clone();
    story.aws.balancers.network[0].groups = vec![own.id.clone()];
    story.aws.vpc.groups.insert(own.id.clone(), own);
    assert_data_eq!(
        kept(&mut story, &web),
        str![[r#"
opens its node ports to address ranges, so clients can go round it: add the annotation elbow/replace: "true", which opens them only to its security group, and keeps the load balancer

"#]]
    );
    assert_data_eq!(
        story.apply(service(&[NLB, REPLACE])),
        str![[r#"
allow into sg-nodes: tcp 30080 sg-own
stop allowing into sg-nodes: tcp 30080 0.0.0.0/0, tcp 30080 10.0.0.0/24, icmp 3/4 0.0.0.0/0

"#]]
    );
    assert_eq!(story.apply(web), "");
}

#[test]
fn a_named_group_gets_every_port_only_if_it_has_them() {
    let named = ("security-groups", "sg-office");
    let mut story = Story::with_nodes(&[1]);
    story.aws.add_group("sg-office");
    story.apply(service(&[named]));
    assert_eq!(node_rules(&story), ["tcp 30080 sg-office"]);

    let everything = Rule::new(Traffic::All, &Peer::Group("sg-office".into()));
    let nodes = story.aws.vpc.groups.get_mut(&"sg-nodes".into()).unwrap();
    nodes.ingress = [(everything, String::new())].into();
    assert_data_eq!(
        kept(story.forget(), &service(&[named])),
        str![[r#"
opens every port of the nodes to all that is in sg-office: add the annotation elbow/replace: "true", which opens only the Service's ports, and keeps the load balancer

"#]]
    );
    story.apply(service(&[named, REPLACE]));
    assert_eq!(node_rules(&story), ["tcp 30080 sg-office"]);
}

#[test]
fn source_ranges_beside_a_named_group_that_admits_others_are_refused() {
    let mut web = service(&[NLB, ("security-groups", "sg-open")]);
    web.spec.load_balancer_source_ranges = vec!["192.0.2.0/24".into()];
    let mut story = Story::with_nodes(&[1]);
    story.aws.add_group("sg-open");
    let open = story.aws.vpc.groups.get_mut(&"sg-open".into()).unwrap();
    let anyone = Rule::new(Traffic::Tcp(80), &Peer::anywhere_v4());
    open.ingress = [(anyone, String::new())].into();
    assert_data_eq!(
        story.apply(web),
        str![[r#"
Error: sg-open decides who connects, and it admits clients outside these source ranges; narrow its rules, or remove the ranges

"#]]
    );
}

#[test]
fn draining_is_repaired_once_it_has_been_on() {
    let mut story = Story::serving(service(&[]));
    story.aws.balancers.classic[0].attributes.draining = None;
    assert!(story.apply(service(&[])).contains("draining 300 s"));

    story.aws.balancers.classic[0].attributes.draining = None;
    assert_data_eq!(
        kept(&mut story, &service(&[])),
        str![[r#"
cuts open connections whenever a node leaves: set the annotation connection-draining-enabled to true

"#]]
    );
    assert_eq!(
        story.apply(service(&[("connection-draining-enabled", "false")])),
        ""
    );
    assert!(story.apply(service(&[])).contains("draining 300 s"));
}

#[test]
fn old_tls_is_drift_only_on_a_listener_that_has_had_better() {
    let web = service(&[NLB, CERT]);
    let mut story = Story::serving(web.clone());
    let set = |story: &mut Story, policy: &str| {
        story.aws.balancers.network[0].listeners[0].front.policy = Some(policy.into());
    };
    set(&mut story, "ELBSecurityPolicy-TLS13-1-3-2021-06");
    assert_eq!(story.apply(web.clone()), "");
    set(&mut story, "ELBSecurityPolicy-2016-08");
    assert!(story.apply(web.clone()).contains("TLS13-1-2-2021-06"));
    set(&mut story, "ELBSecurityPolicy-2016-08");
    assert_data_eq!(
        kept(&mut story, &web),
        str![[r#"
accepts TLS 1.0 or 1.1 on port 80: set the annotation ssl-negotiation-policy to ELBSecurityPolicy-TLS13-1-2-2021-06

"#]]
    );
}

#[test]
fn a_classic_listener_keeps_old_tls_when_its_node_port_changes() {
    let mut web = service(&[CERT]);
    let mut story = Story::serving(web.clone());
    let old = ["ELBSecurityPolicy-2016-08".to_owned()].into();
    story.aws.balancers.classic[0]
        .listener_policies
        .insert(80, old);
    assert_data_eq!(
        kept(&mut story, &web),
        str![[r#"
accepts TLS 1.0 or 1.1 on port 80: set the annotation ssl-negotiation-policy to ELBSecurityPolicy-TLS-1-2-2017-01

"#]]
    );
    web.spec.ports[0].node_port = 30090;
    let plan = story.apply(web);
    assert!(plan.contains("a1:80: ELBSecurityPolicy-2016-08"));
}

#[test]
fn https_means_tls_unless_the_port_has_been_serving_plain_text() {
    let with = |protocol| service(&[NLB, CERT, ("backend-protocol", protocol)]);
    let protocol = |story: &Story| story.aws.balancers.target_groups[0].protocol;
    let mut story = Story::serving(with("tcp"));
    story.upgrade().apply(with("https"));
    assert_eq!(protocol(&story), Protocol::Tls);

    story.aws.balancers.target_groups[0].protocol = Protocol::Tcp;
    assert_data_eq!(
        kept(&mut story, &with("https")),
        str![[r#"
sends the pods plain text on port 80, though backend-protocol is https: set that annotation to ssl if the pods speak TLS, and otherwise to tcp

"#]]
    );
    story.aws.balancers.network[0].listeners.clear();
    story.aws.balancers.target_groups.clear();
    story.apply(with("https"));
    assert_eq!(protocol(&story), Protocol::Tcp);
    story.apply(with("ssl"));
    assert_eq!(protocol(&story), Protocol::Tls);
}

#[test]
fn clients_keep_their_addresses_where_pods_can_see_them() {
    let preserves = |story: &Story| {
        let attributes = &story.aws.balancers.target_groups[0].attributes;
        attributes
            .get(PRESERVE_CLIENT_IP)
            .is_none_or(|value| value == "true")
    };
    let web = service(&[NLB, INTERNAL]);
    let mut local = web.clone();
    local.spec.external_traffic_policy = "Local".into();
    local.spec.health_check_node_port = 32000;
    assert!(preserves(&Story::serving(service(&[NLB]))));
    assert!(preserves(&Story::without_groups(web.clone())));

    let mut story = Story::serving(web.clone());
    story.forget().apply(web.clone());
    assert!(!preserves(&story));
    story.apply(local);
    assert!(preserves(&story));
    story.apply(web.clone());
    assert!(!preserves(&story));

    story.aws.balancers.target_groups[0].attributes.clear();
    assert_data_eq!(
        kept(&mut story, &web),
        str![[r#"
drops a pod's connection whenever that comes back to the pod's own node: add preserve_client_ip.enabled=false to the annotation target-group-attributes

"#]]
    );
    let mut moved = web;
    moved.spec.ports[0].node_port = 30090;
    story.apply(moved);
    assert!(preserves(&story));
}

#[test]
fn a_service_that_has_lost_its_class_is_never_public() {
    for key in [
        "nlb-target-type",
        "name",
        "attributes",
        "target-group-attributes.80",
    ] {
        let plan = |more: &[_]| {
            Story::with_nodes(&[1]).apply(service(&[&[(key, "a.b=c")], more].concat()))
        };
        assert!(plan(&[]).contains("Error: is written for"), "{key}");
        let public = plan(&[("scheme", "internet-facing")]);
        assert!(!public.contains("create"), "{key}");
        assert!(plan(&[INTERNAL]).contains("create internal"), "{key}");
        let classic = plan(&[("type", "clb")]);
        assert!(classic.contains("create internet-facing"), "{key}");
    }
}

#[test]
fn an_internal_load_balancer_prefers_a_private_subnet() {
    let mut story = Story::with_nodes(&[1]);
    story.aws.add_subnet("subnet-private", "r-1a");
    let subnets = vec!["subnet-private".into()];
    story.aws.vpc.route_tables.push(RouteTable {
        subnets,
        ..RouteTable::default()
    });
    let plan = story.apply(service(&[INTERNAL]));
    assert!(plan.contains("in subnet-private"));
}

#[test]
fn new_resources_get_the_kops_tag_where_the_instances_have_it() {
    for (setting, is_kops, is_tagged) in [
        (LegacyTag::Auto, true, true),
        (LegacyTag::Auto, false, false),
        (LegacyTag::Always, false, true),
        (LegacyTag::Never, true, false),
    ] {
        for kind in ["nlb", "external"] {
            let mut story = Story::with_nodes(&[1]);
            story.settings.cluster.legacy_tag = setting;
            story.settings.external.enabled = true;
            let (key, value) = story.settings.cluster.kops_tag();
            let tags = &mut story.aws.instance("i-1").tags;
            tags.extend(is_kops.then(|| (key.clone(), value)));
            story.apply(service(&[("type", kind)]));

            let (all, groups) = (&story.aws.balancers, story.aws.vpc.groups.values());
            let made = groups
                .filter(|group| group.id.as_str() != "sg-nodes")
                .map(|group| &group.tags);
            let mut made = made.chain([&all.network[0].tags, &all.target_groups[0].tags]);
            assert!(
                made.all(|tags| tags.contains_key(&key) == is_tagged),
                "{setting:?} {kind}"
            );
        }
    }
}

#[test]
fn the_api_is_never_open_to_every_ipv6_client() {
    let ipv4 = manifest("Network", "192.0.2.0/24");
    let mut dual_stack = ipv4.clone();
    dual_stack.cluster.spec.subnets[0].ipv6_cidr = "/64#1".into();
    dual_stack.instance_groups[0].spec.subnets = vec!["a".into()];
    let story = || {
        let mut story = Story::with_nodes(&[1]);
        story.settings.nlb_security_groups = false;
        story.aws.vpc.subnets[0].has_ipv6 = true;
        story
    };

    let mut new = story();
    new.apply(dual_stack.clone());
    let built = &new.aws.balancers.network[0];
    assert!(built.addressing.dual_stack && !built.groups.is_empty());

    let mut live = story();
    live.apply(ipv4);
    assert_data_eq!(
        live.apply(dual_stack),
        str![[r#"
Warning: source ranges cannot keep IPv6 clients out of a network load balancer that has no security group; `elbow apply --replace` builds a dual-stack one that has a group

"#]]
    );
}

#[test]
fn a_control_plane_is_known_by_its_label_too() {
    let mut story = Story::with_nodes(&[1, 2]);
    story.settings.guardrails.bars_control_plane = true;
    story.aws.add_group("sg-control-plane");
    story.aws.instance("i-2").groups = vec!["sg-control-plane".into()];
    let labels = &mut story.known.nodes[1].metadata.labels;
    let role = "node-role.kubernetes.io/control-plane";
    labels.insert(role.into(), String::new());
    let plan = story.apply(service(&[]));
    assert!(plan.contains("register with a1: i-1\n"));
}

#[test]
fn a_policys_year_is_not_its_version() {
    let is_old = |name| super::defaults::accepts_old_tls(&format!("ELBSecurityPolicy-{name}"));
    let old = [
        "2016-08",
        "TLS-1-1-2017-01",
        "TLS13-1-1-2021-06",
        "FS-1-1-2019-08",
    ];
    let safe = ["TLS-1-2-2017-01", "TLS13-1-3-2021-06", "FS-1-2-Res-2020-10"];
    assert_eq!((old.map(is_old), safe.map(is_old)), ([true; 4], [false; 3]));
}
