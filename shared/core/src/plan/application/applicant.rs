//! Where one Ingress stands, and which of its versions is being tried.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::collections::BTreeSet;

use super::context::{Context, Entry};
use super::retries;
use crate::base::digest::Digest;
use crate::base::message::Message;
use crate::base::tags::INGRESS_PART;
use crate::cloud::application::{DELETION_PROTECTION, Observed};
use crate::cloud::network::TargetGroup;
use crate::cloud::rules::Peer;
use crate::input::ingress::Ingress;
use crate::model::application::{Member, Rejection, Source};
use crate::model::managed::Loss;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    Staying,
    /// It is to leave, but waits for `elbow approve`.
    AwaitingApproval,
    /// It is the last, and the load balancer has deletion protection.
    Locked,
    Leaving,
    /// A later Ingress has its name, and with that all that it had.
    Superseded,
}

pub(super) struct Applicant<'a> {
    pub entry: &'a Entry<'a>,
    pub source: Source,
    pub standing: Standing,
    /// The version that is being tried: its latest, or else a fallback. Absent if it is not being looked at.
    pub latest: Option<Member>,
    /// What `latest` has been read from.
    pub version: Cow<'a, Ingress>,
    pub accepted: Option<Member>,
    pub is_refused: bool,
    /// What it goes by if it is refused, with the best last: the accepted version, brought up to date as far as is safe.
    fallbacks: Vec<(Ingress, Member)>,
    /// Those of its versions that AWS has rejected, and that are not tried now.
    pub rejected: BTreeMap<Digest, Rejection>,
    pub messages: Vec<Message>,
}

/// Whether it is protected, and no approval covers the loss of its rules.
fn needs_approval(context: Context<'_>, entry: &Entry<'_>) -> bool {
    let since = entry
        .state
        .memory
        .awaiting_approval
        .get(&Loss::Rules)
        .copied()
        .flatten();
    let is_protected = context
        .settings
        .guardrails
        .protected_services
        .cover(&entry.ingress.source().to_string());
    is_protected && context.balancer().is_some() && !context.nodes_for(entry).known.approves(since)
}

