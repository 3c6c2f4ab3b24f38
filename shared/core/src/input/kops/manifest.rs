//! The fields of kops' documents that elbow reads. No other survives parsing, so none can reach an
//! event. Values stay text here, so that a wrong one is reported with all the others.

use serde::{Deserialize, Serialize};

use crate::base::tags::Tags;
use crate::base::{is_default, nullable};
use crate::model::replacement::Consent;

pub(super) const BALANCER: &str = "spec.api.loadBalancer";

/// The path of one of the load balancer's fields, for messages.
pub(super) fn field(name: &str) -> String {
    format!("{BALANCER}.{name}")
}

macro_rules! document {
    ($($(#[$doc:meta])* $name:ident { $($field:ident $(as $key:literal)?: $kind:ty,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        pub struct $name {$(
            #[serde(deserialize_with = "nullable", skip_serializing_if = "is_default" $(, rename = $key)?)]
            pub $field: $kind,
        )*}
    )*};
}

document! {
    /// A kops Cluster with its InstanceGroups, and what `elbow apply` was allowed.
    Manifest { cluster: Cluster, instance_groups: Vec<InstanceGroup>, consent: Consent, }
    Cluster { api_version: String, metadata: Metadata, spec: ClusterSpec, }
    InstanceGroup { metadata: Metadata, spec: InstanceGroupSpec, }
    Metadata { name: String, labels: Labels, }
    Labels { cluster as "kops.k8s.io/cluster": Option<String>, }
    InstanceGroupSpec { role: String, subnets: Vec<String>, security_group_override: Option<String>, }
    ClusterSpec {
        api: Api,
        kubernetes_api_access: Vec<String>,
        network_cidr as "networkCIDR": String,
        additional_network_cidrs as "additionalNetworkCIDRs": Vec<String>,
        network_id as "networkID": String,
        subnets: Vec<Subnet>,
        cloud_labels: Tags,
        topology: Topology,
        networking: Networking,
    }
    Api { load_balancer: Option<Balancer>, dns: Option<Dns>, }
    Topology { masters: String, dns: Dns, }
    Dns { kind as "type": Option<String>, }
    Networking { cilium: Cilium, }
    Cilium { etcd_managed: bool, }
    Subnet { name: String, zone: String, kind as "type": String, cidr: String, ipv6_cidr as "ipv6CIDR": String, id: String, }
    Balancer {
        kind as "type": String,
        class: String,
        idle_timeout_seconds: Option<i64>,
        cross_zone_load_balancing: bool,
        ssl_certificate: String,
        ssl_policy: Option<String>,
        security_group_override: Option<String>,
        additional_security_groups: Vec<String>,
        subnets: Vec<BalancerSubnet>,
        access_log: Option<AccessLog>,
        use_for_internal_api: bool,
    }
    BalancerSubnet { name: String, private_address as "privateIPv4Address": Option<String>, allocation_id: Option<String>, }
    AccessLog { bucket: String, bucket_prefix: String, interval: i64, }
}

impl Manifest {
    pub(super) fn dns_type(&self) -> Option<&str> {
        self.cluster.spec.topology.dns.kind.as_deref()
    }

    /// The load balancer that is asked for. A private control plane implies one, with all defaults.
    pub fn balancer(&self) -> Option<Balancer> {
        let ClusterSpec { api, topology, .. } = &self.cluster.spec;
        let implied = api.dns.is_none() && topology.masters.eq_ignore_ascii_case("private");
        api.load_balancer
            .clone()
            .or_else(|| implied.then(Balancer::default))
    }
}

impl InstanceGroup {
    pub(super) fn is_control_plane(&self) -> bool {
        ["Master", "ControlPlane"].contains(&self.spec.role.as_str())
    }

    pub(super) fn runs_api_server(&self) -> bool {
        self.is_control_plane() || self.spec.role == "APIServer"
    }
}
