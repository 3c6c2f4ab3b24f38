//! An account as text that does not depend on how it came to be so.

use std::collections::BTreeSet;

use elbow_core::cloud::classic;
use elbow_core::cloud::ec2::Route;
use elbow_core::cloud::network::{self, LOG_BUCKET, LOG_ENABLED, LOG_PREFIX, TargetGroup};
use elbow_core::cloud::rules::Traffic;

use super::Account;

const SHARED_PROBE: Traffic = Traffic::Tcp(10256);

/// Drops each `~N`.
fn without_births(line: &str) -> String {
    let mut parts = line.split('~');
    let first = parts.next().into_iter();
    first
        .chain(parts.map(|part| part.trim_start_matches(|c: char| c.is_ascii_digit())))
        .collect()
}

impl Account {
    /// One line for each resource, rule and route. What has no effect, and may stay, is left out.
    pub fn shape(&self) -> BTreeSet<String> {
        let mut lines = Vec::new();
        for group in self.groups.values() {
            lines.push(format!(
                "{} {:?} {:?}",
                group.id, group.description, group.tags
            ));
            for (rule, text) in &group.ingress {
                // The rule for the shared probe has the name of whichever load balancer came first.
                let text = if rule.traffic == SHARED_PROBE {
                    ""
                } else {
                    text
                };
                lines.push(format!("into {}: {rule} {text}", group.id));
            }
            lines.extend(
                group
                    .egress
                    .keys()
                    .map(|rule| format!("out of {}: {rule}", group.id)),
            );
        }
        for table in self.tables.values() {
            // A stopped instance keeps its route, but cannot be given one.
            let routes = table
                .routes
                .iter()
                .filter(|(_, route)| !matches!(route, Route::Blackhole(Some(_))));
            lines.extend(routes.map(|(net, route)| format!("{} {net} {route:?}", table.id)));
        }
        for found in self.classic.values() {
            let mut found = classic::Observed {
                policies: BTreeSet::new(),
                ..classic::Observed::clone(found)
            };
            found.subnets.sort();
            found.groups.sort();
            lines.push(format!("{found:?}"));
        }
        for found in self.network.values() {
            let mut found = network::Observed::clone(found);
            found.groups.sort();
            if found.attributes[LOG_ENABLED] == "false" {
                found
                    .attributes
                    .retain(|key, _| ![LOG_BUCKET, LOG_PREFIX].contains(&key.as_str()));
            }
            for mut listener in std::mem::take(&mut found.listeners) {
                listener
                    .extra_certificates
                    .retain(|arn| Some(arn) != listener.front.certificate.as_ref());
                lines.push(format!("{listener:?}"));
            }
            lines.push(format!("{found:?}"));
        }
        lines.extend(self.application.values().map(|found| format!("{found:?}")));
        for group in self.target_groups.values() {
            let mut group = TargetGroup::clone(group);
            // Unless it is annotated, the timeout is AWS's default for the protocol it first had.
            group
                .health_check
                .timeout
                .take_if(|timeout| [6, 10].contains(timeout));
            lines.push(format!("{group:?}"));
        }
        lines.iter().map(|line| without_births(line)).collect()
    }
}
