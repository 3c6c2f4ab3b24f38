//! Works out a first stack's parameters from what a cluster and its VPC show.

mod programs;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;
use serde::Serialize;

use self::programs::Kind;
pub use self::programs::{Program, api_servers};
use crate::base::external::Remit;
use crate::base::ids::SubnetId;
use crate::base::message::{Message, listed, quoted};
use crate::base::tags::{CLUSTER_PREFIX, Cluster, LEGACY_CLUSTER, LegacyTag};
use crate::cloud::ec2::{Instance, Route, RouteTable, Vpc};
use crate::input::node::{self, CONTROL_PLANE_LABELS, Node};
use crate::input::service::{Claim, Service};

const NONE: &str = "none";
/// The flags with which the AWS Load Balancer Controller changes its defaults. elbow has no parameter for them.
const OTHER_DEFAULTS: [(&str, &str); 6] = [
    ("default-target-type", "instance"),
    ("default-load-balancer-scheme", "internal"),
    ("default-ssl-policy", "ELBSecurityPolicy-2016-08"),
    ("default-tags", ""),
    ("ingress-class", "alb"),
    ("load-balancer-class", "service.k8s.aws/nlb"),
];

/// A Node's instance.
#[derive(Clone, Debug, Default)]
pub struct Machine {
    pub instance: Instance,
    pub vpc: String,
    pub subnet: SubnetId,
    /// The name of its instance profile, which is often its role's too.
    pub profile: Option<String>,
}

#[derive(Debug, Default)]
pub struct Survey {
    pub nodes: Vec<Node>,
    pub services: Vec<Service>,
    pub has_bindings: bool,
    pub has_ingresses: bool,
    pub programs: Vec<Program>,
    pub machines: Vec<Machine>,
    pub vpc: Vpc,
}

/// What the user has said without being asked.
#[derive(Debug, Default)]
pub struct Answers {
    pub alarm_topic: Option<String>,
    pub relay_role: Option<String>,
    pub cluster_name: Option<String>,
    pub pod_cidrs: Option<String>,
}

#[derive(Debug)]
pub struct Question {
    pub text: String,
    /// What an empty answer means.
    pub usual: Option<String>,
    /// The flag that answers it beforehand.
    pub flag: &'static str,
}

/// Gives an answer, or says why there is none.
pub type Ask<'a> = &'a mut dyn FnMut(&Question) -> Result<String, String>;

/// One parameter of the stack.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Choice {
    pub parameter: &'static str,
    /// Empty leaves the default.
    pub value: String,
    pub reason: &'static str,
}

impl Choice {
    fn new(parameter: &'static str, value: impl ToString, reason: &'static str) -> Self {
        Self {
            parameter,
            value: value.to_string(),
            reason,
        }
    }

