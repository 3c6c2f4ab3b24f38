//! One module for each thing that elbow keeps right. Each reads, calls a planner, and writes.

pub(crate) mod balancer;
pub(crate) mod digest;
pub(crate) mod drain;
pub(crate) mod drift;
pub(crate) mod holds;
mod node_rules;
pub(crate) mod orphans;
pub(crate) mod pods;
pub(crate) mod routes;
pub(crate) mod snapshot;
pub(crate) mod sweep;
pub(crate) mod tenant;
pub(crate) mod troubles;
pub(crate) mod watch;

use elbow_core::base::Millis;
use elbow_core::base::settings::Settings;

use crate::cloud::{Reader, Writer};
use crate::runtime::Runtime;
use crate::store::Store;
use crate::world::World;

/// All that a piece of work can reach.
pub(crate) struct Context<'a, W> {
    pub settings: &'a Settings,
    pub runtime: &'a Runtime<'a, W>,
    pub store: Store<'a, W>,
    pub reader: Reader<'a, W>,
    pub writer: Writer<'a, W>,
    node_rule_turns: node_rules::Turns,
    node_rule_users: node_rules::Users,
}

impl<'a, W: World> Context<'a, W> {
    pub fn new(runtime: &'a Runtime<'a, W>) -> Self {
        Self {
            settings: runtime.settings,
            runtime,
            store: Store::new(runtime),
            reader: Reader::new(runtime),
            writer: Writer::new(runtime),
            node_rule_turns: node_rules::Turns::default(),
            node_rule_users: node_rules::Users::default(),
        }
    }

    pub fn now(&self) -> Millis {
        self.runtime.now()
    }
}
