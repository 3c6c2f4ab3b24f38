//! One module for each command.

pub mod api;
pub mod approve;
pub mod check;
mod diff;
pub mod doctor;
pub mod forget;
pub mod guardrails;
pub mod helm_values;
pub mod history;
pub mod init;
pub mod orphans;
pub mod plan;
pub mod redrive;
pub mod status;
pub mod sync;
pub mod teardown;

use std::process::ExitCode;

use elbow_core::base::{MINUTE, Millis, SECOND};
use elbow_core::event::component::Component;
use elbow_engine::Status;

use crate::screen::ago;
use crate::site::Site;

pub const INGRESSES_ARE_OFF: &str =
    "Ingresses is false, so this Ingress is left to another controller";
pub const BINDINGS_ARE_OFF: &str =
    "TargetGroupBindings is false, so this binding is left to another controller";
const SNAPSHOT_GRACE: Millis = MINUTE;
const WATCH_SILENCE: Millis = 5 * MINUTE;

/// The default of `RelaySilenceAlarmSeconds`.
const RELAY_SILENCE: Millis = 2 * MINUTE;

/// How long the relay may go unheard before its alarm fires.
fn relay_silence(site: &Site) -> Millis {
    let seconds = site.variable("ELBOW_RELAY_SILENCE_ALARM_SECONDS").ok();
    let seconds = seconds.and_then(|text| text.parse::<Millis>().ok());
    seconds.map_or(RELAY_SILENCE, |seconds| seconds.saturating_mul(SECOND))
}

/// What is wrong with the snapshots of a relay that has been heard.
fn snapshot_trouble(status: &Status, now: Millis) -> Option<String> {
    match status.snapshot_incomplete_since {
        _ if !status.snapshot_complete => Some(
            "no snapshot is complete yet, so no target or route is removed because its Node is \
             missing"
                .into(),
        ),
        // A snapshot often arrives a moment before the objects that it names.
        Some(since) if now > since + SNAPSHOT_GRACE => Some(format!(
            "its snapshots name objects that have not arrived (first {}), so missed deletions go \
             unnoticed",
            ago(since, now)
        )),
        _ => None,
    }
}

/// The stack's mode and class: from CloudFormation if it was asked, or else as its last sweep had them.
fn stack(status: &Status, site: &Site) -> Component {
    let deployed = Component::of_stack(&site.settings);
    match status.stack.clone() {
        Some(swept) if !site.is_from_stack => swept,
        swept => Component {
            version: swept.unwrap_or_default().version,
            ..deployed
        },
    }
}

/// Fails if the stack is of a release that has no watch, and so knows no request by name.
fn ensure_current(status: &Status, consequence: &str) -> anyhow::Result<()> {
    let is_watching = status
        .watched_at
        .is_some_and(|time| Some(time + 2 * MINUTE) > status.swept_at);
    let versions =
        [&status.stack, &status.relay].map(|one| one.as_ref().map(|one| one.version.as_str()));
    let version = versions
        .into_iter()
        .flatten()
        .next()
        .unwrap_or(env!("CARGO_PKG_VERSION"));
    anyhow::ensure!(
        is_watching || version == env!("CARGO_PKG_VERSION"),
        "the stack has version {version:.20}, and {consequence}; upgrade it first, and wait a minute"
    );
    Ok(())
}

fn relay_mismatch(status: &Status, site: &Site) -> Option<String> {
    status.relay.as_ref()?.mismatch(&stack(status, site))
}

fn exit(fine: bool) -> anyhow::Result<ExitCode> {
    Ok(if fine {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}
