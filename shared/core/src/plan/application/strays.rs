//! Rules that the load balancer has, and that no member in force asks for.
//!
//! One that elbow has on record is simply out of date. Any other may have been made by hand. But it may as well be
//! that of an Ingress which the table has lost, or of one that was refused before it could be adopted. So it goes only
//! once the cluster has been listed again, and not at all while such a member could be its owner.

use std::collections::BTreeSet;

use super::context::{Context, Pace};
use super::record::StackRecord;
use super::record::{Ledger, digest};
use super::roll::{Lineup, Roll};
use crate::base::Port;
use crate::base::digest::Digest;
use crate::base::ids::Arn;
use crate::base::message::{Message, listed};
use crate::cloud::http::{Conditions, Handling};
use crate::input::ingress::Ingress;
use crate::model::application::Source;

#[derive(Debug, Default)]
pub(super) struct Strays {
    /// Those that are on record.
    pub known: Ledger,
    pub unknown: BTreeSet<Digest>,
    /// Those that stay, with their ports.
    kept: BTreeSet<(Port, Digest)>,
    /// The members that they may belong to.
    unserved: Vec<Source>,
}

impl Strays {
    pub fn find(
        context: Context<'_>,
        roll: &Roll<'_>,
        in_force: &Lineup,
        asked_for: &Ledger,
    ) -> Self {
        let unserved = roll
            .members()
            .filter(|one| roll.is_unserved(in_force, &one.source));
        let mut strays = Self {
            unserved: unserved.map(|one| one.source.clone()).collect(),
            ..Self::default()
        };

        for listener in context.balancer().iter().flat_map(|found| &found.listeners) {
            let rules = listener
                .rules
                .iter()
                .map(|rule| (Some(&rule.conditions), rule.handling.as_ref()));
            for (conditions, handling) in rules.chain([(None, listener.default.as_ref())]) {
                let digest = digest(listener.port, conditions, handling);
                if !asked_for.contains_key(&digest) {
                    strays.add(
                        context,
                        roll,
                        (listener.port, digest),
                        (conditions, handling),
                    );
                }
            }
        }
        strays
    }

    fn add(
        &mut self,
        context: Context<'_>,
        roll: &Roll<'_>,
        (port, digest): (Port, Digest),
        (conditions, handling): (Option<&Conditions>, Option<&Handling<Arn>>),
    ) {
        let is_listed = |source: &Source| roll.applicants.iter().any(|one| one.source == *source);
        let recorded = context
            .record
            .rules
            .get(&digest)
            .filter(|author| author.as_ref().is_none_or(is_listed));
        let is_kept = match recorded {
            Some(author) => {
                self.known.insert(digest.clone(), author.clone());
                author
                    .as_ref()
                    .is_some_and(|author| self.unserved.contains(author))
            }
            None => {
                self.unknown.insert(digest.clone());
                author(context, roll, conditions, handling)
                    .map_or(!self.unserved.is_empty(), |author| {
                        self.unserved.contains(author)
                    })
            }
        };
        self.kept.extend(is_kept.then_some((port, digest)));
    }

    pub fn keeps(
        &self,
        port: Port,
        conditions: Option<&Conditions>,
        handling: Option<&Handling<Arn>>,
    ) -> bool {
        !self.kept.is_empty()
            && self
                .kept
                .contains(&(port, digest(port, conditions, handling)))
    }

    pub fn kept_ports(&self) -> BTreeSet<Port> {
        self.kept.iter().map(|&(port, _)| port).collect()
    }

    /// The record to store, if some are to go of which no listing has been asked yet.
    pub fn doubt(&self, context: Context<'_>) -> Option<StackRecord> {
        let mut going = self.unknown.clone();
        going.retain(|digest| self.kept.iter().all(|(_, kept)| kept != digest));
        let mut record = context.record.clone();
        if going.is_empty() || context.pace == Pace::Rehearsal {
            return None;
        }
        if !going.is_subset(&record.doubted) {
            (record.doubted, record.doubted_since) = (going, Some(context.now));
        }
        (Some(context.listed_at) <= record.doubted_since).then_some(record)
    }

    pub fn warning(&self) -> Option<Message> {
        let text = format!(
            "the load balancer keeps {} rules and their settings as they were found, because they may belong to {}; have that accepted, or delete it",
            self.kept.len(),
            listed(&self.unserved)
        );
        (!self.kept.is_empty()).then(|| Message::warning("", text))
    }
}

/// Going by the target groups that it leads to, or else by a route of an Ingress that is leaving.
fn author<'a>(
    context: Context<'_>,
    roll: &'a Roll<'_>,
    conditions: Option<&Conditions>,
    handling: Option<&Handling<Arn>>,
) -> Option<&'a Source> {
    let arns = Vec::from_iter(
        handling
            .into_iter()
            .flat_map(|handling| handling.reply.groups()),
    );
    let by_group = context
        .own_target_groups()
        .filter(|group| arns.contains(&&group.arn))
        .find_map(|group| roll.owner_of(context, group));
    let by_route = || {
        let conditions = conditions?.clone().canonical();
        let has_it = |ingress: &Ingress| {
            ingress.member().is_ok_and(|(member, _)| {
                member
                    .routes
                    .iter()
                    .flat_map(|route| &route.pieces)
                    .any(|piece| piece.clone().canonical() == conditions)
            })
        };
        roll.applicants
            .iter()
            .find(|one| !one.is_member() && has_it(one.entry.ingress))
    };
    by_group.or_else(by_route).map(|one| &one.source)
}
