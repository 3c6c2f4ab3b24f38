//! The load balancer's security groups: who may connect, and by which group the targets let it in.

use std::collections::BTreeSet;

use super::applicant::Applicant;
use super::context::{Context, Pace};
use super::roll::Roll;
use crate::base::Port;
use crate::base::external::BackendGroupUse;
use crate::base::ids::GroupId;
use crate::base::message::quoted;
use crate::cloud::action::{Action, Resource, Step};
use crate::cloud::application::Change;
use crate::cloud::ec2::SecurityGroup;
use crate::cloud::rules::{Direction, Peer, Rule, Rules, Traffic, quota_used_with};
use crate::model::application::{Application, ClientLimit, ClientLimits, Options, Source};
use crate::model::backend_group;
use crate::model::names::OWN_GROUP;
use crate::model::owner::NLB_GROUP_DESCRIPTION;
use crate::plan::balancer::{Stage, Writes};
use crate::plan::node_rules::edit;

/// AWS's limit for one load balancer.
const MOST_GROUPS: usize = 5;

fn attached<'a>(context: Context<'a>) -> &'a [GroupId] {
    context.balancer().map_or(&[], |found| &found.groups)
}

fn backend(context: Context<'_>) -> Option<&SecurityGroup> {
    let shared = context
        .vpc
        .groups
        .values()
        .filter(|group| backend_group::is(group, context.settings));
    shared.min_by_key(|group| !attached(context).contains(&group.id))
}

fn own_id(context: Context<'_>) -> GroupId {
    context.own_security_group().map_or_else(
        || GroupId::pending(&context.stack.security_group_name(context.cluster())),
        |group| group.id.clone(),
    )
}

/// The groups that stand in for its own, or what is wrong with their names.
pub(super) fn named_groups(
    context: Context<'_>,
    options: &Options,
) -> Result<Vec<GroupId>, String> {
    let find = |name: &String| {
        let is_meant = |group: &&SecurityGroup| {
            group.id.as_str() == name || group.tags.get("Name") == Some(name)
        };
        match Vec::from_iter(context.vpc.groups.values().filter(is_meant)).as_slice() {
            [only] => Ok(only.id.clone()),
            [] => Err(format!(
                "no security group in {} has the id or Name tag {}; name one that does",
                context.settings.vpc,
                quoted(name)
            )),
            several => Err(format!(
                "{} security groups have the Name tag {}; use the id of one",
                several.len(),
                quoted(name)
            )),
        }
    };
    let groups: Vec<_> = options
        .security_groups
        .iter()
        .flatten()
        .map(find)
        .collect::<Result<_, _>>()?;
    let needs_backend = !groups.is_empty() && options.opens_targets();
    if groups.len() + usize::from(needs_backend) > MOST_GROUPS {
        return Err(format!(
            "a load balancer takes at most {MOST_GROUPS} security groups, with the shared backend group; name fewer"
        ));
    }
    if needs_backend
        && context.settings.external.backend_group == BackendGroupUse::None
        && backend(context).is_none_or(|group| !attached(context).contains(&group.id))
    {
        return Err("manage-backend-security-group-rules needs the shared backend group, and the stack's SharedBackendGroup is none; write the rules yourself, or have that changed".into());
    }
    Ok(groups)
}

/// The group that the targets are to admit. A live load balancer that does without the shared one goes on so.
pub(super) fn way_in(context: Context<'_>, options: &Options) -> Option<GroupId> {
    let shared = backend(context).map_or_else(
        || GroupId::pending(&backend_group::name(context.settings)),
        |group| group.id.clone(),
    );
    let has_own = context
        .own_security_group()
        .is_some_and(|own| attached(context).contains(&own.id));
    let takes_shared = options.security_groups.is_some()
        || attached(context).contains(&shared)
        || (!has_own && context.settings.external.backend_group != BackendGroupUse::None);
    options.opens_targets().then(|| {
        if takes_shared {
            shared
        } else {
            own_id(context)
        }
    })
}

/// Who can connect to a port now. A group whose rules are someone else's stands for its clients.
pub(super) fn admitted(context: Context<'_>, port: Port) -> BTreeSet<Peer> {
    let mut clients = BTreeSet::new();
    for group in attached(context)
        .iter()
        .filter_map(|id| context.vpc.groups.get(id))
    {
        if context.owns(&group.tags) {
            clients.extend(
                group
                    .ingress
                    .keys()
                    .filter(|rule| rule.admits(&Traffic::Tcp(port)))
                    .map(|rule| rule.peer.clone()),
            );
        } else if !backend_group::is(group, context.settings) {
            clients.insert(Peer::Group(group.id.clone()));
        }
    }
    clients
}

