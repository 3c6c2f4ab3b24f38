//! Bounds on input. Each is above anything real, and low enough that no DynamoDB item (400 KB)
//! or event comes near its own limit.

use crate::base::Millis;

/// Bytes in one event.
pub const EVENT_BYTES: usize = 512 * 1024;
/// Ports on one Service. AWS allows 100 listeners, or 50 on a network load balancer.
pub const PORTS: usize = 200;
/// Source ranges on one load balancer. A security group holds at most 1,000 rules.
pub const SOURCE_RANGES: usize = 1000;
/// Bytes in a Service's load balancer annotations, keys included.
pub const ANNOTATION_BYTES: usize = 32 * 1024;
/// Bytes in the fields that elbow keeps of one object.
pub const OBJECT_BYTES: usize = 128 * 1024;
/// Bytes in the spec of a TargetGroupBinding.
pub const BINDING_BYTES: usize = 16 * 1024;
/// Bytes in an Ingress, with its class and its Services.
pub const INGRESS_BYTES: usize = 96 * 1024;
/// Pairs of a source and a port in its `networking`.
pub const OPENINGS: usize = 200;
/// Objects named by one part of a snapshot.
pub const SNAPSHOT_PART: usize = 1000;
/// Parts in one snapshot.
pub const SNAPSHOT_PARTS: u32 = 100;
/// Nodes named by a digest, and again Services.
pub const DIGEST_OBJECTS: usize = 1000;
/// Pods in one Service's set. A target group takes 1,000.
pub const PODS: usize = 1200;
/// Bytes in such a set.
pub const POD_SET_BYTES: usize = 180 * 1024;
/// Messages in one result.
pub const MESSAGES: usize = 50;
/// Planned actions in one result.
pub const ACTIONS: usize = 100;
/// Bytes in a result's messages, and again in its actions.
const LIST_BYTES: usize = 32 * 1024;
/// Bytes that elbow remembers of one load balancer. Its item also holds an object and a result.
pub const MEMORY_BYTES: usize = 180 * 1024;
/// How far an epoch may be ahead of the clock, in milliseconds. Until the clock caught up, a
/// later epoch would make every honest event look stale.
pub const EPOCH_LEAD: Millis = 60 * 60 * 1000;

/// The size of a value as JSON.
pub(crate) fn size(value: &impl serde::Serialize) -> usize {
    serde_json::to_vec(value).map_or(usize::MAX, |json| json.len())
}

/// How many of these fit in a result, up to `most`.
pub(crate) fn fitting(items: &[impl serde::Serialize], most: usize) -> usize {
    let mut bytes = 0_usize;
    let fits = |item: &&_| {
        bytes = bytes.saturating_add(size(item));
        bytes <= LIST_BYTES
    };
    items.iter().take(most).take_while(fits).count()
}
