//! The dashboard.

use elbow_core::event::Function;
use serde_json::{Value, json};

use crate::expression::{arn, as_text, only_if, refer, resource};
use crate::queues::{Queue, STATUS, stem};
use crate::{Entries, alarms};

fn widget(kind: &str, [width, height]: [u32; 2], properties: Value) -> Value {
    json!({"type": kind, "width": width, "height": height, "properties": properties})
}

fn graph(width: u32, title: &str, statistic: &str, metrics: Vec<Value>) -> Value {
    let properties =
        json!({"title": title, "region": "${AWS::Region}", "stat": statistic, "metrics": metrics});
    widget("metric", [width, 6], properties)
}

fn graph_of_alarm(title: &str, alarm: &str) -> Value {
    let properties = json!({"title": title, "region": "${AWS::Region}", "annotations": {"alarms": [arn(alarm)]}});
    widget("metric", [12, 6], properties)
}

fn of_cluster(metrics: &str) -> Vec<Value> {
    let line = |metric| json!(["elbow", metric, "Cluster", "${ClusterName}"]);
    metrics.split(' ').map(line).collect()
}

fn of_functions(metric: &str) -> Vec<Value> {
    let line = |function| json!(["AWS/Lambda", metric, "FunctionName", refer(&(stem(function) + "Function")), {"label": function}]);
    Function::ALL.map(line).into()
}

fn of_queue(metric: &str, id: &str, label: &str) -> Value {
    json!(["AWS/SQS", metric, "QueueName", refer(&format!("{id}.QueueName")), {"label": label}])
}

fn of_queues(metric: &str) -> Vec<Value> {
    let line = |queue: &Queue| only_if(queue.condition, of_queue(metric, &queue.id(), &queue.name));
    Queue::every().iter().map(line).collect()
}

pub fn all() -> Entries {
    let alarm = |(id, alarm): &(String, Value)| {
        only_if(alarm.get("Condition").and_then(Value::as_str), arn(id))
    };
    let alarms = Value::from_iter(alarms::all().iter().map(alarm));
    let age = "ApproximateAgeOfOldestMessage";
    let ages = [of_queues(age), vec![of_queue(age, STATUS, "status")]].concat();
    let gauges =
        "StuckKeys HeldRemovals UnhealthyBalancers Contested OutOfBounds RelayMismatch Orphans";
    let writes = "SOURCE '${Logs}' | filter message = 'write' | fields @timestamp, name, cause, action | sort @timestamp desc | limit 100";
    let writes = json!({"title": "Latest writes", "region": "${AWS::Region}", "view": "table", "query": writes});
    let alarms = json!({"title": "Alarms", "alarms": alarms});
    let calls = of_cluster("Reads Writes Throttles");
    let undone = of_cluster("Deferrals Refusals Failures Malformed");
    let silence = of_cluster("RelaySilenceSeconds");
    let untaken = of_queues("ApproximateNumberOfMessagesVisible");
    let throttles = of_functions("Throttles");
    let widgets = [
        widget("alarm", [24, 3], alarms),
        graph(8, "Calls to EC2 and ELB", "Sum", calls),
        graph(8, "Events not carried out", "Sum", undone),
        graph(8, "Needing attention", "Maximum", of_cluster(gauges)),
        graph(8, "Seconds since the relay was heard", "Maximum", silence),
        graph(8, "Oldest message, in seconds", "Maximum", ages),
        graph(8, "Crashes and timeouts", "Sum", of_functions("Errors")),
        graph(
            12,
            "Messages that no function has taken",
            "Minimum",
            untaken,
        ),
        graph(12, "Invocations that Lambda throttled", "Sum", throttles),
        graph_of_alarm("Sweeps", "MissingSweepAlarm"),
        graph_of_alarm("Events that EventBridge dropped", "FailedDeliveryAlarm"),
        widget("log", [24, 8], writes),
    ];
    let properties = json!({
        "DashboardName": "${AWS::StackName}-${AWS::Region}",
        "DashboardBody": as_text(&json!({"widgets": widgets})),
    });
    let kind = "AWS::CloudWatch::Dashboard";
    vec![resource("Dashboard", kind, None, properties)]
}