    pub fn of_guardrail((parameter, value): (&'static str, String)) -> Self {
        let reason = match parameter {
            "PublicServices" => {
                "Guardrail: the Services and Ingresses that may be internet-facing, as namespace/name."
            }
            "AllowedSourceRanges" => "Guardrail: the ranges that must hold the clients of those.",
            "AllowedResources" => {
                "Guardrail: the certificates, subnets, groups and buckets that manifests may name."
            }
            "NodePortRange" => "Guardrail: the ports of a node that a load balancer may reach.",
            "ControlPlaneTargets" => {
                "Guardrail: whether the control plane's instances may be targets."
            }
            "MaxLoadBalancers" => {
                "Guardrail: those in use, and room for new ones and for replacements."
            }
            "ProtectedServices" => {
                "Guardrail: these are deleted or emptied only after `elbow approve`."
            }
            "IngressGroups" => "Guardrail: the groups that Ingresses may join, as namespace/group.",
            _ => "Guardrail: the hosts that Ingresses may serve, as namespace/host.",
        };
        Self::new(parameter, value, reason)
    }
}

/// The region that the Nodes are in, if they say.
pub fn region(nodes: &[Node]) -> Option<String> {
    let of_zone = |zone: &str| {
        let number = zone.find(|c: char| c.is_ascii_digit())?;
        zone.get(..=number).map(Into::into)
    };
    nodes.iter().find_map(|node| {
        node.metadata
            .labels
            .get("topology.kubernetes.io/region")
            .cloned()
            .or_else(|| of_zone(node.zone()?))
    })
}

/// The relay's node selector, and how many replicas have a node each. One that `uses_node_role` stays on the
/// control plane, whose role is the one that `elbow init` asks for.
pub fn relay_placement(
    nodes: &[Node],
    uses_node_role: bool,
) -> (BTreeMap<&'static str, String>, usize) {
    let label_of = |node: &Node| {
        CONTROL_PLANE_LABELS
            .into_iter()
            .find_map(|key| Some((key, node.metadata.labels.get(key)?.clone())))
    };
    let label = nodes.iter().find_map(label_of).filter(|_| uses_node_role);
    let room = nodes
        .iter()
        .filter(|node| label.is_none() || label_of(node) == label)
        .count();
    (label.into_iter().collect(), if room == 1 { 1 } else { 2 })
}

fn only<T: Ord>(all: impl IntoIterator<Item = T>) -> Option<T> {
    let mut all = BTreeSet::from_iter(all);
    all.pop_first().filter(|_| all.is_empty())
}

fn unless_none(answer: String) -> String {
    Some(answer)
        .filter(|answer| answer != NONE)
        .unwrap_or_default()
}

impl Survey {
    /// All but the guardrails, which need a plan.
    pub fn choices(&self, given: Answers, ask: Ask<'_>) -> Result<Vec<Choice>, String> {
        let vpc = self.vpc_id()?;
        let name = given
            .cluster_name
            .map_or_else(|| self.cluster_name(ask), Ok)?;
        let cluster = Cluster {
            name: name.clone(),
            legacy_tag: LegacyTag::Auto,
        };
        if !self
            .machines
            .iter()
            .any(|machine| cluster.is_on(&machine.instance.tags))
        {
            return Err(format!(
                "no Node's instance has the tag {CLUSTER_PREFIX}{name}, and elbow uses no other instance; tag them all with it, with the value owned"
            ));
        }
        let pod_cidrs = given
            .pod_cidrs
            .map_or_else(|| self.pod_cidrs(ask), Ok)?
            .replace(' ', "");
        let tables = if pod_cidrs == NONE {
            String::new()
        } else {
            self.route_tables(&cluster)
        };
        let (role, topic) = (
            self.relay_role(given.relay_role, ask)?,
            alarm_topic(given.alarm_topic, ask)?,
        );

        let of_balancers = |flag| self.flag(Kind::BalancerController, flag);
        let shared_group = if of_balancers("enable-backend-security-group") == Some("false") {
            NONE
        } else {
            "external"
        };
        let is_external = |service: &Service| {
            let is_served = |external| {
                matches!(
                    service.claim(Remit {
                        class: None,
                        external
                    }),
                    Claim::Ours
                )
            };
            service.has_external_finalizer() || (is_served(true) && !is_served(false))
        };
        Ok(vec![
            Choice::new(
                "Mode",
                "observe",
                "observe only reports. Set enforce once the old controllers are off.",
            ),
            Choice::new(
                "ClusterName",
                &name,
                "From the cluster tag of the Nodes' instances.",
            ),
            Choice::new("VpcId", vpc, "The VPC of those instances."),
            Choice::new(
                "LegacyClusterTag",
                self.is_kops(),
                "Whether those instances have kops' tag, KubernetesCluster.",
            ),
            Choice::new(
                "PodCidrs",
                pod_cidrs,
                "The range of the pods that need VPC routes, or none.",
            ),
            Choice::new(
                "RouteTableIds",
                tables,
                "The tables for those routes, if they are not the ones with the cluster tag.",
            ),
            Choice::new(
                "UpstreamClusterName",
                self.flag(Kind::CloudController, "cluster-name")
                    .unwrap_or("kubernetes"),
                "cloud-provider-aws's --cluster-name.",
            ),
            Choice::new(
                "ExternalServices",
                self.services.iter().any(is_external),
                "Whether the cluster has Services for the AWS Load Balancer Controller.",
            ),
            Choice::new(
                "TargetGroupBindings",
                self.has_bindings,
                "Whether it has TargetGroupBindings.",
            ),
            Choice::new(
                "Ingresses",
                self.has_ingresses,
                "Whether it has Ingresses for that controller.",
            ),
            Choice::new(
                "ExternalClusterName",
                of_balancers("cluster-name")
                    .filter(|&own| own != name)
                    .unwrap_or_default(),
                "That controller's --cluster-name, if it is not ClusterName.",
            ),
            Choice::new(
                "SharedBackendGroup",
                shared_group,
                "none if that controller has --enable-backend-security-group=false.",
            ),
            Choice::new(
                "AttachRelayPolicyTo",
                role,
                "The role that the relay runs as. It gets the right to send events and read results.",
            ),
            Choice::new(
                "AlarmTopicArn",
                topic,
                "The SNS topic that is told of alarms.",
            ),
        ])
    }

