//! What a snapshot removes, and the brake that keeps it from removing too much.
//!
//! A snapshot is the only way that elbow learns of a deletion that it was not told about. It is
//! also what a wrongly restored cluster sends.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::digest::Digest;
use crate::base::ids::Uid;
use crate::base::{MINUTE, Millis};
use crate::event::{Listed, Snapshot, Version};
use crate::plan::listing::{ClusterState, Hold, Objects};
use crate::plan::nodes::RemovalGuard;

/// An object whose event has not come by now has a trouble of its own, and the rest go ahead.
/// It is longer than a crashed function keeps its messages.
const WAIT_FOR_OBJECTS: Millis = 4 * MINUTE;
/// If more than these never arrive, the trouble is not their own.
const MOST_ABSENT: usize = 100;

/// One object in this many is in a snapshot's [`Sample`].
const SAMPLED: usize = 50;

/// What the table holds about one object.
#[derive(Clone, Copy, Debug)]
pub enum Record {
    Present {
        version: Version,
        /// The epoch in which it was first recorded.
        known_since: Millis,
        /// Whether its removal would remove something from AWS.
        matters: bool,
    },
    Deleted(Version),
    Unreadable,
}

pub type Records = BTreeMap<Uid, Record>;
/// What the table holds of each kind.
#[derive(Debug, Default)]
pub struct Holdings {
    pub services: Records,
    pub nodes: Records,
    /// Empty unless the snapshot lists those.
    pub bindings: Records,
    pub ingresses: Records,
}

/// Picks one kind out of a part.
type OfKind = fn(&Snapshot) -> &[Listed];

#[derive(Debug, PartialEq, Eq)]
pub enum Conclusion {
    /// A later snapshot is complete.
    Overtaken,
    /// So many of the objects that it names are not recorded yet.
    Incomplete {
        awaited: usize,
    },
    Held(Hold),
    Complete {
        /// What it lacks, and so is gone.
        bury: Objects,
        /// What it names, but has never arrived.
        absent: Objects,
        /// It went ahead only because a person said so.
        approved: bool,
    },
}

/// Whether every part of one snapshot is here.
pub fn is_whole(parts: &[Snapshot]) -> bool {
    !parts.is_empty() && parts.iter().all(|part| part.parts as usize == parts.len())
}

/// Whether a whole snapshot says which bindings there are.
pub fn lists_bindings(parts: &[Snapshot]) -> bool {
    parts.iter().all(|part| part.bindings.is_some())
}

pub fn lists_ingresses(parts: &[Snapshot]) -> bool {
    parts.iter().all(|part| part.ingresses.is_some())
}

/// A few of a snapshot's objects, from all over it. While one of them is not recorded, the snapshot
/// is incomplete, and nothing is gained by reading all the others.
#[derive(Debug, Default)]
pub struct Sample<'a> {
    pub services: Vec<&'a Listed>,
    pub nodes: Vec<&'a Listed>,
}

impl<'a> Sample<'a> {
    /// Empty for a small snapshot, and once a large one may go ahead without some of its objects.
    pub fn of(epoch: Millis, parts: &'a [Snapshot], cluster: &ClusterState, now: Millis) -> Self {
        if cluster.horizon > Some(epoch) || has_waited(epoch, cluster, now) {
            return Self::default();
        }
        let pick = |of_kind: OfKind, absent: &BTreeSet<Uid>| {
            let all = parts.iter().flat_map(of_kind);
            let all: Vec<_> = all.filter(|listed| !absent.contains(&listed.uid)).collect();
            all.rchunks_exact(SAMPLED)
                .filter_map(<[_]>::last)
                .copied()
                .collect()
        };
        Self {
            services: pick(|part| &part.services, &cluster.absent.services),
            nodes: pick(|part| &part.nodes, &cluster.absent.nodes),
        }
    }
}

