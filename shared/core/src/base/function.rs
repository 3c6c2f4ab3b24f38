//! elbow's Lambda functions.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Function {
    ServiceChanged,
    IngressChanged,
    InstanceLaunched,
    RouteNeeded,
    ApiLoadBalancer,
    Sweep,
}

impl Function {
    pub const ALL: [Self; 6] = [
        Self::ServiceChanged,
        Self::IngressChanged,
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
            Self::IngressChanged => "ingress-changed",
            Self::InstanceLaunched => "instance-launched",
            Self::RouteNeeded => "route-needed",
            Self::ApiLoadBalancer => "api-load-balancer",
            Self::Sweep => "sweep",
        })
    }
}
