//! What a process keeps from one invocation to the next. Nothing depends on its being there.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use elbow_core::base::Millis;
use elbow_core::event::Fact;
use elbow_core::input::node::Node;

/// All the Nodes, as the table had them.
#[derive(Debug)]
pub(crate) struct NodeReading {
    /// The revision of the stamp that was read just before, unless a writer was still at work.
    pub stamp: Option<String>,
    pub read_at: Millis,
    /// Each with the time at which it last changed.
    pub records: Vec<(Fact<Node>, Millis)>,
    /// Whether every item could be read.
    pub is_all: bool,
}

/// Saves reads of the table when it is given to one invocation after another.
#[derive(Debug, Default)]
pub struct Cache {
    nodes: Mutex<Option<Arc<NodeReading>>>,
    /// When the latest call was made that CloudTrail has told this process of.
    last_call_at: AtomicU64,
}

impl Cache {
    /// Most such calls are no business of elbow's, and must cost no write. So this waits here for a write
    /// that is made anyway.
    pub(crate) fn note_call(&self, time: Millis) {
        self.last_call_at.fetch_max(time, Relaxed);
    }

    pub(crate) fn last_call_at(&self) -> Option<Millis> {
        Some(self.last_call_at.load(Relaxed)).filter(|&time| time > 0)
    }

    /// Taking it out frees a stale reading before the next is made.
    pub(crate) fn take_nodes(&self) -> Option<Arc<NodeReading>> {
        self.nodes.lock().ok()?.take()
    }

    pub(crate) fn keep_nodes(&self, reading: Arc<NodeReading>) -> Arc<NodeReading> {
        if let Ok(mut kept) = self.nodes.lock() {
            *kept = reading.stamp.is_some().then(|| reading.clone());
        }
        reading
    }
}
