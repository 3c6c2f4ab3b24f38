//! The objects that users write, and the load balancer that each asks for.

pub mod binding;
pub mod endpoints;
pub mod ingress;
pub mod kops;
pub mod node;
pub mod selector;
pub mod service;
pub mod subject;
pub mod values;
