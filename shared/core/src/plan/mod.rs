//! Every decision. Each planner is a pure function from what is wanted and what was read to what
//! should be done.

pub mod aftereffects;
pub mod application;
pub mod attachments;
pub mod balancer;
pub mod binding;
pub mod blocker;
pub mod conclusion;
pub mod drain;
pub mod drift;
pub mod dry_run;
pub mod failure;
pub mod foreign_instances;
pub mod guardrails;
pub mod health;
pub mod heirs;
pub mod holds;
pub mod interest;
pub mod lag;
pub mod listing;
mod migration;
pub mod neighbours;
pub mod node_rules;
pub mod nodes;
pub mod orphans;
pub mod pods;
pub mod pulse;
pub mod record;
pub mod recreated;
pub mod right_targets;
pub mod routes;
pub mod scale;
pub mod setup;
pub mod snapshot;
pub mod state;
pub mod sweep;
pub mod targets;
pub mod tenant;
#[cfg(test)]
mod testing;
pub mod triage;
pub mod watch;
