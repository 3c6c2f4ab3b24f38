//! Takes a listener from its rules to the wanted ones, so that between any two calls each request gets either
//! what it got before or what it will get afterwards.
//!
//! New rules are made first, from the top down. Then the rules that stay take on their new actions, and last the
//! old ones go, from the bottom up. If rules that stay have to pass each other, the new ones wait at the end,
//! where they get only what the default did, and one call then puts all in their places.

use std::collections::BTreeSet;

use super::context::Context;
use super::strays::Strays;
use crate::base::Port;
use crate::base::ids::Arn;
use crate::base::tags::Tags;
use crate::cloud::action::{Action, Step};
use crate::cloud::application::{Change, LAST_PRIORITY, Priority, Rule, rule_name};
use crate::cloud::http::{Conditions, Handling};
use crate::model::application::Source;
use crate::plan::balancer::{Stage, Writes};

/// Priorities are this far apart, so that a rule can go between two others by itself.
const STRIDE: usize = 100;

#[derive(Clone, Debug)]
pub(super) struct WantedRule {
    pub source: Source,
    pub conditions: Conditions,
    pub handling: Handling<Arn>,
    pub tags: Tags,
}

pub(super) struct Target<'a> {
    pub listener: Arn,
    pub port: Port,
    pub live: &'a [Rule],
    pub wanted: &'a [WantedRule],
    /// Set if the default action changes.
    pub default: Option<Handling<Arn>>,
}

/// How much of the quota is left for old and new rules to stand side by side.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Room {
    Ample,
    /// Rules whose requests no other would take over go first, or are overwritten.
    Tight,
    /// All old rules go first.
    None,
}

pub(super) struct Changes {
    pub writes: Writes,
    pub created: usize,
    /// By the rules that go before any is made.
    pub freed: usize,
}

/// One place in the listener, while old and new rules are both there.
#[derive(Clone, Copy, Debug)]
enum Slot<'a> {
    /// With its place among the wanted ones.
    Paired(&'a Rule, usize, &'a WantedRule),
    New(usize, &'a WantedRule),
    Old(&'a Rule),
    /// It is nobody's, but stays.
    Stray(&'a Rule),
}

impl<'a> Slot<'a> {
    fn live(self) -> Option<&'a Rule> {
        match self {
            Self::Paired(rule, ..) | Self::Old(rule) | Self::Stray(rule) => Some(rule),
            Self::New(..) => None,
        }
    }

    fn place(self) -> Option<usize> {
        match self {
            Self::Paired(_, place, _) | Self::New(place, _) => Some(place),
            Self::Old(_) | Self::Stray(_) => None,
        }
    }

    fn conditions(self) -> &'a Conditions {
        match self {
            Self::Paired(.., wanted) | Self::New(_, wanted) => &wanted.conditions,
            Self::Old(rule) | Self::Stray(rule) => &rule.conditions,
        }
    }

    fn is_modified(self) -> bool {
        matches!(self, Self::Paired(rule, _, wanted) if !is_same(rule, wanted))
    }

    fn changes(self) -> bool {
        matches!(self, Self::New(..) | Self::Old(_)) || self.is_modified()
    }
}

fn has_conditions(rule: &Rule, wanted: &WantedRule) -> bool {
    rule.handling.is_some()
        && rule.conditions.0.len() == wanted.conditions.0.len()
        && rule.conditions.clone().canonical() == wanted.conditions.clone().canonical()
}

fn is_same(rule: &Rule, wanted: &WantedRule) -> bool {
    rule.handling.clone().map(Handling::canonical) == Some(wanted.handling.clone().canonical())
        && has_conditions(rule, wanted)
}

pub(super) fn plan(
    context: Context<'_>,
    target: &Target<'_>,
    strays: &Strays,
    room: Room,
) -> Changes {
    let is_stray =
        |rule: &Rule| strays.keeps(target.port, Some(&rule.conditions), rule.handling.as_ref());
    changes(target, is_stray, room, |priority, tags| {
        context.tags(format!("{}:{priority}", target.port), tags)
    })
}

