//! Classic load balancers.

pub mod read;
pub mod write;
