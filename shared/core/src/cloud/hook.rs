//! Auto Scaling's lifecycle hooks.

use serde::Deserialize;

use crate::base::ids::InstanceId;

/// Auto Scaling is waiting to end an instance.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Hook {
    #[serde(rename = "EC2InstanceId")]
    pub instance: InstanceId,
    #[serde(rename = "AutoScalingGroupName")]
    pub group: String,
    #[serde(rename = "LifecycleHookName")]
    pub name: String,
    #[serde(rename = "LifecycleActionToken")]
    pub token: String,
}
