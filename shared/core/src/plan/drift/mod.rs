//! What to make of a change that someone else has made in AWS.
//!
//! [`KeptResources`] says cheaply whether a call concerns elbow at all, [`affected`] says whose load
//! balancers it concerns, and each of those has a [`DriftRecord`] that says whether to repair it.

mod affected;
mod kept;
mod record;

pub use self::affected::{
    Bearing, bearing, is_by_a_scheduler, is_routine, loses_node_rules, loses_shared_rules, owns,
};
pub use self::kept::{KeptResources, resources_of};
pub use self::record::{DriftRecord, Response, changed, repaired};
