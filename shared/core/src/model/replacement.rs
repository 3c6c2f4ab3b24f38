//! Replacing a load balancer, for an edit that AWS cannot make in place.

use serde::{Deserialize, Serialize};

use crate::base::{Millis, is_default};

/// How long a Service's old load balancer serves on, unless the Service says.
pub const KEEP_SECONDS: u64 = 86_400;
/// The same for a public one that an internal one replaces: its owner wants it closed.
pub const PUBLIC_KEEP_SECONDS: u64 = 600;

/// What its owner allows. The default is nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Consent {
    /// A second load balancer may be built.
    #[serde(skip_serializing_if = "is_default")]
    pub replace: bool,
    /// A Service's old one goes this long after the hostname has moved.
    #[serde(skip_serializing_if = "is_default")]
    pub keep_seconds: Option<u64>,
    /// The API server's goes when a person names its hostname here.
    #[serde(skip_serializing_if = "is_default")]
    pub remove: Option<String>,
}

/// Where the load balancer that is not published stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(
    tag = "step",
    rename_all = "camelCase",
    rename_all_fields = "camelCase"
)]
pub enum Progress {
    /// It is the new one, and is not yet as healthy as the old.
    Building {
        since: Millis,
    },
    /// It is the old one. The new hostname has been sent, but the Service does not show it yet.
    Published {
        keep_seconds: Option<u64>,
    },
    /// It is the old one, and serves on. Without a time, a person ends that.
    Retiring {
        since: Millis,
        keep_seconds: Option<u64>,
    },
    Removing,
}

impl Progress {
    /// Whether clients may be using the load balancer that is not published.
    pub fn has_clients(self) -> bool {
        matches!(self, Self::Published { .. } | Self::Retiring { .. })
    }

    /// The time that the old one has been given, once the hostname has moved.
    pub fn keep_seconds(self) -> Option<u64> {
        match self {
            Self::Published { keep_seconds } | Self::Retiring { keep_seconds, .. } => keep_seconds,
            Self::Building { .. } | Self::Removing => None,
        }
    }

    /// When the old one is to go.
    pub fn ends_at(self) -> Option<Millis> {
        match self {
            Self::Retiring {
                since,
                keep_seconds,
            } => Some(since + keep_seconds? * 1000),
            Self::Building { .. } | Self::Published { .. } | Self::Removing => None,
        }
    }
}

/// What results say of a replacement that is under way.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summary {
    #[serde(flatten)]
    pub progress: Progress,
    /// Of the load balancer that is not published, once it has one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hostname: Option<String>,
    /// This step, in words. It changes only when the step does.
    pub message: String,
}

impl Summary {
    /// The same step, for a plan that has not been carried out.
    pub fn in_prospect(&self) -> String {
        let other = self
            .hostname
            .as_deref()
            .unwrap_or("the other load balancer");
        match self.progress {
            Progress::Building { .. } => {
                "a new load balancer will be prepared, while this one serves as before".into()
            }
            Progress::Published { .. } | Progress::Retiring { .. } => {
                format!("{other} will serve on, until its time is up")
            }
            Progress::Removing => "the load balancer that is no longer used will be removed".into(),
        }
    }
}
