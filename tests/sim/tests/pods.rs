//! The AWS Load Balancer Controller's Services: pods as targets, under crashes and reordering.

#![allow(
    clippy::indexing_slicing,
    clippy::unwrap_used,
    reason = "in a test, a panic is a failure"
)]

use elbow_core::base::settings::Mode;
use elbow_core::cloud::action::Action;
use elbow_core::cloud::ec2::InstanceState;
use elbow_core::cloud::network::Change;
use elbow_core::cloud::target::Health;
use elbow_core::event::PODS_CHANGED;
use elbow_core::event::report::{Kind, Outcome};
use elbow_core::model::node_ingress::{FOLDED, INHERITED};
use elbow_sim::aws::{WARM_UP, by_hand};
use elbow_sim::cluster::{Pod, Service};
use elbow_sim::{MINUTE, Mishap, SECOND, Sim, workloads};

const ON: (&str, &str) = ("EXTERNAL_SERVICES", "true");

fn web() -> Service {
    Service::external("web", "ip").port(80, 8080)
}

fn pods(numbers: std::ops::Range<u16>) -> Vec<Pod> {
    numbers
        .map(|number| Pod::new(number, 1 + usize::from(number % 2)))
        .collect()
}

fn serving(settings: &[(&str, &str)], pods: &[Pod]) -> Sim {
    let mut sim = Sim::with_nodes(2, &[&[ON], settings].concat());
    sim.apply(&web()).run_pods("web", pods).rest();
    sim.run_for(WARM_UP);
    sim
}

/// Exactly these are targets, and all are healthy.
#[track_caller]
fn assert_targets(sim: &mut Sim, pods: &[Pod]) {
    let mut wanted: Vec<_> = pods
        .iter()
        .map(|pod| (pod.target(), Health::Healthy))
        .collect();
    wanted.sort_by_key(|(target, _)| *target);
    let found = sim.run_for(WARM_UP).pod_health("web");
    sim.or_fail((found == wanted).then_some(()).ok_or(format!(
        "the targets are {found:?}, and should be {wanted:?}"
    )));
}

/// As if the AWS Load Balancer Controller had made it all.
fn as_left_by_the_other_controller(sim: &mut Sim) -> &mut Sim {
    sim.replace_items([]).tamper(|aws| {
        let descriptions = by_hand(&mut aws.groups, "sg-nodes").ingress.values_mut();
        descriptions
            .filter(|text| *text == FOLDED)
            .for_each(|text| *text = INHERITED.into());
    })
}

#[test]
fn nothing_happens_unless_the_stack_opts_in() {
    let mut sim = Sim::with_nodes(2, &[]);
    assert_eq!(
        sim.apply(&web())
            .run_pods("web", &pods(1..3))
            .rest()
            .network_calls(),
        0
    );
    sim.assert_service("web", Outcome::Ignored, &["another controller"]);
}

#[test]
fn an_instance_that_starts_again_after_its_notice_gets_its_pods_back() {
    let all = pods(0..2);
    let mut sim = serving(&[], &all);
    sim.spot_notice("i-1").rest();
    sim.set_state("i-1", InstanceState::Halted).rest();
    sim.run_for(MINUTE)
        .set_state("i-1", InstanceState::Running)
        .rest();
    assert_targets(&mut sim, &all);
}

#[test]
fn a_pod_that_was_left_out_is_looked_at_again_when_its_set_comes_again() {
    let mut sim = serving(&[("NODE_PORT_RANGE", "30000-32767")], &pods(0..1));
    let all = [Pod::new(0, 1), Pod::on_host_network(2, 8080)];
    sim.run_pods("web", &all).rest();
    assert_eq!(sim.pod_health("web").len(), 1);
    sim.redeploy(&[("NODE_PORT_RANGE", "1024-32767")]);
    sim.resend_all(PODS_CHANGED.1).rest();
    assert_eq!(sim.pod_health("web").len(), 2);
}

