//! Everything that the relay decides, with no I/O.
//!
//! The [`ledger`] follows Services and Nodes, and [`pods`] follows pods. Each method of either takes
//! one piece of news, and leaves its consequences as effects. The relay carries those out in a cluster,
//! and `tests/sim` in a model of one.

pub mod ledger;
pub mod notices;
pub mod outbox;
pub mod pods;

use std::time::Duration;

/// A write to the cluster that takes longer counts as failed.
pub const WRITE_TIMEOUT: Duration = Duration::from_secs(30);
