//! Why work stops short, and when it is worth another try.

use elbow_core::base::message::{Message, printable};
use elbow_core::base::{MINUTE, Millis, SECOND};
use elbow_core::plan::failure::{Failure, FailureKind};

use crate::world::ApiError;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("could not {doing}: {fault}")]
    Call { doing: String, fault: ApiError },
    /// A call to DynamoDB or EventBridge.
    #[error("could not {doing}: {fault}")]
    Housekeeping {
        doing: &'static str,
        fault: ApiError,
    },
    #[error("another invocation is working on {0}")]
    Busy(String),
    #[error("the invocation is out of time")]
    OutOfTime,
    #[error("the table's item {item} cannot be read, and is left as it is: {problem}")]
    Unreadable { item: String, problem: String },
    /// A quota leaves no room.
    #[error("{0}")]
    Blocked(String),
    #[error("{reason}")]
    NotYet {
        reason: String,
        until: Option<Millis>,
    },
    /// A wait that is stored, so that a sweep would end it too, only later.
    #[error("{reason}")]
    Later { reason: String, until: Millis },
}

/// When a message comes back.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Retry {
    pub after: Millis,
    pub reason: String,
}

/// Codes that mean AWS is not as it was read, or not as it soon will be.
const PASSING: [&str; 14] = [
    "PriorityInUse",
    "WAFUnavailableEntityException",
    "DependencyViolation",
    "ResourceInUse",
    "InvalidGroup.Duplicate",
    "InvalidPermission.Duplicate",
    "InvalidSecurityGroup",
    "DuplicateLoadBalancerName",
    "DuplicateTargetGroupName",
    "DuplicateListener",
    "RouteAlreadyExists",
    "IncorrectInstanceState",
    "PriorRequestNotComplete",
    "TargetGroupAssociationLimit",
];

/// What users name, and so does not appear by waiting.
const NAMED_BY_USERS: [&str; 5] = [
    "CertificateNotFound",
    "SSLPolicyNotFound",
    "AllocationIdNotFound",
    "SubnetNotFound",
    "ALPNPolicyNotFound",
];

impl ApiError {
    /// Whether AWS means "no" rather than "not yet".
    pub(crate) fn is_rejection(&self) -> bool {
        let code = self.code.as_str();
        let lagging = self.is_not_found() && !NAMED_BY_USERS.contains(&code);
        !(self.uncertain || self.is_throttling() || lagging || PASSING.contains(&code))
    }
}

impl Error {
    /// A wait that is over at a known time.
    pub(crate) fn not_before(until: Millis, reason: impl Into<String>) -> Self {
        let (reason, until) = (reason.into(), Some(until));
        Self::NotYet { reason, until }
    }

    /// Whether someone has to change something before another try can succeed.
    pub fn is_rejection(&self) -> bool {
        match self {
            Self::Call { fault, .. } | Self::Housekeeping { fault, .. } => fault.is_rejection(),
            Self::Unreadable { .. } | Self::Blocked(_) => true,
            Self::Busy(_) | Self::OutOfTime | Self::NotYet { .. } | Self::Later { .. } => false,
        }
    }

    /// What a planner needs to know of it.
    pub(crate) fn failure(&self) -> Failure {
        let kind = match self {
            Self::Call { fault, .. } if fault.code == "DependencyViolation" => FailureKind::InUse,
            _ if self.is_rejection() => FailureKind::Rejected,
            _ => FailureKind::Passing,
        };
        let text: String = self.to_string().chars().take(900).collect();
        Failure {
            kind,
            text: printable(&text),
        }
    }

    pub(crate) fn message(&self) -> Message {
        self.failure().message()
    }

    /// The longest wait before the next delivery of a message that has had `receives`. The queue
    /// allows 50, which at these rates outlast a lingering network interface or a crashed lease.
    pub(crate) fn backoff(&self, receives: u32, now: Millis) -> Millis {
        let receives = Millis::from(receives.clamp(1, 60));
        match self {
            Self::NotYet {
                until: Some(until), ..
            }
            | Self::Later { until, .. } => until.saturating_sub(now),
            Self::OutOfTime => SECOND,
            Self::Busy(_) | Self::NotYet { .. } => {
                (receives.max(receives * receives / 8) * SECOND).min(MINUTE)
            }
            _ if self.is_rejection() => ((5 * SECOND) << receives.min(6)).min(5 * MINUTE),
            _ => (SECOND + receives * receives * SECOND / 2).min(MINUTE),
        }
    }
}

/// One result for several. A wait goes before a rejection, because it is retried sooner and for longer.
pub(crate) fn all_of<'a>(
    results: impl IntoIterator<Item = &'a Result<(), Error>>,
) -> Result<(), Error> {
    let errors = results
        .into_iter()
        .filter_map(|result| result.as_ref().err());
    errors
        .min_by_key(|error| (matches!(error, Error::Later { .. }), error.is_rejection()))
        .cloned()
        .map_or(Ok(()), Err)
}
