//! The stack's settings, read from `ELBOW_*` variables.

pub mod forms;
pub mod table;

use std::net::IpAddr;

use ipnet::IpNet;
use serde::Serialize;

use self::forms::Form;
use self::table::Setting;
use crate::base::external::{External, Remit};
use crate::base::guardrails::Guardrails;
use crate::base::ids::{GroupId, TableId};
use crate::base::is_default;
use crate::base::message::quoted;
pub use crate::base::mode::Mode;
use crate::base::tags::Cluster;
use crate::base::{Millis, Port, SECOND};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct ApplicationQuotas {
    pub rules: usize,
    /// Besides each listener's default.
    pub certificates: usize,
    pub targets: usize,
}

impl Default for ApplicationQuotas {
    fn default() -> Self {
        Self {
            rules: 100,
            certificates: 25,
            targets: 1000,
        }
    }
}

/// The account's quotas, which elbow counts against before it writes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Quotas {
    pub rules_per_group: usize,
    pub routes_per_table: usize,
    pub classic_listeners: usize,
    pub classic_instances: usize,
    pub network_targets: usize,
    /// Also the limit for all zones together when cross-zone balancing is on.
    pub network_targets_per_zone: usize,
    pub targets_per_group: usize,
    /// Of one Application Load Balancer. No other kind's fingerprint depends on them.
    #[serde(skip)]
    pub application: ApplicationQuotas,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Settings {
    pub cluster: Cluster,
    pub vpc: String,
    /// Empty turns routes off.
    pub pod_cidrs: Vec<IpNet>,
    pub mode: Mode,
    pub nlb_security_groups: bool,
    /// A `loadBalancerClass` to serve, besides Services that have none.
    pub load_balancer_class: Option<String>,
    /// Whether elbow edits the nodes' security groups.
    pub node_rules: bool,
    /// One group for every Classic load balancer, in place of their own.
    pub elb_security_group: Option<GroupId>,
    /// The port and path that check every Service whose traffic policy is `Cluster`.
    pub shared_probe: Option<(Port, String)>,
    /// Empty means every table with the cluster's tag.
    pub route_tables: Vec<TableId>,
    /// cloud-provider-aws's `--cluster-name`, which it hashes into the names of NLB groups.
    pub upstream_cluster_name: String,
    pub lifecycle_hook: Option<String>,
    pub drain_deadline_seconds: u64,
    /// How long AWS's reads are assumed to lag its writes.
    pub settle_seconds: u64,
    pub quotas: Quotas,
    pub guardrails: Guardrails,
    pub external: External,
    /// Whether TargetGroupBindings are served.
    #[serde(skip_serializing_if = "is_default")]
    pub bindings: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub ingresses: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("{}", .0.join("; "))]
pub struct InvalidSettings(Vec<String>);

impl Settings {
    /// How long AWS's reads are taken to lag its writes.
    pub fn settle_window(&self) -> Millis {
        self.settle_seconds * SECOND
    }

    /// Whether this is the address of a pod that VPC routes lead to, and that no network interface has.
    pub fn is_routed(&self, address: IpAddr) -> bool {
        self.pod_cidrs.iter().any(|range| range.contains(&address))
    }

    /// Whether anything that it serves can have pods as targets.
    pub fn follows_pods(&self) -> bool {
        self.external.enabled || self.bindings || self.ingresses
    }

    pub fn remit(&self) -> Remit<'_> {
        Remit {
            class: self.load_balancer_class.as_deref(),
            external: self.external.enabled,
        }
    }

    /// The cluster, as the AWS Load Balancer Controller's names and tags have it.
    pub fn external_cluster(&self) -> &str {
        let given = self.external.cluster_name.as_ref();
        given.unwrap_or(&self.cluster.name)
    }

    /// Reads every setting through `lookup`, which is given the variable's whole name.
    pub fn read(lookup: impl Fn(&str) -> Option<String>) -> Result<Self, InvalidSettings> {
        let mut env = Reader {
            lookup: &lookup,
            problems: Vec::new(),
        };
        let probe = (
            env.get(table::SHARED_HEALTH_PROBE_PORT),
            env.get(table::SHARED_HEALTH_PROBE_PATH),
        );
        let settings = Self {
            cluster: Cluster {
                name: env.get(table::CLUSTER_NAME),
                legacy_tag: env.get(table::LEGACY_CLUSTER_TAG),
            },
            vpc: env.get(table::VPC_ID),
            pod_cidrs: env.get(table::POD_CIDRS),
            mode: env.get(table::MODE),
            nlb_security_groups: env.get(table::NLB_SECURITY_GROUPS),
            load_balancer_class: env.get(table::LOAD_BALANCER_CLASS),
            node_rules: !env.get(table::DISABLE_SECURITY_GROUP_INGRESS),
            elb_security_group: env.get(table::ELB_SECURITY_GROUP),
            shared_probe: env.get(table::HEALTH_PROBE_MODE).then_some(probe),
            route_tables: env.get(table::ROUTE_TABLE_IDS),
            upstream_cluster_name: env.get(table::UPSTREAM_CLUSTER_NAME).unwrap_or_default(),
            lifecycle_hook: env.get(table::LIFECYCLE_HOOK),
            drain_deadline_seconds: env.get(table::DRAIN_DEADLINE_SECONDS),
            settle_seconds: env.get(table::SETTLE_SECONDS),
            quotas: env.quotas(),
            guardrails: env.guardrails(),
            external: External {
                enabled: env.get(table::EXTERNAL_SERVICES),
                is_default: env.get(table::EXTERNAL_BY_DEFAULT),
                cluster_name: env.get(table::EXTERNAL_CLUSTER_NAME),
                backend_group: env.get(table::SHARED_BACKEND_GROUP),
            },
            bindings: env.get(table::TARGET_GROUP_BINDINGS),
            ingresses: env.get(table::INGRESSES),
        };
        if env.problems.is_empty() {
            Ok(settings)
        } else {
            Err(InvalidSettings(env.problems))
        }
    }
}

