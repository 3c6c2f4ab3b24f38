//! The paths and names of the first release, so that programs written against it keep compiling.

pub use elbow_core::input::subject::{Key, Subject};
pub use elbow_core::plan::routes::RoutesSummary;

pub use crate::runtime::InvocationSummary as Account;
