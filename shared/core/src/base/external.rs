//! Settings for the Services that were written for the AWS Load Balancer Controller (LBC).

use std::str::FromStr;

use serde::Serialize;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct External {
    /// Whether elbow serves them.
    pub enabled: bool,
    /// Whether a new Service without a class is one of them.
    pub is_default: bool,
    /// LBC's `--cluster-name`, where that is not the cluster's own name.
    pub cluster_name: Option<String>,
    pub backend_group: BackendGroupUse,
}

/// Which new network load balancers get the security group that they all share.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub enum BackendGroupUse {
    #[default]
    External,
    All,
    None,
}

impl FromStr for BackendGroupUse {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        match text.to_ascii_lowercase().as_str() {
            "external" => Ok(Self::External),
            "all" => Ok(Self::All),
            "none" => Ok(Self::None),
            _ => Err(()),
        }
    }
}

/// Which Services elbow serves, besides those that have no class.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Remit<'a> {
    pub class: Option<&'a str>,
    /// Those that were written for LBC.
    pub external: bool,
}
