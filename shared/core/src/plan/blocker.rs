//! Why a plan cannot be the last.

/// What a plan waits for before it can be the last.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Blocker {
    /// It has no targets, and the cluster's Nodes are not all known.
    Listing,
    /// The cluster has no instance left, so nothing is made again.
    AnyInstance,
}
