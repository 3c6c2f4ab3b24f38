//! Permissions for load balancers that have the cluster's tag.

use serde_json::json;

use super::bindings;
use crate::conditions::SERVING_EXTERNAL;
use crate::conditions::SERVING_INGRESSES;
use crate::expression::{NO_VALUE, either};
use crate::policies::external;
use crate::statement::{CLUSTER_TAG, Statement, allow, deny, full_arn};

const BALANCERS: &str = "elb:loadbalancer/* elb:targetgroup/*";
const GROUPS: &str = "ec2:security-group/*";

pub fn create() -> Vec<Statement> {
    let tagged = |statement: Statement| {
        statement.when_equal(&format!("aws:RequestTag/{CLUSTER_TAG}"), "owned")
    };
    let creations = json!(["CreateListener", "CreateLoadBalancer", "CreateTargetGroup"]);

    let mut statements = vec![
        tagged(allow("Balancers", "elb:CreateLoadBalancer elb:CreateTargetGroup").on(BALANCERS)),
        allow("TagNewBalancers", "elb:AddTags")
            .on(BALANCERS)
            .on("elb:listener/net/*")
            .when_equal("elasticloadbalancing:CreateAction", creations),
        tagged(allow("Groups", "ec2:CreateSecurityGroup").on(GROUPS)),
        allow("GroupsInTheVpc", "ec2:CreateSecurityGroup").on("ec2:vpc/${VpcId}"),
        allow("TagNewGroups", "ec2:CreateTags")
            .on(GROUPS)
            .when_equal("ec2:CreateAction", "CreateSecurityGroup"),
    ];
    statements.extend(called_by_elb());
    statements.extend(bindings::never_consent());
    statements
}

/// ELB makes these calls with its caller's permissions. It makes its role only along with an account's first load balancer.
pub fn called_by_elb() -> [Statement; 2] {
    let elb_role = "arn:${AWS::Partition}:iam::${AWS::AccountId}:role/aws-service-role/elasticloadbalancing.amazonaws.com/*";
    [
        allow("CalledByElbToMakeItsRole", "iam:CreateServiceLinkedRole")
            .on(elb_role)
            .when_equal("iam:AWSServiceName", "elasticloadbalancing.amazonaws.com"),
        allow(
            "CalledByElbToValidate",
            "ec2:DescribeAddresses ec2:DescribeAvailabilityZones ec2:GetSecurityGroupsForVpc",
        )
        .on("*"),
    ]
}

/// A scheme is set only at creation, so load balancers that are public already can be kept.
pub fn nothing_public() -> Statement {
    deny("NothingPublic", "elb:CreateLoadBalancer")
        .on("*")
        .when_equal("elasticloadbalancing:Scheme", "internet-facing")
        .only_if(Some("ForbiddingPublic"))
}

pub fn called_for_targets() -> Statement {
    let checks = "ec2:DescribeAccountAttributes ec2:DescribeClassicLinkInstances ec2:DescribeInternetGateways
        ec2:DescribeSubnets ec2:DescribeVpcClassicLink ec2:DescribeVpcPeeringConnections ec2:DescribeVpcs";
    allow("CalledByElbToValidateTargets", checks).on("*")
}

pub fn change() -> Vec<Statement> {
    let actions =
        "elb:AddTags elb:ApplySecurityGroupsToLoadBalancer elb:AttachLoadBalancerToSubnets
        elb:ConfigureHealthCheck elb:CreateListener elb:CreateLoadBalancerListeners
        elb:DeleteLoadBalancer elb:DeleteLoadBalancerListeners elb:DeleteTargetGroup
        elb:DetachLoadBalancerFromSubnets elb:ModifyLoadBalancerAttributes elb:ModifyTargetGroup
        elb:ModifyTargetGroupAttributes elb:RemoveTags elb:SetIpAddressType elb:SetSecurityGroups
        elb:SetSubnets";
    // The shared backend group can have KubernetesCluster too, and no function may change it.
    let own_groups = |statement: Statement| {
        let [current, legacy] = statement.on(GROUPS).if_tagged();
        [
            current,
            legacy.unless_set("aws:ResourceTag/elbv2.k8s.aws/resource"),
        ]
    };
    [
        allow("Balancers", actions).on(BALANCERS).if_tagged(),
        own_groups(allow("Groups", "ec2:CreateTags ec2:DeleteSecurityGroup").in_the_vpc()),
        // This action has no ec2:Vpc key, so only the tag can confine it.
        own_groups(allow("UntagGroups", "ec2:DeleteTags")),
    ]
    .concat()
}

