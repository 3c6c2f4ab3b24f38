//! Holds one version of a binding against its target group: whether that consents, and is what it is said to be.

use std::collections::BTreeSet;

use super::{Context, networking};
use crate::base::message::{Findings, Message, quoted};
use crate::base::tags::{EXTERNAL_CLUSTER, SERVICE_NAME};
use crate::cloud::network::{Protocol, TargetGroup};
use crate::input::binding::{Binding, NumberOrName};
use crate::input::service::ServicePort;
use crate::model::binding::{BindingSpec, Opening, is_machine_port};
use crate::model::targets::Selector;
use crate::plan::balancer::Consent;

/// A version whose targets can be kept.
pub(super) struct Fit<'a> {
    pub binding: &'a Binding,
    pub group: &'a TargetGroup,
    pub selector: Selector,
    /// The Service's port, or why there is none to use.
    pub port: Result<&'a ServicePort, Message>,
    /// Those that are allowed.
    pub openings: BTreeSet<Opening>,
    pub out_of_bounds: Vec<String>,
}

pub(super) struct Judgement<'a> {
    pub fit: Option<Fit<'a>>,
    pub messages: Vec<Message>,
    pub lacking_consent: Option<Consent>,
}

impl Judgement<'_> {
    pub fn is_sound(&self) -> bool {
        !self.messages.iter().any(Message::is_error)
    }
}