pub(super) fn changes(
    target: &Target<'_>,
    is_stray: impl Fn(&Rule) -> bool,
    room: Room,
    tags: impl Fn(Priority, &Tags) -> Tags,
) -> Changes {
    let is_in_order = |slots: &[Slot<'_>]| slots.iter().filter_map(|slot| slot.place()).is_sorted();
    let mut live = pair(target, &is_stray, &[is_same, has_conditions]);
    if !is_in_order(&live) {
        // A rule cannot take on another action in the same call that moves it.
        live = pair(target, &is_stray, &[is_same]);
    }
    let is_reordering = !is_in_order(&live);
    let mut slots = with_new(live, target.wanted, is_reordering);
    let early = match room {
        Room::Tight if !is_reordering && target.default.is_none() => make_room(&mut slots),
        Room::Ample | Room::Tight => Vec::new(),
        Room::None => slots
            .extract_if(.., |slot| matches!(slot, Slot::Old(_)))
            .collect(),
    };

    let (port, mut writes) = (target.port, Writes::default());
    let deletion = |slot: &Slot<'_>| {
        slot.live().map(|rule| Change::DeleteRule {
            rule: rule.arn.clone(),
            port,
            conditions: rule.conditions.clone(),
        })
    };
    let mut first = Vec::from_iter(early.iter().rev().filter_map(deletion));
    let in_use = BTreeSet::from_iter(slots.iter().filter_map(|slot| Some(slot.live()?.priority)));
    let priorities = in_the_gaps(&slots).unwrap_or_else(|| {
        let fresh = spread(slots.len(), &in_use);
        first.push(Change::SetPriorities {
            port,
            priorities: slots
                .iter()
                .zip(&fresh)
                .filter_map(|(slot, &priority)| Some((slot.live()?.arn.clone(), priority)))
                .collect(),
        });
        fresh
    });
    writes.push(
        Stage::Attach,
        Step::Chain(first.into_iter().map(Action::Application).collect()),
    );
    let placed = Vec::from_iter(slots.iter().copied().zip(priorities));

    let creations = Vec::from_iter(placed.iter().filter_map(|&(slot, priority)| {
        let Slot::New(_, wanted) = slot else {
            return None;
        };
        let (conditions, handling) = (wanted.conditions.clone(), wanted.handling.clone());
        Some((
            slot,
            Change::CreateRule {
                listener: target.listener.clone(),
                port,
                priority,
                conditions,
                handling,
                tags: tags(priority, &wanted.tags),
            },
        ))
    }));
    let created = creations.len();
    in_chains(creations).for_each(|step| writes.push(Stage::Backends, step));

    let modifications = slots
        .iter()
        .filter(|slot| slot.is_modified())
        .filter_map(|slot| {
            let Slot::Paired(rule, _, wanted) = slot else {
                return None;
            };
            Some(Change::ModifyRule {
                rule: rule.arn.clone(),
                port,
                conditions: wanted.conditions.clone(),
                handling: wanted.handling.clone(),
            })
        });
    let default = target.default.clone().map(|default| Change::SetDefault {
        listener: target.listener.clone(),
        port,
        default,
    });
    for change in modifications
        .chain(is_reordering.then(|| reordering(port, &placed)))
        .chain(default)
    {
        writes.push(Stage::Listeners, Action::Application(change));
    }
    let old = slots
        .iter()
        .rev()
        .filter(|slot| matches!(slot, Slot::Old(_)));
    in_chains(
        old.filter_map(|slot| Some((*slot, deletion(slot)?)))
            .collect(),
    )
    .for_each(|step| writes.push(Stage::Tidy, step));
    Changes {
        writes,
        created,
        freed: early.len(),
    }
}

type Likeness = fn(&Rule, &WantedRule) -> bool;

/// The live rules in their order. Each is paired with a wanted one by the first of these tests that finds any.
fn pair<'a>(
    target: &Target<'a>,
    is_stray: impl Fn(&Rule) -> bool,
    tests: &[Likeness],
) -> Vec<Slot<'a>> {
    let mut slots = Vec::from_iter(target.live.iter().map(|rule| {
        if is_stray(rule) {
            Slot::Stray(rule)
        } else {
            Slot::Old(rule)
        }
    }));
    let mut unpaired = Vec::from_iter(target.wanted.iter().enumerate());
    for is_like in tests {
        for slot in &mut slots {
            if let Slot::Old(rule) = *slot
                && let Some((place, wanted)) = unpaired
                    .extract_if(.., |(_, wanted)| is_like(rule, wanted))
                    .next()
            {
                *slot = Slot::Paired(rule, place, wanted);
            }
        }
    }
    slots
}

/// Each new rule goes as late as it may, and so behind a stray if it can.
fn with_new<'a>(live: Vec<Slot<'a>>, wanted: &'a [WantedRule], at_the_end: bool) -> Vec<Slot<'a>> {
    let paired = BTreeSet::from_iter(live.iter().filter_map(|slot| slot.place()));
    let mut new = wanted
        .iter()
        .enumerate()
        .filter(|(place, _)| !paired.contains(place))
        .peekable();
    let mut slots = Vec::new();
    for slot in live {
        while let Some((place, wanted)) =
            new.next_if(|&(place, _)| !at_the_end && Some(place) < slot.place())
        {
            slots.push(Slot::New(place, wanted));
        }
        slots.push(slot);
    }
    slots.extend(new.map(|(place, wanted)| Slot::New(place, wanted)));
    slots
}

