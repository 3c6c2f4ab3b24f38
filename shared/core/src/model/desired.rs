//! What an object asks for: a load balancer, or the end of one.

use serde::Serialize;

use crate::base::message::Checked;
use crate::model::balancer::LoadBalancer;
use crate::model::targets::Selector;

/// What an object asks for.
#[derive(Clone, Debug, Serialize)]
#[expect(
    clippy::large_enum_variant,
    reason = "the large variant is the common one"
)]
pub enum DesiredState {
    Ensure {
        latest: Checked<LoadBalancer>,
        /// The last spec that was accepted, which stands in for a refused one.
        fallback: Option<Box<LoadBalancer>>,
        /// Whom a live load balancer follows when there is no usable spec at all.
        selector: Selector,
    },
    /// `last` helps to trace the rules of a load balancer that elbow never got to adopt.
    Remove { last: Option<Box<LoadBalancer>> },
}
