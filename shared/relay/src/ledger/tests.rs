use elbow_core::base::message::Message;
use elbow_core::event::digest::bucket_of;
use elbow_core::event::report::Followed;
use elbow_core::event::request::Affected;
use elbow_core::event::{self, Snapshot, Version};
use elbow_core::input::service::FINALIZER;
use elbow_core::model::pods::Family;
use serde_json::{from_value, json};

use super::*;

const IS_APPLIED: &str = r#"[("LoadBalancerApplied", Some(("Applied", None)))]"#;

const POLICY: Policy<'static> = Policy {
    enforcing: true,
    remit: Remit {
        class: None,
        external: false,
    },
    bindings: false,
    ingresses: false,
    resend_after: Duration::from_secs(30),
    lease: ("kube-system", "elbow-relay"),
};

fn service(version: u64, kind: &str, finalizers: &[&str], hostname: Option<&str>) -> Live {
    let service = json!({
        "metadata": {"name": "web", "namespace": "shop", "uid": "u1", "resourceVersion": version.to_string(), "finalizers": finalizers},
        "spec": {"type": kind},
        "status": {"loadBalancer": {"ingress": hostname.map(|hostname| [json!({"hostname": hostname})])}},
    });
    Live::Service {
        backend: from_value(service.clone()).unwrap(),
        service: from_value(service).unwrap(),
        finalizers: finalizers.iter().map(|&name| name.into()).collect(),
        conditions: Default::default(),
        generation: None,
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
    let version = Version {
        epoch: 7,
        resource_version,
    };
    let report = Report::new(
        Kind::Service,
        &"u1".into(),
        "shop/web",
        version,
        time,
        outcome,
    );
    Report {
        hostname: hostname.map(Into::into),
        ..report
    }
}

/// The same Service, once it has been told that it is applied.
fn applied(mut live: Live) -> Live {
    if let Live::Service {
        conditions,
        generation,
        ..
    } = &mut live
    {
        *conditions = conditions::of(&result(0, 0, Outcome::Ready, None), false, *generation);
    }
    live
}

/// The effects since the last call, without Events.
fn steps(ledger: &mut Ledger<'_>) -> Vec<String> {
    let step = |effect| match effect {
        Effect::Publish(_, event) => Some(event.topic.1.to_owned()),
        Effect::Write((_, Write::Conditions(conditions))) => {
            let shown = conditions.into_iter().map(|(kind, condition)| {
                (
                    kind,
                    condition.map(|one| (one.reason, one.observed_generation)),
                )
            });
            Some(format!("{:?}", Vec::from_iter(shown)))
        }
        Effect::Write((_, write)) => Some(format!("{write:?}")),
        Effect::Tell(..) => None,
    };
    ledger.effects.drain(..).filter_map(step).collect()
}

#[test]
fn the_finalizer_goes_on_first_and_the_status_write_publishes_nothing() {
    let now = Instant::now();
    let mut ledger = Ledger::new(POLICY, Memory::default(), 7);
    ledger.saw(service(1, "LoadBalancer", &["other"], None), false, now);
    assert_eq!(
        steps(&mut ledger),
        [format!(r#"Finalizers(["other", "{FINALIZER}"])"#)]
    );
    let patched = service(2, "LoadBalancer", &["other", FINALIZER], None);
    ledger.written(&"u1".into(), Written::Done(patched), now);
    assert_eq!(steps(&mut ledger), ["Service Changed"]);
    ledger.answered(result(2, 1, Outcome::Ready, Some("lb")), now);
    assert_eq!(steps(&mut ledger), [r#"Hostname(Some("lb"))"#]);
    let patched = service(3, "LoadBalancer", &["other", FINALIZER], Some("lb"));
    ledger.written(&"u1".into(), Written::Done(patched), now);
    assert_eq!(steps(&mut ledger), [IS_APPLIED]);
    let patched = applied(service(
        4,
        "LoadBalancer",
        &["other", FINALIZER],
        Some("lb"),
    ));
    ledger.written(&"u1".into(), Written::Done(patched), now);
    assert_eq!((steps(&mut ledger).len(), ledger.unanswered()), (0, 0));
}

#[test]
fn an_edit_is_not_applied_until_its_own_result_says_so() {
    let (now, uid) = (Instant::now(), Uid::from("u1"));
    let version = |number: u64, affinity: &str| {
        let mut live = applied(service(number, "LoadBalancer", &[FINALIZER], Some("lb")));
        if let Live::Service {
            service,
            generation,
            ..
        } = &mut live
        {
            (service.spec.session_affinity, *generation) =
                (affinity.into(), number.try_into().ok());
        }
        live
    };
    let said = |reason, number| {
        format!(r#"[("LoadBalancerApplied", Some(("{reason}", Some({number}))))]"#)
    };

    // A relay that starts has seen no edit.
    let mut ledger = Ledger::new(POLICY, Memory::default(), 7);
    ledger.saw(version(1, "None"), false, now);
    assert_eq!(steps(&mut ledger), ["Service Changed"]);

    ledger.saw(version(2, "ClientIP"), false, now);
    assert_eq!(
        steps(&mut ledger),
        [said("Waiting", 2), "Service Changed".into()]
    );
    ledger.answered(result(2, 1, Outcome::Refused, Some("lb")), now);
    ledger.written(&uid, Written::Done(version(3, "ClientIP")), now);
    assert_eq!(steps(&mut ledger), [said("Refused", 3)]);
}

#[test]
fn a_change_by_hand_is_told_once_whatever_the_version() {
    let now = Instant::now();
    let mut ledger = Ledger::new(POLICY, Memory::default(), 7);
    ledger.saw(service(1, "LoadBalancer", &[FINALIZER], None), false, now);
    ledger.effects.clear();

    let affected = Affected {
        key: "service/u1".into(),
        uid: "u1".into(),
        name: "shop/web".into(),
    };
    for message in [
        Message::warning("", "changed"),
        Message::info("repaired"),
        Message::warning("", "changed"),
    ] {
        ledger.answered(Report::of_drift(&affected, 1, message), now);
    }
    let reason = |effect: &Effect| match effect {
        Effect::Tell(_, notice) => notice.reason,
        Effect::Publish(..) | Effect::Write(_) => "something else",
    };
    assert_eq!(
        Vec::from_iter(ledger.effects.iter().map(reason)),
        ["ChangedOutsideElbow", "DriftRepaired"]
    );
    assert_eq!(ledger.unanswered(), 1);
}

#[test]
fn the_stack_hears_of_the_first_hostname_once_a_replacement_has_begun() {
    let now = Instant::now();
    let mut ledger = Ledger::new(POLICY, Memory::default(), 7);
    ledger.saw(service(1, "LoadBalancer", &[FINALIZER], None), false, now);
    ledger.answered(result(1, 1, Outcome::Ready, Some("old")), now);
    let shown = service(2, "LoadBalancer", &[FINALIZER], Some("old"));
    ledger.written(&"u1".into(), Written::Done(shown), now);
    ledger.effects.clear();

    let replacement = from_value(json!({"step": "building", "since": 0, "message": ""})).unwrap();
    ledger.answered(
        Report {
            replacement,
            ..result(1, 2, Outcome::Waiting, Some("old"))
        },
        now,
    );
    assert_eq!(steps(&mut ledger), ["Service Changed"]);
}

#[test]
fn a_late_result_undoes_nothing() {
    let now = Instant::now();
    let mut ledger = Ledger::new(POLICY, Memory::default(), 7);
    ledger.saw(service(1, "ClusterIP", &[FINALIZER], None), false, now);
    let converted = service(2, "LoadBalancer", &[FINALIZER], Some("new"));
    ledger.saw(converted, false, now);
    assert_eq!(steps(&mut ledger), ["Service Changed"; 2]);
    ledger.answered(result(1, 9, Outcome::Deleted, None), now);
    ledger.answered(result(2, 5, Outcome::Ready, Some("new")), now);
    ledger.answered(result(2, 4, Outcome::Ready, Some("old")), now);
    let mut stale = result(2, 6, Outcome::Ready, Some("old"));
    stale.epoch = 6;
    ledger.answered(stale, now);
    assert_eq!(steps(&mut ledger), [IS_APPLIED]);
}

#[test]
fn a_heartbeat_publishes_nothing_and_silence_is_met_with_a_resend() {
    let now = Instant::now();
    let mut ledger = Ledger::new(POLICY, Memory::default(), 7);
    ledger.saw(node(1), false, now);
    ledger.saw(node(2), false, now);
    assert_eq!(steps(&mut ledger), ["Node Changed", "Route Needed"]);
    let mut for_node = result(1, 1, Outcome::Ready, None);
    for_node.kind = Kind::Node;
    ledger.answered(for_node, now);
    assert_eq!(ledger.tick(now + POLICY.resend_after / 2), [""; 0]);
    assert_eq!(ledger.tick(now + POLICY.resend_after), ["Node n"]);
    assert_eq!(steps(&mut ledger), ["Route Needed"]);
}

#[test]
fn the_snapshot_names_a_service_that_has_no_finalizer_yet() {
    let now = Instant::now();
    let mut ledger = Ledger::new(POLICY, Memory::default(), 7);
    ledger.saw(service(1, "LoadBalancer", &[], None), false, now);
    ledger.listed(now);
    let Some(Effect::Publish(_, event)) = ledger.effects.pop() else {
        panic!("no snapshot")
    };
    assert_eq!(event.topic, event::CLUSTER_SNAPSHOT);
    let snapshot: Snapshot = serde_json::from_str(&event.detail).unwrap();
    assert_eq!(snapshot.services[0].uid, "u1".into());
}

#[test]
fn observing_writes_nothing() {
    let now = Instant::now();
    let observing = Policy {
        enforcing: false,
        ..POLICY
    };
    let mut ledger = Ledger::new(observing, Memory::default(), 7);
    ledger.saw(service(1, "LoadBalancer", &[], None), false, now);
    ledger.answered(result(1, 1, Outcome::Ready, Some("lb")), now);
    let effects = ledger.effects.as_slice();
    assert!(matches!(effects, [Effect::Publish(..)]), "{effects:?}");
}

#[test]
fn a_service_that_cannot_be_patched_is_warned_and_reported_until_it_can() {
    let now = Instant::now();
    let mut ledger = Ledger::new(POLICY, Memory::default(), 7);
    let uid = "u1".into();
    ledger.saw(service(1, "LoadBalancer", &[], None), false, now);
    ledger.written(&uid, Written::Denied("frozen".into()), now);
    ledger.tick(now + RETRY_WRITE_AFTER);
    let tries = steps(&mut ledger);
    assert!(tries.iter().all(|step| step.starts_with("Finalizers")));

    ledger.written(&uid, Written::Denied("frozen".into()), now);
    let [Effect::Tell(_, notice), Effect::Publish(_, event)] = ledger.effects.as_slice() else {
        panic!("{:?}", ledger.effects)
    };
    assert!(notice.warning && event.detail.contains(r#""unwritable":"frozen""#));

    let patched = service(2, "LoadBalancer", &[FINALIZER], None);
    ledger.written(&uid, Written::Done(patched), now);
    let Some(Effect::Publish(_, event)) = ledger.effects.pop() else {
        panic!("nothing is sent")
    };
    assert!(!event.detail.contains("unwritable"));
}

#[test]
fn the_stack_gets_a_listing_if_it_asks_for_one_after_it_took_the_last() {
    let now = Instant::now();
    let mut ledger = Ledger::new(POLICY, Memory::default(), 7);
    let asking = |time| Report {
        listing_wanted_at: Some(time),
        ..result(1, time, Outcome::Waiting, None)
    };
    ledger.listed(now);
    ledger.answered(asking(10), now);
    let mut taken = result(0, 20, Outcome::Ready, None);
    taken.kind = Kind::Snapshot;
    ledger.answered(taken, now);
    ledger.answered(asking(15), now);
    assert!(!ledger.is_forgotten);
    ledger.answered(asking(25), now);
    assert!(ledger.is_forgotten);
}

/// A ledger whose one Node is answered, and whose snapshot the stack has taken.
fn settled(route: Outcome, takes_digests: bool, now: Instant) -> Ledger<'static> {
    let mut ledger = Ledger::new(POLICY, Memory::default(), 7);
    ledger.saw(node(5), false, now);
    ledger.listed(now);
    for (kind, outcome) in [
        (Kind::Node, Outcome::Ready),
        (Kind::Route, route),
        (Kind::Snapshot, Outcome::Ready),
    ] {
        let mut report = Report {
            kind,
            takes_digests,
            ..result(5, 1, outcome, None)
        };
        if kind == Kind::Snapshot {
            report.uid = Uid::default();
        }
        ledger.answered(report, now);
    }
    ledger.effects.clear();
    ledger
}

fn list(ledger: &mut Ledger<'_>, objects: impl IntoIterator<Item = Live>, now: Instant) {
    assert!(ledger.list_again(now));
    for live in objects {
        ledger.saw(live, false, now);
    }
    ledger.listed(now);
}

fn verdict(outcome: Outcome, differing: &[&str]) -> Report {
    let version = Version {
        epoch: 7,
        resource_version: 1,
    };
    Report {
        differing: differing
            .iter()
            .map(|&uid| bucket_of(&uid.into()))
            .collect(),
        ..Report::for_digest(version, 2, outcome)
    }
}

#[test]
fn a_listing_that_finds_no_change_sends_one_event() {
    let now = Instant::now();
    let mut ledger = settled(Outcome::Refused, true, now);
    list(&mut ledger, [node(6)], now);
    let [Effect::Publish(_, event)] = ledger.effects.as_slice() else {
        panic!("{:?}", ledger.effects)
    };
    assert!(event.detail.contains(r#""unrouted":["u1"]"#));

    ledger.answered(verdict(Outcome::Ready, &[]), now);
    assert_eq!(ledger.unanswered(), 0);
    assert!(!ledger.list_again(now + Duration::from_hours(12)));
    assert!(ledger.list_again(now + Duration::from_hours(11)));
}

#[test]
fn a_stack_that_knows_no_digests_gets_full_listings() {
    let now = Instant::now();
    assert!(!settled(Outcome::Ignored, false, now).list_again(now));

    let mut taken_back = settled(Outcome::Ignored, true, now);
    list(&mut taken_back, [node(5)], now);
    taken_back.tick(now + POLICY.resend_after);
    assert!(taken_back.is_forgotten);
}

#[test]
fn an_object_that_is_older_missing_or_back_calls_for_a_full_listing() {
    for (was_gone, listed) in [
        (false, vec![node(4)]),
        (false, vec![]),
        (true, vec![node(5)]),
    ] {
        let now = Instant::now();
        let mut ledger = settled(Outcome::Ignored, true, now);
        ledger.saw(node(5), was_gone, now);
        ledger.effects.clear();
        list(&mut ledger, listed, now);
        assert!(ledger.is_forgotten && ledger.effects.is_empty());
    }
}

#[test]
fn only_a_difference_that_no_event_explains_calls_for_a_full_listing() {
    for (is_deleted_meanwhile, answer, is_forgotten) in [
        (false, verdict(Outcome::Ready, &["u1"]), true),
        (false, verdict(Outcome::Waiting, &[]), true),
        (true, verdict(Outcome::Ready, &["u1"]), false),
        (true, verdict(Outcome::Ready, &["u1", "a"]), true),
    ] {
        let now = Instant::now();
        let mut ledger = settled(Outcome::Ignored, true, now);
        list(&mut ledger, [node(5)], now);
        ledger.saw(node(6), is_deleted_meanwhile, now);
        ledger.answered(answer, now);
        assert_eq!(ledger.is_forgotten, is_forgotten);
    }
}

#[test]
fn a_waiting_service_shows_a_hostname_only_once_that_has_taken_over() {
    for (step, is_shown) in [("building", false), ("published", true)] {
        let now = Instant::now();
        let mut ledger = Ledger::new(POLICY, Memory::default(), 7);
        ledger.saw(
            service(1, "LoadBalancer", &[FINALIZER], Some("old")),
            false,
            now,
        );
        ledger.listed(now);
        let waiting = Report {
            replacement: from_value(json!({"step": step, "since": 1, "message": ""})).unwrap(),
            ..result(1, 1, Outcome::Waiting, Some("new"))
        };
        ledger.answered(waiting, now);
        assert_eq!(
            steps(&mut ledger).contains(&r#"Hostname(Some("new"))"#.into()),
            is_shown
        );
    }
}

#[test]
fn a_listing_puts_back_a_hostname_that_someone_took_away() {
    let now = Instant::now();
    let web = |version, hostname| applied(service(version, "LoadBalancer", &[FINALIZER], hostname));
    let mut ledger = Ledger::new(POLICY, Memory::default(), 7);
    ledger.saw(web(1, Some("lb")), false, now);
    ledger.listed(now);
    ledger.answered(result(1, 1, Outcome::Ready, Some("lb")), now);
    let taken = Report {
        takes_digests: true,
        ..Report::for_snapshot(7, 1, Outcome::Ready)
    };
    ledger.answered(taken, now);
    ledger.saw(web(2, None), false, now);
    assert_eq!(steps(&mut ledger), ["Service Changed", "Cluster Snapshot"]);

    list(&mut ledger, [web(2, None)], now);
    assert_eq!(
        steps(&mut ledger),
        ["Cluster Digest", r#"Hostname(Some("lb"))"#]
    );
}

#[test]
fn a_service_whose_pods_cannot_be_registered_is_not_applied() {
    let (now, mut ledger) = (Instant::now(), Ledger::new(POLICY, Memory::default(), 7));
    ledger.saw(
        applied(service(1, "LoadBalancer", &[FINALIZER], Some("lb"))),
        false,
        now,
    );
    let mut ready = result(1, 1, Outcome::Ready, Some("lb"));
    ready.follows = Some(Vec::from_iter(Followed::own_pods(
        &ready,
        [Family::V4].into(),
    )));
    ledger.answered(ready, now);
    assert_eq!(steps(&mut ledger), ["Service Changed"]);

    let failed = Report {
        kind: Kind::Pods,
        ..result(9, 2, Outcome::Failed, None)
    };
    ledger.answered(
        failed.with_messages(vec![Message::error("", "denied")]),
        now,
    );
    assert_eq!(
        steps(&mut ledger),
        [IS_APPLIED.replace("\"Applied", "\"Failed")]
    );

    let failing = ledger.objects[&"u1".into()].result();
    ledger.answered(
        Report {
            kind: Kind::Pods,
            ..result(9, 3, Outcome::Waiting, None)
        },
        now,
    );
    assert_eq!(ledger.objects[&"u1".into()].result(), failing);
}

#[test]
fn no_condition_outlives_what_it_was_said_of() {
    let reasons = |live: &Live, outcome| {
        let Some(Write::Conditions(news)) =
            live.reaction(&result(1, 1, outcome, None), POLICY.remit)
        else {
            return Vec::new();
        };
        Vec::from_iter(
            news.into_iter()
                .map(|(kind, new)| (kind, new.unwrap().reason)),
        )
    };
    let mut live = applied(service(1, "LoadBalancer", &[FINALIZER], None));
    if let Live::Service { conditions, .. } = &mut live {
        conditions.insert(HEALTHY, conditions[APPLIED].clone());
    }
    assert_eq!(
        reasons(&live, Outcome::Ready),
        [(HEALTHY, "NotKnownYet".into())]
    );

    if let Live::Service { service, .. } = &mut live {
        service.metadata.deletion_timestamp = Some("2026-01-01T00:00:00Z".into());
    }
    assert_eq!(
        reasons(&live, Outcome::Waiting),
        [(APPLIED, "Waiting".into())]
    );
}