    /// What the user has to carry over by hand.
    pub fn warnings(&self) -> Vec<Message> {
        let changed = OTHER_DEFAULTS.into_iter().filter_map(|(flag, usual)| {
            let value = self.flag(Kind::BalancerController, flag).filter(|&value| value != usual)?;
            Some(format!("the AWS Load Balancer Controller has --{flag}={}, and elbow has no such parameter; say that in each manifest, as docs/migrating-from-lbc.md describes", quoted(value)))
        });
        let config = self.flag(Kind::CloudController, "cloud-config").map(|file| {
            format!("cloud-provider-aws reads {}, which only the nodes have; compare it with the table in docs/migrating.md", quoted(file))
        });
        let kops = self.is_kops().then(|| "kops takes unknown policies off its roles at its next update; list the relay's in the cluster's spec, as docs/kops.md describes".into());
        changed
            .chain(config)
            .chain(kops)
            .map(|text| Message::warning("", text))
            .collect()
    }

    fn flag(&self, kind: Kind, name: &str) -> Option<&str> {
        self.programs
            .iter()
            .filter(|program| program.kind == kind)
            .find_map(|program| program.flag(name))
    }

    fn is_kops(&self) -> bool {
        self.machines
            .iter()
            .any(|machine| machine.instance.tags.contains_key(LEGACY_CLUSTER))
    }

    fn vpc_id(&self) -> Result<&str, String> {
        let all = BTreeSet::from_iter(self.machines.iter().map(|machine| machine.vpc.as_str()));
        only(all.clone()).ok_or_else(|| match all.len() {
            0 => format!("none of the cluster's {} Nodes is an instance in this account and region; check --context, --profile and --region", self.nodes.len()),
            _ => format!("the Nodes are in {}, and a stack serves one VPC", listed(all)),
        })
    }

    fn cluster_name(&self, ask: Ask<'_>) -> Result<String, String> {
        let tags = self
            .machines
            .iter()
            .flat_map(|machine| &machine.instance.tags);
        let names = BTreeSet::from_iter(tags.filter_map(|(key, value)| {
            key.strip_prefix(CLUSTER_PREFIX)
                .or((key == LEGACY_CLUSTER).then_some(value))
        }));
        match Vec::from_iter(&names).as_slice() {
            [] => Err(format!(
                "the Nodes' instances have no tag {CLUSTER_PREFIX}NAME, and elbow uses no other instance; choose a NAME, and tag them all, with the value owned"
            )),
            [name] => Ok(name.to_string()),
            _ => ask(&Question {
                text: format!(
                    "The instances have the tags of {}. Which is this cluster?",
                    listed(names)
                ),
                usual: None,
                flag: "--cluster-name",
            }),
        }
    }

    /// The tables that lead some Node's pod range to an instance.
    fn routed_tables(&self) -> impl Iterator<Item = &RouteTable> {
        let ranges = Vec::<IpNet>::from_iter(
            self.nodes
                .iter()
                .flat_map(Node::pod_cidrs)
                .filter_map(|range| range.parse().ok()),
        );
        self.vpc.route_tables.iter().filter(move |table| {
            ranges
                .iter()
                .any(|range| matches!(table.routes.get(range), Some(Route::Instance(_))))
        })
    }

