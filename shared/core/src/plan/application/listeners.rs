//! The listeners, with their certificates and their default actions.

use std::collections::{BTreeMap, BTreeSet};

use super::certificates;
use super::context::{Context, Pace, lent_name};
use super::record::{Ledger, digest};
use super::roll::Refusal;
use super::roll::{Lineup, Roll};
use super::rules::{self, Room, WantedRule};
use super::strays::Strays;
use crate::base::Port;
use crate::base::ids::Arn;
use crate::base::message::Message;
use crate::base::tags::Tags;
use crate::cloud::action::{Action, Resource, Step};
use crate::cloud::application::{Change, Listener, Observed};
use crate::cloud::http::{Handling, Reply};
use crate::cloud::network::{self, Attributes, Front, Protocol, listener_name};
use crate::model::application::{Aspect, Destination, Source, Tls};
use crate::plan::balancer::{Stage, Writes};

pub(super) type WantedListeners = BTreeMap<Port, WantedListener>;

pub(super) struct WantedListener {
    tls: Option<Tls>,
    attributes: Attributes,
    tags: Tags,
    rules: Vec<WantedRule>,
    default: (Option<Source>, Handling<Arn>),
}

pub(super) fn ledger(wanted: &WantedListeners) -> Ledger {
    let mut ledger = Ledger::new();
    for (&port, listener) in wanted {
        ledger.extend(listener.rules.iter().rev().map(|rule| {
            (
                digest(port, Some(&rule.conditions), Some(&rule.handling)),
                Some(rule.source.clone()),
            )
        }));
        ledger.insert(
            digest(port, None, Some(&listener.default.1)),
            listener.default.0.clone(),
        );
    }
    ledger
}

/// For requests that have nowhere to go yet. To leave their rule out would send them to a later one.
fn not_ready() -> Handling<Arn> {
    Reply::plain(503, Some("Backend is not ready")).into()
}

/// There is none while the load balancer `is_begun`.
pub(super) fn wanted(context: Context<'_>, in_force: &Lineup, is_begun: bool) -> WantedListeners {
    let mut arns = BTreeMap::new();
    for backend in &in_force.application.backends {
        let planned = || {
            Some(Arn::pending(
                &context
                    .name_for_new(backend)
                    .filter(|_| context.pace == Pace::Rehearsal)?,
            ))
        };
        arns.extend(
            context
                .group_of(backend)
                .map(|group| group.arn.clone())
                .or_else(planned)
                .map(|arn| (&backend.key, arn)),
        );
    }
    let resolve = |handling: &Handling<Destination>| {
        let resolved = handling.resolved(|destination| match destination {
            Destination::Own(key) => arns.get(key).cloned(),
            Destination::Lent(group) => Some(context.named_group(lent_name(group))?.arn.clone()),
        });
        resolved.unwrap_or_else(not_ready)
    };
    let tags_of = |source: &Source| {
        in_force
            .members
            .get(source)
            .map(|member| member.tags.clone())
            .unwrap_or_default()
    };
    let listeners = in_force
        .application
        .listeners
        .iter()
        .filter(|_| !is_begun)
        .map(|(&port, listener)| {
            let rules = listener.rules.iter().map(|rule| WantedRule {
                source: rule.source.clone(),
                conditions: rule.conditions.clone(),
                handling: resolve(&rule.handling),
                tags: tags_of(&rule.source),
            });
            let wanted = WantedListener {
                tls: listener.tls.clone(),
                attributes: listener.attributes.clone(),
                tags: listener.members.iter().flat_map(tags_of).collect(),
                rules: rules.collect(),
                default: (listener.default.0.clone(), resolve(&listener.default.1)),
            };
            (port, wanted)
        });
    listeners.collect()
}

