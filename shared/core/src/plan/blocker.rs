//! Why a plan cannot be the last.

use crate::base::ids::InstanceId;

use crate::model::managed::Loss;

/// What a plan waits for.
///
/// None of these keeps a message on its queue. The wait is stored, and the event that ends it, or
/// else the sweep, has the plan made again.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Blocker {
    /// A Node is left out of the targets until its instance runs.
    InstanceNotRunning(InstanceId),
    /// EC2 does not show this instance, or this Node's, with the cluster's tag.
    InstanceUnknown { name: String },
    /// A mass removal is held for `elbow approve`.
    Approval,
    /// So is this, for a protected load balancer.
    Protection(Loss),
    /// The load balancer has no targets, and the cluster's Nodes are not all known.
    Listing,
    /// The cluster has no instance left, so nothing is made again.
    AnyInstance,
    /// A load balancer has only just been deleted, so it is left to the sweep to make it again.
    Sweep,
    /// A listener stays on its old target group until the new one can take over.
    TargetGroup,
    /// Instances stay until another target is healthy.
    Successor,
    /// Instances stay until the targets' health has been read.
    Health,
    /// The published load balancer stays as it is, until the one that replaces it can take over.
    Replacement,
    /// It is not known which Ingresses the rules of a load balancer belong to.
    Members,
    /// A binding lacks its Service or its port, or cannot yet tell its targets from its neighbours'.
    Binding,
}

impl Blocker {
    /// Whether it can pass without any event from the cluster, so that AWS has to be read again.
    pub fn passes_unannounced(&self) -> bool {
        match self {
            Self::InstanceNotRunning(_)
            | Self::InstanceUnknown { .. }
            | Self::Successor
            | Self::Health => true,
            Self::Approval
            | Self::Protection(_)
            | Self::Listing
            | Self::AnyInstance
            | Self::Sweep
            | Self::TargetGroup
            | Self::Replacement
            | Self::Members
            | Self::Binding => false,
        }
    }
}
