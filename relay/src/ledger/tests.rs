use elbow_core::event::Version;
use elbow_core::input::service::FINALIZER;
use serde_json::{from_value, json};

use super::*;

const POLICY: Policy<'static> = Policy {
    enforcing: true,
    remit: Remit {
        class: None,
        external: false,
    },
    resend_after: Duration::from_secs(30),
};

fn service(version: u64, kind: &str, finalizers: &[&str], hostname: Option<&str>) -> Live {
    let service = json!({
        "metadata": {"name": "web", "namespace": "shop", "uid": "u1", "resourceVersion": version.to_string(), "finalizers": finalizers},
        "spec": {"type": kind},
        "status": {"loadBalancer": {"ingress": hostname.map(|hostname| [json!({"hostname": hostname})])}},
    });
    Live::Service {
        service: from_value(service).unwrap(),
        finalizers: finalizers.iter().map(|&name| name.into()).collect(),
        health: None,
    }
}

fn node(version: u64) -> Live {
    let node =
        json!({"metadata": {"name": "n", "uid": "u1", "resourceVersion": version.to_string()}});
    Live::Node {
        node: from_value(node).unwrap(),
        unavailable: None,
    }
}

fn result(resource_version: u64, time: Millis, outcome: Outcome, hostname: Option<&str>) -> Report {
    let report = Report::new(
        Kind::Service,
        &"u1".into(),
        "shop/web",
        Version {
            epoch: 7,
            resource_version,
        },
        time,
        outcome,
    );
    Report {
        hostname: hostname.map(Into::into),
        ..report
    }
}

/// The effects since the last call, without Events.
fn steps(ledger: &mut Ledger<'_>) -> Vec<String> {
    let step = |effect| match effect {
        Effect::Publish(_, event) => Some(event.topic.1.to_owned()),
        Effect::Write(_, write) => Some(format!("{write:?}")),
        Effect::Tell(..) => None,
    };
    ledger.effects.drain(..).filter_map(step).collect()
}

