//! A member that names no clients relies on whoever does. That limit outlasts its author, so that nobody opens
//! another's routes by leaving or by joining. The rules that let the load balancer reach the targets do the same.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Application, Aspect, Member, Source};
use crate::base::Port;
use crate::base::message::Message;
use crate::cloud::rules::Peer;

/// Who may connect to a load balancer, and who relies on that.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClientLimits {
    pub ports: BTreeMap<Port, ClientLimit>,
    pub security_groups: Option<Vec<String>>,
    pub opens_targets: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ClientLimit {
    pub members: BTreeSet<Source>,
    /// Absent if the port has no limit of its own.
    pub clients: Option<BTreeSet<Peer>>,
}

/// The version of a member that is being tried, and the one that it has had.
type Versions<'a> = (&'a Member, Option<&'a Member>);

impl Application {
    pub fn client_limits(&self) -> ClientLimits {
        let limit = |listener: &super::Listener| ClientLimit {
            members: listener.members.clone(),
            clients: listener.clients.clone(),
        };
        ClientLimits {
            ports: self
                .listeners
                .iter()
                .map(|(&port, listener)| (port, limit(listener)))
                .collect(),
            security_groups: self.options.security_groups.clone(),
            opens_targets: self.options.opens_targets,
        }
    }
}

impl ClientLimits {
    /// The `next` limits, and those of these that a member which is `still_awaited` may be relying on.
    pub(crate) fn followed_by(
        self,
        mut next: Self,
        still_awaited: impl Fn(&Source) -> bool,
    ) -> Self {
        for (port, mut old) in self.ports {
            old.members.retain(&still_awaited);
            if old.members.is_empty() {
                continue;
            }
            let new = next.ports.entry(port).or_default();
            new.members.extend(old.members);
            new.clients = new.clients.take().or(old.clients);
            if next.security_groups.is_none() {
                (next.security_groups, next.opens_targets) =
                    (self.security_groups.clone(), self.opens_targets);
            }
        }
        next
    }

    /// The members that count on someone else's limit on this port.
    fn reliant<'a>(&self, port: Port, all: &[Versions<'a>]) -> Vec<&'a Member> {
        let names_none =
            |member: &Member| member.clients.is_none() && member.options.security_groups.is_none();
        let is_limited =
            |old: &&ClientLimit| old.clients.is_some() || self.security_groups.is_some();
        let old = self.ports.get(&port).filter(is_limited);
        let is_reliant = |&&(member, accepted): &&Versions<'_>| {
            old.is_some_and(|old| old.members.contains(&member.source))
                && member.ports.contains_key(&port)
                && names_none(member)
                && accepted.is_none_or(names_none)
        };
        all.iter()
            .filter(is_reliant)
            .map(|&(member, _)| member)
            .collect()
    }
}

/// Why a member may not have the clients that it names, where another relies on a limit that is not this one's.
pub(super) fn loosening(
    (member, accepted): Versions<'_>,
    earlier: &ClientLimits,
    all: &[Versions<'_>],
) -> Option<Message> {
    let groups = &member.options.security_groups;
    let has_other_groups = groups.is_some() && *groups != earlier.security_groups;
    // Security groups hold for every port.
    let brings_groups =
        has_other_groups && accepted.is_none_or(|old| old.options.security_groups.is_none());
    let mut of_others = earlier
        .ports
        .iter()
        .filter(|(_, old)| !old.members.contains(&member.source));
    of_others.find_map(|(&port, old)| {
        let is_new = |client: &Peer| old.clients.iter().flatten().all(|admitted| !admitted.covers(client));
        let widens_port = member.ports.contains_key(&port) && (has_other_groups || member.clients.iter().flatten().any(is_new));
        let reliant = earlier.reliant(port, all).pop().filter(|_| brings_groups || widens_port)?;
        let text = format!("this would let more clients reach {}, which relies on the present limit on port {port}; have that one name its clients first, or use another group", reliant.source);
        Some(Message::error(member.field(Aspect::Clients), text))
    })
}

/// Why a member's ranges would limit nobody: the load balancer keeps security groups for another's sake.
pub(super) fn voiding(
    member: &Member,
    earlier: &ClientLimits,
    all: &[Versions<'_>],
) -> Option<Message> {
    let has_ranges = |port: &Port| {
        all.iter()
            .any(|(one, _)| one.clients.is_some() && one.ports.contains_key(port))
    };
    let mut without_ranges = earlier.ports.keys().filter(|port| !has_ranges(port));
    let is_at_stake = member.clients.is_some() && earlier.security_groups.is_some();
    let reliant = without_ranges
        .find_map(|&port| earlier.reliant(port, all).pop())
        .filter(|_| is_at_stake)?;
    let text = format!(
        "would limit nobody, because the load balancer keeps the security groups that {} relies on; have that one name its clients too, or use another group",
        reliant.source
    );
    Some(Message::error(member.field(Aspect::Clients), text))
}

/// The members that count on elbow to let the load balancer through to their targets, though they do not ask for it.
fn relying_on_target_rules<'a>(earlier: &ClientLimits, all: &[Versions<'a>]) -> Vec<&'a Member> {
    let is_silent = |member: &Member| match earlier.security_groups {
        None => member.options.security_groups.is_none(),
        Some(_) => earlier.opens_targets == Some(true) && member.options.opens_targets.is_none(),
    };
    let was_there = |member: &Member| {
        earlier
            .ports
            .values()
            .any(|old| old.members.contains(&member.source))
    };
    let is_reliant = |&&(member, accepted): &&Versions<'_>| {
        is_silent(member) && accepted.map_or(was_there(member), is_silent)
    };
    all.iter()
        .filter(is_reliant)
        .map(|&(member, _)| member)
        .collect()
}

