//! Reads what a TargetGroupBinding asks for, without regard to what is in AWS.

use ipnet::IpNet;

use super::{Binding, NetworkingPort, NumberOrName, Source};
use crate::base::ids::{is_plain, looks_like};
use crate::base::message::{Findings, Message, quoted};
use crate::base::{Port, limits};
use crate::cloud::network::Protocol;
use crate::cloud::rules::Peer;
use crate::model::binding::{BindingSpec, Expectations, Opening};

impl Binding {
    /// The spec, and all that is amiss. An error in `networking` leaves a spec without that entry, since the
    /// targets do not depend on it.
    pub fn parse(&self) -> (Option<BindingSpec>, Vec<Message>) {
        if let Some(defect) = &self.defect {
            return (None, vec![defect.clone()]);
        }

        let mut findings = Findings::default();
        self.check_references(&mut findings);
        let expected = self.expectations(&mut findings);
        let nodes = self
            .spec
            .node_selector
            .as_ref()
            .map(|selector| selector.requirements("spec.nodeSelector", &mut findings));
        if nodes.is_some() && expected.is_ip == Some(true) {
            findings.error(
                "spec.nodeSelector",
                "selects Nodes, but the targets are pods; remove it",
            );
        }

        let is_usable = !findings.0.iter().any(Message::is_error);
        let spec = BindingSpec {
            group_name: self.group_name().unwrap_or_default().into(),
            group_arn: Some(self.spec.target_group_arn.trim().to_owned())
                .filter(|arn| !arn.is_empty()),
            expected,
            nodes,
            openings: self.openings(&mut findings),
        };
        (is_usable.then_some(spec), findings.0)
    }

    fn check_references(&self, findings: &mut Findings) {
        let spec = &self.spec;
        if self.is_generated() {
            findings.error("metadata.labels", "these mark a binding that the AWS Load Balancer Controller has made for a load balancer of its own, and elbow does not serve those; remove them");
        }
        if !spec.iam_role_arn_to_assume.is_empty() {
            let text = format!(
                "elbow does not assume {}, or any other role; use a target group in the stack's account",
                quoted(&spec.iam_role_arn_to_assume)
            );
            findings.error("spec.iamRoleArnToAssume", text);
        }

        let is_named = self.group_name().is_some_and(|name| is_plain(name, 32));
        let (arn, name) = (spec.target_group_arn.trim(), spec.target_group_name.trim());
        if arn.is_empty() && name.is_empty() {
            findings.error(
                "spec",
                "it names no target group; set targetGroupARN or targetGroupName",
            );
        } else if arn.is_empty() && !is_named {
            let text = format!(
                "{} is not a target group's name; use up to 32 letters, digits and hyphens",
                quoted(name)
            );
            findings.error("spec.targetGroupName", text);
        } else if !(arn.is_empty() || (is_named && arn.starts_with("arn:"))) {
            let text = format!(
                "{} is not a target group's ARN; copy it from AWS, or set targetGroupName in its place",
                quoted(arn)
            );
            findings.error("spec.targetGroupARN", text);
        }

        let service = &spec.service_ref;
        if !is_plain(&service.name, 63) {
            findings.error(
                "spec.serviceRef.name",
                format!(
                    "{} is not a Service's name; name one in the binding's namespace",
                    quoted(&service.name)
                ),
            );
        }
        match &service.port {
            Some(port) => _ = number(port, "spec.serviceRef.port", findings),
            None => findings.error(
                "spec.serviceRef.port",
                "is missing; give the number or the name of one of the Service's ports",
            ),
        }
    }

    fn expectations(&self, findings: &mut Findings) -> Expectations {
        let spec = &self.spec;
        let mut is_second = |field: &str, value: &str, [first, second]: [&str; 2]| {
            if !["", first, second].contains(&value) {
                findings.error(
                    format!("spec.{field}"),
                    format!(
                        "{} is neither {first} nor {second}; use one of those, or leave it out",
                        quoted(value)
                    ),
                );
            }
            (!value.is_empty()).then_some(value == second)
        };
        Expectations {
            is_ip: is_second("targetType", &spec.target_type, ["instance", "ip"]),
            is_v6: is_second("ipAddressType", &spec.ip_address_type, ["ipv4", "ipv6"]),
            vpc: Some(spec.vpc_id.clone()).filter(|vpc| !vpc.is_empty()),
            protocol: (!spec.target_group_protocol.is_empty())
                .then(|| Protocol::parse(&spec.target_group_protocol)),
        }
    }

