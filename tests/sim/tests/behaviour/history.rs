//! The history says what was done, for whom, why and at whose word.

use elbow_sim::Sim;

use crate::{classic, serving};

#[track_caller]
fn assert_has(sim: &Sim, start: &str, count: usize) {
    let history = sim.history();
    assert_eq!(
        history
            .iter()
            .filter(|line| line.starts_with(start))
            .count(),
        count,
        "{history:#?}"
    );
}

#[test]
fn a_write_is_put_down_to_its_service_and_its_cause() {
    let mut sim = serving(&classic());
    assert_has(
        &sim,
        "Write default/web (Service Changed, the cluster): create internet-facing Classic",
        1,
    );
    assert_has(
        &sim,
        "Write default/web (Service Changed, the cluster): allow into sg-nodes",
        1,
    );

    sim.spot_notice("i-1").rest();
    assert_has(
        &sim,
        "Write default/web (EC2 Spot Instance Interruption Warning, AWS): deregister",
        1,
    );
}

#[test]
fn a_refusal_is_there_once_however_often_it_is_repeated() {
    let mut sim = serving(&classic());
    sim.apply(&classic().with("healthcheck-interval", "soon").refused())
        .rest();
    sim.sweep().relist().rest();
    assert_has(
        &sim,
        "Refusal default/web (Service Changed, the cluster): ",
        1,
    );
    assert_has(&sim, "Refusal", 1);
}

#[test]
fn an_approval_is_there_once_with_what_it_released() {
    let mut sim = Sim::with_nodes(2, &[("PROTECTED_SERVICES", "*")]);
    sim.apply(&classic()).rest();
    sim.delete("web").rest();
    sim.approve().rest();
    sim.resend_all("Removal Approved").rest();
    assert_has(
        &sim,
        "Approval default/web (Removal Approved, operator): deleting the load balancer a",
        1,
    );
}
