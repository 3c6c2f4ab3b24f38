//! The queues, and who may use them.

use elbow_core::event::Function;
use serde_json::{Value, json};

use crate::Entries;
use crate::conditions::FOLLOWING_PODS;
use crate::expression::{arn, either, only_if, refer, resource};
use crate::routing;
use crate::statement::{Statement, allow, deny, document};

/// A queue that a function reads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Queue {
    /// Such as `route-needed`.
    pub name: String,
    pub reader: Function,
    /// Set if only some stacks have it.
    pub condition: Option<&'static str>,
}

/// `route-needed` gives `RouteNeeded`, with which the logical ids of its parts begin.
pub fn stem(name: impl ToString) -> String {
    let capitalised = |word: &str| {
        let (initial, rest) = word.split_at_checked(1).unwrap_or_default();
        initial.to_uppercase() + rest
    };
    name.to_string().split('-').map(capitalised).collect()
}

impl Queue {
    pub fn of(function: Function) -> Self {
        Self {
            name: function.to_string(),
            reader: function,
            condition: None,
        }
    }

    /// Pods have a queue of their own, so that they never wait behind Nodes or for a batch to gather.
    pub fn of_pods() -> Self {
        Self {
            name: "pod".into(),
            reader: Function::InstanceLaunched,
            condition: FOLLOWING_PODS,
        }
    }

    pub fn every() -> Vec<Self> {
        let own = Function::ALL.into_iter().map(Self::of);
        own.chain([Self::of_pods()]).collect()
    }

    pub fn id(&self) -> String {
        stem(&self.name) + "Queue"
    }

    /// As an item of a list.
    pub fn arn(&self) -> Value {
        only_if(self.condition, arn(&self.id()))
    }
}

pub const STATUS: &str = "StatusQueue";

/// Which queues have `QueuePolicy`. It is as long as SQS allows, so every other queue has a policy of
/// its own. It cannot be split either: a queue holds one policy, and deleting this resource would
/// clear the new one from the queues of every updated stack.
const SHARING_A_POLICY: [&str; 5] = [
    "service-changed",
    "instance-launched",
    "route-needed",
    "api-load-balancer",
    "sweep",
];

pub fn all() -> Entries {
    let queue =
        |id: &str, condition, properties| resource(id, "AWS::SQS::Queue", condition, properties);
    // A message that has to wait is received again, so maxReceiveCount is far above the usual five.
    let redrive = json!({"deadLetterTargetArn": arn("DeadLetterQueue"), "maxReceiveCount": 50});
    let for_work =
        json!({"SqsManagedSseEnabled": true, "VisibilityTimeout": 180, "RedrivePolicy": redrive});
    // The relay deletes a result at once, and sends everything again after an outage. So a result
    // need be neither hidden nor kept for long.
    let for_results = json!({"SqsManagedSseEnabled": true, "VisibilityTimeout": 5, "MessageRetentionPeriod": 3600});
    let for_dead_letters =
        json!({"SqsManagedSseEnabled": true, "MessageRetentionPeriod": 14 * 86_400});

    let of_function = |own: &Queue| queue(&own.id(), own.condition, for_work.clone());
    let mut entries = Vec::from_iter(Queue::every().iter().map(of_function));
    entries.extend([
        queue(STATUS, None, for_results),
        queue("DeadLetterQueue", None, for_dead_letters),
    ]);
    entries.extend(policies(Queue::every()));
    entries
}

fn policies(queues: Vec<Queue>) -> Entries {
    let (sharing, others): (Vec<_>, Vec<_>) = queues
        .into_iter()
        .partition(|queue| SHARING_A_POLICY.contains(&queue.name.as_str()));
    let ids = Vec::from_iter(sharing.iter().map(Queue::id).chain([STATUS.into()]));
    // In a queue's policy, * is that queue.
    let mut statements = vec![admit_rules(&ids).on("*")];
    statements.extend(sharing.iter().map(keep_for_reader));
    let relay = split("${RelayRoleArns}");
    statements.push(
        refuse_others(STATUS, or_operators("${RelayRoleArns}", relay)).only_if(Some("NamingRelay")),
    );

    let mut entries = vec![policy("QueuePolicy", None, &ids, &statements)];
    for queue in others {
        let (id, ids) = (queue.id(), [queue.id()]);
        let statements = [admit_rules(&ids).on(&arn(&id)), keep_for_reader(&queue)];
        let name = format!("{id}Policy");
        entries.push(policy(&name, queue.condition, &ids, &statements));
    }
    let operators_only = [refuse_others("DeadLetterQueue", split("${OperatorArns}"))];
    entries.push(policy(
        "DeadLetterQueuePolicy",
        Some("NamingOperators"),
        &["DeadLetterQueue".into()],
        &operators_only,
    ));
    entries
}

fn policy(
    id: &str,
    condition: Option<&str>,
    queues: &[String],
    statements: &[Statement],
) -> (String, Value) {
    let queues = Vec::from_iter(queues.iter().map(|id| refer(id)));
    let properties = json!({"Queues": queues, "PolicyDocument": document(statements)});
    resource(id, "AWS::SQS::QueuePolicy", condition, properties)
}

fn admit_rules(queues: &[String]) -> Statement {
    let mut rules = routing::rules();
    let is_listed = |name: &String| queues.contains(&(stem(name) + "Queue"));
    rules.retain(|rule| rule.targets.iter().any(is_listed));
    let arns = Value::from_iter(rules.iter().map(|rule| arn(&rule.id())));
    allow("", "sqs:SendMessage")
        .by(json!({"Service": "events.amazonaws.com"}))
        .when("ArnEquals", "aws:SourceArn", arns)
}

fn keep_for_reader(queue: &Queue) -> Statement {
    let role = arn(&(stem(queue.reader) + "Role"));
    refuse_others(&queue.id(), or_operators(&role, role.as_str().into()))
}

/// Some roles may read every queue of the account, as kops' may. A `Deny` outranks that.
fn refuse_others(queue: &str, readers: Value) -> Statement {
    let actions = "sqs:ChangeMessageVisibility sqs:DeleteMessage sqs:PurgeQueue sqs:ReceiveMessage";
    deny("", actions)
        .by("*".into())
        .on(&arn(queue))
        .when("ArnNotLike", "aws:PrincipalArn", readers)
}

fn or_operators(readers: &str, alone: Value) -> Value {
    let together = split(&format!("{readers},${{OperatorArns}}"));
    either("NamingOperators", together, alone)
}

fn split(list: &str) -> Value {
    json!({"Fn::Split": [",", list]})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_queue_gets_a_policy_of_its_own_and_changes_no_other() {
        let sixth = Queue {
            name: "ingress".into(),
            ..Queue::of_pods()
        };
        let mut with_it = policies([Queue::every(), vec![sixth]].concat());
        let added = Vec::from_iter(with_it.extract_if(.., |(id, _)| id == "IngressQueuePolicy"));
        assert_eq!(added.len(), 1);
        assert_eq!(with_it, policies(Queue::every()));
    }
}