/// Decides on the whole snapshot of `epoch`.
pub fn conclude(
    epoch: Millis,
    parts: &[Snapshot],
    holdings: &Holdings,
    cluster: &ClusterState,
    now: Millis,
) -> Conclusion {
    if cluster.horizon > Some(epoch) {
        return Conclusion::Overtaken;
    }
    let services = Comparison::new(epoch, parts, |part| &part.services, &holdings.services);
    let nodes = Comparison::new(epoch, parts, |part| &part.nodes, &holdings.nodes);
    let bindings = Comparison::new(
        epoch,
        parts,
        |part| part.bindings.as_deref().unwrap_or_default(),
        &holdings.bindings,
    );
    let ingresses = Comparison::new(
        epoch,
        parts,
        |part| part.ingresses.as_deref().unwrap_or_default(),
        &holdings.ingresses,
    );
    let absent = Objects {
        services: services.awaited(),
        nodes: nodes.awaited(),
        bindings: bindings.awaited(),
        ingresses: ingresses.awaited(),
    };
    if absent.count() > 0 && !may_go_without(&absent, epoch, cluster, now) {
        return Conclusion::Incomplete {
            awaited: absent.count(),
        };
    }

    let bury = Objects {
        services: services.missing(),
        nodes: nodes.missing(),
        bindings: bindings.missing(),
        ingresses: ingresses.missing(),
    };
    // An earlier attempt passed the brake, and was interrupted.
    let has_passed = cluster.horizon == Some(epoch);
    let Some(loss) = mass_removal([
        ("Services", &services),
        ("Nodes", &nodes),
        ("bindings", &bindings),
        ("Ingresses", &ingresses),
    ])
    .filter(|_| !has_passed) else {
        return Conclusion::Complete {
            bury,
            absent,
            approved: false,
        };
    };
    let missing = Digest::of(&bury);
    let is_the_same = |hold: &&Hold| match &hold.missing {
        Some(held) => *held == missing,
        None => hold.epoch == epoch,
    };
    let hold = cluster.hold.as_ref().filter(is_the_same);
    let held_since = hold.map(|hold| hold.since);
    let is_approved = |since| cluster.approves_snapshot(since, now);
    if held_since.is_some_and(is_approved) {
        return Conclusion::Complete {
            bury,
            absent,
            approved: true,
        };
    }
    Conclusion::Held(Hold {
        epoch,
        reason: format!(
            "a snapshot lacks {loss}, so nothing was removed; if they are really gone, run `elbow \
             approve`"
        ),
        since: held_since.unwrap_or(now),
        missing: Some(missing),
    })
}

fn may_go_without(absent: &Objects, epoch: Millis, cluster: &ClusterState, now: Millis) -> bool {
    let known = &cluster.absent;
    let were_absent_before = absent.services.is_subset(&known.services)
        && absent.nodes.is_subset(&known.nodes)
        && absent.bindings.is_subset(&known.bindings)
        && absent.ingresses.is_subset(&known.ingresses);
    absent.count() <= MOST_ABSENT && (has_waited(epoch, cluster, now) || were_absent_before)
}

fn has_waited(epoch: Millis, cluster: &ClusterState, now: Millis) -> bool {
    let since = cluster.incomplete_since;
    cluster.horizon == Some(epoch) || since.is_some_and(|since| now >= since + WAIT_FOR_OBJECTS)
}

