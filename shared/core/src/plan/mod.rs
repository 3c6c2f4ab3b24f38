//! Every decision. Each planner is a pure function from what is wanted and what was read to what
//! should be done.

pub mod balancer;
pub mod blocker;
pub mod drain;
pub mod listing;
pub mod node_rules;
pub mod nodes;
pub mod orphans;
pub mod routes;
pub mod snapshot;
pub mod targets;