impl<'a> Applicant<'a> {
    pub fn new(context: Context<'a>, entry: &'a Entry<'a>) -> Self {
        let source = entry.ingress.source();
        let is_successor = |other: &Entry<'_>| {
            other.ingress.source() == source
                && !other.is_removal
                && (entry.is_removal || (other.version, other.uid()) > (entry.version, entry.uid()))
        };
        let accepted = entry
            .accepted()
            .and_then(|accepted| accepted.member().ok())
            .map(|(member, _)| member);
        let standing = match entry.look {
            _ if context.entries.iter().any(is_successor) => Standing::Superseded,
            _ if !entry.is_removal => Standing::Staying,
            // Until it has been looked at, it keeps what it has.
            None if accepted.is_some() => Standing::Staying,
            None => Standing::Leaving,
            Some(_) => {
                let may_serve = (accepted.is_some() || entry.ingress.hostname().is_some())
                    && !entry.state.has_left();
                if may_serve && needs_approval(context, entry) {
                    Standing::AwaitingApproval
                } else {
                    Standing::Leaving
                }
            }
        };
        let mut applicant = Self {
            entry,
            source,
            standing,
            latest: None,
            accepted,
            is_refused: false,
            version: Cow::Borrowed(entry.ingress),
            fallbacks: Vec::new(),
            rejected: BTreeMap::new(),
            messages: Vec::new(),
        };
        if standing == Standing::Staying && entry.look.is_some() {
            applicant.read_latest(context);
        }
        applicant
    }

    fn read_latest(&mut self, context: Context<'_>) {
        self.fallbacks = self.fallbacks(context);
        let latest = self.entry.ingress.member();
        if latest
            .as_ref()
            .is_ok_and(|(latest, _)| self.is_held(context, latest))
        {
            self.standing = Standing::AwaitingApproval;
            return;
        }

        // A fallback only keeps up what is in force.
        let disturbs = |(latest, _): &(Member, _)| {
            !retries::is_harmless(context, self.accepted.as_ref(), latest)
        };
        let disturbing = latest
            .as_ref()
            .is_ok_and(disturbs)
            .then(|| self.entry.ingress.substance());
        let is_harmless = |version: &Digest| disturbing.as_ref() != Some(version);
        self.rejected = self.rejections(is_harmless);
        self.fallbacks
            .retain(|(version, _)| !self.rejected.contains_key(&version.substance()));
        match latest {
            Ok((latest, warnings)) => (self.latest, self.messages) = (Some(latest), warnings),
            Err(errors) => self.refuse(errors),
        }
        if !self.is_refused && self.rejected.contains_key(&self.version.substance()) {
            self.refuse([]);
        }
        if self.is_refused {
            let explain = |(version, rejection)| retries::explain(rejection, is_harmless(version));
            self.messages.extend(self.rejected.iter().map(explain));
        }
    }

    /// Whether a `new` version would lose all its traffic, and has to be approved.
    fn is_held(&self, context: Context<'_>, new: &Member) -> bool {
        let loses_all = |old: &Member| {
            !old.backends.is_empty()
                && (new.backends.is_empty()
                    || old.ports.keys().all(|port| !new.ports.contains_key(port)))
        };
        // After a spell of observing, only AWS shows what it has.
        let loses_all_found = || {
            let others = context
                .entries
                .iter()
                .filter(|other| other.ingress.source() != self.source);
            let versions =
                others.flat_map(|other| other.accepted().into_iter().chain([other.ingress]));
            let backends = versions
                .filter_map(|version| version.member().ok())
                .flat_map(|(member, _)| member.backends);
            let of_others = BTreeSet::from_iter(backends.map(|backend| backend.key.to_string()));
            let is_its_own = |group: &TargetGroup| {
                group.tags.get(INGRESS_PART).is_some_and(|part| {
                    part.starts_with(&self.entry.part_prefix()) && !of_others.contains(part)
                })
            };
            let has_port =
                |found: &Observed| new.ports.keys().any(|&port| found.listener(port).is_some());
            self.may_serve()
                && context
                    .own_target_groups()
                    .any(|group| context.is_in_use(group) && is_its_own(group))
                && (new.backends.is_empty() || !context.balancer().is_some_and(has_port))
        };
        needs_approval(context, self.entry)
            && self
                .accepted
                .as_ref()
                .map_or_else(loses_all_found, loses_all)
    }

    fn fallbacks(&self, context: Context<'_>) -> Vec<(Ingress, Member)> {
        let refreshed = self.entry.refreshed();
        let basis = refreshed.as_ref().or(self.entry.accepted());
        let narrowed = basis
            .zip(self.own_clients(context))
            .and_then(|(basis, clients)| basis.narrowed_by(self.entry.ingress, &clients));
        let read = |version: Ingress| {
            let (member, _) = version.member().ok()?;
            (!self.is_held(context, &member)).then_some((version, member))
        };
        refreshed
            .into_iter()
            .chain(narrowed)
            .filter_map(read)
            .collect()
    }

    /// Who may connect, if that is its own choice. A refused edit must not bring a limit that binds other members.
    fn own_clients(&self, context: Context<'_>) -> Option<BTreeSet<Peer>> {
        let mut ports = context.record.limits.ports.values();
        let is_open_and_alone =
            context.entries.len() == 1 && ports.all(|limit| limit.clients.is_none());
        let everyone = is_open_and_alone.then(|| [Peer::anywhere_v4(), Peer::anywhere_v6()].into());
        self.accepted.as_ref()?.clients.clone().or(everyone)
    }

    /// Those that are not to be tried again now.
    fn rejections(&self, is_harmless: impl Fn(&Digest) -> bool) -> BTreeMap<Digest, Rejection> {
        let fallbacks = self.fallbacks.iter().map(|(version, _)| version);
        let versions = Vec::from_iter(
            fallbacks
                .chain([self.entry.ingress])
                .map(Ingress::substance),
        );
        let asked = self.entry.look.map(|look| look.asked).unwrap_or_default();
        let share = self.entry.state.memory.share.as_ref();
        let mut rejected = share
            .map(|share| share.rejected.clone())
            .unwrap_or_default();
        rejected.retain(|version, rejection| {
            versions.contains(version) && !asked.lifts(rejection, is_harmless(version))
        });
        rejected
    }

    /// Gives up the version that is being tried, for the next fallback.
    pub fn refuse(&mut self, errors: impl IntoIterator<Item = Message>) {
        for error in errors {
            if !self.messages.contains(&error) {
                self.messages.push(error);
            }
        }
        // What else is said of a version that is not in force would mislead.
        self.messages.retain(Message::is_error);
        (self.latest, self.is_refused) = (None, true);
        if let Some((version, member)) = self.fallbacks.pop() {
            (self.version, self.latest) = (Cow::Owned(version), Some(member));
        }
    }

    pub fn is_member(&self) -> bool {
        !matches!(self.standing, Standing::Leaving | Standing::Superseded)
    }

    pub fn may_serve(&self) -> bool {
        self.accepted.is_some() || self.entry.ingress.hostname().is_some()
    }

    /// Whether it has turned to another load balancer before this one has served it.
    pub fn is_turning_away(&self, context: Context<'_>) -> bool {
        self.standing == Standing::Staying
            && self.accepted.is_none()
            && self.entry.ingress.home() != *context.stack
    }

    /// Its latest version, if that asks for something new.
    pub fn edit(&self) -> Option<&Member> {
        self.latest
            .as_ref()
            .filter(|&latest| Some(latest) != self.accepted.as_ref())
    }

    /// Whether it asks for deletion protection to be off. An Ingress that is being deleted can still be annotated.
    pub fn lifts_protection(&self) -> bool {
        self.entry
            .ingress
            .attributes()
            .get(DELETION_PROTECTION)
            .is_some_and(|value| value == "false")
    }
}
