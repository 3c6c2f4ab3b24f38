//! What `elbow doctor` says of a load balancer that was built before its defaults were safe.

/// Something unsafe that a live load balancer has, and that a new one would not get.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct OldDefault {
    /// It follows the load balancer's name in a sentence.
    pub finding: String,
    pub fix: String,
}
