//! The checks of whether trouble would be noticed: the relay, the sweep, the watch, CloudTrail and the alarms.

use elbow_core::base::mode::Mode;
use elbow_core::base::{MINUTE, Millis, SECOND};
use elbow_core::plan::pulse::Trail;
use elbow_engine::Status;

use super::{Checks, Level};
use crate::commands::WATCH_SILENCE;
use crate::commands::{RELAY_SILENCE, relay_silence, snapshot_trouble};
use crate::input::live::Cluster;
use crate::screen::{ago, count};
use crate::site::Site;

/// The chart's.
const USUAL_LEASE: &str = "kube-system/elbow-relay";
/// This machine's clock is not the relay's.
const CLOCK_SKEW: Millis = 30 * SECOND;

pub(super) fn check_relay(site: &Site, status: &Status, checks: &mut Checks) {
    let now = site.now();
    let (level, finding) = match status.relay_heard_at {
        None => (Level::Warning, "the relay has never been heard".into()),
        Some(time) => (
            if now.saturating_sub(time) > relay_silence(site) {
                Level::Error
            } else {
                Level::Ok
            },
            format!("the relay was last heard {}", ago(time, now)),
        ),
    };
    checks.add(
        "stack",
        level,
        finding,
        "install the relay, or read its log",
    );
    if let Some(trouble) = status.relay_heard_at.and(snapshot_trouble(status, now)) {
        let fix = "if the relay has just started, try again in a minute; otherwise look in its log \
                   for an object that it cannot send, and in `elbow redrive --dry-run`";
        checks.add("stack", Level::Warning, trouble, fix);
    }
}

/// The stack hears of a relay's end only from its silence. The Lease shows it at once.
pub(super) async fn check_lease(
    site: &Site,
    status: &Status,
    cluster: &Cluster,
    checks: &mut Checks,
) {
    let name = status
        .relay
        .as_ref()
        .and_then(|relay| relay.lease.as_deref())
        .unwrap_or(USUAL_LEASE);
    let (level, finding) = match cluster.leader(name).await {
        Err(error) => (Level::Skipped, format!("{error:#}")),
        Ok(None) => (Level::Error, format!("no relay holds the Lease {name}")),
        Ok(Some(leader)) if leader.expires_at + CLOCK_SKEW < site.now() => {
            let when = ago(leader.expires_at, site.now());
            (
                Level::Error,
                format!(
                    "the Lease {name} expired {when}, and no relay has taken it from {}",
                    leader.identity
                ),
            )
        }
        Ok(Some(leader)) => (
            Level::Ok,
            format!("the relay {} holds the Lease {name}", leader.identity),
        ),
    };
    // A stack is deployed before its relay is.
    let is_expected = level == Level::Error && status.relay_heard_at.is_none();
    let level = if is_expected { Level::Warning } else { level };
    checks.add(
        "stack",
        level,
        finding,
        "start the relay, or read the logs of its pods",
    );
}

/// A stack whose functions cannot start answers nothing, so its last results look fine for ever.
pub(super) fn check_sweep(site: &Site, status: &Status, checks: &mut Checks) {
    let minutes = site
        .variable("ELBOW_SWEEP_MINUTES")
        .ok()
        .and_then(|text| text.parse::<Millis>().ok());
    let silence = minutes
        .unwrap_or(10)
        .saturating_mul(2 * MINUTE)
        .saturating_add(5 * MINUTE);
    let Some(time) = status.swept_at else {
        // Only a function that runs can have recorded that.
        if status
            .relay_heard_at
            .is_some_and(|time| site.now().saturating_sub(time) < relay_silence(site))
        {
            return checks.add("stack", Level::Skipped, "no sweep has run yet", "");
        }
        let fix = "wait for the first; if none comes within SweepMinutes, read the log group \
                   /elbow/STACK";
        return checks.add(
            "stack",
            Level::Warning,
            "no sweep has run yet, so the functions may not be starting",
            fix,
        );
    };
    let level = if site.now().saturating_sub(time) > silence {
        Level::Error
    } else {
        Level::Ok
    };
    let fix =
        "read the log group /elbow/STACK; until a sweep runs, these findings may be out of date";
    checks.add(
        "stack",
        level,
        format!("the last sweep was {}", ago(time, site.now())),
        fix,
    );
}