    fn pod_cidrs(&self, ask: Ask<'_>) -> Result<String, String> {
        let of_cloud = |flag| self.flag(Kind::CloudController, flag);
        let range = of_cloud("cluster-cidr").or(self.flag(Kind::KubeController, "cluster-cidr"));
        let is_switched_off = of_cloud("configure-cloud-routes") == Some("false");
        let is_routed = self.routed_tables().next().is_some()
            || (of_cloud("allocate-node-cidrs") == Some("true") && !is_switched_off);
        let (text, usual) = match range {
            Some(range) if is_routed => return Ok(range.into()),
            None if is_routed => (
                "The VPC routes the pods' ranges. Which range holds them all (--cluster-cidr)?"
                    .into(),
                None,
            ),
            _ if is_switched_off || self.nodes.iter().all(|node| node.pod_cidrs().is_empty()) => {
                return Ok(NONE.into());
            }
            range => {
                let example = range
                    .map(|range| format!(", such as {range}"))
                    .unwrap_or_default();
                (
                    format!(
                        "The VPC has no route to a pod. If your network plugin needs such routes, give the pods' range{example}."
                    ),
                    Some(NONE.into()),
                )
            }
        };
        ask(&Question {
            text,
            usual,
            flag: "--pod-cidrs",
        })
    }

    /// Empty if the tables with the cluster's tag will do.
    fn route_tables(&self, cluster: &Cluster) -> String {
        let tagged = BTreeSet::from_iter(
            self.vpc
                .route_tables
                .iter()
                .filter(|table| cluster.is_on(&table.tags))
                .map(|table| table.id.as_str()),
        );
        let mut needed = BTreeSet::from_iter(self.routed_tables().map(|table| table.id.as_str()));
        if needed.is_empty() && tagged.is_empty() {
            let used = self.vpc.subnets.iter().filter(|subnet| {
                self.machines
                    .iter()
                    .any(|machine| machine.subnet == subnet.id)
            });
            needed.extend(used.filter_map(|subnet| Some(self.vpc.table_of(subnet)?.id.as_str())));
        }
        if needed.is_subset(&tagged) {
            String::new()
        } else {
            Vec::from_iter(needed).join(",")
        }
    }

    fn relay_role(&self, given: Option<String>, ask: Ask<'_>) -> Result<String, String> {
        let control_plane = Vec::from_iter(
            self.nodes
                .iter()
                .filter(|node| node.is_control_plane())
                .map(Node::machine),
        );
        let is_host = |machine: &&Machine| {
            control_plane.is_empty()
                || control_plane.contains(&node::Machine::Id(machine.instance.id.clone()))
        };
        let hosts = if control_plane.is_empty() {
            "the nodes"
        } else {
            "the control plane"
        };
        let question = Question {
            text: format!(
                "The relay will run on {hosts}. Which IAM role do those instances have? (none, to give it credentials yourself)"
            ),
            usual: only(
                self.machines
                    .iter()
                    .filter(is_host)
                    .map(|machine| machine.profile.clone()),
            )
            .flatten(),
            flag: "--relay-role",
        };
        let answer = given.map_or_else(|| ask(&question), Ok)?;
        let name = answer.rsplit('/').next().unwrap_or_default();
        let is_name = name.len() <= 64
            && name
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "+=.@_-".contains(c));
        is_name.then(|| unless_none(name.into())).ok_or(format!(
            "{} is not the name of a role; give one such as nodes.example.com, or none",
            quoted(&answer)
        ))
    }
}

fn alarm_topic(given: Option<String>, ask: Ask<'_>) -> Result<String, String> {
    let question = Question {
        text: "Which SNS topic should be told of alarms? Give its ARN.".into(),
        usual: Some(NONE.into()),
        flag: "--alarm-topic",
    };
    let topic = unless_none(given.map_or_else(|| ask(&question), Ok)?);
    match Vec::from_iter(topic.split(':')).as_slice() {
        [""] | ["arn", _, "sns", _, _, _] if !topic.contains(char::is_whitespace) => Ok(topic),
        _ => Err(format!(
            "{} is not the ARN of a topic; give one such as arn:aws:sns:us-east-1:123456789012:alarms, or none",
            quoted(&topic)
        )),
    }
}