/// Why a member may not have elbow stop letting the load balancer through to another's targets.
pub(super) fn severing(
    member: &Member,
    earlier: &ClientLimits,
    all: &[Versions<'_>],
) -> Option<Message> {
    let stays_open = all
        .iter()
        .any(|(one, _)| one.options.opens_targets == Some(true));
    let (aspect, remedy) = match earlier.security_groups {
        None if member.options.security_groups.is_some() && !stays_open => (
            Aspect::SecurityGroups,
            "set manage-backend-security-group-rules to true, or name the groups in every member",
        ),
        Some(_) if member.options.opens_targets == Some(false) => (
            Aspect::TargetRules,
            "set this to true, or to false in every member",
        ),
        None | Some(_) => return None,
    };
    let reliant = relying_on_target_rules(earlier, all).pop()?;
    let text = format!(
        "this would remove the rules by which requests reach the targets of {}; {remedy}",
        reliant.source
    );
    Some(Message::error(member.field(aspect), text))
}

/// Keeps the rules for the targets once no member asks for them, for as long as one relies on them.
pub(super) fn stay_reachable(
    application: &mut Application,
    earlier: &ClientLimits,
    all: &[Versions<'_>],
) -> Vec<(Source, Message)> {
    let (options, reliant) = (
        &mut application.options,
        relying_on_target_rules(earlier, all),
    );
    if options.opens_targets() || options.opens_targets.is_some() || reliant.is_empty() {
        return Vec::new();
    }
    options.opens_targets = Some(true);
    let text = "elbow keeps the rules by which requests reach the targets, though no member asks for them any more; set this to true, or to false";
    let warning = |member: &Member| {
        (
            member.source.clone(),
            Message::warning(member.field(Aspect::TargetRules), text),
        )
    };
    reliant.into_iter().map(warning).collect()
}

/// Keeps each limit that no member names any more, for as long as one relies on it.
pub(super) fn stay_closed(
    application: &mut Application,
    earlier: &ClientLimits,
    all: &[Versions<'_>],
) -> Vec<(Source, Message)> {
    let mut warnings = Vec::new();
    let has_groups = application.options.security_groups.is_some();
    for (&port, listener) in application
        .listeners
        .iter_mut()
        .filter(|(_, listener)| listener.clients.is_none() && !has_groups)
    {
        let reliant = earlier.reliant(port, all);
        let Some(old) = earlier.ports.get(&port).filter(|_| !reliant.is_empty()) else {
            continue;
        };
        listener.clients.clone_from(&old.clients);
        if earlier.security_groups.is_some() {
            application
                .options
                .security_groups
                .clone_from(&earlier.security_groups);
            application.options.opens_targets =
                application.options.opens_targets.or(earlier.opens_targets);
        }
        let text = "the load balancer keeps a limit on its clients that no member names any more; name the clients here, if need be as 0.0.0.0/0";
        warnings.extend(reliant.iter().map(|member| {
            (
                member.source.clone(),
                Message::warning(member.field(Aspect::Clients), text),
            )
        }));
    }
    warnings
}
