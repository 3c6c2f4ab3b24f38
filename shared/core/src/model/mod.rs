//! What is wanted of a load balancer, and what is remembered about it.

pub mod application;
pub mod backend_group;
pub mod balancer;
pub mod binding;
pub mod convention;
pub mod desired;
pub mod exposure;
pub mod health;
pub mod history;
pub mod kops;
pub mod managed;
pub mod names;
pub mod node_ingress;
pub mod old_default;
pub mod owner;
pub mod pods;
pub mod replacement;
pub mod targets;
