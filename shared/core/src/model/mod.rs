//! What is wanted of a load balancer, and what is remembered about it.

pub mod balancer;
pub mod desired;
pub mod exposure;
pub mod health;
pub mod kops;
pub mod managed;
pub mod node_ingress;
pub mod owner;
pub mod targets;