/// The limits so far. Of a load balancer that is being adopted, any member may rely on those that it has.
pub(super) fn limits(context: Context<'_>, members: BTreeSet<Source>) -> ClientLimits {
    let Some(found) = context
        .balancer()
        .filter(|_| context.record.origin.is_none())
    else {
        return context.record.limits.clone();
    };
    let has_own = context
        .own_security_group()
        .is_some_and(|own| found.groups.contains(&own.id));
    let has_backend = |id: &GroupId| backend(context).is_some_and(|group| group.id == *id);
    let limit = |port| {
        let clients = Some(admitted(context, port)).filter(|clients| {
            has_own && !clients.is_empty() && !clients.contains(&Peer::anywhere_v4())
        });
        (
            port,
            ClientLimit {
                members: members.clone(),
                clients,
            },
        )
    };
    ClientLimits {
        ports: found
            .listeners
            .iter()
            .map(|listener| limit(listener.port))
            .collect(),
        security_groups: (!has_own)
            .then(|| {
                found
                    .groups
                    .iter()
                    .filter(|id| !has_backend(id))
                    .map(GroupId::to_string)
                    .collect()
            })
            .filter(|groups: &Vec<_>| !groups.is_empty()),
        opens_targets: (!has_own).then(|| found.groups.iter().any(has_backend)),
    }
}

fn wanted_rules(application: &Application) -> Rules {
    let of_port = |(&port, listener)| {
        application
            .clients_of(listener)
            .into_iter()
            .map(move |client| (Rule::new(Traffic::Tcp(port), &client), String::new()))
    };
    application.listeners.iter().flat_map(of_port).collect()
}

pub(super) fn lack_of_room(context: Context<'_>, application: &Application) -> Option<String> {
    let (needed, quota) = (
        quota_used_with(wanted_rules(application).keys(), &context.vpc.prefix_lists),
        context.settings.quotas.rules_per_group,
    );
    (application.options.security_groups.is_none() && needed > quota).then(|| {
        format!("the load balancer's ports and clients make {needed} rules, and a security group's quota is {quota}; merge ranges, or raise the quota and QuotaRulesPerGroup")
    })
}

pub(super) struct Firewall {
    /// Those of a new load balancer.
    pub groups: Vec<GroupId>,
    /// The ports that nobody can reach until this plan's last stage.
    pub closed: BTreeSet<Port>,
    /// A later look has to attach a group, or to take one away.
    pub is_unfinished: bool,
}

/// `kept` are the ports that serve more than is known.
pub(super) fn plan(
    context: Context<'_>,
    roll: &Roll<'_>,
    application: &Application,
    kept: &BTreeSet<Port>,
    writes: &mut Writes,
) -> Firewall {
    let (options, live) = (&application.options, attached(context));
    let way_in = way_in(context, options);
    if way_in
        .as_ref()
        .is_some_and(|id| id.is_pending() && *id != own_id(context))
    {
        let tags = context.with_kops_tag(backend_group::tags(context.settings));
        writes.push(
            Stage::Parts,
            Action::CreateGroup {
                name: backend_group::name(context.settings),
                description: backend_group::DESCRIPTION.into(),
                tags,
            },
        );
    }
    let is_left_to_others = !kept.is_empty()
        && context
            .own_security_group()
            .is_none_or(|own| !live.contains(&own.id));
    let (mut groups, mut last) = match named_groups(context, options) {
        Ok(named) if !named.is_empty() => (named, Vec::new()),
        Ok(_) if !is_left_to_others => (
            vec![own_id(context)],
            keep_own(context, application, kept, writes),
        ),
        _ => (live.to_vec(), Vec::new()),
    };
    groups.extend(way_in.clone().filter(|id| !groups.contains(id)));

    // The targets go on admitting a group until their members have been looked at.
    let is_behind = |one: &Applicant<'_>| {
        let state = one.entry.state;
        one.accepted.is_some()
            && (state.rules_pending
                || one.entry.pods.is_some_and(|pods| pods.rules_pending)
                || state
                    .memory
                    .share
                    .as_ref()
                    .is_some_and(|share| share.way_in != way_in))
    };
    let is_ahead = context.pace == Pace::Stepwise && roll.members().any(is_behind);
    let is_early = is_ahead || !kept.is_empty();
    let mut both = groups.clone();
    both.extend(live.iter().filter(|id| !groups.contains(id)).cloned());
    let keeps_old = both.len() <= MOST_GROUPS && (is_early || !last.is_empty());
    if let Some(found) = context.balancer() {
        let is_same = |one: &[GroupId], other: &[GroupId]| {
            BTreeSet::from_iter(one) == BTreeSet::from_iter(other)
        };
        let first = if keeps_old { &both } else { &groups };
        let set = |groups: &Vec<GroupId>| {
            Action::Application(Change::SetGroups(found.arn.clone(), groups.clone()))
        };
        writes.push(
            Stage::Attach,
            Step::Chain(Vec::from_iter((!is_same(first, live)).then(|| set(first)))),
        );
        last.extend((!is_early && !is_same(first, &groups)).then(|| set(&groups)));
    }
    let unused = context
        .own_security_group()
        .filter(|own| !live.contains(&own.id) && !groups.contains(&own.id));
    last.extend(unused.map(|own| Action::DeleteGroup(own.id.clone())));
    writes.push(Stage::Last, Step::Chain(last));

    let is_open = |port: Port| {
        both.iter()
            .filter_map(|id| context.vpc.groups.get(id))
            .flat_map(|group| group.ingress.keys())
            .any(|rule| rule.admits(&Traffic::Tcp(port)))
    };
    let closed = application
        .listeners
        .keys()
        .copied()
        .filter(|&port| !is_open(port))
        .collect();
    let drops_own = context
        .own_security_group()
        .is_some_and(|own| live.contains(&own.id) && !groups.contains(&own.id));
    let has_more_to_do = way_in.as_ref().is_some_and(GroupId::is_pending)
        || (kept.is_empty() && (drops_own || (is_ahead && both != groups)));
    let is_unfinished =
        has_more_to_do && context.pace == Pace::Stepwise && context.balancer().is_some();
    Firewall {
        groups,
        closed,
        is_unfinished,
    }
}