/// Returns all that the plan may leave on the listeners. Nobody can reach the `closed` ports until it is through.
pub(super) fn plan(
    context: Context<'_>,
    (roll, in_force): (&Roll<'_>, &Lineup),
    (live, closed): (&Observed, &BTreeSet<Port>),
    mut wanted: WantedListeners,
    strays: &Strays,
    writes: &mut Writes,
) -> Result<Ledger, Refusal> {
    let (kept, mut ledger) = (strays.kept_ports(), ledger(&wanted));
    let is_encrypted = |listener: &Listener| listener.front.protocol == Protocol::Https;
    // Such a listener sends everything elsewhere for a member that is not known, or has the other protocol for it.
    wanted.retain(|&port, wanted| {
        live.listener(port)
            .filter(|_| kept.contains(&port))
            .is_none_or(|live| {
                let is_redirect = live
                    .default
                    .as_ref()
                    .is_some_and(|default| matches!(default.reply, Reply::Redirect(_)));
                is_encrypted(live) == wanted.tls.is_some()
                    && !(is_redirect && live.rules.is_empty())
            })
    });
    let is_reused = |listener: &&Listener| {
        wanted
            .get(&listener.port)
            .is_some_and(|wanted| wanted.tls.is_some() == is_encrypted(listener))
    };
    let mut changes = Vec::new();
    for (&port, listener) in &wanted {
        let found = live.listener(port).filter(is_reused);
        let mut first = Vec::from_iter(
            live.listener(port)
                .filter(|_| found.is_none())
                .map(deletion),
        );
        let Some(target) = converge(
            context,
            live,
            (port, listener, found),
            (closed, strays),
            &mut first,
            writes,
        ) else {
            continue;
        };
        ledger.insert(digest(port, None, Some(&not_ready())), None);
        writes.push(Stage::Attach, Step::Chain(first));
        changes.push(target);
    }
    for listener in live
        .listeners
        .iter()
        .filter(|listener| !wanted.contains_key(&listener.port))
    {
        if kept.contains(&listener.port) {
            changes.push(rules::Target {
                listener: listener.arn.clone(),
                port: listener.port,
                live: &listener.rules,
                wanted: &[],
                default: None,
            });
        } else {
            writes.push(Stage::Attach, deletion(listener));
        }
    }

    let present: usize = changes.iter().map(|target| target.live.len()).sum();
    let spare = context
        .settings
        .quotas
        .application
        .rules
        .saturating_sub(present);
    let plan_all = |room| {
        Vec::from_iter(
            changes
                .iter()
                .map(|target| rules::plan(context, target, strays, room)),
        )
    };
    let fits = |plans: &Vec<rules::Changes>| {
        plans.iter().map(|plan| plan.created).sum::<usize>()
            <= spare + plans.iter().map(|plan| plan.freed).sum::<usize>()
    };
    let plans = match [Room::Ample, Room::Tight]
        .into_iter()
        .map(plan_all)
        .find(fits)
    {
        Some(plans) => plans,
        None => refuse_for_room(context, roll, in_force)
            .map_or_else(|| Ok(plan_all(Room::None)), Err)?,
    };
    plans
        .into_iter()
        .for_each(|plan| writes.append(plan.writes));
    Ok(ledger)
}

fn refuse_for_room(context: Context<'_>, roll: &Roll<'_>, in_force: &Lineup) -> Option<Refusal> {
    let edits = roll
        .members()
        .filter(|one| in_force.has_latest_of(one))
        .filter_map(|one| Some((one.edit()?, one.accepted.as_ref())));
    let (youngest, _) = edits
        .filter(|(edit, old)| {
            old.is_none_or(|old| {
                (&old.routes, &old.ports, old.order) != (&edit.routes, &edit.ports, edit.order)
            })
        })
        .last()?;
    let quota = context.settings.quotas.application.rules;
    let text = format!(
        "its new rules have to stand beside the old ones for a moment, and the load balancer's quota of {quota} has no room for that; remove some paths first, or raise the quota and QuotaApplicationRules"
    );
    Some((
        youngest.source.clone(),
        Message::error(youngest.field(Aspect::Routes), text),
    ))
}

fn deletion(listener: &Listener) -> Action {
    Action::Network(network::Change::DeleteListener {
        listener: listener.arn.clone(),
        port: listener.port,
    })
}

/// All of one listener but its rules. What those need goes into `first`. Nothing, if it has no certificate.
fn converge<'a>(
    context: Context<'_>,
    balancer: &Observed,
    (port, wanted, found): (Port, &'a WantedListener, Option<&'a Listener>),
    (closed, strays): (&BTreeSet<Port>, &Strays),
    first: &mut Vec<Action>,
    writes: &mut Writes,
) -> Option<rules::Target<'a>> {
    let is_kept = strays.kept_ports().contains(&port);
    let all = wanted
        .tls
        .as_ref()
        .map(|tls| certificates::of_listener(context, tls, found, is_kept))
        .unwrap_or_default();
    let front = match &wanted.tls {
        None => Front {
            protocol: Protocol::Http,
            ..Front::default()
        },
        Some(tls) => Front {
            protocol: Protocol::Https,
            certificate: Some(all.first()?.clone()),
            policy: tls
                .policy
                .clone()
                .or(found.and_then(|found| found.front.policy.clone()))
                .or(Some(tls.policy().into())),
            alpn: None,
        },
    };
    let live = match found {
        Some(found) => found,
        None => {
            // One that clients can reach at once turns them away until it has its rules.
            let is_whole = closed.contains(&port)
                || (wanted.rules.is_empty()
                    && writes.all().all(|action| {
                        !matches!(action, Action::Application(Change::SetWebAcl(..)))
                    }));
            let default = if is_whole {
                wanted.default.1.clone()
            } else {
                not_ready()
            };
            let tags = context.tags(port, &wanted.tags);
            first.push(Action::Application(Change::CreateListener {
                balancer: balancer.arn.clone(),
                port,
                front: front.clone(),
                default: default.clone(),
                tags: tags.clone(),
            }));
            &Listener {
                arn: Arn::pending(&listener_name(port)),
                port,
                front: front.clone(),
                default: Some(default),
                tags,
                ..Listener::default()
            }
        }
    };
    let listener = || live.arn.clone();
    let added = BTreeSet::from_iter(
        all.iter()
            .skip(1)
            .filter(|&arn| !live.extra_certificates.contains(arn))
            .cloned(),
    );
    let unwanted = BTreeSet::from_iter(
        live.extra_certificates
            .iter()
            .filter(|&arn| !all.contains(arn))
            .cloned(),
    );
    let attached: usize = balancer
        .listeners
        .iter()
        .map(|listener| listener.extra_certificates.len())
        .sum();
    let is_full = attached + added.len() > context.settings.quotas.application.certificates;
    let mut addition = (!added.is_empty()).then(|| {
        Action::Network(network::Change::AddCertificates {
            listener: listener(),
            port,
            certificates: added,
        })
    });
    let removal = (!unwanted.is_empty()).then(|| {
        Action::Network(network::Change::RemoveCertificates {
            listener: listener(),
            port,
            certificates: unwanted,
        })
    });
    first.extend(addition.take_if(|_| !is_full));
    first.extend((front != live.front).then(|| {
        Action::Application(Change::SetFront {
            listener: listener(),
            port,
            front,
        })
    }));
    let mut attributes = wanted.attributes.clone();
    attributes.retain(|key, value| live.attributes.get(key) != Some(value));
    first.extend((!attributes.is_empty()).then(|| {
        Action::Network(network::Change::SetListenerAttributes {
            listener: listener(),
            port,
            attributes,
        })
    }));

    match addition {
        Some(addition) => first.extend(removal.into_iter().chain([addition])),
        None => writes.push(Stage::Last, Step::Chain(Vec::from_iter(removal))),
    }
    writes.push(
        Stage::Last,
        Step::retag(
            Resource::Network(listener()),
            &live.tags,
            &wanted.tags,
            &context.record.tag_keys,
        ),
    );

    let (author, default) = &wanted.default;
    let is_right =
        live.default.clone().map(Handling::canonical) == Some(default.clone().canonical());
    let is_anothers = author.is_none() && strays.keeps(port, None, live.default.as_ref());
    let default = (!is_right && !is_anothers).then(|| default.clone());
    Some(rules::Target {
        listener: listener(),
        port,
        live: found.map_or(&[], |found| &found.rules),
        wanted: &wanted.rules,
        default,
    })
}
