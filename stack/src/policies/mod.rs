//! The managed policies, and which roles have them.
//!
//! Changing a policy's description replaces it, and AWS cannot delete one that someone has attached
//! to a role outside the stack. So the descriptions in [`for_others`] must stay as they are.

mod balancers;
mod bindings;
mod external;
mod ingresses;
mod machines;
mod others;

use elbow_core::event::Function::{
    self, ApiLoadBalancer, InstanceLaunched, RouteNeeded, ServiceChanged,
};
use serde_json::{Value, json};

use crate::Entries;
use crate::conditions::SERVING_INGRESSES;
use crate::conditions::{ENFORCING, FOLLOWING_PODS};
use crate::expression::{only_if, refer, resource};
use crate::statement::{Statement, allow, document};

/// What it takes to compare a load balancer with its spec.
pub const READ_BALANCERS: &str = "autoscaling:DescribeAutoScalingGroups
    ec2:DescribeInstances ec2:DescribeSecurityGroups ec2:DescribeSubnets
    elb:DescribeCapacityReservation elb:DescribeInstanceHealth elb:DescribeListenerAttributes
    elb:DescribeListenerCertificates elb:DescribeListeners
    elb:DescribeLoadBalancerAttributes elb:DescribeLoadBalancers elb:DescribeTags
    elb:DescribeTargetGroupAttributes elb:DescribeTargetGroups elb:DescribeTargetHealth";

/// The same for an Application Load Balancer.
pub const READ_APPLICATIONS: &str = "autoscaling:DescribeAutoScalingGroups
    ec2:DescribeInstances ec2:DescribeManagedPrefixLists ec2:DescribeRouteTables
    ec2:DescribeSecurityGroups ec2:DescribeSubnets elb:DescribeListenerAttributes
    elb:DescribeListenerCertificates elb:DescribeListeners
    elb:DescribeLoadBalancerAttributes elb:DescribeLoadBalancers elb:DescribeTags
    elb:DescribeTargetGroupAttributes elb:DescribeTargetGroups elb:DescribeTargetHealth";
pub const READ_RULES: &str = "acm:ListCertificates elb:DescribeRules elb:GetLoadBalancerWebACL
    wafv2:GetWebACL wafv2:GetWebACLForResource";

pub fn read_for_services() -> Statement {
    allow("", READ_BALANCERS)
        .and_if(
            None,
            "ec2:DescribeManagedPrefixLists ec2:DescribeRouteTables",
        )
        .and_if(FOLLOWING_PODS, "ec2:DescribeNetworkInterfaces")
        .on("*")
}

pub fn read_everything() -> Statement {
    read_for_services().and_if(SERVING_INGRESSES, READ_RULES)
}

/// The key is a set, and `ForAllValues` alone would also allow an empty one.
fn publish_as(sid: &str, sources: impl Into<Value>) -> Statement {
    allow(sid, "events:PutEvents")
        .on("${EventBus.Arn}")
        .when("ForAllValues:StringEquals", "events:source", sources)
        .when_set("events:source")
}

struct Policy {
    id: &'static str,
    condition: Option<&'static str>,
    functions: &'static [Function],
    statements: Vec<Statement>,
    description: &'static str,
}

