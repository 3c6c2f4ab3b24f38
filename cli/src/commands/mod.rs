//! One module for each command.

pub mod api;
pub mod approve;
pub mod check;
mod diff;
pub mod doctor;
pub mod orphans;
pub mod plan;
pub mod redrive;
pub mod status;
pub mod teardown;

use std::process::ExitCode;

use elbow_core::Millis;

/// The relay lists the cluster every ten minutes. After this long, it has missed two turns.
const RELAY_SILENCE: Millis = 25 * 60 * 1000;

const NO_SNAPSHOT: &str = "no snapshot is complete yet, so nothing is removed for want of a Node";

fn exit(fine: bool) -> anyhow::Result<ExitCode> {
    Ok(if fine { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
