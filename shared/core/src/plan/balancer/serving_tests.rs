//! What serves keeps serving: through a change of Nodes, a refused edit or a replacement.

use serde_json::{from_value, json};
use snapbox::{assert_data_eq, str};

use crate::base::MINUTE;
use crate::cloud::action::Action;
use crate::cloud::network::Change;
use crate::cloud::target::{Health, Target};
use crate::input::service::Service;
use crate::plan::blocker::Blocker;
use crate::plan::testing::{CERTIFICATE, Story, known_nodes, lines, service};

const NLB: (&str, &str) = ("type", "nlb");
const TYPO: (&str, &str) = ("healthcheck-interval", "often");
const REPLACE: (&str, &str) = ("elbow/replace", "true");

fn healthy(web: &Service) -> Story {
    let mut story = Story::serving(web.clone());
    story.aws.pass_checks();
    story
}

fn delete_by_hand(story: &mut Story) {
    let arn = story.aws.balancers.network[0].arn.clone();
    story.aws.run(&[Action::Network(Change::Delete(arn))]);
}

fn only_from(mut service: Service, range: &str) -> Service {
    service.spec.load_balancer_source_ranges = vec![range.into()];
    service
}

#[test]
fn a_tainted_node_stays_for_as_long_as_it_has_the_only_pods() {
    let web = service(&[NLB]);
    let mut story = healthy(&web);
    story.aws.fail_checks("i-2");
    let taint = json!([{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}]);
    story.known.nodes[0].spec.taints = from_value(taint).unwrap();
    story.apply(web.clone());
    story.now += 60 * MINUTE;
    assert_data_eq!(
        story.apply(web.clone()),
        str![[r#"
Warning: kept i-1, because no other target is healthy; `elbow status --live` says why. Unless its Node is about to end, a target is kept like this for only 15 minutes

"#]]
    );
    story.aws.pass_checks();
    assert_data_eq!(
        story.apply(web),
        str![[r#"
deregister from k8s-shop-web-97d0c18771: i-1

"#]]
    );
}

#[test]
fn a_selector_that_matches_nothing_empties_the_group_only_after_a_time() {
    let mut story = healthy(&service(&[]));
    let edited = service(&[("target-node-labels", "pool=none")]);
    assert_data_eq!(
        story.apply(edited.clone()),
        str![[r#"
Warning: kept i-1, i-2, because no other target is healthy; check the Nodes' exclusion labels and taints, and target-node-labels, "pool=none". Unless its Node is about to end, a target is kept like this for only 15 minutes

"#]]
    );
    story.now += 15 * MINUTE;
    assert_data_eq!(
        story.apply(edited),
        str![[r#"
deregister from a1: i-1, i-2
stop allowing into sg-nodes: all sg-own
Warning: the load balancer has no targets; check the Nodes' exclusion labels and taints, and target-node-labels, "pool=none"

"#]]
    );
}

#[test]
fn what_the_old_check_has_found_lets_no_target_go() {
    let mut story = healthy(&service(&[]));
    story.known = known_nodes(&[2]);
    let (_, _, writes) = story.plan(&service(&[("healthcheck-port", "10256")]).into(), false);
    assert_data_eq!(
        lines(writes),
        str![[r#"
set the health check of a1: TCP:10256 every 10 s, timeout 5 s, thresholds 2 and 6

"#]]
    );
}

#[test]
fn a_node_that_has_a_notice_goes_at_once() {
    let web = service(&[NLB]);
    let mut story = healthy(&web);
    story.aws.fail_checks("i-2");
    story.known.draining.insert("i-1".into());
    assert_data_eq!(
        story.apply(web),
        str![[r#"
deregister from k8s-shop-web-97d0c18771: i-1

"#]]
    );
}

#[test]
fn a_refused_edit_still_moves_to_the_node_port_that_the_cluster_has_moved_to() {
    let mut story = healthy(&service(&[]));
    let mut edited = service(&[TYPO]);
    edited.spec.ports[0].node_port = 30081;

    assert_data_eq!(
        story.apply(edited),
        str![[r#"
set the health check of a1: TCP:30081 every 10 s, timeout 5 s, thresholds 2 and 6
delete listeners on a1: 80
create listeners on a1: TCP:80 -> TCP:30081
Info: the load balancer stays as it was, and still follows the nodes
Error: "often" is not valid; use a whole number from 5 to 300

"#]]
    );
}

#[test]
fn a_listener_stays_on_its_nodes_while_the_pods_group_is_tested() {
    let external = |kind| service(&[("type", "external"), ("nlb-target-type", kind)]);
    let mut story = Story::with_nodes(&[1, 2]);
    story.settings.external.enabled = true;
    story.apply(external("instance"));
    story.aws.pass_checks();
    assert_data_eq!(
        story.apply(external("ip")),
        str![[r#"
create target group k8s-shop-web-11b92a7373 for pods on TCP:80, checked by TCP:traffic-port every 10 s, timeout 10 s, thresholds 3 and 3
create listener 65535: TCP -> (new k8s-shop-web-11b92a7373)
Warning: port 80 stays on the target group k8s-shop-web-7818d54a93 until k8s-shop-web-11b92a7373 has a healthy target

"#]]
    );
    assert_data_eq!(
        story.apply(external("instance")),
        str![[r#"
delete listener 65535
delete target group k8s-shop-web-11b92a7373

"#]]
    );
}

#[test]
fn a_refused_change_of_a_port_s_number_keeps_its_pods() {
    let external = [("type", "external"), ("nlb-target-type", "ip")];
    let mut story = Story::with_nodes(&[1]);
    story.settings.external.enabled = true;
    story.apply(service(&external));
    let mut edited = service(&[&external[..], &[TYPO]].concat());
    edited.spec.ports[0].port = 8080;
    story.apply(edited);
    assert_eq!(
        story.memory.pod_groups()[0].groups[0].port_name.as_deref(),
        Some("http")
    );
}

#[test]
fn a_guardrail_does_not_close_every_port_before_there_is_room_to_open_one() {
    let mut story = healthy(&service(&[]));
    story.settings.quotas.rules_per_group = 1;
    story.settings.guardrails.node_ports = "30000-32767".parse().ok();
    assert_data_eq!(
        story.apply(service(&[])),
        str![[r#"
Warning: out of bounds: a rule admits the load balancer to every port of the nodes, though the stack's NodePortRange is 30000-32767. The load balancer keeps serving, and takes no edit that widens this; make room in the nodes' security groups for one rule for each port

"#]]
    );
}

#[test]
fn a_service_that_gains_ipv6_gets_a_target_group_beside_the_one_with_its_name() {
    let external = [
        ("type", "external"),
        ("nlb-target-type", "ip"),
        ("ip-address-type", "dualstack"),
    ];
    let mut story = Story::with_nodes(&[1]);
    story.settings.external.enabled = true;
    story.aws.vpc.subnets[0].has_ipv6 = true;
    let mut web = service(&external);
    story.apply(web.clone());
    web.spec.ip_families = vec!["IPv6".into()];
    assert_data_eq!(
        story.apply(web),
        str![[r#"
create IPv6 target group k8s-shop-web-11b94769bc for pods on TCP:80, checked by TCP:traffic-port every 10 s, timeout 10 s, thresholds 3 and 3
change listener 80: TCP -> (new k8s-shop-web-11b94769bc)
delete target group k8s-shop-web-11b92a7373

"#]]
    );
}

fn external(target_type: &str, more: &[(&str, &str)]) -> Service {
    service(
        &[
            &[("type", "external"), ("nlb-target-type", target_type)],
            more,
        ]
        .concat(),
    )
}

/// Port 80 serves from the nodes, while a group for pods is being tested.
fn testing_pods() -> Story {
    let mut story = Story::with_nodes(&[1, 2]);
    story.settings.external.enabled = true;
    story.apply(external("instance", &[]));
    story.aws.pass_checks();
    story.apply(external("ip", &[]));
    story
}

#[test]
fn a_test_listener_is_no_part_of_a_load_balancer_s_health() {
    let (_, plan, _) = testing_pods().plan(&external("ip", &[]).into(), false);
    let pools = plan.status.inspection.unwrap().pools.unwrap();
    assert_eq!(pools.len(), 1);
}

#[test]
fn a_new_port_does_not_take_over_the_group_that_is_tested_on_its_number() {
    let (mut story, mut web) = (testing_pods(), external("ip", &[]));
    let mut last = web.spec.ports[0].clone();
    (last.name, last.port, last.node_port) = ("last".into(), 65535, 30081);
    web.spec.ports.push(last);
    assert_data_eq!(
        story.apply(web),
        str![[r#"
create target group k8s-shop-web-21cfabef7e for pods on TCP:65535, checked by TCP:traffic-port every 10 s, timeout 10 s, thresholds 3 and 3
allow into sg-own: tcp 65535 0.0.0.0/0
create listener 65534: TCP -> k8s-shop-web-11b92a7373
change listener 65535: TCP -> (new k8s-shop-web-21cfabef7e)
Warning: port 80 stays on the target group k8s-shop-web-7818d54a93 until k8s-shop-web-11b92a7373 has a healthy target

"#]]
    );
}

#[test]
fn a_listener_that_cannot_be_tested_does_not_leave_its_pods_for_no_node() {
    let office = ("extra-security-groups", "sg-office");
    let mut story = Story::with_nodes(&[1]);
    story.settings.external.enabled = true;
    story.aws.add_group("sg-office");
    story.apply(external("ip", &[office]));
    let pod = Target::Ip {
        zone: None,
        address: [10, 0, 0, 9].into(),
        port: 80,
    };
    story.aws.balancers.target_groups[0]
        .health
        .insert(pod, Health::Healthy);
    let edited = external("instance", &[office, ("target-node-labels", "pool=none")]);
    let (_, plan, _) = story.plan(&edited.into(), false);
    assert!(plan.waits_on(&Blocker::TargetGroup));
}

#[test]
fn a_typo_narrows_the_ranges_even_if_no_spec_is_on_record() {
    let mut story = healthy(&service(&[NLB]));
    let edited = only_from(service(&[NLB, TYPO]), "192.0.2.0/24");
    assert_data_eq!(
        story.forget().apply(edited),
        str![[r#"
allow into sg-own: tcp 80 192.0.2.0/24, icmp 3/4 192.0.2.0/24
stop allowing into sg-own: tcp 80 0.0.0.0/0, icmp 3/4 0.0.0.0/0
Info: the load balancer stays as it was, and still follows the nodes
Error: "often" is not valid; use a whole number from 5 to 300

"#]]
    );
}

#[test]
fn a_typo_during_a_replacement_leaves_each_load_balancer_its_own_spec() {
    let mut story = healthy(&only_from(service(&[]), "192.0.2.0/24"));
    story.apply(service(&[NLB, REPLACE]));
    assert_data_eq!(
        story.apply(service(&[NLB, REPLACE, TYPO])),
        str![[r#"
Info: until an edit is accepted, only these may connect: 192.0.2.0/24
Info: otherwise, the load balancer stays as it was, and still follows the nodes
Error: "often" is not valid; use a whole number from 5 to 300

"#]]
    );
}

#[test]
fn a_replacement_does_not_open_an_old_load_balancer_that_has_no_group() {
    let mut story = Story::without_groups(only_from(service(&[NLB]), "192.0.2.0/24"));
    story.settings.nlb_security_groups = false;
    let plan = story.apply(service(&[NLB, ("internal", "true"), REPLACE]));
    let rules = plan.lines().filter(|line| line.starts_with("allow into"));
    assert_data_eq!(
        Vec::from_iter(rules).join("\n"),
        str![[r#"
allow into (new k8s-shop-web-4ef3e1b3cb): tcp 80 0.0.0.0/0, icmp 3/4 0.0.0.0/0
allow into sg-nodes: tcp 30080 (new k8s-shop-web-4ef3e1b3cb)
"#]]
    );
}

#[test]
fn a_replacement_that_would_lose_a_setting_made_by_hand_is_refused() {
    let mut story = healthy(&service(&[NLB]));
    let attributes = &mut story.aws.balancers.target_groups[0].attributes;
    attributes.insert("stickiness.enabled".into(), "true".into());
    assert_data_eq!(
        story.apply(service(&[NLB, ("internal", "true"), REPLACE])),
        str![[r#"
Error: a new load balancer would lack stickiness.enabled=true, which someone set by hand; ask for the same here, or set the old one back

"#]]
    );
}

#[test]
fn at_a_full_quota_the_old_group_keeps_its_way_in_until_the_new_one_has_one() {
    let mut story = healthy(&service(&[]));
    story.aws.add_group("sg-user");
    story.settings.quotas.rules_per_group = 1;
    assert_data_eq!(
        story.apply(service(&[("security-groups", "sg-user")])),
        str![[r#"
Info: the load balancer stays as it was, and still follows the nodes
Error: the node security group sg-nodes would hold 2 rules with the 1 that this load balancer adds, and the quota is 1; use fewer ports or source ranges, or raise the quota and QuotaRulesPerGroup
Warning: no client can connect to port 80, because no rule of sg-user admits it; add one

"#]]
    );
}

#[test]
fn a_classic_load_balancer_leaves_no_target_group_of_a_network_one_that_had_gone() {
    let mut story = healthy(&service(&[NLB]));
    delete_by_hand(&mut story);
    story.apply(service(&[]));
    assert!(story.aws.balancers.target_groups.is_empty());
}

#[test]
fn a_deleted_service_does_not_take_its_namesake_s_security_group_for_its_own() {
    let mut earlier = service(&[NLB]);
    earlier.metadata.uid = "0".into();
    let mut story = healthy(&service(&[NLB]));
    assert_eq!(story.forget().delete(earlier), "");
}

#[test]
fn an_earlier_load_balancer_that_is_left_alone_keeps_its_node_rules() {
    let mut story = healthy(&service(&[]));
    story.apply(service(&[NLB, REPLACE]));
    assert_data_eq!(
        story.forget().apply(service(&[NLB])),
        str![[r#"
Warning: an earlier load balancer is still there and gets no updates: a1 (Classic); delete it once unused

"#]]
    );
}

#[test]
fn a_target_group_that_cannot_be_deleted_yet_is_not_forgotten() {
    let mut web = service(&[NLB]);
    let mut story = healthy(&web);
    story.aws.balancers.network.clear();
    web.spec.ports[0].node_port = 30081;
    let (_, plan, _) = story.plan(&web.into(), false);
    assert!(
        plan.memory
            .settled
            .target_groups
            .is_superset(&story.memory.target_groups)
    );
}

#[test]
fn a_load_balancer_that_the_service_shows_stays_whatever_its_record_says() {
    let mut story = healthy(&service(&[]));
    story.apply(service(&[NLB, REPLACE]));
    story.aws.balancers.network[0].hostname = "shown.example".into();
    let mut undone = service(&[]);
    undone.status =
        from_value(json!({"loadBalancer": {"ingress": [{"hostname": "shown.example"}]}})).unwrap();
    story.apply(undone);
    assert_eq!(story.aws.balancers.network.len(), 1);
}

#[test]
fn rules_under_an_earlier_name_go_when_the_load_balancer_is_made_again() {
    let mut story = healthy(&service(&[NLB]));
    story.settings.external.enabled = true;
    delete_by_hand(&mut story);
    story.apply(service(&[
        ("type", "external"),
        ("nlb-target-type", "instance"),
    ]));
    let rules = &story.aws.vpc.groups[&"sg-nodes".into()].ingress;
    assert_eq!(Vec::from_iter(rules.values()), ["elbow/shared"]);
}

#[test]
fn a_check_keeps_its_rule_in_a_full_group_while_its_port_still_answers() {
    let local = |annotations| {
        let mut web = service(annotations);
        (
            web.spec.external_traffic_policy,
            web.spec.health_check_node_port,
        ) = ("Local".into(), 30099);
        web
    };
    let mut story = Story::without_groups(local(&[("type", "nlb")]));
    story.settings.quotas.rules_per_group = story.aws.vpc.groups[&"sg-nodes".into()].ingress.len();
    let plan = story.apply(local(&[("type", "nlb"), ("proxy-protocol", "*")]));
    assert!(
        plan.contains("the quota is") && !plan.contains("stop allowing"),
        "{plan}"
    );
}

#[test]
fn a_listener_does_not_move_to_a_group_whose_only_healthy_node_has_a_notice() {
    let mut story = Story::with_nodes(&[1]);
    story.settings.external.enabled = true;
    story.apply(external("ip", &[]));
    let pod = Target::Ip {
        address: [10, 0, 0, 9].into(),
        port: 80,
        zone: None,
    };
    let plan_beside_a_pod = |story: &mut Story| {
        story.aws.balancers.target_groups[0]
            .health
            .insert(pod.clone(), Health::Healthy);
        story.plan(&external("instance", &[]).into(), false)
    };
    let (_, plan, actions) = plan_beside_a_pod(&mut story);
    story.memory = plan.memory.settled.resolved(&story.aws.run(&actions));
    story.aws.pass_checks();
    assert!(
        !plan_beside_a_pod(&mut story)
            .1
            .waits_on(&Blocker::TargetGroup)
    );

    story.known.draining.insert("i-1".into());
    assert!(
        plan_beside_a_pod(&mut story)
            .1
            .waits_on(&Blocker::TargetGroup)
    );
}

#[test]
fn a_check_that_has_to_move_follows_a_listener_that_adoption_keeps_plain() {
    let certificate = ("ssl-cert", CERTIFICATE);
    let mut local = service(&[certificate]);
    (
        local.spec.external_traffic_policy,
        local.spec.health_check_node_port,
    ) = ("Local".into(), 30099);
    let mut story = Story::serving(local);
    story.aws.fail_checks("i-1");
    story.aws.fail_checks("i-2");
    let plan = story
        .forget()
        .apply(service(&[certificate, ("backend-protocol", "ssl")]));
    assert!(
        plan.starts_with("set the health check of a1: TCP:30080"),
        "{plan}"
    );
}
