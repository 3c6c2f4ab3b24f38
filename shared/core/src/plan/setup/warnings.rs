//! What a person has to see to before the first stack enforces.

use ipnet::IpNet;

use super::programs::Kind;
use super::{Choice, NONE, Survey};
use crate::base::message::{Message, quoted};

/// Flags of the AWS Load Balancer Controller for which elbow has no parameter, each with its default.
const UNMATCHED_FLAGS: [(&str, &str); 10] = [
    ("backend-security-group", ""),
    ("default-load-balancer-scheme", "internal"),
    ("default-ssl-policy", "ELBSecurityPolicy-2016-08"),
    ("default-tags", ""),
    ("default-target-type", "instance"),
    ("disable-restricted-sg-rules", "false"),
    ("feature-gates", ""),
    ("ingress-class", "alb"),
    ("load-balancer-class", "service.k8s.aws/nlb"),
    ("watch-namespace", ""),
];

impl Survey {
    pub fn warnings(&self, choices: &[Choice]) -> Vec<Message> {
        let is = |parameter: &str, value: &str| {
            choices
                .iter()
                .any(|choice| choice.parameter == parameter && choice.value == value)
        };
        let mut all = Vec::from_iter(UNMATCHED_FLAGS.into_iter().filter_map(|(flag, usual)| {
            let value = self.flag(Kind::BalancerController, flag).filter(|&value| value != usual)?;
            Some(format!("the AWS Load Balancer Controller has --{flag}={}, and elbow has no such parameter; see docs/migrating-from-lbc.md", quoted(value)))
        }));
        all.extend(self.flag(Kind::CloudController, "cloud-config").map(|file| {
            format!("cloud-provider-aws reads {}, which only the nodes have; compare it with the table in docs/migrating.md", quoted(file))
        }));
        if self
            .programs
            .iter()
            .any(|program| program.kind == Kind::BalancerController)
        {
            all.push("the AWS Load Balancer Controller's webhook may be making each new Service without a class an internal one of its own; to keep that once it has gone, set ExternalByDefault=true".into());
        }
        if self.is_kops() && !is("AttachRelayPolicyTo", "") {
            all.push("kops takes unknown policies off its roles at its next update; list the relay's in the cluster's spec, as docs/kops.md describes".into());
        }
        let cidrs = choices
            .iter()
            .filter(|choice| choice.parameter == "PodCidrs")
            .flat_map(|choice| choice.value.split(','));
        let cidrs = Vec::from_iter(cidrs.filter_map(|range| range.parse::<IpNet>().ok()));
        let is_left_out = |range: &IpNet| {
            !cidrs.iter().any(|cidr| cidr.contains(range))
                && self
                    .routed_tables()
                    .any(|table| table.routes.contains_key(range))
        };
        all.extend(self.pod_ranges().into_iter().find(is_left_out).map(|range| {
            format!("the VPC routes {range} to a Node, and PodCidrs leaves that out, so elbow would keep no such route; give the range of all the pods")
        }));
        let role = choices
            .iter()
            .find(|choice| choice.parameter == "AttachRelayPolicyTo" && !choice.value.is_empty());
        all.extend(role.zip(self.relay_profile()).filter(|(role, profile)| role.value != *profile).map(|(role, profile)| {
            format!("the relay's instances have the profile {profile}; check that {} is the role in it", role.value)
        }));
        if is("ControlPlaneTargets", "true") {
            all.push("ControlPlaneTargets is true, because the control plane is a target now, or shares a security group with targets; see docs/guardrails.md".into());
        }
        if is("PublicServices", NONE) {
            all.push("nothing is public now, so PublicServices=none refuses every internet-facing Service and Ingress; list the namespaces that may have one, as NAMESPACE/*".into());
        }
        all.into_iter()
            .map(|text| Message::warning("", text))
            .collect()
    }
}
