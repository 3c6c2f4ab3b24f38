//! What users see elbow do, by subject. Many of these are faults that users have reported in other
//! controllers.

#![allow(clippy::indexing_slicing, clippy::unwrap_used, reason = "in a test, a panic is a failure")]

mod adoption;
mod api_server;
mod budgets;
mod draining;
mod edits;
mod fails_static;
mod isolation;
mod leaks;
mod old_events;
mod quotas;
mod routes;
mod security;
mod security_groups;
mod store;
mod subnets;
mod unknowns;

use elbow_sim::Sim;
use elbow_sim::cluster::Service;

fn classic() -> Service {
    Service::classic("web").port(80, 30080)
}

fn network() -> Service {
    Service::network("web").port(80, 30080)
}

/// Two nodes and this Service, at rest.
#[track_caller]
fn serving(service: &Service) -> Sim {
    let mut sim = Sim::with_nodes(2, &[]);
    sim.apply(service).converge();
    sim
}

/// Compares with a file in the crate. `ELBOW_UPDATE=1` writes it instead.
#[track_caller]
fn assert_file(path: &str, text: &str) {
    let path = format!("{}/{path}", env!("CARGO_MANIFEST_DIR"));
    if std::env::var_os("ELBOW_UPDATE").is_some() {
        std::fs::write(&path, text).unwrap();
    }
    assert_eq!(std::fs::read_to_string(&path).unwrap(), text, "if {path} is out of date, set ELBOW_UPDATE=1");
}
