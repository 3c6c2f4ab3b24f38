//! Everything that elbow decides, with no I/O.
//!
//! The modules are layers. Each uses only those above it in this list:
//!
//! | Layer | Holds |
//! |---|---|
//! | [`base`] | Ids, digests, messages, limits, tags and settings |
//! | [`cloud`] | What AWS has, and each call that changes it |
//! | [`model`] | What is wanted of a load balancer, and what is remembered about it |
//! | [`input`] | Services, Nodes and kops manifests, and the model that each asks for |
//! | [`event`] | Events in, and results out |
//! | [`plan`] | Every decision: what to read, what to write, and what to report |

pub mod base;
pub mod cloud;

pub mod event;
pub mod input;
pub mod model;
pub mod plan;