#[test]
fn a_pod_that_ec2_is_slow_to_show_is_registered_though_another_set_comes_first() {
    let all = pods(0..4);
    let mut sim = serving(&[], &all[..2]);
    sim.claim_pods("web", &all[..3]).run_for(SECOND);
    sim.start_pod(&all[3])
        .claim_pods("web", &all)
        .run_for(3 * SECOND / 2);
    assert_eq!(sim.pod_health("web").len(), 3);
    sim.start_pod(&all[2]).rest();
    assert_targets(&mut sim, &all);
}

#[test]
fn pods_are_served_wherever_the_cluster_gives_them_addresses() {
    let branch = Pod {
        address: [10, 0, 50, 1].into(),
        ..Pod::new(0, 1)
    };
    let all = [
        Pod::new(1, 1),
        Pod::routed(7, 2),
        Pod::on_host_network(2, 9090),
        branch.clone(),
    ];
    let mut sim = serving(&[], &[]);
    sim.tamper(|aws| {
        _ = aws
            .pods
            .branches
            .insert(branch.address, ("i-1".into(), "sg-spare-nodes".into()))
    });
    sim.run_pods("web", &all).rest();
    assert_targets(&mut sim, &all);
    assert_eq!(sim.sweep().rest().written(), [""; 0]);
}

#[test]
fn a_change_of_pods_reads_no_load_balancer_and_registers_first() {
    let mut sim = serving(&[], &pods(1..3));
    let usage = sim.run_pods("web", &pods(3..5)).rest();
    let calls: Vec<_> = usage
        .calls
        .iter()
        .filter(|call| call.name.starts_with("elb"))
        .map(|call| call.name)
        .collect();
    assert_eq!(
        calls,
        [
            "elbv2:DescribeTargetHealth",
            "elbv2:RegisterTargets",
            "elbv2:DeregisterTargets"
        ]
    );
}

#[test]
fn an_address_that_is_not_the_clusters_is_left_out() {
    let mut sim = serving(&[], &pods(1..2));
    sim.tamper(|aws| {
        _ = aws
            .pods
            .delegated
            .insert("i-vpn".into(), vec!["10.0.60.0/28".parse().unwrap()])
    });
    let [database, stranger] = [[10, 0, 70, 1], [10, 0, 60, 1]].map(|address| Pod {
        address: address.into(),
        ..Pod::new(0, 1)
    });
    sim.claim_pods("web", &[Pod::new(1, 2), database, stranger])
        .rest();
    assert_targets(&mut sim, &pods(1..2));
    sim.assert_result(
        Kind::Pods,
        "web",
        Outcome::Ready,
        &["10.0.60.1:8080, 10.0.70.1:8080", "PodCidrs"],
    );
}

#[test]
fn guardrails_hold_a_node_s_own_address_to_the_node_ports() {
    let allowed = [Pod::new(1, 1), Pod::on_host_network(2, 30500)];
    let mut sim = serving(
        &[("NODE_PORT_RANGE", "30000-32767")],
        &[&allowed[..], &[Pod::on_host_network(1, 22)]].concat(),
    );
    assert_targets(&mut sim, &allowed);
    sim.assert_result(
        Kind::Pods,
        "web",
        Outcome::Ready,
        &["10.0.200.1:22", "NodePortRange"],
    );
    assert_eq!(sim.added_rules("sg-nodes").len(), 2);
}

#[test]
fn a_pod_s_port_cannot_open_the_nodes_past_the_guardrail() {
    let open = web()
        .with("disable-nlb-sg", "true")
        .with("scheme", "internet-facing")
        .with("target-group-attributes", "preserve_client_ip.enabled=true");
    let mut sim = Sim::with_nodes(2, &[ON]);
    sim.apply(&open).run_pods("web", &pods(1..2)).rest();
    sim.redeploy(&[("NODE_PORT_RANGE", "30000-32767")]);
    sim.run_pods(
        "web",
        &[
            Pod::new(1, 2),
            Pod {
                port: 10250,
                ..Pod::new(2, 1)
            },
        ],
    )
    .rest();
    assert_eq!(sim.added_rules("sg-nodes"), ["tcp 8080 0.0.0.0/0"]);
    sim.assert_result(
        Kind::Pods,
        "web",
        Outcome::Ready,
        &["tcp 10250", "NodePortRange"],
    );
}

