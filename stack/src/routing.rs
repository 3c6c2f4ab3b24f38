//! Which event goes to which queue.

use elbow_core::event::Function::{
    self, ApiLoadBalancer, InstanceLaunched, RouteNeeded, ServiceChanged, Sweep,
};
use elbow_core::event::trail;
use elbow_core::event::{self, Topic};
use serde_json::{Value, json};

use crate::Entries;
use crate::expression::{arn, resource};
use crate::queues::{Queue, stem};

pub struct Rule {
    pub name: String,
    /// AWS's own events are on the account's default bus, and all others on elbow's.
    pub is_on_own_bus: bool,
    pub condition: Option<&'static str>,
    /// The names of queues.
    pub targets: Vec<String>,
    /// Any of them will do. A schedule has none.
    patterns: Vec<Value>,
    schedule: Option<Schedule>,
    /// It shares the sweep's queue and that queue's policy, so the sweep's own rule would fail with it.
    /// Each metric that an alarm looks at is billed.
    pub is_covered: bool,
}

struct Schedule {
    rate: &'static str,
    /// What it sends, if not EventBridge's own `Scheduled Event`.
    topic: Option<Topic>,
}

impl Rule {
    pub fn id(&self) -> String {
        stem(&self.name) + "Rule"
    }

    fn on_own_bus(name: &str, target: &str, topics: &[Topic]) -> Self {
        Self {
            name: name.into(),
            is_on_own_bus: true,
            condition: None,
            targets: vec![target.into()],
            patterns: topics
                .chunk_by(|one, next| one.0 == next.0)
                .map(pattern)
                .collect(),
            schedule: None,
            is_covered: false,
        }
    }

    fn on_default_bus(name: &str, functions: &[Function], topics: &[Topic]) -> Self {
        let targets = functions.iter().map(Function::to_string).collect();
        Self {
            is_on_own_bus: false,
            targets,
            ..Self::on_own_bus(name, "", topics)
        }
    }

    fn scheduled(name: &str, rate: &'static str, topic: Option<Topic>) -> Self {
        Self {
            schedule: Some(Schedule { rate, topic }),
            ..Self::on_default_bus(name, &[Sweep], &[])
        }
    }

    /// The changes that anyone makes in EC2 and ELB. A bus can be sent other accounts' events too.
    fn of_calls() -> Self {
        let calls = |topic: Topic, names: Option<&[&str]>| {
            let detail = json!({"eventName": names, "errorCode": [{"exists": false}]});
            json!({"source": [topic.0], "detail-type": [topic.1], "account": ["${AWS::AccountId}"], "region": ["${AWS::Region}"], "detail": detail})
        };
        Self {
            patterns: vec![
                calls(event::EC2_CALL, Some(&trail::EC2_CALLS)),
                calls(event::ELB_CALL, None),
            ],
            is_covered: true,
            ..Self::on_default_bus("trail", &[Sweep], &[])
        }
    }

    /// A function gets its own events, and the other functions' requests to it.
    fn of(function: Function) -> Self {
        let topics: &[Topic] = match function {
            ServiceChanged => &[event::SERVICE_CHANGED, event::BINDING_CHANGED],
            Function::IngressChanged => &[event::INGRESS_CHANGED],
            InstanceLaunched => &[event::NODE_CHANGED],
            RouteNeeded => &[event::ROUTE_NEEDED],
            ApiLoadBalancer => &[event::API_CHANGED],
            Sweep => &[
                event::CLUSTER_SNAPSHOT,
                event::CLUSTER_DIGEST,
                event::RELAY_HEARTBEAT,
                event::REMOVAL_APPROVED,
            ],
        };
        let (name, (source, kind)) = (function.to_string(), event::RECONCILE_REQUESTED);
        let mut rule = Self::on_own_bus(&name, &name, topics);
        rule.patterns.push(
            json!({"source": [source], "detail-type": [kind], "detail": {"function": [name]}}),
        );
        rule
    }
}

/// For topics that have the same source.
fn pattern(topics: &[Topic]) -> Value {
    let (mut sources, kinds): (Vec<_>, Vec<_>) = topics.iter().copied().unzip();
    sources.dedup();
    json!({"source": sources, "detail-type": kinds})
}

pub fn rules() -> Vec<Rule> {
    let pods = Queue::of_pods();
    let notices = [event::SPOT_WARNING, event::TERMINATE_HOOK];
    let others = [
        Rule::on_own_bus("result", "status", &[event::RECONCILE_RESULT]),
        Rule::on_default_bus(
            "instance-state",
            &[InstanceLaunched, RouteNeeded, ApiLoadBalancer],
            &[event::INSTANCE_STATE],
        ),
        Rule::on_default_bus("drain", &[InstanceLaunched, ApiLoadBalancer], &notices),
        Rule::scheduled("schedule", "rate(${SweepMinutes} minutes)", None),
        Rule {
            is_covered: true,
            ..Rule::scheduled("watch", "rate(1 minute)", Some(event::WATCH_REQUESTED))
        },
        Rule::of_calls(),
        Rule {
            condition: pods.condition,
            ..Rule::on_own_bus(&pods.name, &pods.name, &[event::PODS_CHANGED])
        },
    ];
    let own = Function::ALL.into_iter().map(Rule::of);
    own.chain(others).collect()
}

pub fn all() -> Entries {
    let entry = |rule: Rule| {
        let topic = rule.schedule.as_ref().and_then(|schedule| schedule.topic);
        let transformer = topic.map(|(source, kind)| {
            let template =
                format!(r#"{{"source": "{source}", "detail-type": "{kind}", "time": "<time>"}}"#);
            json!({"InputPathsMap": {"time": "$.time"}, "InputTemplate": template})
        });
        let target = |name: &String| json!({"Id": name, "Arn": arn(&(stem(name) + "Queue")), "InputTransformer": transformer});
        let pattern = match rule.patterns.as_slice() {
            [] => Value::Null,
            [only] => only.clone(),
            several => json!({"$or": several}),
        };
        let properties = json!({
            "EventBusName": rule.is_on_own_bus.then_some("${EventBus}"),
            "ScheduleExpression": rule.schedule.as_ref().map(|schedule| schedule.rate),
            "EventPattern": pattern,
            "Targets": Value::from_iter(rule.targets.iter().map(target)),
        });
        resource(&rule.id(), "AWS::Events::Rule", rule.condition, properties)
    };
    rules().into_iter().map(entry).collect()
}
