//! The stack's settings, read from `ELBOW_*` variables.

use std::fmt;
use std::str::FromStr;

use ipnet::IpNet;
use serde::Serialize;

use crate::base::external::{External, Remit};
use crate::base::guardrails::{self, Guardrails, Patterns};
use crate::base::ids::{GroupId, TableId, looks_like};
use crate::base::message::quoted;
use crate::base::tags::Cluster;
use crate::base::{KUBE_PROXY_PORT, Millis, Port, SECOND, is_default};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub enum Mode {
    #[default]
    Enforce,
    /// Report what would change, and change nothing.
    Observe,
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Enforce => "enforce",
            Self::Observe => "observe",
        })
    }
}

impl FromStr for Mode {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim().to_ascii_lowercase().as_str() {
            "enforce" | "" => Ok(Self::Enforce),
            "observe" => Ok(Self::Observe),
            _ => Err("use enforce or observe"),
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
    #[serde(skip_serializing_if = "is_default_targets_per_group")]
    pub targets_per_group: usize,
}

const TARGETS_PER_GROUP: usize = 1000;

/// A setting that the first release lacked stays out of fingerprints while it has its default.
fn is_default_targets_per_group(quota: &usize) -> bool {
    *quota == TARGETS_PER_GROUP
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
    #[serde(skip_serializing_if = "is_default")]
    pub guardrails: Guardrails,
    #[serde(skip_serializing_if = "is_default")]
    pub external: External,
}

#[derive(Debug, thiserror::Error)]
#[error("{}", .0.join("; "))]
pub struct InvalidSettings(Vec<String>);

impl Settings {
    /// How long AWS's reads are taken to lag its writes.
    pub fn settle_window(&self) -> Millis {
        self.settle_seconds * SECOND
    }

    pub fn remit(&self) -> Remit<'_> {
        Remit {
            class: self.load_balancer_class.as_deref(),
            external: self.external.enabled,
        }
    }

    /// The cluster, as the AWS Load Balancer Controller's names and tags have it.
    pub fn external_cluster(&self) -> &str {
        self.external
            .cluster_name
            .as_ref()
            .unwrap_or(&self.cluster.name)
    }

    /// Reads every setting through `lookup`, which is given the variable's whole name.
    pub fn read(lookup: impl Fn(&str) -> Option<String>) -> Result<Self, InvalidSettings> {
        let mut env = Reader {
            lookup: &lookup,
            problems: Vec::new(),
        };
        let probe = (
            env.get("SHARED_HEALTH_PROBE_PORT", "a port", |t| {
                t.parse().ok().filter(|&p| p > 0)
            })
            .unwrap_or(KUBE_PROXY_PORT),
            env.get(
                "SHARED_HEALTH_PROBE_PATH",
                "a path that starts with /",
                |t| t.starts_with('/').then(|| t.to_owned()),
            )
            .unwrap_or_else(|| "/healthz".into()),
        );
        let shared = env.get("HEALTH_PROBE_MODE", "ServiceNodePort or Shared", |t| {
            ["ServiceNodePort", "Shared"]
                .into_iter()
                .find(|mode| mode.eq_ignore_ascii_case(t))
        });
        let settings = Self {
            cluster: Cluster {
                name: env.required(
                    "CLUSTER_NAME",
                    "the NAME in the tag kubernetes.io/cluster/NAME",
                    is_cluster_name,
                ),
                legacy_tag: env
                    .get("LEGACY_CLUSTER_TAG", "auto, true or false", |t| {
                        t.parse().ok()
                    })
                    .unwrap_or_default(),
            },
            vpc: env.required("VPC_ID", "the id of the cluster's VPC", |t| {
                looks_like("vpc-", t)
            }),
            pod_cidrs: env.pod_cidrs(),
            mode: env
                .get("MODE", "enforce or observe", |t| t.parse().ok())
                .unwrap_or_default(),
            nlb_security_groups: env.flag_or("NLB_SECURITY_GROUPS", true),
            load_balancer_class: env.text("LOAD_BALANCER_CLASS"),
            node_rules: !env.flag("DISABLE_SECURITY_GROUP_INGRESS"),
            elb_security_group: env.get("ELB_SECURITY_GROUP", "a security group id", |t| {
                looks_like("sg-", t).then(|| t.into())
            }),
            shared_probe: (shared == Some("Shared")).then_some(probe),
            route_tables: env.list(
                "ROUTE_TABLE_IDS",
                "route table ids, separated by commas",
                |t| looks_like("rtb-", t).then(|| t.into()),
            ),
            upstream_cluster_name: env
                .text("UPSTREAM_CLUSTER_NAME")
                .unwrap_or_else(|| "kubernetes".into()),
            lifecycle_hook: env.text("LIFECYCLE_HOOK"),
            drain_deadline_seconds: env.seconds("DRAIN_DEADLINE_SECONDS", 300, 7200),
            settle_seconds: env.seconds("SETTLE_SECONDS", 3, 30),
            quotas: Quotas {
                rules_per_group: env.quota("RULES_PER_GROUP", 60),
                routes_per_table: env.quota("ROUTES_PER_TABLE", 500),
                classic_listeners: env.quota("CLASSIC_LISTENERS", 100),
                classic_instances: env.quota("CLASSIC_INSTANCES", 1000),
                network_targets: env.quota("NETWORK_TARGETS", 3000),
                network_targets_per_zone: env.quota("NETWORK_TARGETS_PER_ZONE", 500),
                targets_per_group: env.quota("TARGETS_PER_GROUP", TARGETS_PER_GROUP),
            },
            guardrails: env.guardrails(),
            external: External {
                enabled: env.flag("EXTERNAL_SERVICES"),
                cluster_name: env.get(
                    "EXTERNAL_CLUSTER_NAME",
                    "the AWS Load Balancer Controller's --cluster-name",
                    |t| is_cluster_name(t).then(|| t.into()),
                ),
                backend_group: env
                    .get("SHARED_BACKEND_GROUP", "external, all or none", |t| {
                        t.parse().ok()
                    })
                    .unwrap_or_default(),
            },
        };
        if env.problems.is_empty() {
            Ok(settings)
        } else {
            Err(InvalidSettings(env.problems))
        }
    }
}