/// Goes on after a wrong value, so that one error can name them all.
struct Reader<'a> {
    lookup: &'a dyn Fn(&str) -> Option<String>,
    problems: Vec<String>,
}

impl Reader<'_> {
    fn get<F: Form>(&mut self, setting: Setting<F>) -> F::Value {
        let row = setting.0;
        let given = (self.lookup)(row.variable).unwrap_or_default();
        let (text, shown) = match given.trim() {
            "" => (row.default.unwrap_or_default(), "not set".into()),
            text => (text, quoted(text)),
        };
        F::parse(text).unwrap_or_else(|| {
            let problem = format!("{} is {shown}: set it to {}", row.variable, row.expected);
            self.problems.push(problem);
            F::Value::default()
        })
    }

    fn quotas(&mut self) -> Quotas {
        Quotas {
            rules_per_group: self.get(table::QUOTA_RULES_PER_GROUP),
            routes_per_table: self.get(table::QUOTA_ROUTES_PER_TABLE),
            classic_listeners: self.get(table::QUOTA_CLASSIC_LISTENERS),
            classic_instances: self.get(table::QUOTA_CLASSIC_INSTANCES),
            network_targets: self.get(table::QUOTA_NETWORK_TARGETS),
            network_targets_per_zone: self.get(table::QUOTA_NETWORK_TARGETS_PER_ZONE),
            targets_per_group: self.get(table::QUOTA_TARGETS_PER_GROUP),
            application: ApplicationQuotas {
                rules: self.get(table::QUOTA_APPLICATION_RULES),
                certificates: self.get(table::QUOTA_APPLICATION_CERTIFICATES),
                targets: self.get(table::QUOTA_APPLICATION_TARGETS),
            },
        }
    }

    fn guardrails(&mut self) -> Guardrails {
        Guardrails {
            public_services: self.get(table::PUBLIC_SERVICES),
            source_ranges: self.get(table::ALLOWED_SOURCE_RANGES),
            resources: self.get(table::ALLOWED_RESOURCES),
            node_ports: self.get(table::NODE_PORT_RANGE),
            bars_control_plane: !self.get(table::CONTROL_PLANE_TARGETS),
            max_load_balancers: self.get(table::MAX_LOAD_BALANCERS),
            protected_services: self.get(table::PROTECTED_SERVICES),
            ingress_groups: self.get(table::INGRESS_GROUPS),
            ingress_hosts: self.get(table::INGRESS_HOSTS),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn every_row_of_the_table_is_read() {
        let asked = RefCell::new(BTreeSet::new());
        let note = |name: &str| {
            asked.borrow_mut().insert(name.to_owned());
            None
        };
        let InvalidSettings(problems) = Settings::read(note).unwrap_err();
        assert_eq!(
            problems.len(),
            2,
            "only the cluster and its VPC have no default: {problems:?}"
        );
        let rows = table::ALL.iter().map(|row| row.variable.to_owned());
        assert_eq!(asked.into_inner(), rows.collect());
    }

    #[test]
    fn every_wrong_setting_is_named_at_once() {
        let error = Settings::read(|name| match name {
            "ELBOW_VPC_ID" => Some("vpc-1".into()),
            "ELBOW_POD_CIDRS" => Some("10.244.0.0/16, 0.0.0.0/0".into()),
            "ELBOW_MODE" => Some("dry-run".into()),
            _ => None,
        });
        let InvalidSettings(problems) = error.unwrap_err();
        assert_eq!(problems.len(), 3, "{problems:?}");
        assert_eq!(
            problems[2],
            r#"ELBOW_MODE is "dry-run": set it to enforce or observe"#
        );
    }
}
