//! What AWS has, and the calls that change it, as plain data.

pub mod action;
pub mod application;
pub mod certificate;
pub mod classic;
pub mod ec2;
pub mod effect;
pub mod elb;
pub mod hook;
pub mod host;
pub mod http;
pub mod network;
pub mod observed;
pub mod resource;
pub mod rules;
pub mod target;
