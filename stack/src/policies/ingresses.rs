//! Permissions for what is tagged for one of the cluster's Ingresses.

use serde_json::json;

use super::external::{of_the_cluster, on_backend_group};
use super::{balancers, bindings};
use crate::statement::{Statement, allow, deny};

pub const RESOURCES: &str = "ec2:security-group/* elb:loadbalancer/app/* elb:targetgroup/*";
const PARTS: &str =
    "elb:loadbalancer/app/* elb:listener/app/* elb:listener-rule/app/* elb:targetgroup/*";
const GROUPS: &str = "ec2:security-group/*";

/// `tags` is `RequestTag` for what is being created, and `ResourceTag` for what exists.
pub fn of_an_ingress(tags: &str, statement: Statement) -> Statement {
    of_the_cluster(tags, statement).when_set(&format!("aws:{tags}/ingress.k8s.aws/stack"))
}

fn existing(statement: Statement) -> Statement {
    of_an_ingress("ResourceTag", statement)
}

/// For users' tags. Without any keys, ec2:DeleteTags would remove every tag.
fn retagging(statement: Statement) -> Statement {
    let ownership = json!([
        "elbv2.k8s.aws/*",
        "ingress.k8s.aws/*",
        "service.k8s.aws/*",
        "kubernetes.io/cluster/*",
        "kubernetes.io/service-name",
        "KubernetesCluster"
    ]);
    existing(statement).when_set("aws:TagKeys").when(
        "ForAllValues:StringNotLike",
        "aws:TagKeys",
        ownership,
    )
}

pub fn balancers() -> Vec<Statement> {
    let changes = "elb:AddListenerCertificates elb:CreateListener elb:CreateRule elb:DeleteListener elb:DeleteLoadBalancer
        elb:DeleteRule elb:DeleteTargetGroup elb:ModifyListener elb:ModifyListenerAttributes
        elb:ModifyLoadBalancerAttributes elb:ModifyRule elb:ModifyTargetGroup elb:ModifyTargetGroupAttributes
        elb:RemoveListenerCertificates elb:SetIpAddressType elb:SetSecurityGroups elb:SetSubnets";
    let creations = json!([
        "CreateListener",
        "CreateLoadBalancer",
        "CreateRule",
        "CreateTargetGroup"
    ]);
    let web_acls = "arn:${AWS::Partition}:wafv2:${AWS::Region}:${AWS::AccountId}:regional/webacl/*";
    let mut statements = vec![
        of_an_ingress(
            "RequestTag",
            allow("Create", "elb:CreateLoadBalancer elb:CreateTargetGroup")
                .on("elb:loadbalancer/app/* elb:targetgroup/*"),
        ),
        allow("TagWhatIsNew", "elb:AddTags")
            .on(PARTS)
            .when_equal("elasticloadbalancing:CreateAction", creations),
        existing(allow("Change", changes).on(PARTS)),
        retagging(allow("Tags", "elb:AddTags elb:RemoveTags").on(PARTS)),
        // IAM judges a listener or a rule by its own tags, and one that was made by hand has none.
        allow(
            "MadeByHand",
            "elb:DeleteListener elb:DeleteRule elb:ModifyRule",
        )
        .on("elb:listener/app/k8s-* elb:listener-rule/app/k8s-*")
        .unless_set("aws:ResourceTag/elbv2.k8s.aws/cluster"),
        // IAM shows no tag to any of these.
        allow("Priorities", "elb:SetRulePriorities").on("elb:listener-rule/app/*"),
        allow("WebAcls", "wafv2:AssociateWebACL")
            .on("elb:loadbalancer/app/*")
            .on(web_acls),
        allow("NoWebAcl", "wafv2:DisassociateWebACL").on("*"),
        allow(
            "CalledByWafToAssociate",
            "elb:CreateWebACLAssociation elb:DeleteWebACLAssociation",
        )
        .on("elb:loadbalancer/app/*"),
        allow("CalledByWaf", "elb:SetWebAcl").on("*"),
        allow("CalledByElbForLogins", "cognito-idp:DescribeUserPoolClient").on("*"),
        balancers::nothing_public(),
    ];
    statements.extend(balancers::called_by_elb());
    statements.extend(bindings::never_consent());
    statements
}

pub fn security_groups() -> Vec<Statement> {
    let rules = "ec2:AuthorizeSecurityGroupIngress ec2:RevokeSecurityGroupIngress ec2:UpdateSecurityGroupRuleDescriptionsIngress";
    vec![
        of_an_ingress(
            "RequestTag",
            allow("Create", "ec2:CreateSecurityGroup").on(GROUPS),
        ),
        on_backend_group(
            "RequestTag",
            allow("BackendGroup", "ec2:CreateSecurityGroup"),
        )
        .only_if(None),
        allow("InTheVpc", "ec2:CreateSecurityGroup").on("ec2:vpc/${VpcId}"),
        allow("TagWhatIsNew", "ec2:CreateTags")
            .on(GROUPS)
            .when_equal("ec2:CreateAction", "CreateSecurityGroup"),
        existing(allow("Delete", "ec2:DeleteSecurityGroup").on(GROUPS)).in_the_vpc(),
        retagging(allow("Tags", "ec2:CreateTags ec2:DeleteTags").on(GROUPS)),
        // The nodes' groups need not have any tag.
        allow("Rules", rules).on(GROUPS).in_the_vpc(),
        deny("NeverAServicesOwnGroup", "ec2:*")
            .on(GROUPS)
            .when_set("aws:ResourceTag/service.k8s.aws/stack"),
        balancers::called_for_targets(),
    ]
}

pub fn targets() -> Vec<Statement> {
    vec![existing(
        allow("Targets", "elb:DeregisterTargets elb:RegisterTargets").on("elb:targetgroup/*"),
    )]
}
