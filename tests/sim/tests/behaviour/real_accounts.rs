//! Where a real account, or kops, does what no emulator shows.

use elbow_core::cloud::action::Action;
use elbow_core::cloud::ec2::Route;
use elbow_core::cloud::network::{CLOSE_DEREGISTERED, CLOSE_UNHEALTHY};
use elbow_core::cloud::target::BackendPool;
use elbow_core::event::report::Kind::{self, ApiLoadBalancer};
use elbow_core::event::report::Outcome::{Deleted, Failed, Ready, Refused, Waiting};
use elbow_sim::aws::{by_hand, subnet};
use elbow_sim::cluster::{Api, Service};
use elbow_sim::{MINUTE, SECOND, Sim};

use crate::{classic, network, serving};

#[test]
fn iam_may_take_minutes_to_see_a_new_load_balancer() {
    let mut sim = Sim::with_nodes(2, &[]);
    sim.provision(|aws| aws.tags_unseen_for = 5 * MINUTE)
        .apply(&classic())
        .run_for(4 * MINUTE);
    sim.assert_service("web", Waiting, &["AccessDenied", "IAM can take minutes"]);
    assert_eq!(sim.rest().metrics["Failures"], 0);
    sim.assert_service("web", Ready, &[]);
}

#[test]
fn a_denial_that_lasts_is_a_failure() {
    let mut sim = serving(&classic());
    sim.run_for(10 * MINUTE).weather().refusals =
        [("elb:ConfigureHealthCheck", "AccessDenied")].into();
    sim.apply(&classic().with("healthcheck-interval", "20"))
        .rest();
    sim.assert_service("web", Failed, &["AccessDenied"]);
}

#[test]
fn a_denial_for_what_has_just_gone_is_no_failure() {
    let mut sim = serving(&network());
    sim.provision(|aws| aws.denies_what_is_gone = true)
        .run_for(10 * MINUTE);
    sim.tamper(|aws| {
        aws.network.clear();
        aws.target_groups
            .retain(|_, group| !group.name.starts_with("k8s-default-web"));
    });
    assert_eq!(sim.delete_node(1).rest().metrics["Failures"], 0);
}

#[test]
fn a_target_group_that_an_auto_scaling_group_holds_is_never_deleted() {
    let hold_all = |sim: &mut Sim| {
        let arns: Vec<_> = sim.aws().target_groups.keys().cloned().collect();
        sim.provision(|aws| {
            aws.attached
                .extend(arns.iter().map(|arn| (arn.clone(), "masters".into())))
        });
    };
    let mut sim = serving(&network());
    sim.apply_api(&Api::new("Network")).rest();
    hold_all(&mut sim);
    let before = sim.aws().target_groups.len();

    sim.delete_api()
        .apply(&Service::network("web").port(80, 30081))
        .rest();
    sim.assert_result(
        ApiLoadBalancer,
        "api",
        Deleted,
        &["Auto Scaling group masters holds it"],
    );
    sim.assert_service("web", Ready, &["Auto Scaling group masters holds it"]);
    assert_eq!(sim.aws().target_groups.len(), before + 1);

    let detached = sim.provision(|aws| aws.attached.clear()).sweep().rest();
    assert_eq!(detached.written(), ["elbv2:DeleteTargetGroup"; 2]);
}

#[test]
fn a_target_group_stays_if_auto_scaling_will_not_say_who_holds_it() {
    let mut sim = serving(&network());
    sim.weather().refusals = [("autoscaling:DescribeAutoScalingGroups", "AccessDenied")].into();
    assert!(
        !sim.delete("web")
            .rest()
            .written()
            .contains(&"elbv2:DeleteTargetGroup")
    );
    sim.assert_service("web", Deleted, &["may hold it", "AccessDenied"]);
}

#[test]
fn a_short_interval_gets_a_timeout_that_fits() {
    let short = network().with("healthcheck-interval", "5");
    let mut edited = serving(&network());
    edited.apply(&short).converge();
    for sim in [serving(&short), edited] {
        assert_eq!(sim.target_group(&short, 80).health_check.timeout, Some(4));
    }
}

#[test]
fn a_subnet_joins_once_aws_has_freed_its_zone() {
    let mut sim = serving(&network().with("subnets", "subnet-1a, subnet-1b"));
    sim.provision(|aws| {
        _ = aws
            .subnets
            .insert("subnet-0a".into(), subnet("subnet-0a").into())
    });
    sim.apply(&network().with("subnets", "subnet-0a, subnet-1b"))
        .run_for(MINUTE);
    sim.assert_service("web", Waiting, &["up to 3 minutes"]);
    assert_eq!(sim.converge().metrics["Failures"], 0);
}