#[test]
fn a_protected_service_keeps_its_last_pods_until_that_is_approved() {
    let mut sim = serving(&[("PROTECTED_SERVICES", "default/web")], &pods(1..3));
    sim.claim_pods("web", &[]).rest();
    assert_targets(&mut sim, &pods(1..3));
    sim.assert_result(Kind::Pods, "web", Outcome::Waiting, &["elbow approve"]);
    sim.approve().rest();
    assert_targets(&mut sim, &[]);
}

#[test]
fn a_spot_notice_drains_a_node_s_pods_without_the_cluster() {
    let mut sim = serving(&[], &pods(1..3));
    sim.spot_notice("i-2").rest();
    assert_targets(&mut sim, &pods(2..3));
}

#[test]
fn terminating_pods_stay_until_another_is_healthy() {
    let mut sim = serving(&[], &pods(1..2));
    let (old, new) = (
        Pod {
            terminating: true,
            ..Pod::new(1, 2)
        },
        Pod::new(2, 1),
    );
    sim.run_pods("web", &[old.clone(), new.clone()]).rest();
    assert_targets(&mut sim, &[old, new.clone()]);
    sim.sweep().rest();
    assert_targets(&mut sim, &[new]);
}

#[test]
fn a_set_that_is_old_or_from_before_the_last_listing_empties_nothing() {
    let mut sim = serving(&[], &[]);
    sim.run_pods("web", &pods(1..3)).rest();
    sim.resend_all("Pod Targets Changed").rest();
    assert_targets(&mut sim, &pods(1..3));

    sim.set_mode(Mode::Observe).claim_pods("web", &[]).rest();
    sim.cluster.pods.clear();
    sim.relist().rest();
    sim.set_mode(Mode::Enforce).sweep().rest();
    assert_targets(&mut sim, &pods(1..3));
}

#[test]
fn two_hundred_load_balancers_share_one_node_rule() {
    for setting in [ON, ("SHARED_BACKEND_GROUP", "all")] {
        let mut sim = Sim::with_nodes(2, &[setting]);
        sim.unchecked();
        sim.provision(|aws| aws.limits.network_balancers = 200);
        for number in 0..200 {
            let name = format!("web-{number}");
            let service = if setting == ON {
                Service::external(&name, "instance")
            } else {
                Service::network(&name)
            };
            sim.apply(&service.port(80, 30000 + number));
        }
        sim.rest();
        let rules = sim.added_rules("sg-nodes");
        assert!(
            matches!(&rules[..], [rule] if rule.starts_with("tcp 30000-30199 sg-k8s-traffic")),
            "{rules:?}"
        );
        let aws = sim.aws();
        assert_eq!(
            aws.network
                .values()
                .filter(|found| aws.paths(&found.name).len() == 6)
                .count(),
            200
        );
    }
}

#[test]
fn the_shared_rule_stays_wide_while_a_lost_table_fills_again() {
    let mut sim = serving(&[], &pods(1..3));
    let other = Service::external("other", "instance").port(80, 30080);
    sim.apply(&other).rest();
    assert_eq!(
        sim.replace_items([]).apply(&other).rest().written(),
        [""; 0]
    );
    assert_eq!(sim.relist().sweep().rest().written(), [""; 0]);
    assert_targets(&mut sim, &pods(1..3));
}

#[test]
fn adoption_writes_nothing_whatever_the_load_balancer_is_called() {
    let mut sim = Sim::with_nodes(2, &[ON]);
    sim.apply(
        &web()
            .with("name", "shop-front")
            .with("scheme", "internet-facing"),
    )
    .run_pods("web", &pods(1..4))
    .rest();
    let hostname = sim.result(Kind::Service, "web").hostname;
    as_left_by_the_other_controller(&mut sim).unheard(|sim| sim.apply(&web()));

    sim.set_mode(Mode::Observe).relist().rest();
    sim.sweep().rest();
    assert_eq!(sim.result(Kind::Service, "web").actions, [""; 0]);
    assert_eq!(
        sim.set_mode(Mode::Enforce)
            .relist()
            .sweep()
            .rest()
            .written(),
        [""; 0]
    );
    sim.assert_service("web", Outcome::Ready, &[]);
    assert_eq!(sim.result(Kind::Service, "web").hostname, hostname);
    assert_targets(&mut sim, &pods(1..4));
}

