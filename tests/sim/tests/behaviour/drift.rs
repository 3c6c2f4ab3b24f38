//! A change by hand is repaired when its event comes, and put down to whoever made it.

use elbow_core::cloud::action::Action;
use elbow_core::cloud::observed::Found;
use elbow_core::cloud::rules::{Direction, Peer, Rule, Traffic};
use elbow_core::cloud::target::BackendPool;
use elbow_core::event::report::{Kind, Outcome};
use elbow_core::model::health::Flow;
use elbow_sim::cluster::{Api, Node, Pod, Service};
use elbow_sim::{MINUTE, SECOND, Sim};

use crate::{classic, network, serving};

const AUTHORIZE: &str = "ec2:AuthorizeSecurityGroupIngress";

fn revocation(sim: &Sim, group: &str, is_chosen: impl Fn(&Rule) -> bool) -> Action {
    let mut rules = sim.aws().groups[&group.into()].ingress.clone();
    rules.retain(|rule, _| is_chosen(rule));
    Action::Revoke {
        group: group.into(),
        direction: Direction::Ingress,
        rules,
    }
}

/// Shuts the clients of the Classic load balancer out.
fn closing(sim: &Sim) -> Action {
    let group = sim.classic(&classic()).groups[0].clone();
    revocation(sim, group.as_str(), |rule| rule.traffic == Traffic::Tcp(80))
}

fn deregistration(balancer: &str, instance: &str) -> Action {
    let (pool, instances) = (
        BackendPool::Classic(balancer.into()),
        [instance.into()].into(),
    );
    Action::Deregister { pool, instances }
}

#[track_caller]
fn assert_notices(sim: &mut Sim, expected: &[&[&str]]) {
    let notices = sim.take_drift_notices();
    let has_all =
        |(notice, words): (&String, &&[&str])| words.iter().all(|word| notice.contains(word));
    assert!(
        notices.len() == expected.len() && notices.iter().zip(expected).all(has_all),
        "{notices:#?}"
    );
}

#[test]
fn a_revoked_rule_is_put_back_and_attributed_once() {
    let mut sim = serving(&classic());
    let action = closing(&sim);
    assert_eq!(
        sim.call_as("admin", &action).converge().written(),
        [AUTHORIZE]
    );
    assert_notices(
        &mut sim,
        &[
            &[
                "default/web: arn:aws:sts::1:assumed-role/admin/session called RevokeSecurityGroupIngress",
                "tcp 80 0.0.0.0/0",
            ],
            &[
                "repaired after RevokeSecurityGroupIngress by",
                "admin",
                "allow into",
            ],
        ],
    );

    assert!(sim.resend_all("CloudTrail").rest().network_calls() == 0);
    assert_notices(&mut sim, &[]);
}

#[test]
fn a_read_that_lags_does_not_hide_the_change() {
    for seed in 0..10 {
        let mut sim = serving(&network());
        sim.reseed(seed);
        sim.weather().lag = 3 * SECOND;
        let action = revocation(&sim, "sg-nodes", |rule| rule.traffic == Traffic::Tcp(30080));
        assert_eq!(
            sim.call_as("console", &action).rest().written(),
            [AUTHORIZE]
        );
    }
}

#[test]
fn only_the_load_balancer_that_has_lost_a_node_rule_is_read() {
    let mut sim = serving(&network());
    sim.apply(&Service::network("other").port(80, 30090))
        .converge();
    for role in ["console", "script"] {
        let action = revocation(&sim, "sg-nodes", |rule| rule.traffic == Traffic::Tcp(30090));
        let usage = sim.call_as(role, &action).rest();
        assert_eq!(usage.written(), [AUTHORIZE]);
        assert_notices(
            &mut sim,
            &[&["default/other", role], &["default/other", "repaired"]],
        );
    }
}

#[test]
fn someone_elses_rule_among_the_nodes_concerns_no_service() {
    let mut sim = serving(&network());
    let rules = [(
        Rule::new(Traffic::Tcp(9100), &Peer::anywhere_v4()),
        String::new(),
    )]
    .into();
    let action = Action::Authorize {
        group: "sg-nodes".into(),
        direction: Direction::Ingress,
        rules,
    };
    let usage = sim.call_as("script", &action).rest();
    assert_eq!(
        (usage.writes.len(), usage.write_units, usage.results),
        (0, 0, 0)
    );
}

#[test]
fn a_shared_rule_for_pods_is_put_back() {
    let mut sim = Sim::with_nodes(2, &[("EXTERNAL_SERVICES", "true")]);
    sim.apply(&Service::external("web", "ip").port(80, 8080))
        .run_pods("web", &[Pod::new(1, 1)])
        .rest();
    let action = revocation(&sim, "sg-nodes", |rule| rule.traffic == Traffic::Tcp(8080));
    assert_eq!(
        sim.call_as("console", &action).rest().written(),
        [AUTHORIZE]
    );
    assert_notices(&mut sim, &[&["default/web", "console"], &["repaired"]]);
}

#[test]
fn a_deleted_route_is_put_back_and_its_node_is_told() {
    let mut sim = Sim::with_nodes(2, &[]);
    let table = sim.aws().tables.keys().next().unwrap().clone();
    let destination = Node::new(2).pod_cidrs[0].parse().unwrap();
    let usage = sim
        .call_as("admin", &Action::DeleteRoute { table, destination })
        .converge();
    assert_eq!(usage.written(), ["ec2:CreateRoute"]);
    assert_notices(
        &mut sim,
        &[
            &["node-2", "admin", "DeleteRoute"],
            &["node-2", "create route"],
        ],
    );
}

