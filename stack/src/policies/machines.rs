//! Permissions for pod routes, and for the instances that they lead to.

use serde_json::json;

use crate::statement::{Statement, allow};

pub fn routes() -> Vec<Statement> {
    let routes = |sid| {
        allow(sid, "ec2:CreateRoute ec2:DeleteRoute ec2:ReplaceRoute")
            .on("ec2:route-table/*")
            .in_the_vpc()
    };
    // AWS documents both keys, but neither is known to be set for this attribute. With IfExists the
    // call passes either way, and each key that is set still confines it.
    let only_the_source_check = |statement: Statement| {
        let operator = "StringEqualsIgnoreCaseIfExists";
        statement
            .when(operator, "ec2:Attribute", "SourceDestCheck")
            .when(operator, "ec2:Attribute/SourceDestCheck", "false")
    };
    let instances = allow("Instances", "ec2:ModifyInstanceAttribute").on("ec2:instance/*");
    let interfaces =
        allow("Interfaces", "ec2:ModifyNetworkInterfaceAttribute").on("ec2:network-interface/*");

    let mut statements = Vec::from(routes("Routes").if_tagged());
    let named = json!(["${NamedTables}"]);
    statements.push(routes("RoutesInNamedTables").when_equal("ec2:RouteTableID", named));
    statements.extend(only_the_source_check(instances).if_tagged());
    statements.push(only_the_source_check(interfaces).in_the_vpc());
    statements
}

pub fn lifecycle_hook() -> Vec<Statement> {
    let groups =
        "arn:${AWS::Partition}:autoscaling:${AWS::Region}:${AWS::AccountId}:autoScalingGroup:*";
    allow("Hook", "autoscaling:CompleteLifecycleAction")
        .on(groups)
        .if_tagged()
        .into()
}
