//! EC2.

pub mod read;
pub mod write;