    fn openings(&self, findings: &mut Findings) -> Vec<(String, Opening)> {
        let rules = &self.spec.networking.ingress;
        let (count, most) = (
            rules
                .iter()
                .map(|rule| rule.from.len() * rule.ports.len())
                .sum::<usize>(),
            limits::OPENINGS,
        );
        if count > most {
            findings.error("spec.networking", format!("it has {count} pairs of a source and a port, and elbow takes at most {most}; name fewer"));
            return Vec::new();
        }

        let mut openings = Vec::new();
        for (index, rule) in rules.iter().enumerate() {
            let field = format!("spec.networking.ingress[{index}]");
            if rule.ports.is_empty() || rule.from.is_empty() {
                findings.warn(
                    &field,
                    "gives no rule, because it lacks a source or a port; list at least one of each",
                );
            }
            let ports = rule.ports.iter().enumerate();
            let ports = Vec::from_iter(ports.filter_map(|(index, port)| {
                traffic(port, &format!("{field}.ports[{index}]"), findings)
            }));
            for (index, source) in rule.from.iter().enumerate() {
                let field = format!("{field}.from[{index}]");
                let Some(source) = peer(source, &field, findings) else {
                    continue;
                };
                openings.extend(ports.iter().map(|&(is_udp, port)| {
                    (
                        field.clone(),
                        Opening {
                            source: source.clone(),
                            is_udp,
                            port,
                        },
                    )
                }));
            }
        }
        openings
    }
}

/// A port that has a name has no number. Nothing, if it is neither.
fn number(port: &NumberOrName, field: &str, findings: &mut Findings) -> Option<Option<Port>> {
    let text = match port {
        NumberOrName::Number(number) => match Port::try_from(*number) {
            Ok(port @ 1..) => return Some(Some(port)),
            _ => format!("{number} is not a port; use 1 to 65535"),
        },
        NumberOrName::Name(name) if name.parse::<i64>().is_ok() => format!(
            "{} is text, and so is taken for a port's name; remove the quotes",
            quoted(name)
        ),
        NumberOrName::Name(_) => return Some(None),
    };
    findings.error(field, text);
    None
}

/// Whether it is UDP, and its port. A container's name for a port stands for the target's and its check's.
fn traffic(
    entry: &NetworkingPort,
    field: &str,
    findings: &mut Findings,
) -> Option<(bool, Option<Port>)> {
    if !["", "TCP", "UDP"].contains(&entry.protocol.as_str()) {
        findings.error(
            format!("{field}.protocol"),
            format!(
                "{} is neither TCP nor UDP; use one of those",
                quoted(&entry.protocol)
            ),
        );
        return None;
    }
    let port = match &entry.port {
        Some(port) => number(port, &format!("{field}.port"), findings)?,
        None => None,
    };
    Some((entry.protocol == "UDP", port))
}