#[test]
fn udp_target_groups_have_defaults_of_their_own() {
    let udp = Service::network("web").udp(53, 30053);
    let tuned = udp.clone().with(
        "target-group-attributes",
        &format!("{CLOSE_DEREGISTERED}=false, {CLOSE_UNHEALTHY}=false"),
    );
    let mut sim = serving(&tuned);
    assert_eq!(
        sim.target_group(&udp, 53).attributes[CLOSE_DEREGISTERED],
        "false"
    );
    sim.apply(&udp).converge();
    sim.apply(
        &udp.with(
            "target-group-attributes",
            &format!("{CLOSE_UNHEALTHY}=true"),
        )
        .refused(),
    )
    .rest();
    sim.assert_service("web", Refused, &["not possible with UDP"]);
}

#[test]
fn secondary_addresses_are_never_lowered() {
    let mut sim =
        serving(&network().with("attributes", "secondary_ips.auto_assigned.per_subnet=2"));
    assert!(sim.apply(&network()).rest().writes.is_empty());
    sim.assert_service("web", Ready, &["stays at 2"]);
}

#[test]
fn a_replacement_node_is_served_while_another_zone_is_impaired() {
    let mut sim = Sim::with_nodes(4, &[]);
    sim.apply(&classic()).converge();
    sim.provision(|aws| aws.impaired_zone = Some("us-east-1a".into()))
        .join(5)
        .run_for(60 * SECOND);

    assert_eq!(
        sim.members(&classic().balancer()),
        ["i-1", "i-2", "i-3", "i-4", "i-5"]
    );
    let route =
        sim.aws().tables[&"rtb-private".into()].routes[&"100.96.5.0/24".parse().unwrap()].clone();
    assert_eq!(route, Route::Instance("i-5".into()));
    sim.assert_result(Kind::Route, "node-5", Ready, &[]);

    let usage = sim.provision(|aws| aws.impaired_zone = None).converge();
    let removes = |(_, action): &(_, Action)| action.may_disturb_traffic();
    assert!(!usage.writes.iter().any(removes), "{:?}", usage.written());
}

#[test]
fn a_target_group_is_not_filled_past_its_quota() {
    let mut sim = Sim::with_nodes(3, &[("QUOTA_TARGETS_PER_GROUP", "2")]);
    sim.provision(|aws| aws.limits.group_targets = 2)
        .apply(&network())
        .rest();
    sim.assert_service("web", Ready, &["left out 1 instances"]);
}

#[test]
fn a_listener_that_forwards_by_weight_is_not_adopted() {
    let mut sim = serving(&network());
    let arn = sim.network(&network()).arn;
    sim.tamper(|aws| by_hand(&mut aws.network, arn.as_str()).listeners[0].target_group = None);
    let usage = sim.replace_items([]).relist().rest();
    assert!(usage.writes.is_empty(), "{:?}", usage.written());
    sim.assert_service("web", Refused, &["several target groups by weight"]);
}

#[test]
fn a_new_api_load_balancer_that_kops_would_replace_gets_a_warning() {
    let mut sim = Sim::with_nodes(1, &[("NLB_SECURITY_GROUPS", "false")]);
    sim.apply_api(&Api::new("Network")).rest();
    sim.assert_result(ApiLoadBalancer, "api", Ready, &["kops reconcile cluster"]);
}

#[test]
fn a_control_plane_instance_that_kops_is_draining_stays_out_unless_it_is_the_last() {
    let mut sim = Sim::with_nodes(1, &[]);
    sim.launch_control_plane("i-cp2")
        .apply_api(&Api::new("Network"))
        .converge();
    let arn = sim.aws().network_named(&Api::balancer()).unwrap().listeners[0]
        .target_group
        .clone()
        .unwrap();
    let drain = |sim: &mut Sim, id: &str| {
        sim.tamper(|aws| {
            by_hand(&mut aws.target_groups, arn.as_str())
                .members
                .remove(&id.into());
            aws.draining
                .insert((BackendPool::Group(arn.clone()), id.into()));
        });
        sim.sweep().rest();
        sim.members(&Api::balancer())
    };
    assert_eq!(drain(&mut sim, "i-cp1"), ["i-cp2"]);
    assert_eq!(drain(&mut sim, "i-cp2"), ["i-cp1", "i-cp2"]);
}
