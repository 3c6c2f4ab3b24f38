//! What is stored about one Service's pods.

use std::collections::BTreeSet;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::base::Millis;
use crate::base::message::Message;
use crate::cloud::target::InstanceIds;
use crate::model::node_ingress::NodeIngress;

/// What one plan passes on to the next. It is stored before the writes that it describes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodsMemory {
    /// One for each of the Service's load balancers.
    pub ingresses: Vec<NodeIngress>,
    /// The instances that its targets are on.
    pub hosts: InstanceIds,
    /// Targets that were there at adoption, and that EC2 cannot account for.
    pub inherited: BTreeSet<IpAddr>,
    /// Since when its last targets have waited for an approval.
    pub held_since: Option<Millis>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodState {
    pub memory: PodsMemory,
    /// The node rules may not match `memory`.
    pub rules_pending: bool,
    /// Those of the last result, and its time.
    pub messages: Vec<Message>,
    pub reported_at: Millis,
    pub failing_since: Option<Millis>,
}
