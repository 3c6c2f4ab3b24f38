//! `AWS API Call via CloudTrail`: someone has changed something in EC2 or ELB.
//!
//! AWS documents the envelope of these events, but not each call's parameters. So whatever has an
//! unexpected shape is taken to name nothing, and is left to the sweep.

use std::collections::BTreeSet;
use std::fmt;

use ipnet::IpNet;
use serde_json::Value;

use crate::base::Millis;
use crate::base::digest::Digest;
use crate::base::message::{listed, printable};
use crate::cloud::resource::ResourceId;
use crate::cloud::rules::{Peer, Rule, Traffic};

/// EC2's calls that can change a rule or a route. Any of ELB's can concern elbow.
pub const EC2_CALLS: [&str; 10] = [
    "AuthorizeSecurityGroupIngress",
    "CreateRoute",
    "DeleteRoute",
    "DeleteSecurityGroup",
    "ModifySecurityGroupRules",
    "ReplaceRoute",
    "RevokeSecurityGroupEgress",
    "RevokeSecurityGroupIngress",
    "UpdateSecurityGroupRuleDescriptionsEgress",
    "UpdateSecurityGroupRuleDescriptionsIngress",
];

/// Longer than any ARN of a principal.
const LONGEST_NAME: usize = 256;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ApiCall {
    /// The same for every copy of the event.
    pub id: String,
    pub time: Millis,
    /// Such as `RevokeSecurityGroupIngress`.
    pub name: String,
    pub caller: Caller,
    /// Empty if the call failed.
    pub resources: BTreeSet<ResourceId>,
    /// The security group rules that it spells out. A call can also name them by their ids.
    pub rules: BTreeSet<Rule>,
    /// The instances and addresses that it registers or deregisters.
    pub targets: BTreeSet<String>,
    /// That of a route.
    pub destination: Option<IpNet>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Caller {
    /// With a role's session, which often names the person or the instance.
    pub name: String,
    /// The role or the user. It stays the same from one session to the next.
    pub principal: String,
    /// IAM's id for that. Unlike a session's name or a user agent, no caller can choose it.
    pub id: String,
    /// The AWS service that made the call for the principal.
    pub service: Option<String>,
}

impl ApiCall {
    pub(super) fn read(detail: &Value, time: Millis) -> Self {
        let request = at(detail, "/requestParameters");
        let has_failed = text(detail, "/errorCode").is_some();
        let is_new_group = text(detail, "/eventName") == Some("CreateTargetGroup");
        let new_group = name(request, &["/name"])
            .filter(|_| is_new_group)
            .map(ResourceId::TargetGroup);
        let destinations = ["/destinationCidrBlock", "/destinationIpv6CidrBlock"];

        Self {
            id: name(detail, &["/eventID"]).unwrap_or_default(),
            time,
            name: name(detail, &["/eventName"]).unwrap_or_default(),
            caller: Caller::read(at(detail, "/userIdentity")),
            resources: resources(request)
                .chain(new_group)
                .filter(|_| !has_failed)
                .collect(),
            rules: rules(detail).collect(),
            targets: items(request, "/targets")
                .filter_map(|target| name(target, &["/id"]))
                .collect(),
            destination: destinations
                .iter()
                .find_map(|path| text(request, path)?.parse().ok()),
        }
    }

    /// The same for two calls by which one principal makes one change.
    pub fn deed(&self) -> Digest {
        let resources = Vec::from_iter(self.resources.iter().map(ResourceId::to_string));
        Digest::of(&(
            &self.caller.principal,
            &self.name,
            resources,
            &self.rules,
            self.destination,
        ))
    }

    pub fn deregisters(&self) -> bool {
        self.name.starts_with("Deregister")
    }
}

impl Caller {
    fn read(identity: &Value) -> Self {
        let own = name(identity, &["/arn", "/invokedBy", "/principalId"]);
        let own = own.unwrap_or_else(|| "an unknown principal".into());
        let id = text(identity, "/principalId").and_then(|id| id.split(':').next());

        Self {
            principal: name(identity, &["/sessionContext/sessionIssuer/arn"])
                .unwrap_or_else(|| own.clone()),
            name: own,
            id: id.unwrap_or_default().into(),
            service: name(identity, &["/invokedBy"]),
        }
    }
}

/// Such as `DeleteRoute on route table rtb-1 (10.244.1.0/24)`.
impl fmt::Display for ApiCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {}", self.name, listed(&self.resources))?;
        match self.destination {
            Some(destination) => write!(f, " ({destination})"),
            None if self.rules.is_empty() => Ok(()),
            None => write!(f, " ({})", listed(&self.rules)),
        }
    }
}

fn at<'a>(value: &'a Value, path: &str) -> &'a Value {
    value.pointer(path).unwrap_or(&Value::Null)
}

fn text<'a>(value: &'a Value, path: &str) -> Option<&'a str> {
    at(value, path).as_str()
}

fn items<'a>(value: &'a Value, path: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    at(value, path).as_array().into_iter().flatten()
}

/// The first of these that is there, made fit to store and to show.
fn name(value: &Value, paths: &[&str]) -> Option<String> {
    let found = paths.iter().find_map(|path| text(value, path))?;
    Some(printable(&format!("{found:.LONGEST_NAME$}")))
}

