//! The functions and their roles, and what they all share.

use elbow_core::base::settings::table::{self, Row};
use elbow_core::event::Function::{
    self, ApiLoadBalancer, InstanceLaunched, RouteNeeded, ServiceChanged, Sweep,
};
use serde_json::{Value, json};

use crate::Entries;
use crate::conditions::FOLLOWING_PODS;
use crate::conditions::SERVING_INGRESSES;
use crate::expression::{arn, either, only_if, refer, resource};
use crate::policies;
use crate::queues::{Queue, stem};
use crate::statement::{Statement, allow, document};

fn purpose(function: Function) -> &'static str {
    match function {
        ServiceChanged => "Keeps the load balancer of each Service",
        Function::IngressChanged => "Keeps the Application Load Balancers of Ingresses",
        InstanceLaunched => "Keeps load balancers' targets in step with Nodes and instances",
        RouteNeeded => "Keeps a VPC route to each Node's pods",
        ApiLoadBalancer => "Keeps the API server's load balancer",
        Sweep => "Records snapshots, watches health, and asks the other functions to repair drift",
    }
}

pub fn shared() -> Entries {
    let key = |name, kind| json!({"AttributeName": name, "KeyType": kind});
    let table = json!({
        "BillingMode": "PAY_PER_REQUEST",
        "AttributeDefinitions": (["pk", "sk"].map(|name| json!({"AttributeName": name, "AttributeType": "S"}))),
        "KeySchema": [key("pk", "HASH"), key("sk", "RANGE")],
        "TimeToLiveSpecification": {"AttributeName": "expires", "Enabled": true},
        "PointInTimeRecoverySpecification": {"PointInTimeRecoveryEnabled": true},
        "DeletionProtectionEnabled": "${ProtectTable}",
    });
    let logs = json!({"LogGroupName": "/elbow/${AWS::StackName}", "RetentionInDays": "${LogRetentionDays}"});
    let bus = json!({"Name": "${AWS::StackName}"});
    vec![
        resource("Table", "AWS::DynamoDB::Table", None, table),
        resource("EventBus", "AWS::Events::EventBus", None, bus),
        resource("Logs", "AWS::Logs::LogGroup", None, logs),
    ]
}

fn is_read_by_all(row: &Row) -> bool {
    Function::ALL
        .into_iter()
        .all(|function| row.is_read_by(function))
}

fn settings(is_wanted: impl Fn(&Row) -> bool) -> Entries {
    let rows = table::ALL.iter().filter(|row| is_wanted(row));
    rows.map(|row| (row.variable.into(), refer(row.parameter).into()))
        .collect()
}

pub fn globals() -> Entries {
    let mut variables = settings(is_read_by_all);
    variables.push(("ELBOW_TABLE".into(), "${Table}".into()));
    variables.push(("ELBOW_EVENT_BUS".into(), "${EventBus}".into()));
    let function = json!({
        "Runtime": "provided.al2023",
        "Handler": "bootstrap",
        "Architectures": ["${Architecture}"],
        "MemorySize": 256,
        "Timeout": 90,
        "LoggingConfig": {"LogGroup": "${Logs}"},
        "Environment": {"Variables": Value::from_iter(variables)},
    });
    vec![("Function".into(), function)]
}

pub fn all() -> Entries {
    let mut entries = Entries::new();
    for function in Function::ALL {
        entries.extend([lambda(function), role(function)]);
        entries.extend(further_queues(function).map(|queue| mapping(&queue)));
    }
    entries
}

/// Those that a function reads besides its own.
fn further_queues(function: Function) -> impl Iterator<Item = Queue> {
    let is_further = move |queue: &Queue| queue.reader == function && *queue != Queue::of(function);
    Queue::every().into_iter().filter(is_further)
}

