//! Permissions for roles outside the stack: the relay's, the cluster's and the operators'.

use serde_json::json;

use super::bindings;
use super::ingresses;
use crate::conditions::SERVING_BINDINGS;
use crate::conditions::SERVING_EXTERNAL;
use crate::conditions::SERVING_INGRESSES;
use crate::policies::{external, publish_as, read_everything};
use crate::queues::Queue;
use crate::statement::{Statement, allow, deny};

pub fn relay() -> Vec<Statement> {
    let results = allow("", "sqs:DeleteMessage sqs:ReceiveMessage").on("${StatusQueue.Arn}");
    vec![publish_as("", "elbow.relay"), results]
}

/// kops writes cloud-provider-aws's permissions into its roles at every update, and a `Deny` outranks
/// them. This names no cluster or VPC, because the cluster needs these actions nowhere.
pub fn deny_the_cluster() -> Vec<Statement> {
    let balancers = "autoscaling:AttachLoadBalancer* autoscaling:AttachTrafficSources
        autoscaling:DetachLoadBalancer* autoscaling:DetachTrafficSources elb:*";
    let rules = "ec2:AuthorizeSecurityGroup* ec2:CreateSecurityGroup ec2:DeleteSecurityGroup
        ec2:ModifySecurityGroupRules ec2:RevokeSecurityGroup* ec2:UpdateSecurityGroupRule*";
    let routes =
        "ec2:AssociateRouteTable ec2:CreateRoute* ec2:DeleteRoute* ec2:DisableVgwRoutePropagation
        ec2:DisassociateRouteTable ec2:EnableVgwRoutePropagation ec2:ReplaceRoute*";
    let tagged = ["route-table", "security-group", "subnet"]
        .map(|kind| format!("arn:${{AWS::Partition}}:ec2:*:*:{kind}/*"));
    vec![
        deny("LoadBalancers", balancers).on("*"),
        deny("Rules", rules).on("*"),
        deny("Routes", routes).on("*"),
        deny("TagsThatSteerElbow", "ec2:CreateTags ec2:DeleteTags").on_each(tagged),
        deny("Queues", "sqs:*")
            .on("${DeadLetterQueue.Arn}")
            .on_each(Queue::every().iter().map(Queue::arn)),
    ]
}

pub fn cli_reads() -> Vec<Statement> {
    let stack = "arn:${AWS::Partition}:cloudformation:${AWS::Region}:${AWS::AccountId}:stack/${AWS::StackName}/*";
    vec![
        allow("", "cloudformation:DescribeStacks").on(stack),
        allow("", "dynamodb:GetItem dynamodb:Query").on("${Table.Arn}"),
        allow("", "sqs:GetQueueAttributes").on("${DeadLetterQueue.Arn}"),
        allow("", "sns:GetTopicAttributes")
            .on("${AlarmTopicArn}")
            .only_if(Some("Notifying")),
        read_everything(),
    ]
}

pub fn cli_writes() -> Vec<Statement> {
    let deletions = "ec2:DeleteSecurityGroup elb:DeleteLoadBalancer elb:DeleteTargetGroup";
    let revocations = "ec2:DeleteRoute ec2:RevokeSecurityGroupEgress ec2:RevokeSecurityGroupIngress
        ec2:UpdateSecurityGroupRuleDescriptionsIngress";
    let mut statements = vec![
        // `elbow teardown` reports its results as the functions do, with the source elbow.
        publish_as("Events", json!(["elbow", "elbow.admin"])),
        allow("Table", "dynamodb:DeleteItem dynamodb:PutItem").on("${Table.Arn}"),
        allow(
            "TakeDeadLetters",
            "sqs:ChangeMessageVisibility sqs:DeleteMessage sqs:ReceiveMessage",
        )
        .on("${DeadLetterQueue.Arn}"),
        allow("SendDeadLetters", "sqs:SendMessage").on_each(Queue::every().iter().map(Queue::arn)),
    ];
    statements.extend(
        allow("TearDown", deletions)
            .on("ec2:security-group/* elb:loadbalancer/* elb:targetgroup/*")
            .if_tagged(),
    );
    statements.extend([
        allow("TearDownRulesAndRoutes", revocations)
            .on("ec2:route-table/* ec2:security-group/*")
            .in_the_vpc(),
        external::of_a_service(
            "ResourceTag",
            allow("TearDownExternal", deletions).on(external::RESOURCES),
        )
        .only_if(SERVING_EXTERNAL),
        ingresses::of_an_ingress(
            "ResourceTag",
            allow("TearDownIngresses", deletions).on(ingresses::RESOURCES),
        )
        .only_if(SERVING_INGRESSES),
        bindings::empty().only_if(SERVING_BINDINGS),
        external::on_backend_group(
            "ResourceTag",
            allow("TearDownBackendGroup", "ec2:DeleteSecurityGroup"),
        )
        .in_the_vpc(),
    ]);
    statements
}