/// Has an old rule turn into the new one beside it, where no other change is about their requests. Then takes out,
/// and returns, the old ones that can go at once.
fn make_room<'a>(slots: &mut Vec<Slot<'a>>) -> Vec<Slot<'a>> {
    let rivals = |slots: &[Slot<'_>], own: usize| {
        let overlaps = |&(index, other): &(usize, &Slot<'_>)| {
            index != own
                && other.changes()
                && slots
                    .get(own)
                    .is_some_and(|slot| slot.conditions().overlap(other.conditions()))
        };
        Vec::from_iter(
            slots
                .iter()
                .enumerate()
                .filter(overlaps)
                .map(|(index, _)| index),
        )
    };
    let mut early = Vec::new();
    for index in (0..slots.len()).rev() {
        let Some(&Slot::Old(rule)) = slots.get(index) else {
            continue;
        };
        let others = rivals(slots, index);
        if others
            .iter()
            .all(|&other| other < index && matches!(slots.get(other), Some(Slot::Old(_))))
        {
            early.insert(0, slots.remove(index));
        } else if let [other] = *others
            && let Some(&Slot::New(place, wanted)) = slots.get(other)
            && rivals(slots, other) == [index]
            && slots
                .get(index + 1..other)
                .is_some_and(|between| between.iter().all(|slot| slot.place().is_none()))
        {
            slots.remove(other);
            slots.splice(index..=index, [Slot::Paired(rule, place, wanted)]);
        }
    }
    early
}

/// A priority for each, if the live ones can keep theirs.
fn in_the_gaps(slots: &[Slot<'_>]) -> Option<Vec<Priority>> {
    let (mut all, mut low) = (Vec::new(), 0);
    for run in slots.split_inclusive(|slot| slot.live().is_some()) {
        let next = run
            .last()
            .and_then(|slot| slot.live())
            .map(|rule| rule.priority);
        let (high, count) = (
            usize::from(next.unwrap_or(LAST_PRIORITY + 1)),
            run.len() - usize::from(next.is_some()),
        );
        let step =
            Some(STRIDE.min(high.checked_sub(low)? / (count + 1))).filter(|&step| step > 0)?;
        all.extend(
            (1..=count)
                .filter_map(|nth| Priority::try_from(low + nth * step).ok())
                .chain(next),
        );
        low = high;
    }
    Some(all)
}

/// So many, in order, and if possible none that is `in_use`.
fn spread(count: usize, in_use: &BTreeSet<Priority>) -> Vec<Priority> {
    let stride = STRIDE.min(usize::from(LAST_PRIORITY) / (count + 1)).max(1);
    let from = |offset: usize| {
        Vec::from_iter((1..=count).filter_map(|nth| Priority::try_from(nth * stride + offset).ok()))
    };
    (0..stride)
        .map(from)
        .find(|all| all.iter().all(|priority| !in_use.contains(priority)))
        .unwrap_or_else(|| from(0))
}

/// The wanted rules take each other's places, strays keep theirs, and the old ones go to the end.
fn reordering(port: Port, placed: &[(Slot<'_>, Priority)]) -> Change {
    let (old, staying): (Vec<_>, Vec<_>) = placed
        .iter()
        .copied()
        .partition(|(slot, _)| matches!(slot, Slot::Old(_)));
    let mut wanted = Vec::from_iter(
        staying
            .iter()
            .copied()
            .filter(|(slot, _)| slot.place().is_some()),
    );
    wanted.sort_by_key(|(slot, _)| slot.place());
    let mut wanted = wanted.into_iter();
    let order = staying
        .into_iter()
        .filter_map(|one| {
            if one.0.place().is_some() {
                wanted.next()
            } else {
                Some(one)
            }
        })
        .chain(old);
    let arn = |(slot, priority): (Slot<'_>, Priority)| {
        slot.live().map_or_else(
            || Arn::pending(&rule_name(port, priority)),
            |rule| rule.arn.clone(),
        )
    };
    let fresh = spread(
        placed.len(),
        &placed.iter().map(|&(_, priority)| priority).collect(),
    );
    Change::SetPriorities {
        port,
        priorities: order.map(arn).zip(fresh).collect(),
    }
}

/// Calls on rules that have requests in common keep their order. The others are made at once.
fn in_chains(calls: Vec<(Slot<'_>, Change)>) -> impl Iterator<Item = Step> {
    let mut chains = Vec::<Vec<(usize, &Conditions, Change)>>::new();
    for (index, (slot, change)) in calls.into_iter().enumerate() {
        let related = chains.extract_if(.., |chain| {
            chain
                .iter()
                .any(|(_, other, _)| other.overlap(slot.conditions()))
        });
        let mut joined = Vec::from_iter(related.flatten().chain([(
            index,
            slot.conditions(),
            change,
        )]));
        joined.sort_by_key(|&(index, ..)| index);
        chains.push(joined);
    }
    chains.into_iter().map(|chain| {
        Step::Chain(
            chain
                .into_iter()
                .map(|(.., change)| Action::Application(change))
                .collect(),
        )
    })
}