#[test]
fn the_finalizer_goes_on_first_and_the_status_write_publishes_nothing() {
    let (mut memory, now) = (Memory::default(), Instant::now());
    let mut ledger = Ledger::new(POLICY, &mut memory, 7);
    ledger.saw(service(1, "LoadBalancer", &["other"], None), false, now);
    assert_eq!(
        steps(&mut ledger),
        [format!(r#"Finalizers(["other", "{FINALIZER}"])"#)]
    );
    ledger.written(
        &"u1".into(),
        Written::Done(service(2, "LoadBalancer", &["other", FINALIZER], None)),
        now,
    );
    assert_eq!(steps(&mut ledger), ["Service Changed"]);
    ledger.answered(result(2, 1, Outcome::Ready, Some("lb")), now);
    assert_eq!(steps(&mut ledger), [r#"Hostname(Some("lb"))"#]);
    ledger.written(
        &"u1".into(),
        Written::Done(service(
            3,
            "LoadBalancer",
            &["other", FINALIZER],
            Some("lb"),
        )),
        now,
    );
    assert_eq!((steps(&mut ledger).len(), ledger.unanswered()), (0, 0));
}

#[test]
fn a_late_result_undoes_nothing() {
    let (mut memory, now) = (Memory::default(), Instant::now());
    let mut ledger = Ledger::new(POLICY, &mut memory, 7);
    ledger.saw(service(1, "ClusterIP", &[FINALIZER], None), false, now);
    ledger.saw(
        service(2, "LoadBalancer", &[FINALIZER], Some("new")),
        false,
        now,
    );
    assert_eq!(steps(&mut ledger), ["Service Changed"; 2]);
    ledger.answered(result(1, 9, Outcome::Deleted, None), now);
    ledger.answered(result(2, 5, Outcome::Ready, Some("new")), now);
    ledger.answered(result(2, 4, Outcome::Ready, Some("old")), now);
    ledger.answered(
        Report {
            epoch: 6,
            ..result(2, 6, Outcome::Ready, Some("old"))
        },
        now,
    );
    assert_eq!(steps(&mut ledger), [""; 0]);
}

#[test]
fn a_heartbeat_publishes_nothing_and_silence_is_met_with_a_resend() {
    let (mut memory, now) = (Memory::default(), Instant::now());
    let mut ledger = Ledger::new(POLICY, &mut memory, 7);
    ledger.saw(node(1), false, now);
    ledger.saw(node(2), false, now);
    assert_eq!(steps(&mut ledger), ["Node Changed", "Route Needed"]);
    ledger.answered(
        Report {
            kind: Kind::Node,
            ..result(1, 1, Outcome::Ready, None)
        },
        now,
    );
    assert_eq!(ledger.tick(now + POLICY.resend_after / 2), [""; 0]);
    assert_eq!(ledger.tick(now + POLICY.resend_after), ["Node n"]);
    assert_eq!(steps(&mut ledger), ["Route Needed"]);
}

#[test]
fn the_snapshot_names_a_service_that_has_no_finalizer_yet() {
    let (mut memory, now) = (Memory::default(), Instant::now());
    let mut ledger = Ledger::new(POLICY, &mut memory, 7);
    ledger.saw(service(1, "LoadBalancer", &[], None), false, now);
    ledger.listed(now);
    let Some(Effect::Publish(
        _,
        Outgoing {
            topic: event::CLUSTER_SNAPSHOT,
            detail,
            ..
        },
    )) = ledger.effects.pop()
    else {
        panic!("no snapshot")
    };
    assert_eq!(
        serde_json::from_str::<Snapshot>(&detail).unwrap().services[0].uid,
        "u1".into()
    );
}

#[test]
fn observing_writes_nothing() {
    let (mut memory, now) = (Memory::default(), Instant::now());
    let mut ledger = Ledger::new(
        Policy {
            enforcing: false,
            ..POLICY
        },
        &mut memory,
        7,
    );
    ledger.saw(service(1, "LoadBalancer", &[], None), false, now);
    ledger.answered(result(1, 1, Outcome::Ready, Some("lb")), now);
    assert!(
        matches!(ledger.effects.as_slice(), [Effect::Publish(..)]),
        "{:?}",
        ledger.effects
    );
}

#[test]
fn a_service_that_cannot_be_patched_is_warned_and_reported_until_it_can() {
    let (mut memory, now) = (Memory::default(), Instant::now());
    let mut ledger = Ledger::new(POLICY, &mut memory, 7);
    let uid = "u1".into();
    ledger.saw(service(1, "LoadBalancer", &[], None), false, now);
    ledger.written(&uid, Written::Denied("frozen".into()), now);
    ledger.tick(now + RETRY_WRITE_AFTER);
    assert!(
        steps(&mut ledger)
            .iter()
            .all(|step| step.starts_with("Finalizers"))
    );

    ledger.written(&uid, Written::Denied("frozen".into()), now);
    let [Effect::Tell(_, notice), Effect::Publish(_, event)] = ledger.effects.as_slice() else {
        panic!("{:?}", ledger.effects)
    };
    assert!(notice.warning && event.detail.contains(r#""unwritable":"frozen""#));

    ledger.written(
        &uid,
        Written::Done(service(2, "LoadBalancer", &[FINALIZER], None)),
        now,
    );
    let Some(Effect::Publish(_, event)) = ledger.effects.pop() else {
        panic!("nothing is sent")
    };
    assert!(!event.detail.contains("unwritable"));
}

#[test]
fn the_stack_gets_a_listing_if_it_asks_for_one_after_it_took_the_last() {
    let (mut memory, now) = (Memory::default(), Instant::now());
    let mut ledger = Ledger::new(POLICY, &mut memory, 7);
    let asking = |time| Report {
        listing_wanted_at: Some(time),
        ..result(1, time, Outcome::Waiting, None)
    };
    ledger.listed(now);
    ledger.answered(asking(10), now);
    ledger.answered(
        Report {
            kind: Kind::Snapshot,
            ..result(0, 20, Outcome::Ready, None)
        },
        now,
    );
    ledger.answered(asking(15), now);
    assert!(!ledger.is_forgotten);
    ledger.answered(asking(25), now);
    assert!(ledger.is_forgotten);
}
