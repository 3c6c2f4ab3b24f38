//! A strict model of AWS, and elbow's real loop running against it on a simulated clock.
//!
//! A [`Sim`] is one stack: its queues, its table, an [`aws::Account`] and a [`cluster::Cluster`].
//! Everything that varies comes from one seed, so any run can be repeated. The [`Weather`] decides
//! what goes wrong, and every write is checked against elbow's promises as it is made.

#![allow(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used,
    reason = "this is test code, where a panic is a failed test"
)]

pub mod aws;
pub mod cluster;
pub mod costs;
mod deployment;
pub mod history;
mod inspect;
mod judge;
mod lambda;
mod old_defaults;
mod queues;
mod sim;
mod state;
pub mod stories;
mod table;
mod trail;
mod verify;
mod weather;
mod worker;
pub mod workloads;

use elbow_core::base::Millis;

pub use self::sim::Sim;
pub use self::state::{Call, Usage};
pub use self::table::Sabotage;
pub use self::weather::{Mishap, Weather};

/// A quarter of the time goes to allocating, with the system's allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

pub const SECOND: Millis = 1000;
pub const MINUTE: Millis = 60 * SECOND;

pub const CLUSTER: &str = "prod.example.com";
pub const VPC: &str = "vpc-1";
