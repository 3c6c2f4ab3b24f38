//! The few bytes that are kept of pods, and of what leads to them.

use std::net::IpAddr;

use elbow_core::base::ids::{InstanceId, Uid};
use elbow_core::input::endpoints::Ports;

use super::gates::Gating;
use crate::ledger::Live;

/// A Service's namespace and name.
pub type ServiceName = (String, String);

pub enum Object {
    /// A Service or a binding.
    User(Live),
    Node(String, NodeState),
    /// With the Service that it is labelled for, and its own name.
    Slice(ServiceName, String, Slice),
    Pod(Uid, Pod),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeState {
    /// Absent if the control plane has lost touch with it.
    pub ready: Option<bool>,
    pub instance: Option<InstanceId>,
}

#[derive(Clone, Debug, Default)]
pub struct Slice {
    pub ports: Ports,
    pub entries: Vec<Entry>,
    /// How many more entries it has, which name no Pod.
    pub without_pod: usize,
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub address: IpAddr,
    pub pod: Uid,
    pub node: Option<Box<str>>,
    pub ready: bool,
    pub serving: bool,
    pub terminating: bool,
}

#[derive(Debug, Default)]
pub struct Pod {
    /// Set if it has one in each family. Its slices may have only one of them.
    pub both_addresses: Option<Box<[IpAddr; 2]>>,
    pub containers_ready: bool,
    /// Whether it lists a gate that may be elbow's to open, be that open or shut.
    pub has_gate: bool,
    /// Set while it has a gate that is shut, and that may be elbow's to open.
    pub gating: Option<Box<Gating>>,
}
