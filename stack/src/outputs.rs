//! What the relay, the CLI and operators need to know of a deployed stack.

use serde_json::json;

use crate::Entries;
use crate::expression::refer;
use crate::queues::Queue;

/// Each has a name, a resource and a description.
#[rustfmt::skip]
const OUTPUTS: [(&str, &str, &str); 9] = [
    ("EventBusName", "EventBus", "The relay's ELBOW_EVENT_BUS"),
    ("StatusQueueUrl", "StatusQueue", "The relay's ELBOW_STATUS_QUEUE_URL"),
    ("RelayPolicyArn", "RelayPolicy", "The policy to attach to the relay's role"),
    ("ClusterDenyPolicyArn", "ClusterDenyPolicy", "The policy that keeps the cluster's roles from changing load balancers, rules and routes"),
    ("CliReadPolicyArn", "CliReadPolicy", "The policy for elbow check, plan, guardrails, doctor, status, history and orphans"),
    ("CliWritePolicyArn", "CliWritePolicy", "The policy that the other elbow commands need as well"),
    ("TableName", "Table", "Facts, leases and results"),
    ("LogGroupName", "Logs", "The logs of every function"),
    ("DeadLetterQueueUrl", "DeadLetterQueue", "Events that a function gave up on"),
];

pub fn all() -> Entries {
    let fixed = OUTPUTS.map(|(name, id, description)| {
        (
            name.into(),
            json!({"Description": description, "Value": refer(id)}),
        )
    });
    let queues = Queue::every().into_iter().map(|queue| {
        let description = format!("Events for {}", queue.reader);
        let output = json!({"Condition": queue.condition, "Description": description, "Value": refer(&queue.id())});
        (queue.id() + "Url", output)
    });
    fixed.into_iter().chain(queues).collect()
}
