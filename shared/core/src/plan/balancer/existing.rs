//! Finds an owner's load balancers among those that were read.

use super::Context;
use crate::base::ids::GroupId;
use crate::base::message::{self, Message};
use crate::base::tags::Tags;
use crate::cloud::elb::Scheme;
use crate::cloud::{classic, network};
use crate::model::names::Part;

/// What the two classes have in common.
pub(super) struct Existing<'a> {
    pub name: &'a str,
    pub hostname: &'a str,
    pub scheme: Scheme,
    pub tags: &'a Tags,
    pub classic: Option<&'a classic::Observed>,
    pub network: Option<&'a network::Observed>,
}

impl<'a> Existing<'a> {
    pub fn groups(&self) -> &'a [GroupId] {
        let classic = self.classic.map(|found| found.groups.as_slice());
        classic
            .or(self.network.map(|found| found.groups.as_slice()))
            .unwrap_or_default()
    }

    pub fn class(&self) -> &'static str {
        if self.classic.is_some() {
            "Classic"
        } else {
            "network"
        }
    }

    /// kops replaces a network load balancer by making another with a higher revision.
    pub fn revision(&self) -> u64 {
        self.tags
            .get("kops.k8s.io/revision")
            .and_then(|text| text.parse().ok())
            .unwrap_or(0)
    }
}

/// The owner's load balancers, the newest first; or why its name is someone else's.
pub(super) fn existing(context: Context<'_>) -> Result<Vec<Existing<'_>>, Message> {
    let Context {
        settings, observed, ..
    } = context;
    let classic = observed.classic.iter().map(|found| {
        let classic::Observed {
            name,
            hostname,
            scheme,
            tags,
            vpc,
            ..
        } = found;
        (
            vpc,
            Existing {
                name,
                hostname,
                scheme: *scheme,
                tags,
                classic: Some(found),
                network: None,
            },
        )
    });
    let network = observed.network.iter().map(|found| {
        let network::Observed {
            name,
            hostname,
            scheme,
            tags,
            vpc,
            ..
        } = found;
        (
            vpc,
            Existing {
                name,
                hostname,
                scheme: *scheme,
                tags,
                classic: None,
                network: Some(found),
            },
        )
    });
    let (owned, foreign): (Vec<_>, Vec<_>) = classic
        .chain(network)
        .partition(|(vpc, found)| context.ownership().of_balancer(found.name, vpc, found.tags));
    let name = context.balancer_name();
    if owned.is_empty() && foreign.iter().any(|(_, found)| found.name == name) {
        let tags = message::pairs(&context.names().tags(Part::Balancer));
        return Err(Message::error(
            "",
            format!(
                "a load balancer named {name} exists, but is not in {} with the tags {tags}, so \
                 elbow leaves it alone; if it is this cluster's, tag it",
                settings.vpc,
            ),
        ));
    }
    let mut owned: Vec<_> = owned.into_iter().map(|(_, found)| found).collect();
    owned.sort_by_key(|found| std::cmp::Reverse(found.revision()));
    Ok(owned)
}