pub fn members() -> Vec<Statement> {
    let actions = "elb:DeregisterInstancesFromLoadBalancer elb:DeregisterTargets
        elb:RegisterInstancesWithLoadBalancer elb:RegisterTargets";
    let mut statements = vec![called_for_targets()];
    statements.extend(allow("Targets", actions).on(BALANCERS).if_tagged());
    // The nodes' groups, and groups that a manifest names, need not have the cluster's tag.
    let rules = "ec2:AuthorizeSecurityGroupIngress ec2:RevokeSecurityGroupIngress";
    statements.push(allow("Ingress", rules).on(GROUPS).in_the_vpc());
    statements
}

pub fn of_services() -> Vec<Statement> {
    let policies = "elb:CreateLoadBalancerPolicy elb:SetLoadBalancerListenerSSLCertificate
        elb:SetLoadBalancerPoliciesForBackendServer elb:SetLoadBalancerPoliciesOfListener";
    let listeners = "elb:AddListenerCertificates elb:AddTags elb:DeleteListener elb:ModifyListener
        elb:ModifyListenerAttributes elb:RemoveListenerCertificates elb:RemoveTags";
    // IAM judges a listener by its own tags, and an adopted one may have none. So these go by their
    // load balancer's name, which is "a" or "b" and 31 characters of the Service's UID.
    let of_services = ["a", "b"].map(|first| full_arn(&format!("elb:listener/net/{first:?<32}/*")));
    let classic = allow("ClassicPolicies", policies).on("elb:loadbalancer/*");
    let mut statements = Vec::from(classic.if_tagged());
    statements.extend([
        allow("Listeners", listeners).on_each(of_services),
        nothing_public(),
        external::on_backend_group(
            "RequestTag",
            allow("BackendGroup", "ec2:CreateSecurityGroup"),
        ),
        external::never_an_ingress().only_if(SERVING_INGRESSES),
    ]);
    statements
}

/// For the two functions that act on what the cluster says. The names are those that kops gives.
pub fn cluster_facing() -> Vec<Statement> {
    let network = ["elb:loadbalancer/net/api-*", "elb:listener/net/api-*"].map(full_arn);
    let unless_external = network
        .clone()
        .map(|arn| either("ServingExternal", NO_VALUE, arn));
    let unless_binding =
        bindings::KOPS_GROUPS.map(|arn| either("ServingBindings", NO_VALUE, full_arn(arn)));
    let had = "aws:ResourceTag/service.k8s.aws/stack";
    let given = "aws:RequestTag/service.k8s.aws/stack";
    // An external Service may call its load balancer api-gateway, so then a tag has to tell the two
    // apart. The policy for external Services keeps that tag off whatever exists already.
    let by_tag = [
        deny("UnlessOfAService", "elb:*")
            .on_each(network)
            .unless_set(given)
            .unless_set(had),
        deny("NorAListenerWithThatTag", "elb:CreateListener")
            .on("elb:loadbalancer/net/api-*")
            .unless_set(had),
        deny("NorANameLikeKops", "elb:CreateLoadBalancer")
            .on("elb:loadbalancer/net/api-*-??????/*"),
    ];
    let relabel = "ec2:UpdateSecurityGroupRuleDescriptionsIngress";
    let mut statements = vec![
        allow("Descriptions", relabel).on(GROUPS).in_the_vpc(),
        deny("NeverTheApiServer", "elb:*")
            .on("elb:loadbalancer/api-*")
            .on_each(unless_external)
            .on_each(unless_binding),
    ];
    statements.extend(by_tag.map(|statement| statement.only_if(SERVING_EXTERNAL)));
    statements
}

pub fn of_the_api_server() -> Vec<Statement> {
    let listeners = "elb:AddTags elb:DeleteListener elb:ModifyListener elb:RemoveTags";
    let [by_tag, _] = allow("ListenersUnderAnotherName", listeners)
        .on("elb:listener/net/*")
        .if_tagged();
    let mut statements = vec![
        allow("Listeners", listeners).on("elb:listener/net/api-*"),
        by_tag,
    ];
    let policies = "elb:SetLoadBalancerPoliciesOfListener";
    let restore = allow("RestoreClassicPolicies", policies).on("elb:loadbalancer/*");
    statements.extend(restore.if_tagged());
    let rules = "ec2:AuthorizeSecurityGroupEgress ec2:RevokeSecurityGroupEgress";
    statements.push(allow("Egress", rules).on(GROUPS).in_the_vpc());
    statements
}
