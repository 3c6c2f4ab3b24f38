//! What a sweep asks the other functions to look at, and what it counts as stuck.

use crate::base::ids::Uid;
use crate::base::{DAY, MINUTE, Millis};
use crate::event::request::{Purpose, ROUTES};
use crate::event::{Function, ReconcileRequest};
use crate::input::subject::Key;

/// The Services in one request share their reads. ELB describes the tags of this many in one call.
const SERVICES_PER_REQUEST: usize = 20;
/// Deleting a security group can honestly take ten minutes.
const STUCK_AFTER: Millis = 15 * MINUTE;
/// Longer than a dead letter is kept, so that no redriven event can bring a Service back.
pub const TOMBSTONE_LIFE: Millis = 15 * DAY;

pub fn request(function: Function, since: Option<Millis>) -> ReconcileRequest {
    ReconcileRequest {
        function,
        services: Vec::new(),
        since,
        purpose: None,
    }
}

pub fn service_requests(
    uids: impl IntoIterator<Item = Uid>,
    since: Option<Millis>,
) -> Vec<ReconcileRequest> {
    let uids: Vec<_> = uids.into_iter().collect();
    let batch = |uids: &[Uid]| ReconcileRequest {
        services: uids.to_vec(),
        ..request(Function::ServiceChanged, since)
    };
    uids.chunks(SERVICES_PER_REQUEST).map(batch).collect()
}

/// Asks each function about those of these keys that are its own.
pub fn requests_for<'a>(
    keys: impl IntoIterator<Item = &'a str>,
    purpose: &Purpose,
) -> Vec<ReconcileRequest> {
    let (mut uids, mut requests) = (Vec::new(), Vec::new());
    for key in keys {
        match Key::parse(key) {
            Some(Key::Service(uid)) => uids.push(uid),
            Some(Key::Api) => requests.push(request(Function::ApiLoadBalancer, None)),
            None => requests.extend((key == ROUTES).then(|| request(Function::RouteNeeded, None))),
        }
    }

    requests.extend(service_requests(uids, None));
    for request in &mut requests {
        let (keys, mut purpose) = (request.keys(), purpose.clone());
        if let Purpose::Repair(repair) = &mut purpose {
            repair
                .affected
                .retain(|affected| keys.contains(&affected.key));
        }
        request.purpose = Some(purpose);
    }
    requests
}

/// Has targets and routes follow the Nodes. Fingerprints make these free unless something has changed.
pub fn node_requests() -> Vec<ReconcileRequest> {
    vec![
        request(Function::InstanceLaunched, None),
        request(Function::RouteNeeded, None),
    ]
}

pub fn is_stuck(failing_since: Option<Millis>, now: Millis) -> bool {
    failing_since.is_some_and(|since| now > since + STUCK_AFTER)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn services_are_looked_at_twenty_at_a_time() {
        let uids = (0..45).map(|number| number.to_string().as_str().into());
        let sizes: Vec<_> = service_requests(uids, None)
            .iter()
            .map(|request| request.services.len())
            .collect();
        assert_eq!(sizes, [20, 20, 5]);
    }
}
