//! What only a Service that was written for the AWS Load Balancer Controller can ask for.

use serde::Serialize;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct ExternalSpec {
    /// For a new load balancer. One that exists is never renamed.
    pub name: Option<String>,
    /// No scheme is asked for, so a live load balancer keeps its own.
    pub keeps_scheme: bool,
    /// The security groups that replace its own, by id or by `Name` tag. They become the
    /// firewall's once the VPC has been read.
    pub groups: Vec<String>,
    /// Whether elbow lets it through the targets' security groups. Absent if nothing says.
    pub manages_rules: Option<bool>,
    /// Whether source ranges or prefix lists are given.
    pub names_clients: bool,
    /// Whether its own group admits the ICMP that path MTU discovery needs.
    pub path_mtu: bool,
}