#[test]
fn deletion_leaves_only_the_shared_group() {
    for (setting, inherited) in [("external", false), ("none", false), ("none", true)] {
        let before = Sim::with_nodes(2, &[]).aws().shape();
        let mut sim = serving(&[("SHARED_BACKEND_GROUP", setting)], &pods(1..3));
        if inherited {
            as_left_by_the_other_controller(&mut sim).relist().rest();
        }
        sim.delete("web").rest();
        sim.assert_service("web", Outcome::Deleted, &[]);
        let mut left = &sim.aws().shape() - &before;
        left.retain(|line| {
            !line.starts_with("sg-k8s-traffic") && !line.starts_with("out of sg-k8s-traffic")
        });
        assert_eq!(left, [].into(), "{setting}");
    }
}

#[test]
fn a_deleted_service_leaves_its_namesake_s_load_balancer_alone() {
    let mut sim = serving(&[], &pods(1..3));
    sim.delete("web").rest();
    sim.apply(&Service {
        uid: "reborn".into(),
        ..web()
    })
    .run_pods("web", &pods(1..3))
    .rest();
    assert_eq!(sim.sweep().rest().written(), [""; 0]);
    assert_targets(&mut sim, &pods(1..3));
}

#[test]
fn a_restored_cluster_takes_over_its_load_balancer() {
    let mut sim = serving(&[], &pods(1..3));
    let rebuilt = sim
        .rebuild(|old| Service {
            uid: "reborn".into(),
            ..old.clone()
        })
        .rest();
    let approved = sim.approve().rest();
    assert_eq!(
        [
            rebuilt.written(),
            approved.written(),
            sim.sweep().rest().written()
        ]
        .concat(),
        [""; 0]
    );
    assert_targets(&mut sim, &pods(1..3));
}

#[test]
fn a_listener_moves_from_nodes_to_pods_only_once_they_are_healthy() {
    let mut sim = Sim::with_nodes(2, &[ON]);
    sim.apply(&Service::external("web", "instance").port(80, 30080))
        .rest();
    let on_pods = Service {
        target_port: Some(8080),
        ..web().port(80, 30080)
    };
    sim.apply(&on_pods).rest();
    sim.assert_service("web", Outcome::Waiting, &["stays on the target group"]);
    let name = sim.aws().network.values().next().unwrap().name.clone();
    assert_eq!(sim.aws().paths(&name).len(), 3 * 2);

    sim.run_pods("web", &pods(1..3)).rest();
    sim.run_for(WARM_UP).sweep().rest();
    sim.assert_service("web", Outcome::Ready, &[]);
    assert_targets(&mut sim, &pods(1..3));
}

#[test]
fn a_change_of_type_makes_no_second_load_balancer_by_itself() {
    let mut sim = Sim::with_nodes(2, &[ON]);
    sim.apply(&Service::network("web").port(80, 30080)).rest();
    assert_eq!(
        sim.apply(&Service::external("web", "instance").port(80, 30080))
            .rest()
            .written(),
        [""; 0]
    );
    sim.assert_service("web", Outcome::Refused, &["cannot rename"]);
}

#[test]
fn every_crash_ends_with_the_right_targets() {
    let before = Sim::with_nodes(2, &[ON]);
    let play = |trap| {
        let mut sim = before.clone();
        (sim.weather().trap, sim.weather().lag) = (trap, SECOND);
        sim.apply(&web())
            .run_pods("web", &pods(1..3))
            .run_for(10 * SECOND);
        let calls = sim.run_pods("web", &pods(2..5)).rest().calls.len();
        assert_targets(&mut sim, &pods(2..5));
        calls
    };
    for call in 0..play(None) {
        for mishap in [Mishap::CrashBefore, Mishap::CrashAfter, Mishap::LostReply] {
            play(Some((call, mishap)));
        }
    }
}

