//! Makes one load balancer of its members. One that does not fit keeps its last accepted version, and holds up nobody.

use std::collections::{BTreeMap, BTreeSet};

use super::{Application, Aspect, Member, Options, Route, Source, conflicts, listeners};
use super::{ClientLimits, Quotas, limits};
use crate::base::Port;
use crate::base::message::Message;
use crate::cloud::http::MOST_GROUPS;
use crate::cloud::network::MOST_LISTENERS;

/// An object that wants a share. At least one of its versions is there.
#[derive(Clone, Copy, Debug)]
pub struct Candidate<'a> {
    /// Absent if that is refused for what it says by itself.
    pub latest: Option<&'a Member>,
    pub accepted: Option<&'a Member>,
}

#[derive(Debug, Default)]
pub struct Merged<'a> {
    pub application: Application,
    /// The version of each that it is made of, by their rank.
    pub members: Vec<&'a Member>,
    /// An error means that the latest version is not among them.
    pub messages: BTreeMap<Source, Vec<Message>>,
}

/// A candidate, and the version of it that is being tried.
#[derive(Clone, Copy)]
struct Seat<'a> {
    member: &'a Member,
    accepted: Option<&'a Member>,
    /// A lower one is older.
    age: usize,
}

impl Seat<'_> {
    fn is_changed(self) -> bool {
        self.accepted != Some(self.member)
    }

    /// Whether this route has its place already.
    fn holds(self, route: &Route) -> bool {
        self.accepted.is_some_and(|old| {
            old.order == self.member.order
                && self
                    .member
                    .ports
                    .keys()
                    .all(|port| old.ports.contains_key(port))
                && old
                    .routes
                    .iter()
                    .any(|old| old.conditions == route.conditions)
        })
    }
}

/// `candidates` has the oldest first. `earlier` is what the load balancer has had so far.
pub fn merge<'a>(
    candidates: &[Candidate<'a>],
    earlier: &ClientLimits,
    quotas: Quotas,
) -> Merged<'a> {
    let seat = |(age, one): (usize, &Candidate<'a>)| {
        Some(Seat {
            member: one.latest.or(one.accepted)?,
            accepted: one.accepted,
            age,
        })
    };
    let mut seats = Vec::from_iter(candidates.iter().enumerate().filter_map(seat));
    let mut messages = BTreeMap::<_, Vec<_>>::new();

    // All the edits are tried together, so that members can change what they have to agree on.
    while let Some((misfit, error)) = misfit(&seats, earlier, quotas) {
        messages
            .entry(misfit.member.source.clone())
            .or_default()
            .push(error);
        seats.retain(|seat| seat.age != misfit.age);
        seats.extend(misfit.accepted.map(|member| Seat { member, ..misfit }));
        seats.sort_by_key(|seat| seat.age);
    }

    let (mut application, members, mut warnings) = assemble(&seats);
    let versions = Vec::from_iter(seats.iter().map(|seat| (seat.member, seat.accepted)));
    warnings.extend(limits::stay_closed(&mut application, earlier, &versions));
    warnings.extend(limits::stay_reachable(&mut application, earlier, &versions));
    for (source, warning) in warnings {
        let said = messages.entry(source).or_default();
        if !said.contains(&warning) {
            said.push(warning);
        }
    }
    Merged {
        application,
        members,
        messages,
    }
}

/// The edit to refuse next. One that is at odds with an unchanged member goes first, since nothing could save it.
fn misfit<'a>(
    seats: &[Seat<'a>],
    earlier: &ClientLimits,
    quotas: Quotas,
) -> Option<(Seat<'a>, Message)> {
    let edits = || seats.iter().copied().rev().filter(|seat| seat.is_changed());
    let against = |is_changed: bool| {
        edits().find_map(|edit| {
            let mut others = seats
                .iter()
                .filter(|other| other.age != edit.age && other.is_changed() == is_changed);
            Some((edit, others.find_map(|&other| objection(edit, other))?))
        })
    };
    let versions = Vec::from_iter(seats.iter().map(|seat| (seat.member, seat.accepted)));
    let loosening = || {
        edits().find_map(|edit| {
            Some((
                edit,
                limits::loosening((edit.member, edit.accepted), earlier, &versions)
                    .or_else(|| limits::voiding(edit.member, earlier, &versions))
                    .or_else(|| limits::severing(edit.member, earlier, &versions))?,
            ))
        })
    };
    // One that is refused cannot be a reason to refuse another, so the older edits are settled first.
    let against_elders = || {
        edits().rev().find_map(|edit| {
            Some((
                edit,
                seats
                    .iter()
                    .filter(|other| other.age < edit.age)
                    .find_map(|&other| objection(edit, other))?,
            ))
        })
    };
    against(false)
        .or_else(against_elders)
        .or_else(|| against(true))
        .or_else(loosening)
        .or_else(|| {
            let (application, ..) = assemble(seats);
            edits().find_map(|edit| Some((edit, shortcoming(edit, &application, quotas)?)))
        })
}