#[rustfmt::skip]
fn of_functions() -> [Policy; 15] {
    let policy = |id, condition, functions, statements, description| Policy { id, condition, functions, statements, description };
    let changing_external = Some("ChangingExternal");
    let common = vec![
        allow("", "dynamodb:GetItem dynamodb:PutItem dynamodb:Query").on("${Table.Arn}"),
        publish_as("", "elbow"),
        allow("CalledByLambdaToLog", "logs:CreateLogStream logs:PutLogEvents").on("${Logs.Arn}"),
    ];
    [
        policy("FunctionPolicy", None, &Function::ALL, common,
            "The table, bus and logs that every elbow function uses"),
        policy("CreatePolicy", ENFORCING, &[ServiceChanged, ApiLoadBalancer], balancers::create(),
            "Make load balancers, target groups and security groups with the cluster's tag"),
        policy("ChangePolicy", ENFORCING, &[ServiceChanged, ApiLoadBalancer], balancers::change(),
            "Change and delete the cluster's load balancers, target groups and security groups"),
        policy("MembersPolicy", ENFORCING, &[ServiceChanged, InstanceLaunched, ApiLoadBalancer], balancers::members(),
            "Register instances with the cluster's load balancers, and let traffic in"),
        policy("ServicesPolicy", ENFORCING, &[ServiceChanged], balancers::of_services(),
            "What only the load balancers of Services need"),
        policy("ClusterFacingPolicy", ENFORCING, &[ServiceChanged, InstanceLaunched], balancers::cluster_facing(),
            "Share the nodes' rules between load balancers, and keep away from the API server's"),
        policy("ApiServerPolicy", ENFORCING, &[ApiLoadBalancer], balancers::of_the_api_server(),
            "What only the API server's load balancer needs"),
        policy("ExternalServicesPolicy", changing_external, &[ServiceChanged], external::services(),
            "Make, change and delete what has the AWS Load Balancer Controller's tags for a Service"),
        policy("ExternalTargetsPolicy", changing_external, &[InstanceLaunched], external::targets(),
            "Register with target groups that have the AWS Load Balancer Controller's tags for a Service"),
        policy("BindingsPolicy", Some("FillingBoundGroups"), &[ServiceChanged, InstanceLaunched], bindings::fill(),
            "Register with target groups whose owners have given them the cluster's consent tag"),
        policy("IngressesPolicy", Some("ChangingIngresses"), &[Function::IngressChanged], ingresses::balancers(),
            "Make, change and delete the Application Load Balancers of the cluster's Ingresses"),
        policy("IngressGroupsPolicy", Some("ChangingIngresses"), &[Function::IngressChanged], ingresses::security_groups(),
            "Keep the security groups of those load balancers, and let them reach their targets"),
        policy("IngressTargetsPolicy", Some("ChangingIngresses"), &[Function::IngressChanged, InstanceLaunched], ingresses::targets(),
            "Register with the target groups of the cluster's Ingresses"),
        policy("RoutesPolicy", Some("ChangingRoutes"), &[RouteNeeded], machines::routes(),
            "Change the cluster's route tables, and let its instances forward traffic"),
        policy("LifecycleHookPolicy", Some("CompletingHook"), &[InstanceLaunched], machines::lifecycle_hook(),
            "Let the cluster's Auto Scaling groups go on terminating a drained instance"),
    ]
}

fn entry(
    id: &str,
    condition: Option<&str>,
    statements: &[Statement],
    description: &str,
) -> (String, Value) {
    let properties = json!({"Description": description, "PolicyDocument": document(statements)});
    resource(id, "AWS::IAM::ManagedPolicy", condition, properties)
}

fn relay() -> (String, Value) {
    let roles = json!({"Fn::Split": [",", "${AttachRelayPolicyTo}"]});
    let properties = json!({
        "Description": "All that the cluster may do. Attach it to the role that elbow-relay runs as",
        "PolicyDocument": document(&others::relay()),
        "Roles": only_if(Some("AttachingRelayPolicy"), roles),
    });
    resource("RelayPolicy", "AWS::IAM::ManagedPolicy", None, properties)
}

pub fn for_functions() -> Entries {
    let entry = |policy: Policy| {
        entry(
            policy.id,
            policy.condition,
            &policy.statements,
            policy.description,
        )
    };
    of_functions().map(entry).into()
}

/// The ARNs of a function's policies. By default, IAM allows a role ten.
pub fn of(function: Function) -> Vec<Value> {
    let own = of_functions()
        .into_iter()
        .filter(|policy| policy.functions.contains(&function));
    own.map(|policy| only_if(policy.condition, refer(policy.id)))
        .collect()
}

#[rustfmt::skip]
pub fn for_others() -> Entries {
    vec![
        relay(),
        entry("ClusterDenyPolicy", None, &others::deny_the_cluster(),
            "Attach it to the cluster's roles, once its service and route controllers are off"),
        entry("CliReadPolicy", None, &others::cli_reads(),
            "What the elbow commands that change nothing need"),
        entry("CliWritePolicy", None, &others::cli_writes(),
            "What the elbow commands that write need, besides the policy for reading"),
    ]
}
