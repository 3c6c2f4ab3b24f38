//! A value for each parameter that a first stack needs.

use std::collections::BTreeSet;

use ipnet::IpNet;

use super::programs::Kind;
use super::{Answers, Ask, Choice, Machine, NONE, Question, Survey, only, region};
use crate::base::external::Remit;
use crate::base::message::{listed, quoted};
use crate::base::tags::{CLUSTER_PREFIX, Cluster, LEGACY_CLUSTER, LegacyTag};
use crate::cloud::ec2::{Route, RouteTable};
use crate::input::node::{self, Node};
use crate::input::service::{Claim, Service};

fn unless_none(answer: &str) -> String {
    if answer == NONE { "" } else { answer }.into()
}

fn is_external(service: &Service) -> bool {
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
}

impl Survey {
    /// All but the guardrails, which need a plan.
    pub fn choices(&self, given: Answers, ask: Ask<'_>) -> Result<Vec<Choice>, String> {
        let vpc = self.vpc_id()?;
        let name = self.cluster_name(given.cluster_name, ask)?;
        let pod_cidrs = self.pod_cidrs(given.pod_cidrs, ask)?;
        let tables = if pod_cidrs == NONE {
            String::new()
        } else {
            self.route_tables(&name)
        };
        let (role, topic) = (
            self.relay_role(given.relay_role, ask)?,
            self.alarm_topic(given.alarm_topic, ask)?,
        );

        let of_balancers = |flag| self.flag(Kind::BalancerController, flag);
        let shared_group = if of_balancers("enable-backend-security-group") == Some("false") {
            NONE
        } else {
            "external"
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
                "The NAME in the tag kubernetes.io/cluster/NAME of the Nodes' instances.",
            ),
            Choice::new("VpcId", vpc, "The cluster's VPC."),
            Choice::new(
                "LegacyClusterTag",
                self.is_kops(),
                "Give new resources kops' tag, KubernetesCluster.",
            ),
            Choice::new(
                "PodCidrs",
                pod_cidrs,
                "The range of the pods that need VPC routes, or none.",
            ),
            Choice::new(
                "RouteTableIds",
                tables,
                "The tables for pod routes, if not the ones with the cluster's tag.",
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
                "Set true to serve the AWS Load Balancer Controller's Services.",
            ),
            Choice::new(
                "TargetGroupBindings",
                self.has_bindings,
                "Set true to serve TargetGroupBindings.",
            ),
            Choice::new(
                "Ingresses",
                self.has_ingresses,
                "Set true to serve Ingresses on Application Load Balancers.",
            ),
            Choice::new(
                "ExternalClusterName",
                of_balancers("cluster-name")
                    .filter(|&own| own != name)
                    .unwrap_or_default(),
                "The AWS Load Balancer Controller's --cluster-name, if it is not ClusterName.",
            ),
            Choice::new(
                "SharedBackendGroup",
                shared_group,
                "Which load balancers reach their targets through one shared security group.",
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

    fn vpc_id(&self) -> Result<&str, String> {
        let all = BTreeSet::from_iter(self.machines.iter().map(|machine| machine.vpc.as_str()));
        only(all.clone()).ok_or_else(|| match region(&self.nodes) {
            _ if !all.is_empty() => format!("the Nodes are in {}, and a stack serves one VPC", listed(all)),
            _ if self.nodes.is_empty() => "the cluster has no Node to go by; check --context, or wait for the first".into(),
            Some(own) if own != self.region => format!("the Nodes are in {own}, and not in {}; correct --region", self.region),
            _ => format!("no Node is an instance of this account in {}; check --context, --profile and --region", self.region),
        })
    }

    fn cluster_name(&self, given: Option<String>, ask: Ask<'_>) -> Result<String, String> {
        let tags = self
            .machines
            .iter()
            .flat_map(|machine| &machine.instance.tags);
        let names = BTreeSet::from_iter(tags.filter_map(|(key, value)| {
            key.strip_prefix(CLUSTER_PREFIX)
                .or((key == LEGACY_CLUSTER).then_some(value))
        }));
        if names.is_empty() {
            return Err(format!(
                "the Nodes' instances have no tag {CLUSTER_PREFIX}NAME, and elbow uses no other instance; choose a NAME, and tag them all, with the value owned"
            ));
        }
        let question = Question::new(
            "--cluster-name",
            format!(
                "The instances have the tags of {}. Which is this cluster?",
                listed(&names)
            ),
            None,
        );
        question.settle(
            given.or(only(&names).map(ToString::to_string)),
            ask,
            |name| {
                names.contains(name).then(|| name.into()).ok_or(format!(
                    "no Node's instance has the tag {CLUSTER_PREFIX}{name}; use {}",
                    listed(&names)
                ))
            },
        )
    }

    /// The tables that lead some Node's pod range to an instance.
    pub(super) fn routed_tables(&self) -> impl Iterator<Item = &RouteTable> {
        let ranges = self.pod_ranges();
        self.vpc.route_tables.iter().filter(move |table| {
            ranges
                .iter()
                .any(|range| matches!(table.routes.get(range), Some(Route::Instance(_))))
        })
    }

    fn pod_cidrs(&self, given: Option<String>, ask: Ask<'_>) -> Result<String, String> {
        let of_cloud = |flag| self.flag(Kind::CloudController, flag);
        let range = of_cloud("cluster-cidr").or(self.flag(Kind::KubeController, "cluster-cidr"));
        let is_switched_off = of_cloud("configure-cloud-routes") == Some("false");
        let is_routed = self.routed_tables().next().is_some()
            || (of_cloud("allocate-node-cidrs") == Some("true") && !is_switched_off);

        let (found, text, usual) = if is_routed {
            (
                range,
                "The VPC routes the pods' ranges. Which range holds them all (--cluster-cidr)?"
                    .into(),
                None,
            )
        } else {
            let example = range
                .map(|range| format!(", such as {range}"))
                .unwrap_or_default();
            let text = format!(
                "The VPC has no route to a pod. If your network plugin needs such routes, give the pods' range{example}."
            );
            (
                (is_switched_off || self.pod_ranges().is_empty()).then_some(NONE),
                text,
                Some(NONE),
            )
        };
        Question::new("--pod-cidrs", text, usual).settle(
            given.or(found.map(Into::into)),
            ask,
            |text| self.read_pod_cidrs(text),
        )
    }

    fn read_pod_cidrs(&self, text: &str) -> Result<String, String> {
        if text == NONE {
            return Ok(NONE.into());
        }
        let ranges: Result<Vec<IpNet>, _> =
            text.split(',').map(|range| range.trim().parse()).collect();
        let ranges = ranges.map_err(|_| {
            format!(
                "{} is not a list of ranges; give one such as 10.244.0.0/16, or none",
                quoted(text)
            )
        })?;
        if let Some(own) = self.vpc.ranges().find(|own| {
            ranges
                .iter()
                .any(|range| range.contains(own) || own.contains(range))
        }) {
            return Err(format!(
                "{text} overlaps the VPC's {own}; pods with the VPC's addresses need no routes, so give none"
            ));
        }
        match self.pod_ranges().as_slice() {
            all @ [first, ..]
                if !all
                    .iter()
                    .any(|own| ranges.iter().any(|range| range.contains(own))) =>
            {
                Err(format!(
                    "{text} holds no Node's pods; give the range that has {first}"
                ))
            }
            _ => Ok(text.replace(' ', "")),
        }
    }

    /// Empty if the tables with the cluster's tag will do.
    fn route_tables(&self, name: &str) -> String {
        let cluster = Cluster {
            name: name.into(),
            legacy_tag: LegacyTag::Auto,
        };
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

    /// The instance profile of the machines that the relay will run on, if they all have the same.
    pub(super) fn relay_profile(&self) -> Option<&str> {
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
        only(
            self.machines
                .iter()
                .filter(is_host)
                .map(|machine| machine.profile.as_deref()),
        )
        .flatten()
    }

    fn relay_role(&self, given: Option<String>, ask: Ask<'_>) -> Result<String, String> {
        let hosts = if self.nodes.iter().any(Node::is_control_plane) {
            "the control plane"
        } else {
            "the nodes"
        };
        let text = format!(
            "The relay will run on {hosts}. Which IAM role do those instances have? It is often named after their instance profile. Say none to give the relay credentials yourself."
        );
        Question::new("--relay-role", text, self.relay_profile()).settle(given, ask, |answer| {
            let name = answer.rsplit('/').next().unwrap_or_default();
            let is_name = (1..=64).contains(&name.len())
                && name
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || "+=.@_-".contains(c));
            is_name.then(|| unless_none(name)).ok_or(format!(
                "{} is not the name of a role; give one such as nodes.example.com, or none",
                quoted(answer)
            ))
        })
    }

    /// CloudWatch takes only a topic of its own region.
    fn alarm_topic(&self, given: Option<String>, ask: Ask<'_>) -> Result<String, String> {
        let question = Question::new(
            "--alarm-topic",
            "Which SNS topic should be told of alarms? Give its ARN.",
            Some(NONE),
        );
        question.settle(given, ask, |topic| match Vec::from_iter(topic.split(':')).as_slice() {
            [NONE] => Ok(String::new()),
            ["arn", _, "sns", region, _, _] if *region == self.region && !topic.contains(char::is_whitespace) => Ok(topic.into()),
            _ => Err(format!("{} is not the ARN of a topic in {region}; give one such as arn:aws:sns:{region}:123456789012:alarms, or none", quoted(topic), region = self.region)),
        })
    }
}