fn resources(request: &Value) -> impl Iterator<Item = ResourceId> {
    let one = |path| text(request, path);
    let several = |path| items(request, path).filter_map(Value::as_str);

    let classic = one("/loadBalancerName")
        .into_iter()
        .chain(several("/loadBalancerNames"));
    let arns = [
        "/loadBalancerArn",
        "/listenerArn",
        "/targetGroupArn",
        "/ruleArn",
        "/rulePriorities/0/ruleArn",
    ]
    .map(one);
    let arns = arns.into_iter().flatten().chain(several("/resourceArns"));
    let group = one("/groupId").or(one("/ModifySecurityGroupRulesRequest/GroupId"));

    classic
        .map(|name| ResourceId::Balancer(name.into()))
        .chain(arns.filter_map(ResourceId::of_arn))
        .chain(group.map(|id| ResourceId::SecurityGroup(id.into())))
        .chain(one("/routeTableId").map(|id| ResourceId::RouteTable(id.into())))
}

/// The console revokes rules by their ids, and then only the answer says what they were.
fn rules(detail: &Value) -> impl Iterator<Item = Rule> {
    let asked = items(detail, "/requestParameters/ipPermissions/items").flat_map(|permission| {
        let lists = [
            "/ipRanges/items",
            "/ipv6Ranges/items",
            "/groups/items",
            "/prefixListIds/items",
        ];
        let entries = lists.into_iter().flat_map(|list| items(permission, list));
        entries.filter_map(|entry| rule(permission, entry, "/groupId"))
    });
    let revoked = items(
        detail,
        "/responseElements/revokedSecurityGroupRuleSet/items",
    );

    asked.chain(revoked.filter_map(|entry| rule(entry, entry, "/referencedGroupId")))
}

fn rule(traffic: &Value, peer: &Value, group_path: &str) -> Option<Rule> {
    let port = |path| at(traffic, path).as_i64()?.try_into().ok();
    let traffic = Traffic::from_wire(
        text(traffic, "/ipProtocol")?,
        port("/fromPort"),
        port("/toPort"),
    );

    let range = ["/cidrIp", "/cidrIpv4", "/cidrIpv6"]
        .iter()
        .find_map(|path| text(peer, path)?.parse().ok());
    let peer = (range.map(|range: IpNet| Peer::Cidr(range.trunc())))
        .or_else(|| Some(Peer::Group(text(peer, group_path)?.into())))
        .or_else(|| Some(Peer::PrefixList(text(peer, "/prefixListId")?.into())))?;
    Some(Rule { traffic, peer })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn said(name: &str, request: Value, response: Value) -> String {
        let detail =
            json!({"eventName": name, "requestParameters": request, "responseElements": response});
        ApiCall::read(&detail, 0).to_string()
    }

    #[test]
    fn a_call_names_its_resource_and_its_rules() {
        let permission = json!({
            "ipProtocol": "tcp", "fromPort": 443, "toPort": 443, "ipv6Ranges": {},
            "ipRanges": {"items": [{"cidrIp": "0.0.0.0/0"}]}, "groups": {"items": [{"groupId": "sg-2"}]},
        });
        let request = json!({"groupId": "sg-1", "ipPermissions": {"items": [permission]}});
        assert_eq!(
            said("RevokeSecurityGroupIngress", request, Value::Null),
            "RevokeSecurityGroupIngress on security group sg-1 (tcp 443 0.0.0.0/0, tcp 443 sg-2)"
        );

        let rule = json!({"groupId": "sg-1", "ipProtocol": "-1", "fromPort": -1, "toPort": -1, "referencedGroupId": "sg-2"});
        let response = json!({"revokedSecurityGroupRuleSet": {"items": [rule]}});
        assert_eq!(
            said(
                "RevokeSecurityGroupIngress",
                json!({"groupId": "sg-1", "ipPermissions": {}}),
                response
            ),
            "RevokeSecurityGroupIngress on security group sg-1 (all sg-2)"
        );
    }

    #[test]
    fn each_kind_of_resource_is_recognised() {
        let arn = |path| format!("arn:aws:elasticloadbalancing:r:1:{path}");
        for (request, resource) in [
            (json!({"loadBalancerName": "a1"}), "load balancer a1"),
            (json!({"loadBalancerNames": ["a1"]}), "load balancer a1"),
            (
                json!({"loadBalancerArn": arn("loadbalancer/net/a1/0f")}),
                "load balancer a1",
            ),
            (
                json!({"listenerArn": arn("listener/net/a1/0f/1e")}),
                "load balancer a1",
            ),
            (
                json!({"resourceArns": [arn("targetgroup/web/0f")]}),
                "target group web",
            ),
            (
                json!({"ModifySecurityGroupRulesRequest": {"GroupId": "sg-1"}}),
                "security group sg-1",
            ),
            (
                json!({"routeTableId": "rtb-1", "destinationCidrBlock": "10.244.1.0/24"}),
                "route table rtb-1 (10.244.1.0/24)",
            ),
            (
                json!({"loadBalancerArn": 7, "groupId": [], "resourceArns": ["", ":"]}),
                "none",
            ),
            (Value::Null, "none"),
        ] {
            assert_eq!(
                said("Call", request, Value::Null),
                format!("Call on {resource}")
            );
        }
    }

    #[test]
    fn a_call_that_failed_has_changed_nothing() {
        let detail = json!({"errorCode": "AccessDenied", "requestParameters": {"groupId": "sg-1"}});
        assert!(ApiCall::read(&detail, 0).resources.is_empty());
    }

    #[test]
    fn a_role_is_one_principal_in_all_its_sessions() {
        let caller = Caller::read(&json!({
            "principalId": "AROA1:i-1", "arn": "arn:aws:sts::1:assumed-role/masters/i-1",
            "sessionContext": {"sessionIssuer": {"arn": "arn:aws:iam::1:role/masters"}},
        }));
        assert_eq!(
            (&*caller.id, &*caller.principal),
            ("AROA1", "arn:aws:iam::1:role/masters")
        );
        assert_eq!(caller.name, "arn:aws:sts::1:assumed-role/masters/i-1");
    }
}
