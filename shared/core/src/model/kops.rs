//! The ports, names and security groups that kops gives the API server's load balancer.

use std::collections::BTreeSet;

use ipnet::IpNet;
use serde::Serialize;

use crate::base::Port;
use crate::base::ids::GroupId;

pub(crate) const API_PORT: Port = 443;
/// Passes TLS through when port 443 ends it, so that client certificates still work.
pub(crate) const PASS_THROUGH_PORT: Port = 8443;
pub(crate) const KOPS_CONTROLLER_PORT: Port = 3988;
pub(crate) const ETCD_CILIUM_PORT: Port = 4003;

/// The security groups and ranges that the API load balancer's rules mention.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct ControlPlane {
    pub groups: BTreeSet<Group>,
    /// Without DNS, nodes reach the control plane through the load balancer. Otherwise empty.
    pub node_groups: BTreeSet<Group>,
    pub network_cidrs: BTreeSet<IpNet>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Group {
    Id(GroupId),
    /// One that kops made.
    Named(String),
}

/// The name that kops gives a load balancer or a target group: at most 32 characters.
pub(crate) fn short_name(prefix: &str, cluster: &str) -> String {
    let whole = format!("{prefix}-{cluster}").replace('.', "-");
    let hash = whole.bytes().fold(0x811c_9dc5_u32, |hash, byte| {
        (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193)
    }); // FNV-1a
    let suffix = data_encoding::BASE32HEX_NOPAD
        .encode(&hash.to_be_bytes())
        .to_ascii_lowercase();
    format!("{whole:.25}-{suffix:.6}")
}

#[cfg(test)]
mod tests {
    use super::short_name;

    #[test]
    fn names_are_those_of_kops() {
        assert_eq!(
            short_name("api", "complex.example.com"),
            "api-complex-example-com-vd3t5n"
        );
        assert_eq!(
            short_name("api", "minimal-ipv6.example.com"),
            "api-minimal-ipv6-example--jhj9te"
        );
    }
}