fn lambda(function: Function) -> (String, Value) {
    let queue = Queue::of(function).id();
    let mut variables = settings(|row| row.is_read_by(function) && !is_read_by_all(row));
    variables.push(("ELBOW_QUEUE_URL".into(), refer(&queue).into()));
    for further in further_queues(function) {
        let url = refer(&further.id());
        let url = further
            .condition
            .map_or(url.as_str().into(), |condition| either(condition, url, ""));
        let name = format!("ELBOW_{}_QUEUE_URL", further.name.to_uppercase());
        variables.push((name, url));
    }
    if function == Sweep {
        let writers = Function::ALL.into_iter().filter(|&other| other != Sweep);
        let ids =
            Vec::from_iter(writers.map(|other| refer(&format!("{}Role.RoleId", stem(other)))));
        variables.push(("ELBOW_ROLE_IDS".into(), ids.join(",").into()));
    }

    let (size, window) = match function {
        // The members of a group share their reads only within one batch, and a second is little beside what ELB takes.
        Function::IngressChanged => (100.into(), either("Gathering", "${BatchWindowSeconds}", 1)),
        _ => (
            either("Gathering", 100, 10),
            Value::from("${BatchWindowSeconds}"),
        ),
    };
    let source = json!({
        "Queue": arn(&queue),
        "BatchSize": size, "MaximumBatchingWindowInSeconds": window,
        "FunctionResponseTypes": ["ReportBatchItemFailures"],
        "ScalingConfig": {"MaximumConcurrency": "${MaximumConcurrency}"},
    });
    let lambda = json!({
        "Type": "AWS::Serverless::Function",
        "Metadata": {"BuildMethod": "rust-cargolambda", "BuildProperties": {"Binary": function}},
        "Properties": {
            "Description": purpose(function),
            "CodeUri": ".",
            "Role": arn(&(stem(function) + "Role")),
            "Environment": {"Variables": Value::from_iter(variables)},
            "Events": {"Queue": {"Type": "SQS", "Properties": source}},
        },
    });
    (stem(function) + "Function", lambda)
}

/// This is a resource of its own, because an entry in a function's `Events` cannot have a condition.
fn mapping(queue: &Queue) -> (String, Value) {
    let properties = json!({
        "FunctionName": refer(&(stem(queue.reader) + "Function")),
        "EventSourceArn": arn(&queue.id()),
        "BatchSize": 10,
        "MaximumBatchingWindowInSeconds": 0,
        "FunctionResponseTypes": ["ReportBatchItemFailures"],
        "ScalingConfig": {"MaximumConcurrency": "${MaximumConcurrency}"},
    });
    let (id, kind) = (queue.id() + "Mapping", "AWS::Lambda::EventSourceMapping");
    resource(&id, kind, queue.condition, properties)
}

/// A role's own policy holds only reads. Every write to EC2, ELB and Auto Scaling is in a managed
/// policy, and none of those exists in observe mode.
fn role(function: Function) -> (String, Value) {
    let mut queues = vec![Queue::of(function)];
    queues.extend(further_queues(function));
    let on_its_queues = |statement: Statement| statement.on_each(queues.iter().map(Queue::arn));
    let polling = "sqs:DeleteMessage sqs:GetQueueAttributes sqs:ReceiveMessage";
    let statements = [
        on_its_queues(allow("CalledByLambdaToPoll", polling)),
        on_its_queues(allow("", "sqs:ChangeMessageVisibility")),
        reads(function),
    ];
    let trust = json!({"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": {"Service": "lambda.amazonaws.com"}});
    let properties = json!({
        "AssumeRolePolicyDocument": {"Version": "2012-10-17", "Statement": [trust]},
        "PermissionsBoundary": only_if(Some("Bounded"), "${PermissionsBoundaryArn}"),
        "ManagedPolicyArns": policies::of(function),
        "Policies": [{"PolicyName": "read", "PolicyDocument": document(&statements)}],
    });
    let id = stem(function) + "Role";
    resource(&id, "AWS::IAM::Role", None, properties)
}

fn reads(function: Function) -> Statement {
    let reading = |actions| allow("", actions).on("*");
    match function {
        ServiceChanged => policies::read_for_services(),
        Function::IngressChanged => reading(policies::READ_APPLICATIONS)
            .and_if(FOLLOWING_PODS, "ec2:DescribeNetworkInterfaces")
            .and_if(SERVING_INGRESSES, policies::READ_RULES),
        Sweep => policies::read_everything(),
        ApiLoadBalancer => reading(policies::READ_BALANCERS),
        InstanceLaunched => reading(
            "ec2:DescribeInstances ec2:DescribeSecurityGroups elb:DescribeInstanceHealth
             elb:DescribeLoadBalancers elb:DescribeTargetGroups elb:DescribeTargetHealth",
        )
        .and_if(FOLLOWING_PODS, "ec2:DescribeNetworkInterfaces"),
        RouteNeeded => reading("ec2:DescribeInstances ec2:DescribeRouteTables"),
    }
}
