//! EC2.

pub mod hosts;
pub mod read;
pub mod write;
