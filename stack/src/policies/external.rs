//! Permissions for what has the AWS Load Balancer Controller's tags, and need not have the cluster's.
//!
//! That controller may still be serving Ingresses. Only what it makes for a Service has the tag
//! `service.k8s.aws/stack`, so every permission here asks for that.

use serde_json::json;

use crate::statement::{Statement, allow, deny};

pub const RESOURCES: &str = "ec2:security-group/* elb:loadbalancer/net/* elb:targetgroup/*";

/// `tags` is `RequestTag` for what is being created, and `ResourceTag` for what exists.
pub fn of_a_service(tags: &str, statement: Statement) -> Statement {
    of_the_cluster(tags, statement).when_set(&format!("aws:{tags}/service.k8s.aws/stack"))
}

pub fn on_backend_group(tags: &str, statement: Statement) -> Statement {
    let key = format!("aws:{tags}/elbv2.k8s.aws/resource");
    of_the_cluster(tags, statement.on("ec2:security-group/*"))
        .when_equal(&key, "backend-sg")
        .only_if(Some("SharingBackendGroup"))
}

pub fn of_the_cluster(tags: &str, statement: Statement) -> Statement {
    let key = format!("aws:{tags}/elbv2.k8s.aws/cluster");
    statement.when_equal(&key, "${ExternalCluster}")
}

/// Other policies allow rules in any group of the VPC, and changes to whatever has the cluster's tag.
pub fn never_an_ingress() -> Statement {
    deny("NeverAnIngress", "ec2:* elb:*")
        .on("*")
        .when_set("aws:ResourceTag/ingress.k8s.aws/stack")
}

pub fn services() -> Vec<Statement> {
    let existing = |statement| of_a_service("ResourceTag", statement);
    let creations = "ec2:CreateSecurityGroup elb:CreateLoadBalancer elb:CreateTargetGroup";
    let changes =
        "elb:AddListenerCertificates elb:CreateListener elb:DeleteListener elb:DeleteLoadBalancer
        elb:DeleteTargetGroup elb:DeregisterTargets elb:ModifyCapacityReservation elb:ModifyListener
        elb:ModifyListenerAttributes elb:ModifyLoadBalancerAttributes
        elb:ModifyTargetGroup elb:ModifyTargetGroupAttributes elb:RegisterTargets
        elb:RemoveListenerCertificates elb:SetIpAddressType elb:SetSecurityGroups elb:SetSubnets";
    let tagging = "ec2:CreateTags ec2:DeleteTags elb:AddTags elb:RemoveTags";
    let cluster_tags = json!([
        "kubernetes.io/cluster/*",
        "kubernetes.io/service-name",
        "KubernetesCluster"
    ]);
    let never_ownership_tags = |sid, actions| {
        let keys = json!([
            "elbv2.k8s.aws/cluster",
            "elbv2.k8s.aws/resource",
            "service.k8s.aws/resource",
            "service.k8s.aws/stack"
        ]);
        deny(sid, actions)
            .on("*")
            .when("ForAnyValue:StringEqualsIgnoreCase", "aws:TagKeys", keys)
    };
    vec![
        of_a_service("RequestTag", allow("Create", creations).on(RESOURCES)),
        existing(
            allow("Balancers", changes)
                .on("elb:loadbalancer/net/* elb:listener/net/* elb:targetgroup/*"),
        ),
        existing(allow("Groups", "ec2:DeleteSecurityGroup").on("ec2:security-group/*"))
            .in_the_vpc(),
        // Without any keys, ec2:DeleteTags would remove every tag.
        existing(
            allow("Tags", tagging)
                .on(RESOURCES)
                .on("elb:listener/net/*"),
        )
        .when_set("aws:TagKeys")
        .when("ForAllValues:StringNotLike", "aws:TagKeys", cluster_tags),
        never_ownership_tags("NeverClaimBalancers", "elb:AddTags")
            .unless_set("elasticloadbalancing:CreateAction"),
        never_ownership_tags("NeverClaimGroups", "ec2:CreateTags").unless_set("ec2:CreateAction"),
        never_ownership_tags("NeverDisown", "ec2:DeleteTags elb:RemoveTags"),
        never_an_ingress(),
    ]
}

pub fn targets() -> Vec<Statement> {
    let register =
        allow("Targets", "elb:DeregisterTargets elb:RegisterTargets").on("elb:targetgroup/*");
    vec![
        of_a_service("ResourceTag", register),
        never_an_ingress().only_if(Some("WithoutIngresses")),
    ]
}
