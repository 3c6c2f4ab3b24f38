//! What users see elbow do, by subject. Many of these are faults that users have reported in other
//! controllers.

#![allow(
    clippy::indexing_slicing,
    clippy::unwrap_used,
    reason = "in a test, a panic is a failure"
)]

mod adoption;
mod api_server;
mod at_rest;
mod backlog;
mod bindings;
mod budgets;
mod coincidences;
mod draining;
mod drift;
mod edits;
mod fails_static;
mod guardrails;
mod health;
mod history;
mod holds;
mod ingress_defaults;
mod ingress_refusals;
mod ingresses;
mod isolation;
mod leaks;
mod old_events;
mod quotas;
mod real_accounts;
mod real_pods;
mod restrictions;
mod routes;
mod security;
mod security_groups;
mod store;
mod subnets;
mod tenant;
mod unknowns;
mod upgrade;
mod watch;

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

/// The same, on a stack that gives network load balancers no security group.
fn serving_without_groups(service: &Service) -> Sim {
    let mut sim = Sim::with_nodes(2, &[("NLB_SECURITY_GROUPS", "false")]);
    sim.apply(service).converge();
    sim
}
