use elbow_core::cloud::rules::{Peer, Rule, Traffic};
use elbow_core::event::report::Outcome::Ready;
use elbow_sim::Sim;
use elbow_sim::aws::{by_hand, cluster_tag};
use elbow_sim::cluster::Service;

use crate::serving_without_groups;
use crate::{classic, network, serving};

#[test]
fn the_rule_for_a_shared_group_goes_with_its_last_user() {
    let mut sim = Sim::with_nodes(2, &[("ELB_SECURITY_GROUP", "sg-user")]);
    sim.apply(&classic())
        .apply(&Service::classic("other").port(80, 30081))
        .converge();
    sim.delete("web").converge();
    assert_eq!(sim.added_rules("sg-nodes"), ["all sg-user"]);
    sim.delete("other").converge();
    assert!(sim.added_rules("sg-nodes").is_empty());
}

#[test]
fn a_load_balancer_that_elbow_does_not_know_counts_as_a_user() {
    let named = classic()
        .with("security-groups", "sg-user")
        .with("healthcheck-port", "10256");
    for (service, shared, kept) in [
        (classic(), "sg-user", "all sg-user"),
        (named, "", "tcp 10256 sg-user"),
    ] {
        let mut sim = Sim::with_nodes(2, &[("ELB_SECURITY_GROUP", shared)]);
        sim.apply(&service).converge();
        sim.provision(|aws| {
            aws.add_classic("by-hand", "sg-user", cluster_tag());
            let by_hand = std::rc::Rc::make_mut(aws.classic.get_mut("by-hand").unwrap());
            by_hand.health_check.target = "TCP:10256".into();
        });
        sim.delete("web").rest();
        assert_eq!(sim.added_rules("sg-nodes"), [kept]);
    }
}

#[test]
fn a_users_group_is_never_edited_or_deleted() {
    let mut sim = serving(&classic().with("extra-security-groups", "sg-user"));
    sim.apply(&classic()).converge();
    sim.apply(&classic().with("extra-security-groups", "sg-user"))
        .delete("web")
        .converge();
    assert!(sim.aws().groups.contains_key(&"sg-user".into()));
}

#[test]
fn naming_a_group_gives_no_right_to_the_rules_that_already_admit_it() {
    for named in ["sg-user", "sg-nodes", "sg-masters"] {
        let (mut sim, rule) = (
            Sim::with_nodes(2, &[]),
            Rule::new(Traffic::All, &Peer::Group(named.into())),
        );
        for group in ["sg-nodes", "sg-masters"] {
            sim.provision(|aws| {
                _ = by_hand(&mut aws.groups, group)
                    .ingress
                    .insert(rule.clone(), String::new())
            });
        }
        let web = classic().with("security-groups", named);
        sim.apply(&web.with("healthcheck-port", "10256")).rest();
        sim.sweep().delete("web").converge();
        assert!(
            sim.aws().groups[&"sg-nodes".into()]
                .ingress
                .contains_key(&rule)
        );
    }
}

#[test]
fn a_rule_that_elbow_added_for_an_instances_group_goes_again() {
    let (mut sim, rule) = (
        Sim::with_nodes(2, &[]),
        Rule::new(Traffic::All, &Peer::Group("sg-masters".into())),
    );
    sim.provision(|aws| {
        _ = by_hand(&mut aws.groups, "sg-masters")
            .ingress
            .insert(rule.clone(), String::new())
    });
    sim.apply(&classic().with("security-groups", "sg-masters"))
        .rest();
    assert_eq!(sim.added_rules("sg-nodes"), ["tcp 30080 sg-masters"]);
    sim.delete("web").converge();
}

#[test]
fn a_rule_that_only_looks_like_an_nlbs_is_left_alone() {
    let mut sim = serving(&network());
    let rule = Rule::new(Traffic::All, &Peer::Group("sg-nodes".into()));
    let description = format!("kubernetes.io/rule/nlb/client={}", network().balancer());
    sim.provision(|aws| {
        _ = by_hand(&mut aws.groups, "sg-nodes")
            .ingress
            .insert(rule.clone(), description.clone())
    });
    sim.join(3).delete("web").converge();
    assert!(
        sim.aws().groups[&"sg-nodes".into()]
            .ingress
            .contains_key(&rule)
    );
}

#[test]
fn a_node_port_that_passes_to_another_service_keeps_its_rule() {
    let (mut sim, heir) = (
        serving_without_groups(&network()),
        Service::network("heir").port(80, 30080),
    );
    sim.apply(&heir).rest();
    assert!(
        sim.delete("web")
            .converge()
            .written()
            .contains(&"ec2:UpdateSecurityGroupRuleDescriptionsIngress")
    );
}

#[test]
fn each_family_of_source_range_gets_its_own_rules() {
    let sim = serving_without_groups(
        &network()
            .with("subnets", "subnet-1a")
            .only_from(&["192.0.2.9/24", "2001:db8::/32"]),
    );
    let expected = [
        "tcp 30080 10.0.26.0/24",
        "tcp 30080 192.0.2.0/24",
        "tcp 30080 2001:db8::/32",
        "icmp 3/4 192.0.2.0/24",
        "icmpv6 2/0 2001:db8::/32",
    ];
    assert_eq!(sim.added_rules("sg-nodes"), expected);
}

#[test]
fn a_dual_stack_nlb_gets_a_group_if_either_family_is_restricted() {
    for (ranges, groups) in [
        (["0.0.0.0/0", "2001:db8::/32"], 1),
        (["192.0.2.0/24", "::/0"], 1),
        (["0.0.0.0/0", "::/0"], 0),
    ] {
        let web = network()
            .with("ip-address-type", "dualstack")
            .only_from(&ranges);
        let sim = serving_without_groups(&web);
        assert_eq!(sim.network(&web).groups.len(), groups, "{ranges:?}");
        sim.assert_service("web", Ready, &[]);
    }
}

#[test]
fn a_check_s_rule_goes_though_another_load_balancer_in_its_group_is_being_deleted() {
    let mut sim = Sim::with_nodes(2, &[("HEALTH_PROBE_MODE", "Shared")]);
    for (name, port) in [("web", 30080), ("other", 30081)] {
        sim.apply(
            &Service::classic(name)
                .port(80, port)
                .with("security-groups", "sg-user"),
        )
        .rest();
    }
    sim.weather().refusals = [("elb:DeleteLoadBalancer", "OperationNotPermitted")].into();
    sim.delete("other").rest();
    sim.weather().refusals.clear();
    sim.delete("web").rest();
    sim.sweep().converge();
}
