//! The alarms. Each can look at ten metrics at most.

use elbow_core::event::Function;
use serde_json::{Map, Value, json};

use crate::Entries;
use crate::conditions::SERVING_INGRESSES;
use crate::expression::{arn, either, only_if, refer, resource};
use crate::queues::{Queue, stem};
use crate::routing::{self, Rule};

/// The alarm's name, its metric, its threshold and its description.
#[rustfmt::skip]
const GAUGES: [(&str, &str, Option<&str>, &str); 5] = [
    ("StuckKey", "StuckKeys", None, "A load balancer or the routes keep failing. `elbow status` says which"),
    ("SilentRelay", "RelaySilenceSeconds", Some("${RelaySilenceAlarmSeconds}"), "The relay is silent, so changes in the cluster are not reaching AWS"),
    ("HeldRemoval", "HeldRemovals", None, "Most Services or Nodes vanished at once. If that is so, run `elbow approve`"),
    ("UnhealthyBalancer", "UnhealthyBalancers", None, "A load balancer is gone, or has a listener with no healthy target. `elbow status` says which"),
    ("RelayMismatch", "RelayMismatch", None, "The relay's mode or class differs from the stack's. `elbow doctor` says how"),
];

/// Functions that share their alarms. Five fill one, and each metric that an alarm looks at is billed.
struct Watched {
    name: &'static str,
    condition: Option<&'static str>,
    functions: Vec<Function>,
    rules: Vec<Rule>,
}

impl Watched {
    fn both() -> [Self; 2] {
        let optional = Function::IngressChanged;
        let functions = Function::ALL
            .into_iter()
            .filter(|&function| function != optional);
        let rules = routing::rules().into_iter().filter(|rule| !rule.is_covered);
        let (own, others) = rules.partition(|rule| rule.name == optional.to_string());
        [
            Self {
                name: "",
                condition: None,
                functions: functions.collect(),
                rules: others,
            },
            Self {
                name: "Ingress",
                condition: SERVING_INGRESSES,
                functions: vec![optional],
                rules: own,
            },
        ]
    }
}

pub fn all() -> Entries {
    let mut alarms = vec![contested(), missing_sweep()];
    for watched in Watched::both() {
        let waiting =
            "A function is not taking the messages on its queue. The dashboard says which";
        let queues = Vec::from_iter(watched.functions.iter().copied().map(Queue::of));
        alarms.extend([
            function_errors(&watched),
            oldest_message(watched.name, watched.condition, &queues, waiting),
            failed_delivery(&watched),
        ]);
    }

    let dead_letters = of_queue("DeadLetterQueue", "ApproximateNumberOfMessagesVisible");
    let advice = "elbow gave up on an event. Its logs say why; `elbow redrive` replays it";
    alarms.push(above("DeadLetters", dead_letters, None, advice));
    alarms.extend(
        GAUGES.map(|(name, gauge, most, advice)| above(name, of_cluster(gauge), most, advice)),
    );
    let pods = Queue::of_pods();
    let waiting = format!(
        "{} is not taking the messages on the pods' queue",
        pods.reader
    );
    alarms.push(oldest_message("Pod", pods.condition, &[pods], &waiting));
    alarms
}

/// By default it fires when its metric is above zero, and not when there is no data.
fn alarm(
    name: &str,
    condition: Option<&str>,
    description: &str,
    parts: &[Value],
) -> (String, Value) {
    let topics = only_if(Some("Notifying"), json!(["${AlarmTopicArn}"]));
    let defaults = json!({
        "AlarmDescription": description,
        "ComparisonOperator": "GreaterThanThreshold",
        "Threshold": 0,
        "TreatMissingData": "notBreaching",
        "AlarmActions": topics,
        "OKActions": topics,
    });
    let maps = [&defaults]
        .into_iter()
        .chain(parts)
        .filter_map(Value::as_object);
    let properties: Map<_, _> = maps.flat_map(Map::clone).collect();
    resource(
        &format!("{name}Alarm"),
        "AWS::CloudWatch::Alarm",
        condition,
        properties.into(),
    )
}

fn metric(namespace: &str, name: &str, dimensions: &[(&str, Value)]) -> Value {
    let dimensions = dimensions
        .iter()
        .map(|(name, value)| json!({"Name": name, "Value": value}));
    json!({"Namespace": namespace, "MetricName": name, "Dimensions": Value::from_iter(dimensions)})
}

fn of_cluster(name: &str) -> Value {
    metric("elbow", name, &[("Cluster", "${ClusterName}".into())])
}

fn of_queue(id: &str, name: &str) -> Value {
    metric(
        "AWS/SQS",
        name,
        &[("QueueName", refer(&format!("{id}.QueueName")).into())],
    )
}

/// A metric that an expression refers to by its `id`.
fn term(id: &str, statistic: &str, period: impl Into<Value>, metric: Value) -> Value {
    let statistic = json!({"Stat": statistic, "Period": period.into(), "Metric": metric});
    json!({"Id": id, "ReturnData": false, "MetricStat": statistic})
}

/// The expression that an alarm watches, followed by its terms.
fn metrics(
    id: &str,
    label: &str,
    expression: &str,
    terms: impl IntoIterator<Item = Value>,
) -> Value {
    let watched = json!({"Id": id, "Label": label, "Expression": expression});
    json!({"Metrics": Value::from_iter([watched].into_iter().chain(terms))})
}

/// An id in an expression must begin with a small letter: `route-needed` gives `routeNeeded`.
fn term_id(name: &str) -> String {
    let (first, rest) = name.split_once('-').unwrap_or((name, ""));
    format!("{first}{}", stem(rest))
}

