//! The watch finds an outage or a dead relay within minutes, and without a sweep.

use elbow_core::cloud::action::Action;
use elbow_core::cloud::network::Change;
use elbow_core::cloud::observed::Found;
use elbow_core::event::report::Kind;
use elbow_core::model::health::{Flow, HealthSummary};
use elbow_sim::cluster::Service;
use elbow_sim::{MINUTE, SECOND, Sim, Usage};

use crate::{classic, network, serving};

/// Coming to rest takes the other quarter of the minute.
fn next_watch(sim: &mut Sim) -> Usage {
    let usage = sim.run_for(45 * SECOND).watch().rest();
    assert!(usage.writes.is_empty());
    usage
}

fn health(sim: &Sim) -> HealthSummary {
    sim.result(Kind::Service, "web").health.unwrap()
}

fn silence(sim: &mut Sim, instances: &[&str]) {
    sim.provision(|aws| aws.silent = instances.iter().map(|&id| (id.into(), 30080)).collect());
}

#[test]
fn an_outage_is_reported_by_the_second_watch_and_its_end_by_the_next() {
    for service in [classic(), network()] {
        let mut sim = serving(&service);
        silence(&mut sim, &["i-1", "i-2"]);
        assert_eq!(next_watch(&mut sim).metrics["UnhealthyBalancers"], 0);
        assert_eq!(health(&sim).state, Flow::Unknown);

        let usage = next_watch(&mut sim);
        assert_eq!(
            (usage.metrics["UnhealthyBalancers"], usage.network_calls()),
            (1, 1)
        );
        assert!(
            health(&sim)
                .message
                .contains("nothing answers the TCP check"),
            "{:?}",
            health(&sim)
        );

        silence(&mut sim, &["i-1"]);
        assert_eq!(next_watch(&mut sim).metrics["UnhealthyBalancers"], 0);
        assert_eq!(
            (health(&sim).state, health(&sim).healthy),
            (Flow::Healthy, 1)
        );
    }
}

#[test]
fn a_quiet_watch_sends_no_result_and_writes_one_item() {
    let mut sim = serving(&network());
    let usage = next_watch(&mut sim);
    assert_eq!(
        (usage.results, usage.write_units, usage.network_calls()),
        (0, 1, 1)
    );
}

#[test]
fn a_new_service_is_healthy_at_the_first_watch_after_aws_says_so() {
    let mut sim = Sim::with_nodes(2, &[]);
    sim.provision(|aws| aws.warm_up = 100 * SECOND)
        .apply(&network())
        .rest();
    assert_eq!(next_watch(&mut sim).metrics["UnhealthyBalancers"], 0);
    assert_eq!(health(&sim).state, Flow::Unknown);
    next_watch(&mut sim);
    assert_eq!(health(&sim).state, Flow::Healthy);
}

#[test]
fn a_listener_is_watched_at_its_new_target_group_after_an_edit() {
    let mut sim = serving(&network());
    sim.apply(&Service::network("web").port(80, 30081)).rest();
    silence(&mut sim, &["i-1", "i-2"]);
    for _ in 0..3 {
        assert_eq!(next_watch(&mut sim).metrics["UnhealthyBalancers"], 0);
    }
    assert_eq!(health(&sim).state, Flow::Healthy);
}

#[test]
fn a_deleted_load_balancer_is_found_without_a_trail() {
    for service in [classic(), network()] {
        let mut sim = serving(&service);
        let deletion = match service == classic() {
            true => Found::Classic(&sim.classic(&service)).deletion(),
            false => Found::V2(&sim.network(&service)).deletion(),
        };
        sim.unheard(|sim| sim.call_as("admin", &deletion));
        assert_eq!(next_watch(&mut sim).metrics["UnhealthyBalancers"], 1);
        assert!(health(&sim).message.contains("gone"));
    }
}

#[test]
fn the_silence_counts_from_the_last_heartbeat() {
    let mut sim = serving(&classic());
    sim.run_for(60 * MINUTE).heartbeat().rest();
    let silences = [(); 3].map(|()| next_watch(&mut sim).metrics["RelaySilenceSeconds"] / 60);
    assert_eq!(silences, [1, 2, 3]);
}

#[test]
fn a_backlog_of_watches_is_one_watch() {
    let mut sim = serving(&classic());
    next_watch(&mut sim);
    sim.run_for(5 * SECOND)
        .unheard(Sim::watch)
        .run_for(5 * SECOND)
        .watch()
        .rest();
    assert_eq!(sim.resend_all("Watch Requested").rest().network_calls(), 0);
}

#[test]
fn a_watch_that_keeps_failing_counts_as_stuck() {
    let mut sim = serving(&classic());
    sim.weather().refusals = [("elb:DescribeInstanceHealth", "AccessDenied")].into();
    next_watch(&mut sim);
    assert_eq!(sim.sweep().rest().metrics["StuckKeys"], 0);
    next_watch(sim.run_for(15 * MINUTE));
    assert_eq!(sim.sweep().rest().metrics["StuckKeys"], 1);
}

#[test]
fn a_deleted_listener_is_an_outage_until_it_is_back() {
    for service in [network(), network().port(443, 30443)] {
        let mut sim = serving(&service);
        let listener = sim.network(&service).listeners[0].clone();
        let deletion = Change::DeleteListener {
            listener: listener.arn,
            port: listener.port,
        };
        sim.unheard(|sim| sim.call_as("admin", &Action::Network(deletion.clone())));
        for _ in 0..2 {
            assert_eq!(next_watch(&mut sim).metrics["UnhealthyBalancers"], 1);
            assert!(
                health(&sim).message.contains("deleted the listener"),
                "{:?}",
                health(&sim)
            );
        }

        sim.sweep().rest();
        assert_eq!(next_watch(&mut sim).metrics["UnhealthyBalancers"], 0);
        assert_eq!(health(&sim).state, Flow::Healthy);
    }
}