fn objection(edit: Seat<'_>, other: Seat<'_>) -> Option<Message> {
    // Members that were adopted may have been at odds from the start.
    let is_old = |error: &Message| {
        edit.accepted
            .zip(other.accepted)
            .and_then(|(own, theirs)| conflicts::disagreement(own, theirs))
            .as_ref()
            == Some(error)
    };
    let disagreement =
        conflicts::disagreement(edit.member, other.member).filter(|error| !is_old(error));

    let of_default = || {
        let had_default =
            other.age < edit.age || other.accepted.is_some_and(|old| old.default.is_some());
        let own = conflicts::taking_of_default(edit.member, other.member)
            .filter(|own| had_default && !edit.holds(own))?;
        let text = format!(
            "this would take every request from the default backend of {}, in another namespace; name a host or a path",
            other.member.source
        );
        Some(Message::error(&own.field, text))
    };
    disagreement.or_else(of_default).or_else(|| { let mut takings = conflicts::takings(edit.member, other.member);
        let (own, theirs) = takings.find(|(own, theirs)| !edit.holds(own) && (other.holds(theirs) || other.age < edit.age))?;
        let text = format!(
            "this would take requests from {}, in another namespace, which has {}; use another host or path, or have that one put last by an order above zero",
            other.member.source, theirs.conditions
        );
        Some(Message::error(&own.field, text))
    })
}

/// What is wrong with the whole, if this edit has a part in it.
fn shortcoming(edit: Seat<'_>, application: &Application, quotas: Quotas) -> Option<Message> {
    let (member, listeners) = (edit.member, &application.listeners);
    let grows = |size: fn(&Member) -> usize| size(member) > edit.accepted.map_or(0, size);
    let rules = listeners
        .values()
        .map(|listener| listener.rules.len())
        .sum();
    let certificates = listeners
        .values()
        .flat_map(|listener| &listener.tls)
        .map(|tls| tls.certificates.len().saturating_sub(1))
        .sum();

    let counts = [
        (
            Aspect::Routes,
            "rules",
            rules,
            quotas.rules,
            grows(|one| {
                one.ports.len()
                    * one
                        .routes
                        .iter()
                        .map(|route| route.pieces.len())
                        .sum::<usize>()
            }),
        ),
        (
            Aspect::Routes,
            "target groups",
            application.backends.len(),
            MOST_GROUPS,
            grows(|one| one.backends.len()),
        ),
        (
            Aspect::Ports,
            "listeners",
            listeners.len(),
            MOST_LISTENERS,
            grows(|one| one.ports.len()),
        ),
        (
            Aspect::Certificates,
            "further certificates",
            certificates,
            quotas.certificates,
            grows(|one| one.certificates.len() * one.https_ports().count()),
        ),
    ];
    if let Some((aspect, what, count, quota, _)) = counts
        .into_iter()
        .find(|&(_, _, count, quota, grows)| grows && count > quota)
    {
        let raise = match what {
            "rules" => ", or raise the quota and QuotaApplicationRules",
            "further certificates" => ", or raise the quota and QuotaApplicationCertificates",
            _ => "",
        };
        let text = format!(
            "the load balancer would have {count} {what}, and its quota is {quota}; use fewer, or another group{raise}"
        );
        return Some(Message::error(member.field(aspect), text));
    }

    if member.backends.iter().any(|backend| backend.kind.is_v6)
        && !application.options.is_dual_stack()
    {
        return Some(Message::error(
            member.field(Aspect::AddressType),
            "a Service with IPv6 pods needs a dual-stack load balancer; ask for one",
        ));
    }
    let port = member.options.https_redirect?;
    let text =
        format!("the load balancer has no HTTPS listener on port {port} to redirect to; add one");
    listeners
        .get(&port)
        .is_none_or(|listener| listener.tls.is_none())
        .then(|| Message::error(member.field(Aspect::HttpsRedirect), text))
}

fn assemble<'a>(seats: &[Seat<'a>]) -> (Application, Vec<&'a Member>, Vec<(Source, Message)>) {
    let mut members = Vec::from_iter(seats.iter().map(|seat| seat.member));
    members.sort_by_cached_key(|member| member.rank());
    let mut application = Application {
        options: members.iter().fold(Options::default(), |options, member| {
            options.or(&member.options)
        }),
        attributes: members
            .iter()
            .rev()
            .flat_map(|member| member.attributes.clone())
            .collect(),
        tags: members
            .iter()
            .rev()
            .flat_map(|member| member.tags.clone())
            .collect(),
        listeners: BTreeMap::new(),
        backends: members
            .iter()
            .flat_map(|member| member.backends.clone())
            .collect(),
    };

    let mut warnings = Vec::new();
    for port in BTreeSet::<Port>::from_iter(
        members
            .iter()
            .flat_map(|member| member.ports.keys().copied()),
    ) {
        let own = Vec::from_iter(
            members
                .iter()
                .copied()
                .filter(|member| member.ports.contains_key(&port)),
        );
        let (listener, said) =
            listeners::build(port, (&own, &members), application.options.https_redirect);
        application.listeners.insert(port, listener);
        warnings.extend(said);
    }
    (application, members, warnings)
}
