//! What a sweep asks the other functions to look at, and what it counts as stuck.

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
        bindings: Vec::new(),
        ingresses: Vec::new(),
        since,
        purpose: None,
    }
}

/// Asks each function about those of these that are its own.
pub fn requests(
    keys: impl IntoIterator<Item = Key>,
    since: Option<Millis>,
) -> Vec<ReconcileRequest> {
    let (mut services, mut bindings, mut requests) = (Vec::new(), Vec::new(), Vec::new());
    let mut ingresses = Vec::new();
    for key in keys {
        match key {
            Key::Ingress(uid) => ingresses.push(uid),
            Key::Service(uid) => services.push(uid),
            Key::Binding(uid) => bindings.push(uid),
            Key::Api => requests.push(request(Function::ApiLoadBalancer, since)),
        }
    }

    let blank = request(Function::ServiceChanged, since);
    requests.extend(
        services
            .chunks(SERVICES_PER_REQUEST)
            .map(|uids| ReconcileRequest {
                services: uids.into(),
                ..blank.clone()
            }),
    );
    requests.extend(
        bindings
            .chunks(SERVICES_PER_REQUEST)
            .map(|uids| ReconcileRequest {
                bindings: uids.into(),
                ..blank.clone()
            }),
    );
    requests.extend(
        ingresses
            .chunks(SERVICES_PER_REQUEST)
            .map(|uids| ReconcileRequest {
                ingresses: uids.into(),
                ..request(Function::IngressChanged, since)
            }),
    );
    requests
}

/// The same for a purpose. The routes can be among these keys.
pub fn requests_for<'a>(
    keys: impl IntoIterator<Item = &'a str>,
    purpose: &Purpose,
) -> Vec<ReconcileRequest> {
    let keys = Vec::from_iter(keys);
    let mut requests = requests(keys.iter().filter_map(|key| Key::parse(key)), None);
    requests.extend(
        keys.contains(&ROUTES)
            .then(|| request(Function::RouteNeeded, None)),
    );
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
        let keys = (0..45).map(|number| Key::Service(number.to_string().as_str().into()));
        let sizes: Vec<_> = requests(keys, None)
            .iter()
            .map(|request| request.services.len())
            .collect();
        assert_eq!(sizes, [20, 20, 5]);
    }
}