/// Clients are shut out before the rules change, and let in only afterwards. Returns the calls for that.
fn keep_own(
    context: Context<'_>,
    application: &Application,
    kept: &BTreeSet<Port>,
    writes: &mut Writes,
) -> Vec<Action> {
    let (id, found) = (own_id(context), context.own_security_group());
    match found {
        Some(group) => writes.push(
            Stage::Last,
            Step::retag(
                Resource::Group(id.clone()),
                &group.tags,
                &application.tags,
                &context.record.tag_keys,
            ),
        ),
        None => {
            let name = context.stack.security_group_name(context.cluster());
            writes.push(
                Stage::Parts,
                Action::CreateGroup {
                    name,
                    description: NLB_GROUP_DESCRIPTION.into(),
                    tags: context.tags(OWN_GROUP, &application.tags),
                },
            );
        }
    }
    let (live, mut wanted) = (
        found.map(|group| group.ingress.clone()).unwrap_or_default(),
        wanted_rules(application),
    );
    let is_anyones = |port: &&Port| {
        application
            .listeners
            .get(port)
            .is_none_or(|listener| listener.clients.is_none())
    };
    for traffic in kept
        .iter()
        .filter(is_anyones)
        .map(|&port| Traffic::Tcp(port))
    {
        wanted.retain(|rule, _| rule.traffic != traffic);
        wanted.extend(
            live.iter()
                .filter(|(rule, _)| rule.admits(&traffic))
                .map(|(rule, text)| (rule.clone(), text.clone())),
        );
    }
    let without = |rules: &Rules, others: &Rules| {
        Rules::from_iter(
            rules
                .iter()
                .filter(|(rule, _)| !others.contains_key(rule))
                .map(|(rule, text)| (rule.clone(), text.clone())),
        )
    };
    let (added, dead) = (without(&wanted, &live), without(&live, &wanted));
    let holds =
        |outer: &Rule, inner: &Rule| outer.admits(&inner.traffic) && outer.peer.covers(&inner.peer);
    // What a prefix list holds is not known, so it is taken to have clients in common with any other.
    let shares_clients = |outer: &Rule, inner: &Rule| {
        holds(outer, inner)
            || (outer.traffic == inner.traffic
                && (outer.peer.is_prefix_list() || inner.peer.is_prefix_list()))
    };
    let (early, late): (Rules, Rules) = added
        .into_iter()
        .partition(|(new, _)| dead.keys().any(|old| shares_clients(old, new)));
    let (outgrown, shut_out): (Rules, Rules) = dead
        .into_iter()
        .partition(|(old, _)| late.keys().any(|new| holds(new, old)));
    let is_full = quota_used_with(
        live.keys()
            .chain(wanted.keys().filter(|rule| !live.contains_key(rule))),
        &context.vpc.prefix_lists,
    ) > context.settings.quotas.rules_per_group;
    writes.push(
        Stage::Fill,
        Step::Chain(edit(&id, Direction::Ingress, early, shut_out, is_full)),
    );
    edit(&id, Direction::Ingress, late, outgrown, is_full)
}