#[test]
fn elbows_own_calls_cost_nothing_more_than_their_delivery() {
    let cost = |has_trail: bool| {
        let mut sim = serving(&classic());
        if has_trail {
            sim.start_trail();
        }
        let usage = sim.apply(&classic().port(443, 30443)).rest();
        assert_notices(&mut sim, &[]);
        (usage.write_units, usage.network_calls(), usage.deliveries)
    };
    let (without, with) = (cost(false), cost(true));
    assert!(
        (with.0, with.1) == (without.0, without.1) && with.2 > without.2,
        "{with:?} {without:?}"
    );
}

#[test]
fn elbow_backs_off_from_a_rival_and_leaves_it_to_the_sweep() {
    let mut sim = serving(&classic());
    let action = closing(&sim);
    for _ in 0..3 {
        assert_eq!(
            sim.call_as("old-controller", &action).rest().written(),
            [AUTHORIZE]
        );
    }
    sim.take_drift_notices();

    let usage = sim.call_as("old-controller", &action).rest();
    assert!(usage.writes.is_empty() && usage.metrics["Contested"] == 1);
    assert_notices(
        &mut sim,
        &[&["called"], &["role/old-controller keeps undoing"]],
    );
    assert_eq!(sim.sweep().rest().written(), [AUTHORIZE]);

    // It is not told again, the alarm stays on, and others' changes are still repaired.
    assert!(
        sim.call_as("old-controller", &action)
            .rest()
            .writes
            .is_empty()
    );
    assert_notices(&mut sim, &[]);
    assert_eq!(sim.watch().rest().metrics["Contested"], 1);
    let other = deregistration(&classic().balancer(), "i-1");
    assert_eq!(sim.call_as("admin", &other).rest().writes.len(), 2);

    sim.sync(&[&format!("service/{}", classic().uid)]).rest();
    assert!(!sim.watch().rest().metrics.contains_key("Contested"));
    assert_eq!(
        sim.call_as("old-controller", &action).rest().written(),
        [AUTHORIZE]
    );
}

#[test]
fn a_deleted_load_balancer_is_reported_at_once_and_made_again_only_by_the_sweep() {
    for service in [classic(), network()] {
        let mut sim = serving(&service);
        let deletion = match service == classic() {
            true => Found::Classic(&sim.classic(&service)).deletion(),
            false => Found::V2(&sim.network(&service)).deletion(),
        };
        let usage = sim.call_as("kops", &deletion).rest();
        assert!(usage.writes.is_empty() && usage.metrics["UnhealthyBalancers"] == 1);
        sim.assert_service("web", Outcome::Waiting, &["missing from AWS"]);
        assert_eq!(
            sim.result(Kind::Service, "web").health.unwrap().state,
            Flow::Unhealthy
        );
        assert_notices(&mut sim, &[&["kops", "DeleteLoadBalancer"]]);

        // `kops delete cluster` goes on to the rules.
        let rules = revocation(&sim, "sg-nodes", |rule| {
            rule.source_group()
                .is_some_and(|group| group.as_str().contains("k8s"))
        });
        let usage = sim.call_as("kops", &rules).run_for(MINUTE).watch().rest();
        assert!(usage.writes.is_empty() && usage.metrics["UnhealthyBalancers"] == 1);

        // It ends the control plane too, so the relay starts afresh.
        assert!(sim.relist().rest().writes.is_empty());
        assert!(sim.digest().rest().writes.is_empty());

        sim.sweep().converge();
        sim.assert_service("web", Outcome::Ready, &[]);
        assert_eq!(sim.watch().rest().metrics["UnhealthyBalancers"], 0);
    }
}

#[test]
fn an_instance_that_is_being_taken_out_of_service_is_not_put_back_at_once() {
    let mut sim = serving(&classic());
    sim.apply_api(&Api::new("Classic")).converge();
    let api = sim
        .aws()
        .classic
        .keys()
        .find(|name| name.starts_with("api-"))
        .unwrap()
        .clone();

    sim.call_as("kops", &deregistration(&api, "i-cp1"));
    sim.call_as(
        "autoscaling.amazonaws.com",
        &deregistration(&classic().balancer(), "i-1"),
    );
    assert!(sim.rest().writes.is_empty());
    assert_notices(&mut sim, &[]);
}

#[test]
fn an_event_that_comes_after_the_sweep_still_names_the_caller() {
    let mut sim = serving(&network());
    let action = revocation(&sim, "sg-nodes", |rule| rule.traffic == Traffic::Tcp(30080));
    sim.unheard(|sim| sim.call_as("admin", &action))
        .run_for(MINUTE)
        .sweep()
        .converge();
    assert_notices(&mut sim, &[]);

    assert!(sim.resend_all("CloudTrail").rest().writes.is_empty());
    assert_notices(&mut sim, &[&["admin", "tcp 30080"]]);
}

#[test]
fn while_elbow_observes_the_changes_are_anothers_business() {
    let mut sim = serving(&classic());
    let action = closing(&sim);
    let usage = sim
        .redeploy(&[("MODE", "observe")])
        .call_as("old-controller", &action)
        .rest();
    assert_eq!(
        (usage.network_calls(), usage.write_units, usage.results),
        (0, 0, 0)
    );
}