/// A sweep reports some gauges, and a watch others, so the alarm keeps its state while there is no data.
fn above(name: &str, metric: Value, most: Option<&str>, description: &str) -> (String, Value) {
    let rule = json!({
        "Statistic": "Maximum",
        "Period": 60,
        "EvaluationPeriods": 1,
        "Threshold": most.map_or(0.into(), Value::from),
        "TreatMissingData": "ignore",
    });
    alarm(name, None, description, &[metric, rule])
}

/// Its metric is reported only while it is above zero, because a metric is billed for each hour that has any.
fn contested() -> (String, Value) {
    let rule = json!({"Statistic": "Maximum", "Period": 60, "EvaluationPeriods": 5, "DatapointsToAlarm": 1});
    let description = "Someone keeps undoing elbow's repairs, perhaps another controller. `elbow doctor` says who";
    alarm(
        "Contested",
        None,
        description,
        &[of_cluster("Contested"), rule],
    )
}

/// A template cannot add to `SweepMinutes`, so the wait is 13 minutes, two sweeps' time, or 25 hours.
/// Two sweeps' time does not suit every value, because short periods may add up to a day at most.
fn missing_sweep() -> (String, Value) {
    let by_schedule = |often, hourly: Value, otherwise| {
        either(
            "SweepingOften",
            often,
            either("SweepingHourlyOrSo", hourly, otherwise),
        )
    };
    let reports = term(
        "reports",
        "SampleCount",
        by_schedule(60, 120.into(), 3600),
        of_cluster("StuckKeys"),
    );
    let rule = json!({
        "EvaluationPeriods": by_schedule(13, "${SweepMinutes}".into(), 25),
        "ComparisonOperator": "LessThanThreshold",
        "Threshold": 1,
        "TreatMissingData": "breaching",
    });
    // Without FILL, CloudWatch would look further back for a report, and so fire later.
    let watched = metrics("sweeps", "Sweeps", "FILL(reports, 0)", [reports]);
    let description =
        "No sweep has reported, so elbow may be dead and its other alarms out of date";
    alarm("MissingSweep", None, description, &[rule, watched])
}

/// One crash is retried after three minutes, and raises this only if that fails too.
fn function_errors(watched: &Watched) -> (String, Value) {
    let terms = watched.functions.iter().flat_map(|function| {
        let dimensions = [("FunctionName", refer(&(stem(function) + "Function")).into())];
        let id = term_id(&function.to_string());
        ["Errors", "Throttles"].map(|name| {
            term(
                &format!("{id}{name}"),
                "Sum",
                60,
                metric("AWS/Lambda", name, &dimensions),
            )
        })
    });
    let failures = metrics("failures", "Failed invocations", "SUM(METRICS())", terms);
    let rule = json!({"EvaluationPeriods": 10, "DatapointsToAlarm": 2});
    let description =
        "A function keeps exiting, timing out or being throttled. See the dashboard and the logs";
    alarm(
        &format!("{}FunctionErrors", watched.name),
        watched.condition,
        description,
        &[rule, failures],
    )
}

/// A deferred message is hidden: for most of an hour of retries, or for `DrainDeadlineSeconds`. So a
/// queue's age counts only while it also has a visible message, which Lambda should have taken.
fn oldest_message(
    name: &str,
    condition: Option<&str>,
    queues: &[Queue],
    description: &str,
) -> (String, Value) {
    let ids = Vec::from_iter(queues.iter().map(|queue| term_id(&queue.name)));
    let terms = queues.iter().zip(&ids).flat_map(|(queue, id)| {
        let age = of_queue(&queue.id(), "ApproximateAgeOfOldestMessage");
        let visible = of_queue(&queue.id(), "ApproximateNumberOfMessagesVisible");
        [
            json!({"Id": id, "ReturnData": false, "Expression": format!("IF({id}Visible > 0, {id}Age, 0)")}),
            term(&format!("{id}Age"), "Maximum", 60, age),
            term(&format!("{id}Visible"), "Minimum", 60, visible),
        ]
    });
    let watched = metrics(
        "oldest",
        "Seconds waited",
        &format!("MAX([{}])", ids.join(", ")),
        terms,
    );
    let rule = json!({"EvaluationPeriods": 3, "ComparisonOperator": "GreaterThanOrEqualToThreshold", "Threshold": 60});

    alarm(
        &format!("Oldest{name}Message"),
        condition,
        description,
        &[rule, watched],
    )
}

fn failed_delivery(watched: &Watched) -> (String, Value) {
    let failures = |rule: &Rule| {
        // A rule's ARN ends in rule/BUS/NAME, or on the default bus in rule/NAME.
        let position = if rule.is_on_own_bus { 2 } else { 1 };
        let name = json!({"Fn::Select": [position, {"Fn::Split": ["/", arn(&rule.id())]}]});
        let bus = rule
            .is_on_own_bus
            .then(|| ("EventBusName", "${EventBus}".into()));
        let dimensions = Vec::from_iter(bus.into_iter().chain([("RuleName", name)]));
        let failures = metric("AWS/Events", "FailedInvocations", &dimensions);
        only_if(
            rule.condition,
            term(&term_id(&rule.name), "Sum", 60, failures),
        )
    };
    let dropped = metrics(
        "dropped",
        "Dropped events",
        "SUM(METRICS())",
        watched.rules.iter().map(failures),
    );
    let rule = json!({"EvaluationPeriods": 15, "DatapointsToAlarm": 1});
    let description =
        "EventBridge could not put an event on a queue, and dropped it. Check the queue's policy";
    alarm(
        &format!("Failed{}Delivery", watched.name),
        watched.condition,
        description,
        &[rule, dropped],
    )
}
