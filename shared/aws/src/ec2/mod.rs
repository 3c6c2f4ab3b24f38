//! EC2.

pub mod hosts;
pub mod read;
pub mod survey;
pub mod write;