impl<'a> Context<'a> {
    pub(super) fn judge<'b>(self, binding: &'b Binding) -> Judgement<'b>
    where
        'a: 'b,
    {
        let (spec, messages) = binding.parse();
        let mut judgement = Judgement {
            fit: None,
            messages,
            lacking_consent: None,
        };
        let Some(spec) = spec else { return judgement };

        let field = if spec.group_arn.is_some() {
            "spec.targetGroupARN"
        } else {
            "spec.targetGroupName"
        };
        let group = match self.find(&spec) {
            Ok(group) => group,
            Err(text) => {
                judgement.messages.push(Message::error(field, text));
                return judgement;
            }
        };
        judgement.lacking_consent = self.lacking_consent(group);
        if let Some(consent) = &judgement.lacking_consent {
            let text = format!(
                "the target group {} does not let the namespace {} fill it; its owner can allow that with: {}",
                group.name,
                binding.metadata.namespace,
                consent.command()
            );
            judgement.messages.push(Message::error(field, text));
            return judgement;
        }

        let mut findings = Findings::default();
        self.compare(&spec, group, &mut findings);
        let port = service_port(binding, group.protocol == Protocol::Udp, !group.kind.is_ip);
        if let Ok(port) = &port
            && !group.kind.is_ip
        {
            self.check_node_port(port, group, &mut findings);
        }
        let is_usable = !findings.0.iter().any(Message::is_error);

        let mut asked = spec.openings;
        asked.retain(|(_, opening)| !opening.is_udp || group.protocol.has_udp());
        let (openings, out_of_bounds) = networking::allowed(self, &asked, &mut findings);
        let selector = Selector::Matching(spec.nodes.unwrap_or_default());
        judgement.fit = is_usable.then_some(Fit {
            binding,
            group,
            selector,
            port,
            openings,
            out_of_bounds,
        });
        judgement.messages.extend(findings.0);
        judgement
    }

    /// A group that has been made again has another ARN, and is found by the name in the old one.
    pub(super) fn find(self, spec: &BindingSpec) -> Result<&'a TargetGroup, String> {
        let name = &spec.group_name;
        let Some(group) = self.group(name) else {
            return Err(format!(
                "the stack's account and region have no target group named {name}; make it, and elbow goes on by itself"
            ));
        };

        let place = |arn: &str| {
            arn.split_once(":targetgroup/")
                .map(|(place, _)| place.to_owned())
        };
        if let Some(arn) = spec
            .group_arn
            .as_ref()
            .filter(|arn| place(arn) != place(group.arn.as_str()))
        {
            return Err(format!(
                "{} is in another account or region than the stack; use a target group in the stack's",
                quoted(arn)
            ));
        }
        let is_made_for_us = group
            .tags
            .get(EXTERNAL_CLUSTER)
            .is_some_and(|cluster| cluster == self.settings.external_cluster())
            || (group.tags.contains_key(SERVICE_NAME) && self.settings.cluster.is_on(&group.tags));
        if is_made_for_us {
            return Err(format!(
                "the target group {name} belongs to one of the cluster's own load balancers, which keeps its targets; use a group that was made elsewhere"
            ));
        }
        Ok(group)
    }

    pub(super) fn lacking_consent(self, group: &TargetGroup) -> Option<Consent> {
        Consent::lacking(
            &self.settings.cluster,
            group,
            &self.binding.metadata.namespace,
        )
    }

    fn compare(self, spec: &BindingSpec, group: &TargetGroup, findings: &mut Findings) {
        let (name, expected, kind) = (&group.name, &spec.expected, group.kind);
        let mut differs = |field: &str, is_different: bool, own: &str| {
            if is_different {
                findings.error(
                    format!("spec.{field}"),
                    format!(
                        "the target group {name} has the {field} {own}; say so, or leave this out"
                    ),
                );
            }
        };
        differs(
            "targetType",
            expected.is_ip.is_some_and(|is_ip| is_ip != kind.is_ip),
            kind.target_type(),
        );
        differs(
            "ipAddressType",
            expected.is_v6.is_some_and(|is_v6| is_v6 != kind.is_v6),
            if kind.is_v6 { "ipv6" } else { "ipv4" },
        );
        differs(
            "vpcID",
            expected.vpc.as_ref().is_some_and(|vpc| *vpc != group.vpc),
            &group.vpc,
        );
        differs(
            "targetGroupProtocol",
            expected
                .protocol
                .is_some_and(|protocol| protocol != group.protocol),
            group.protocol.as_str(),
        );

        if let Some(other) = &group.other_type {
            findings.error("spec", format!("the target group {name} has the target type {other}; use one of the type ip or instance"));
        } else if !kind.is_ip && group.vpc != self.settings.vpc {
            findings.error("spec", format!("the target group {name} is in {}, and so cannot hold the cluster's instances; use one in {}", group.vpc, self.settings.vpc));
        } else if kind.is_ip && spec.nodes.is_some() {
            findings.error(
                "spec.nodeSelector",
                format!("selects Nodes, but the target group {name} holds pods; remove it"),
            );
        }

        if spec
            .group_arn
            .as_ref()
            .is_some_and(|arn| arn != group.arn.as_str())
        {
            findings.warn(
                "spec.targetGroupARN",
                format!(
                    "the target group {name} has been made again, and elbow fills the new one, {}",
                    group.arn
                ),
            );
        }
        if group.balancers.is_empty() {
            findings.warn("", format!("no load balancer uses the target group {name}, so its targets are not checked, and no readiness gate waits for it"));
        }
    }

    /// Only a relay that lies gives a node port such as 22.
    fn check_node_port(self, port: &ServicePort, group: &TargetGroup, findings: &mut Findings) {
        let (port, range) = (port.node_port, self.settings.guardrails.node_ports);
        let is_live = self
            .memory
            .targets
            .iter()
            .flat_map(|targets| &targets.pools)
            .any(|pool| pool.shared_port() == Some(port));
        let text = match range.filter(|range| !range.contains(port)) {
            _ if is_machine_port(port) => {
                format!("the nodes' own programs listen on port {port}; use another node port")
            }
            Some(range) if !is_live => format!(
                "port {port} of the nodes is outside the stack's NodePortRange, {range}, so {} gets no instance on it; use a port in that range",
                group.name
            ),
            _ => return,
        };
        findings.error("spec.serviceRef.port", text);
    }
}

/// TCP and UDP can share a number.
pub(super) fn service_port(
    binding: &Binding,
    is_udp: bool,
    needs_node_port: bool,
) -> Result<&ServicePort, Message> {
    let service = &binding.spec.service_ref;
    let name = format!("{}/{}", binding.metadata.namespace, service.name);
    let warning = |field: &str, what: String| {
        Message::warning(
            format!("spec.serviceRef.{field}"),
            format!("{what}. Until then, targets stay only for as long as they pass their checks"),
        )
    };
    let Some(ports) = &binding.service_ports else {
        return Err(warning(
            "name",
            format!("there is no Service {name}; make it, or correct the name"),
        ));
    };

    let asked = match &service.port {
        Some(NumberOrName::Name(name)) => quoted(name),
        Some(NumberOrName::Number(number)) => number.to_string(),
        None => String::new(),
    };
    match ports
        .iter()
        .min_by_key(|port| (port.protocol == "UDP") != is_udp)
    {
        None => Err(warning(
            "port",
            format!("the Service {name} has no port {asked}; add it, or correct this"),
        )),
        Some(port) if port.node_port == 0 && needs_node_port => Err(warning(
            "port",
            format!(
                "port {asked} of the Service {name} has no node port, and the targets are instances; make the Service a NodePort"
            ),
        )),
        Some(port) => Ok(port),
    }
}
