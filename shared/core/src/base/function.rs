//! elbow's Lambda functions.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Function {
    ServiceChanged,
    InstanceLaunched,
    RouteNeeded,
    ApiLoadBalancer,
    Sweep,
}

impl Function {
    pub const ALL: [Self; 5] = [
        Self::ServiceChanged,
        Self::InstanceLaunched,
        Self::RouteNeeded,
        Self::ApiLoadBalancer,
        Self::Sweep,
    ];
}

impl fmt::Display for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::ServiceChanged => "service-changed",
            Self::InstanceLaunched => "instance-launched",
            Self::RouteNeeded => "route-needed",
            Self::ApiLoadBalancer => "api-load-balancer",
            Self::Sweep => "sweep",
        })
    }
}
