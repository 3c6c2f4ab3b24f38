//! Permissions for target groups that someone else owns. Only their owner's tag gives any.

use elbow_core::base::tags::CONSENT_PREFIX;

use crate::statement::{Statement, allow, deny, full_arn};

/// The names that kops gives the API server's target groups.
pub const KOPS_GROUPS: [&str; 4] = [
    "elb:targetgroup/tcp-*",
    "elb:targetgroup/tls-*",
    "elb:targetgroup/kops-controller-*",
    "elb:targetgroup/etcd-cilium-*",
];

fn key() -> String {
    format!("{CONSENT_PREFIX}${{ClusterName}}")
}

/// The condition key that is set for a group whose owner has consented.
fn consent() -> String {
    format!("aws:ResourceTag/{}", key())
}

/// Anyone may call a group tcp-web, so here its owner's consent tells it from the API server's.
pub fn fill() -> Vec<Statement> {
    let targets = "elb:DeregisterTargets elb:RegisterTargets";
    let changes = "elb:AddTags elb:CreateTargetGroup elb:DeleteTargetGroup elb:ModifyTargetGroup
        elb:ModifyTargetGroupAttributes elb:RemoveTags";
    let like_kops = || KOPS_GROUPS.map(full_arn);
    vec![
        allow("Targets", targets)
            .on("elb:targetgroup/*")
            .when_set(&consent()),
        deny("NeverTheApiServersTargets", targets)
            .on_each(like_kops())
            .unless_set(&consent()),
        deny("NorItsGroups", changes).on_each(like_kops()),
    ]
}

/// For `elbow teardown`.
pub fn empty() -> Statement {
    allow("TearDownBindings", "elb:DeregisterTargets")
        .on("elb:targetgroup/*")
        .when_set(&consent())
}

/// IAM finds a resource's tag whatever its case, and has no pattern that ignores case. So it takes two statements
/// to keep this cluster's tag, and every other cluster's, from being set or removed.
pub fn never_consent() -> [Statement; 2] {
    let on_tags = |sid| deny(sid, "elb:AddTags elb:CreateTargetGroup elb:RemoveTags").on("*");
    [
        on_tags("NeverConsent").when("ForAnyValue:StringEqualsIgnoreCase", "aws:TagKeys", key()),
        on_tags("NorForAnotherCluster").when(
            "ForAnyValue:StringLike",
            "aws:TagKeys",
            format!("{CONSENT_PREFIX}*"),
        ),
    ]
}
