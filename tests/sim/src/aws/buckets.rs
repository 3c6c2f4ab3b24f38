//! AWS's request rate limits.

use std::collections::BTreeMap;

use elbow_core::base::Millis;

/// Each bucket's tokens, and when they were counted.
#[derive(Clone, Debug, Default)]
pub(crate) struct Buckets(BTreeMap<(&'static str, &'static str), (f64, Millis)>);

/// The buckets that a call draws on: each one's name, burst, and refill in a second.
fn drawn_on(service: &str, operation: &'static str) -> Vec<(&'static str, f64, f64)> {
    let elb = |bucket| vec![("all", 40.0, 10.0), bucket];
    match service {
        "ec2" if operation.starts_with("Describe") => vec![(operation, 100.0, 20.0)],
        "ec2" => vec![(operation, 50.0, 5.0)],
        "elb" | "elbv2" if operation.starts_with("Describe") => elb(("describe", 40.0, 10.0)),
        "elb" | "elbv2" if operation.contains("egister") => elb(("register", 20.0, 4.0)),
        "elb" | "elbv2" if operation == "CreateLoadBalancer" || operation.ends_with("Subnets") => {
            elb(("create", 10.0, 0.2))
        }
        "elb" | "elbv2" => elb(("change", 20.0, 3.0)),
        _ => Vec::new(),
    }
}

impl Buckets {
    /// Whether the call may go ahead. One that may not uses no token.
    pub fn admit(&mut self, call: &'static str, now: Millis) -> bool {
        let (service, operation) = call.split_once(':').unwrap();
        let left: Vec<_> = (drawn_on(service, operation).into_iter())
            .map(|(name, burst, refill)| {
                let (tokens, then) = self
                    .0
                    .get(&(service, name))
                    .copied()
                    .unwrap_or((burst, now));
                (
                    (service, name),
                    (
                        burst.min(tokens + refill * (now - then) as f64 / 1000.0) - 1.0,
                        now,
                    ),
                )
            })
            .collect();
        let admitted = left.iter().all(|(_, (tokens, _))| *tokens >= 0.0);
        self.0.extend(left.into_iter().filter(|_| admitted));
        admitted
    }
}