#[test]
fn a_gated_rollout_never_leaves_the_listener_without_a_healthy_target() {
    let before = serving(&[], &pods(1..4));
    for seed in 0..60 {
        let mut sim = before.clone();
        sim.reseed(seed);
        {
            let mut weather = sim.weather();
            weather.mishaps = [
                Mishap::CrashBefore,
                Mishap::CrashAfter,
                Mishap::LostReply,
                Mishap::Throttle,
            ]
            .map(|mishap| (mishap, 0.002))
            .into();
            (weather.lag, weather.duplicated, weather.delayed) = (2 * SECOND, 0.2, 0.3);
        }
        for (generation, wave) in [(1, 1), (2, 3)] {
            let new: Vec<_> = pods(10 * generation..10 * generation + 3)
                .into_iter()
                .map(|pod| Pod {
                    port: 8080 + generation,
                    ..pod
                })
                .collect();
            let rolled = sim.roll_out("web", &new, wave, true);
            sim.or_fail(rolled.map_err(|problem| format!("seed {seed}: {problem}")));
        }
        sim.weather().mishaps.clear();
        sim.run_for(5 * MINUTE).rest();
        let last = sim.cluster.pods["web"].clone();
        assert_targets(&mut sim, &last);
    }
}

#[test]
fn the_same_rollout_without_gates_does() {
    let problem = serving(&[], &pods(1..4))
        .roll_out("web", &pods(10..13), 3, false)
        .unwrap_err();
    assert!(problem.contains("no healthy target"), "{problem}");
}

#[test]
fn replacing_100_pods_in_waves_of_25_takes_few_writes() {
    let writes = workloads::rollout_of_100();
    assert!((8..=20).contains(&writes), "{writes}");
}

#[test]
fn a_new_check_port_is_admitted_before_it_is_used() {
    let mut sim = serving(&[], &pods(1..3));
    let written = sim
        .apply(&web().with("healthcheck-port", "9090"))
        .rest()
        .written();
    let place = |call| written.iter().position(|made| *made == call).unwrap();
    assert!(place("ec2:AuthorizeSecurityGroupIngress") < place("elbv2:ModifyTargetGroup"));
}

#[test]
fn ports_that_pods_have_given_up_are_not_remembered() {
    let mut sim = serving(&[], &[]);
    let mut size_after = |ports: std::ops::Range<u16>| {
        for port in ports {
            sim.run_pods(
                "web",
                &[Pod {
                    port,
                    ..Pod::new(1, 1)
                }],
            )
            .rest();
            sim.run_for(10 * MINUTE).sweep().rest();
        }
        sim.item("pods", &web().uid)
            .unwrap()
            .body
            .matches("tcp")
            .count()
    };
    assert_eq!(size_after(9001..9003), size_after(9003..9009));
}

#[test]
fn a_stack_that_no_longer_serves_external_services_makes_no_classic_one_in_its_place() {
    let mut sim = serving(&[], &pods(1..3));
    sim.redeploy(&[("EXTERNAL_SERVICES", "false")]);
    sim.tamper(|aws| {
        let arn = aws.network.keys().next().unwrap().clone();
        aws.write(&Action::Network(Change::Delete(arn))).unwrap();
    });
    assert_eq!(
        sim.sweep().rest().written(),
        ["ec2:RevokeSecurityGroupIngress"]
    );
}

#[test]
fn pods_whose_rule_does_not_fit_hold_up_no_edit_that_does_without_them() {
    let on_nodes = Service::external("web", "instance").port(80, 30080);
    let on_pods = Service {
        target_port: Some(8080),
        ..web().port(80, 30080)
    };
    let mut sim = Sim::with_nodes(2, &[ON]);
    sim.apply(&on_nodes).rest();
    let (before, rules) = (
        sim.aws().shape(),
        sim.aws().groups[&"sg-nodes".into()].ingress.len(),
    );
    sim.redeploy(&[("QUOTA_RULES_PER_GROUP", &rules.to_string())]);
    sim.apply(&on_pods).run_pods("web", &pods(1..3)).rest();
    sim.assert_service("web", Outcome::Waiting, &["stays on the target group"]);
    sim.apply(&on_nodes).rest();
    sim.assert_service("web", Outcome::Ready, &[]);
    assert_eq!(sim.aws().shape(), before);
}
