//! Application Load Balancers, with their certificates and web ACLs.

mod actions;
mod conditions;
pub mod read;
pub mod write;
