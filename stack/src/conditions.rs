//! What the parameters switch on and off.

use serde_json::{Value, json};

use crate::Entries;
use crate::expression::refer;

pub const ENFORCING: Option<&str> = Some("Enforcing");
pub const SERVING_EXTERNAL: Option<&str> = Some("ServingExternal");

pub const SERVING_BINDINGS: Option<&str> = Some("ServingBindings");
pub const SERVING_INGRESSES: Option<&str> = Some("ServingIngresses");
pub const FOLLOWING_PODS: Option<&str> = Some("FollowingPods");

fn is(parameter: &str, value: &str) -> Value {
    json!({"Fn::Equals": [refer(parameter), value]})
}

fn is_not(parameter: &str, value: &str) -> Value {
    json!({"Fn::Not": [is(parameter, value)]})
}

fn is_one_of(parameter: &str, values: impl IntoIterator<Item = u32>) -> Value {
    let each = values
        .into_iter()
        .map(|value| is(parameter, &value.to_string()));
    json!({"Fn::Or": Value::from_iter(each)})
}

pub fn all() -> Entries {
    let holds = |condition| json!({"Condition": condition});
    let enforcing_and =
        |others: &[Value]| json!({"Fn::And": ([&[holds("Enforcing")], others].concat())});
    let conditions = [
        ("Enforcing", is("Mode", "enforce")),
        (
            "ChangingRoutes",
            enforcing_and(&[is_not("PodCidrs", "none"), is_not("PodCidrs", "")]),
        ),
        (
            "CompletingHook",
            enforcing_and(&[is_not("LifecycleHook", "")]),
        ),
        ("ForbiddingPublic", is("PublicServices", "none")),
        ("ServingExternal", is("ExternalServices", "true")),
        (
            "ChangingExternal",
            enforcing_and(&[holds("ServingExternal")]),
        ),
        ("ServingBindings", is("TargetGroupBindings", "true")),
        (
            "FillingBoundGroups",
            enforcing_and(&[holds("ServingBindings")]),
        ),
        ("ServingIngresses", is("Ingresses", "true")),
        ("WithoutIngresses", is_not("Ingresses", "true")),
        (
            "ChangingIngresses",
            enforcing_and(&[holds("ServingIngresses")]),
        ),
        (
            "FollowingPods",
            json!({"Fn::Or": [holds("ServingExternal"), holds("ServingBindings"), holds("ServingIngresses")]}),
        ),
        (
            "SharingBackendGroup",
            json!({"Fn::Or": [holds("ServingExternal"), holds("ServingIngresses"), is("SharedBackendGroup", "all")]}),
        ),
        ("NamingExternalCluster", is_not("ExternalClusterName", "")),
        ("Gathering", is_not("BatchWindowSeconds", "0")),
        ("SweepingOften", is_one_of("SweepMinutes", 2..=10)),
        (
            "SweepingHourlyOrSo",
            is_one_of("SweepMinutes", [12, 15, 20, 30, 45, 60, 90, 120]),
        ),
        ("Notifying", is_not("AlarmTopicArn", "")),
        ("Bounded", is_not("PermissionsBoundaryArn", "")),
        ("AttachingRelayPolicy", is_not("AttachRelayPolicyTo", "")),
        ("NamingRelay", is_not("RelayRoleArns", "")),
        ("NamingOperators", is_not("OperatorArns", "")),
    ];
    conditions.map(|(name, value)| (name.into(), value)).into()
}