fn is_cluster_name(text: &str) -> bool {
    text.len() <= 100
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

struct Reader<'a> {
    lookup: &'a dyn Fn(&str) -> Option<String>,
    problems: Vec<String>,
}

impl Reader<'_> {
    fn text(&self, name: &str) -> Option<String> {
        let value = (self.lookup)(&format!("ELBOW_{name}"))?;
        Some(value.trim().to_owned()).filter(|value| !value.is_empty())
    }

    fn get<T>(
        &mut self,
        name: &str,
        expected: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Option<T> {
        let text = self.text(name)?;
        let value = parse(&text);
        if value.is_none() {
            self.problems.push(format!(
                "ELBOW_{name} is {}: set it to {expected}",
                quoted(&text)
            ));
        }
        value
    }

    fn required(&mut self, name: &str, expected: &str, valid: fn(&str) -> bool) -> String {
        if self.text(name).is_none() {
            self.problems
                .push(format!("ELBOW_{name} is not set: set it to {expected}"));
        }
        self.get(name, expected, |t| valid(t).then(|| t.to_owned()))
            .unwrap_or_default()
    }

    fn flag(&mut self, name: &str) -> bool {
        self.flag_or(name, false)
    }

    fn flag_or(&mut self, name: &str, default: bool) -> bool {
        self.get(name, "true or false", |t| {
            t.to_ascii_lowercase().parse().ok()
        })
        .unwrap_or(default)
    }

    fn pod_cidrs(&mut self) -> Vec<IpNet> {
        let is_none = |text: String| text.eq_ignore_ascii_case("none");
        if self.text("POD_CIDRS").is_some_and(is_none) {
            return Vec::new();
        }
        let range = |text: &str| {
            let range = text.parse::<IpNet>().ok()?;
            (range.prefix_len() > 0).then(|| range.trunc())
        };
        self.list(
            "POD_CIDRS",
            "none, or CIDRs other than /0, separated by commas",
            range,
        )
    }

    fn list<T>(&mut self, name: &str, expected: &str, item: fn(&str) -> Option<T>) -> Vec<T> {
        let items = |t: &str| {
            t.split(',')
                .map(str::trim)
                .filter(|t| !t.is_empty())
                .map(item)
                .collect()
        };
        self.get(name, expected, items).unwrap_or_default()
    }

    /// A setting that limits nothing if it is unset, or set to the word `unlimited`.
    fn limit<T>(
        &mut self,
        name: &str,
        unlimited: &str,
        expected: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Option<T> {
        self.text(name).filter(|text| text != unlimited)?;
        self.get(name, expected, parse)
    }

    fn guardrails(&mut self) -> Guardrails {
        const SERVICES: &str = "none, or a list of namespace/name in which * is a wildcard";

        Guardrails {
            public_services: self.limit("PUBLIC_SERVICES", "*", SERVICES, Patterns::of_services),
            source_ranges: self.limit(
                "ALLOWED_SOURCE_RANGES",
                "any",
                "any, none, or CIDRs separated by commas",
                guardrails::ranges,
            ),
            resources: self.limit(
                "ALLOWED_RESOURCES",
                "any",
                "any, none, or ids, ARNs and bucket names separated by commas",
                Patterns::of_resources,
            ),
            node_ports: self.limit(
                "NODE_PORT_RANGE",
                "any",
                "any, or a range such as 30000-32767",
                |t| t.parse().ok(),
            ),
            bars_control_plane: !self.flag_or("CONTROL_PLANE_TARGETS", true),
            max_load_balancers: self.get("MAX_LOAD_BALANCERS", "a number", |t| t.parse().ok()),
            protected_services: self
                .get("PROTECTED_SERVICES", SERVICES, Patterns::of_services)
                .unwrap_or_default(),
        }
    }

    fn seconds(&mut self, name: &str, default: u64, most: u64) -> u64 {
        let expected = format!("a number from 0 to {most}");
        self.get(name, &expected, |t| t.parse().ok().filter(|&n| n <= most))
            .unwrap_or(default)
    }

    fn quota(&mut self, name: &str, default: usize) -> usize {
        let positive = |t: &str| t.parse().ok().filter(|&n| n > 0);
        self.get(&format!("QUOTA_{name}"), "a positive number", positive)
            .unwrap_or(default)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
