//! The two ways out of a hold: approving just that one, and making a protected Service again.

use elbow_core::event::report::{Kind, Outcome};
use elbow_sim::cluster::Service;
use elbow_sim::{MINUTE, Mishap, Sim};

use crate::{classic, network};

fn key(service: &Service) -> String {
    format!("service/{}", service.uid)
}

fn protecting(services: &[&Service]) -> Sim {
    let mut sim = Sim::with_nodes(
        2,
        &[("PROTECTED_SERVICES", "*"), ("MAX_LOAD_BALANCERS", "2")],
    );
    for service in services {
        sim.apply(service).converge();
    }
    sim
}

/// As from the same manifest: with another UID, and other node ports.
fn again(service: &Service, node_port: u16) -> Service {
    let uid = Service::classic(&format!("again-{node_port}")).uid;
    let mut again = Service {
        uid,
        ..service.clone()
    };
    again.ports[0].2 = node_port;
    again
}

fn hostname(sim: &Sim) -> Option<String> {
    sim.result(Kind::Service, "web").hostname
}

/// Its load balancer is there, and serves.
#[track_caller]
fn assert_serves_at(sim: &mut Sim, expected: &Option<String>) {
    for _ in 0..2 {
        let converged = sim.run_for(10 * MINUTE).sweep().try_converge_beside(None);
        let usage = sim.or_fail(converged);
        assert_eq!(
            (usage.metrics["Orphans"], usage.metrics["HeldRemovals"]),
            (0, 0)
        );
    }
    assert_eq!(&hostname(sim), expected);
}

#[test]
fn an_approval_of_one_service_leaves_the_other_held() {
    let (web, shop) = (classic(), Service::classic("shop").port(80, 30081));
    let mut sim = protecting(&[&web, &shop]);
    sim.delete("web").delete("shop").rest();

    sim.approve_only(&key(&web)).rest();
    sim.sweep().rest();
    assert!(!sim.aws().classic.contains_key(&web.balancer()));
    sim.assert_service("shop", Outcome::Waiting, &["waits for `elbow approve`"]);
}

#[test]
fn a_mass_removal_can_be_approved_part_by_part() {
    let (web, shop) = (classic(), Service::classic("shop").port(80, 30081));
    let mut sim = Sim::with_nodes(6, &[]);
    sim.apply(&web).apply(&shop).converge();
    for number in 2..=6 {
        sim.unheard(|sim| sim.delete_node(number));
    }
    sim.run_for(MINUTE).relist().rest();
    let left = |sim: &Sim| {
        let routes = sim.aws().tables.values().next().unwrap().routes.len();
        (
            sim.members(&web.balancer()).len(),
            sim.members(&shop.balancer()).len(),
            routes,
        )
    };
    let (.., routes) = left(&sim);

    sim.approve_only("snapshot").rest();
    assert_eq!(left(&sim), (6, 6, routes));
    sim.approve_only(&key(&web)).rest();
    assert_eq!(left(&sim), (1, 6, routes));
    sim.approve_only("routes").rest();
    assert!(matches!(left(&sim), (1, 6, fewer) if fewer < routes));
}

#[test]
fn a_protected_service_that_is_made_again_gets_its_load_balancer_back() {
    for first in [classic(), network()] {
        let mut sim = protecting(&[&first]);
        let before = hostname(&sim);
        for node_port in [31001, 31002] {
            sim.delete("web").rest();
            sim.apply(&again(&first, node_port)).rest();
            assert_serves_at(&mut sim, &before);
        }

        // It has one slot, and no approval or later setting lets a predecessor delete it.
        sim.apply(&Service::classic("shop").port(80, 30081))
            .approve()
            .rest();
        sim.redeploy(&[("PROTECTED_SERVICES", "")])
            .resend_all("DELETED");
        assert_serves_at(&mut sim, &before);

        sim.delete("web").delete("shop").converge();
    }
}

#[test]
fn it_does_so_if_the_deletion_is_heard_of_only_later() {
    let mut sim = protecting(&[&classic()]);
    let before = hostname(&sim);
    sim.unheard(|sim| sim.delete("web"))
        .apply(&again(&classic(), 31001))
        .rest();
    sim.relist().rest();
    assert_serves_at(&mut sim, &before);
}

#[test]
fn no_crash_keeps_it_from_doing_so() {
    let mut held = protecting(&[&network()]);
    let before = hostname(&held);
    held.delete("web").rest();
    held.apply(&again(&network(), 31001));

    let calls = held.clone().rest().calls;
    for (index, _) in calls.iter().enumerate().filter(|(_, call)| !call.is_read()) {
        let mut sim = held.clone();
        sim.weather().trap = Some((index, Mishap::CrashAfter));
        sim.rest();
        assert_serves_at(&mut sim, &before);
    }
}

#[test]
fn one_of_another_class_gets_its_own_and_the_old_one_stays_held() {
    let mut sim = protecting(&[&classic()]);
    sim.delete("web").rest();
    let new = again(&network(), 31001);
    sim.apply(&new).rest();

    assert_eq!(sim.members(&new.balancer()).len(), 2);
    assert_eq!(sim.sweep().rest().metrics["HeldRemovals"], 1);
    sim.approve_only(&key(&classic())).converge();
}