fn peer(source: &Source, field: &str, findings: &mut Findings) -> Option<Peer> {
    let text = match (&source.ip_block, &source.security_group) {
        (Some(block), None) => match block.cidr.trim().parse::<IpNet>() {
            Ok(range) => return Some(Peer::Cidr(range.trunc())),
            Err(_) => format!(
                "{} is not a range; write one such as 10.0.0.0/16",
                quoted(&block.cidr)
            ),
        },
        (None, Some(group)) if looks_like("sg-", group.group_id.trim()) => {
            return Some(Peer::Group(group.group_id.trim().into()));
        }
        (None, Some(group)) => format!(
            "{} is not a security group's id; those start with sg-",
            quoted(&group.group_id)
        ),
        _ => "a source is either an ipBlock or a securityGroup; give exactly one".into(),
    };
    findings.error(field, text);
    None
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use snapbox::{assert_data_eq, str};

    use super::*;
    use crate::model::targets::Selector;

    fn parse(spec: Value) -> (Option<BindingSpec>, String) {
        let (spec, messages) = Binding::from_api(&json!({"spec": spec})).parse();
        (
            spec,
            messages
                .iter()
                .map(|message| format!("{message}\n"))
                .collect(),
        )
    }

    #[test]
    fn every_slip_is_named() {
        let (spec, messages) = parse(json!({
            "targetGroupARN": "arn:aws:elasticloadbalancing:us-east-1:1:loadbalancer/app/web/1",
            "targetType": "IP",
            "iamRoleArnToAssume": "arn:aws:iam::2:role/other",
            "serviceRef": {"name": "shop/web", "port": "80"},
            "nodeSelector": {"matchExpressions": [{"key": "pool", "operator": "In"}]},
        }));
        assert_eq!(spec, None);
        assert_data_eq!(
            messages,
            str![[r#"
spec.iamRoleArnToAssume: elbow does not assume "arn:aws:iam::2:role/other", or any other role; use a target group in the stack's account
spec.targetGroupARN: "arn:aws:elasticloadbalancing:us-east-1:1:loadbalancer/app/web/1" is not a target group's ARN; copy it from AWS, or set targetGroupName in its place
spec.serviceRef.name: "shop/web" is not a Service's name; name one in the binding's namespace
spec.serviceRef.port: "80" is text, and so is taken for a port's name; remove the quotes
spec.targetType: "IP" is neither instance nor ip; use one of those, or leave it out
spec.nodeSelector.matchExpressions[0]: "In" with 0 values is no requirement; use In or NotIn with some, or Exists or DoesNotExist with none

"#]]
        );
        assert_data_eq!(
            parse(json!({"serviceRef": {"port": [80]}})).1,
            str![[r#"
spec.serviceRef.port: this is neither a port's number nor its name; give one of those

"#]]
        );
    }

    #[test]
    fn a_slip_in_networking_leaves_the_rest() {
        let from =
            json!([{"ipBlock": {"cidr": "10.0.0.1/16"}}, {"ipBlock": {"cidr": "10.0.0.0"}}, {}]);
        let (spec, messages) = parse(json!({
            "targetGroupName": "web",
            "serviceRef": {"name": "web", "port": 80},
            "networking": {"ingress": [{"from": from, "ports": [{"port": "http"}, {"port": 70000}, {"protocol": "SCTP"}]}, {"from": []}]},
        }));
        let source = Peer::Cidr("10.0.0.0/16".parse().unwrap());
        assert_eq!(
            spec.unwrap().openings,
            [(
                "spec.networking.ingress[0].from[0]".into(),
                Opening {
                    source,
                    is_udp: false,
                    port: None
                }
            )]
        );
        assert_data_eq!(
            messages,
            str![[r#"
spec.networking.ingress[0].ports[1].port: 70000 is not a port; use 1 to 65535
spec.networking.ingress[0].ports[2].protocol: "SCTP" is neither TCP nor UDP; use one of those
spec.networking.ingress[0].from[1]: "10.0.0.0" is not a range; write one such as 10.0.0.0/16
spec.networking.ingress[0].from[2]: a source is either an ipBlock or a securityGroup; give exactly one
spec.networking.ingress[1]: gives no rule, because it lacks a source or a port; list at least one of each

"#]]
        );
    }

    #[test]
    fn a_node_selector_means_what_it_does_to_kubernetes() {
        let terms = json!([{"key": "pool", "operator": "NotIn", "values": ["gpu"]}, {"key": "spot", "operator": "DoesNotExist"}]);
        let selector = json!({"matchLabels": {"edge": ""}, "matchExpressions": terms});
        let (spec, _) = parse(
            json!({"targetGroupName": "web", "serviceRef": {"name": "web", "port": 80}, "nodeSelector": selector}),
        );
        let selector = Selector::Matching(spec.unwrap().nodes.unwrap());
        let selects = |labels: Value| selector.selects(&serde_json::from_value(labels).unwrap());

        assert!(selects(json!({"edge": ""})) && selects(json!({"edge": "", "pool": "cpu"})));
        assert!(!selects(json!({"edge": "yes"})) && !selects(json!({})));
        assert!(
            !selects(json!({"edge": "", "pool": "gpu"}))
                && !selects(json!({"edge": "", "spot": ""}))
        );
    }
}