/// What would go, such as `4 of 4 Services`, if that is too much to go without a person's word.
fn mass_removal(kinds: [(&str, &Comparison<'_>); 4]) -> Option<String> {
    // Objects that came later than this say nothing about those that are missing. If they counted,
    // a rebuilt cluster's new UIDs would make the loss of all the old ones look like a loss of half.
    let last_seen_together = kinds
        .iter()
        .flat_map(|(_, objects)| objects.losses())
        .min()?;
    let survivors = |objects: &Comparison<'_>| objects.survivors(last_seen_together);
    let shares_nothing = kinds.iter().all(|(_, objects)| survivors(objects) == 0);
    let mut excessive = Vec::new();
    for (kind, objects) in kinds {
        let lost = objects.losses().count();
        let total = lost + survivors(objects);
        if lost > 0 && (shares_nothing || RemovalGuard::Braked.brakes(lost, total)) {
            excessive.push(format!("{lost} of {total} {kind}"));
        }
    }
    (!excessive.is_empty()).then(|| excessive.join(" and "))
}

/// The records of one kind, against what a snapshot lists of it.
struct Comparison<'a> {
    epoch: Millis,
    listed: BTreeMap<&'a Uid, Version>,
    records: &'a Records,
}

impl<'a> Comparison<'a> {
    fn new(epoch: Millis, parts: &'a [Snapshot], of_kind: OfKind, records: &'a Records) -> Self {
        let entry = |listed: &'a Listed| {
            let resource_version = listed.resource_version.parse().unwrap_or(0);
            let version = Version {
                epoch,
                resource_version,
            };
            (&listed.uid, version)
        };
        Self {
            epoch,
            listed: parts.iter().flat_map(of_kind).map(entry).collect(),
            records,
        }
    }

    fn awaited(&self) -> BTreeSet<Uid> {
        let is_awaited = |uid: &Uid, listed: Version| match self.records.get(uid) {
            Some(Record::Present { version, .. } | Record::Deleted(version)) => *version < listed,
            Some(Record::Unreadable) => false,
            None => true,
        };
        let listed = self.listed.iter();
        let awaited = listed.filter(|(uid, version)| is_awaited(uid, **version));
        awaited.map(|(&uid, _)| uid.clone()).collect()
    }

    /// An object that was made after the listing is not missing from it.
    fn is_missing(&self, uid: &Uid, version: Version) -> bool {
        version.epoch < self.epoch && !self.listed.contains_key(uid)
    }

    fn missing(&self) -> BTreeSet<Uid> {
        let missing = self.records.iter().filter(|(uid, record)| {
            matches!(record, Record::Present { version, .. } if self.is_missing(uid, *version))
        });
        missing.map(|(uid, _)| uid.clone()).collect()
    }

    /// For each missing object that matters, the epoch in which it was last seen.
    fn losses(&self) -> impl Iterator<Item = Millis> {
        self.records
            .iter()
            .filter_map(|(uid, record)| match *record {
                Record::Present {
                    version,
                    matters: true,
                    ..
                } if self.is_missing(uid, version) => Some(version.epoch),
                _ => None,
            })
    }

    /// How many of the objects that were known by `epoch` are still there.
    fn survivors(&self, epoch: Millis) -> usize {
        let survives = |(uid, record): &(&Uid, &Record)| match **record {
            Record::Present {
                version,
                known_since,
                matters,
            } => matters && known_since <= epoch && !self.is_missing(uid, version),
            Record::Deleted(_) | Record::Unreadable => false,
        };
        self.records.iter().filter(survives).count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::HOUR;

    /// A table that knows of objects as the relay's listings would have left it.
    #[derive(Default)]
    struct Table {
        holdings: Holdings,
        cluster: ClusterState,
        now: Millis,
    }

    fn listed(uid: impl ToString) -> Listed {
        Listed {
            uid: uid.to_string().as_str().into(),
            resource_version: "1".into(),
        }
    }

    /// Records the objects of one listing, and returns them as it names them.
    fn record(records: &mut Records, uids: &str, epoch: Millis) -> Vec<Listed> {
        let version = Version {
            epoch,
            resource_version: 1,
        };
        // The event of `?` never arrives.
        for Listed { uid, .. } in uids.chars().filter(|&uid| uid != '?').map(listed) {
            let known_since = match records.get(&uid) {
                Some(Record::Present { known_since, .. }) => *known_since,
                _ => epoch,
            };
            let present = Record::Present {
                version,
                known_since,
                matters: true,
            };
            records.insert(uid, present);
        }
        uids.chars().map(listed).collect()
    }

    impl Table {
        /// One listing, an hour after the last. Each letter is an object's UID.
        fn list(&mut self, services: &str, nodes: &str) -> String {
            self.now += HOUR;
            let epoch = self.now;
            let parts = [Snapshot {
                ingresses: None,
                epoch,
                part: 1,
                parts: 1,
                services: record(&mut self.holdings.services, services, epoch),
                nodes: record(&mut self.holdings.nodes, nodes, epoch),
                bindings: None,
            }];
            self.cluster.hear_snapshot(epoch, self.now);

            match conclude(epoch, &parts, &self.holdings, &self.cluster, self.now) {
                Conclusion::Held(hold) => {
                    self.cluster.hold_snapshot(&hold);
                    hold.reason.split(',').next().unwrap().into()
                }
                Conclusion::Complete {
                    bury,
                    absent,
                    approved,
                } => {
                    self.cluster.complete_snapshot(epoch, approved, &absent);
                    self.holdings
                        .services
                        .retain(|uid, _| !bury.services.contains(uid));
                    self.holdings
                        .nodes
                        .retain(|uid, _| !bury.nodes.contains(uid));
                    format!("buried {}, without {}", bury.count(), absent.count())
                }
                other => format!("{other:?}"),
            }
        }

        fn knowing(services: &str, nodes: &str) -> Self {
            let mut table = Self::default();
            table.list(services, nodes);
            table
        }

        /// An approval that is a minute old when the next listing comes.
        fn approve(&mut self) {
            let given = self.now + HOUR - MINUTE;
            self.cluster.approve(None, given, given);
        }
    }

    #[test]
    fn a_sample_never_holds_up_a_snapshot_that_may_go_ahead() {
        let parts = [Snapshot {
            ingresses: None,
            epoch: 1,
            part: 1,
            parts: 1,
            services: (0..49).map(listed).collect(),
            bindings: None,
            nodes: (0..101).map(listed).collect(),
        }];
        let mut cluster = ClusterState::default();
        cluster.hear_snapshot(1, HOUR);
        cluster.absent.nodes.insert("100".into());

        let sample = Sample::of(1, &parts, &cluster, HOUR);
        assert!(sample.services.is_empty());
        assert_eq!(sample.nodes, [&listed(99), &listed(49)]);
        let late = Sample::of(1, &parts, &cluster, HOUR + WAIT_FOR_OBJECTS);
        assert!(late.nodes.is_empty());
    }

    #[test]
    fn a_small_loss_is_buried() {
        let shrink = |before, after| Table::knowing(before, "12").list(after, "12");
        assert_eq!(shrink("abcd", "a"), "buried 3, without 0");
        assert_eq!(shrink("a", ""), "buried 1, without 0");
    }

    #[test]
    fn newcomers_neither_dilute_a_loss_nor_lift_a_hold() {
        let mut table = Table::knowing("abcd", "12");
        for newcomers in ["efgh", "efghijklmn", "fghijklmn"] {
            let said = table.list(newcomers, "12");
            assert!(said.starts_with("a snapshot lacks"), "{newcomers}");
        }
        assert_eq!(table.list("abcdfghijklmn", "12"), "buried 1, without 0");
    }

    #[test]
    fn a_listing_that_shares_no_uid_is_held_at_any_size() {
        let held = "a snapshot lacks 1 of 1 Services and 1 of 1 Nodes";
        assert_eq!(Table::knowing("a", "1").list("b", "2"), held);
        assert_eq!(Table::knowing("a", "1").list("", ""), held);
    }

    #[test]
    fn an_approval_releases_the_hold_that_it_was_given_for() {
        let mut table = Table::knowing("abcd", "12");
        table.list("", "12");
        table.approve();
        assert_eq!(table.list("", "12"), "buried 4, without 0");
    }

    #[test]
    fn an_approval_releases_no_later_or_larger_hold() {
        let mut table = Table::knowing("abcde", "12");
        table.approve();
        assert_eq!(table.list("e", "12"), "a snapshot lacks 4 of 5 Services");
        table.approve();
        assert_eq!(table.list("", "12"), "a snapshot lacks 5 of 5 Services");
    }

    #[test]
    fn an_object_that_never_arrives_holds_up_the_rest_only_for_a_while() {
        let mut table = Table::knowing("ab", "12");
        assert_eq!(table.list("a?", "12"), "Incomplete { awaited: 1 }");
        assert_eq!(table.list("a?", "12"), "buried 1, without 1");
        assert_eq!(table.list("a?", "1"), "buried 1, without 1");
    }
}