pub(super) fn check_watch(site: &Site, status: &Status, checks: &mut Checks) {
    let is_late = |time: Millis| time + WATCH_SILENCE < site.now();
    let (level, finding) = match status.watched_at {
        Some(time) => {
            let level = if is_late(time) {
                Level::Error
            } else {
                Level::Ok
            };
            (
                level,
                format!("the last watch of health was {}", ago(time, site.now())),
            )
        }
        None if status.first_swept_at.is_some_and(is_late) => {
            (Level::Error, "no watch of health has gone through".into())
        }
        None => (Level::Skipped, "no watch of health has run yet".into()),
    };
    let fix = "enable the stack's WatchRule, or look for `left to the next watch` in the log group /elbow/STACK";
    checks.add("stack", level, finding, fix);
}

pub(super) fn check_trail(site: &Site, status: &Status, checks: &mut Checks) {
    let now = site.now();
    let (level, finding) = match status.trail {
        Trail::Arriving(time) => (
            Level::Ok,
            format!(
                "CloudTrail's events arrive; the last was {}",
                ago(time, now)
            ),
        ),
        Trail::Missing(time) => {
            let when = ago(time, now);
            (
                Level::Warning,
                format!(
                    "no CloudTrail event told of elbow's own write {when}, so changes by hand wait for the sweep"
                ),
            )
        }
        Trail::Unknown if status.watched_at.is_none() => (
            Level::Skipped,
            "the first watch will tell whether CloudTrail's events arrive".into(),
        ),
        Trail::Unknown if site.settings.mode == Mode::Observe => {
            (Level::Skipped, "no CloudTrail event has arrived yet".into())
        }
        Trail::Unknown => (
            Level::Skipped,
            "no CloudTrail event has arrived yet; elbow's next write will test that".into(),
        ),
    };
    checks.add(
        "stack",
        level,
        finding,
        "have a trail log this region's management events, writes included",
    );
}

/// Only a named stack's parameters say where its alarms go.
pub(super) async fn check_topic(site: &Site, checks: &mut Checks) {
    const TOPIC: &str = "alarms";
    let topic = site.variable("ELBOW_ALARM_TOPIC_ARN").unwrap_or_default();
    if topic.is_empty() && !site.is_from_stack {
        return checks.add(
            TOPIC,
            Level::Skipped,
            "where the alarms go is not known; pass --stack for that",
            "",
        );
    }
    if topic.is_empty() {
        let fix = "set AlarmTopicArn to an SNS topic that has a subscriber";
        return checks.add(
            TOPIC,
            Level::Warning,
            "no alarm reaches anyone, because AlarmTopicArn is empty",
            fix,
        );
    }

    let (level, finding) = match site.subscribers(topic).await {
        Ok(0) => (
            Level::Warning,
            format!("no alarm reaches anyone, because {topic} has no confirmed subscription"),
        ),
        Ok(subscribers) => (
            Level::Ok,
            format!(
                "alarms go to {topic}, which has {}",
                count(subscribers, "subscription")
            ),
        ),
        Err(fault) if fault.is_not_found() => (
            Level::Warning,
            format!("no alarm reaches anyone, because {topic} does not exist"),
        ),
        Err(fault) => (
            Level::Skipped,
            format!("the subscriptions of {topic} cannot be read: {fault}"),
        ),
    };
    checks.add(
        TOPIC,
        level,
        finding,
        "set AlarmTopicArn to a topic in this region, subscribe to it, and confirm that",
    );

    if relay_silence(site) > 2 * RELAY_SILENCE {
        let finding = format!(
            "a dead relay raises its alarm only after {} s",
            relay_silence(site) / SECOND
        );
        let fix = format!("set RelaySilenceAlarmSeconds to {}", RELAY_SILENCE / SECOND);
        checks.add(TOPIC, Level::Warning, finding, fix);
    }
}
