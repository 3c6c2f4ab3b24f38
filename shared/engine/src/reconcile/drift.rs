//! Hears of other people's calls, says who has changed what, and asks for the repair.

use std::cell::OnceCell;
use std::collections::BTreeSet;

use elbow_core::base::mode::Mode;
use elbow_core::cloud::ec2::Groups;
use elbow_core::cloud::resource::ResourceId;
use elbow_core::event::report::Report;
use elbow_core::event::request::{Affected, Purpose, ROUTES, Repair};
use elbow_core::event::trail::ApiCall;
use elbow_core::event::{EC2_CALL, Fact, RECONCILE_REQUESTED};
use elbow_core::input::node::Node;
use elbow_core::input::subject::{Key, Subject};
use elbow_core::model::history::Act;
use elbow_core::model::node_ingress::NodeIngress;
use elbow_core::plan::drift::Bearing;
use elbow_core::plan::drift::KeptResources;
use elbow_core::plan::drift::{self, Response};
use elbow_core::plan::node_rules::BorrowedGroups;
use elbow_core::plan::{lag, sweep};
use futures::future::try_join;
use futures::future::try_join_all;
use futures::try_join;
use ipnet::IpNet;

use super::Context;
use crate::error::Error;
use crate::runtime::Named;
use crate::store::States;
use crate::world::World;

type Read<T> = OnceCell<Result<T, Error>>;

/// What the calls of one batch share. They were all made before any of this is read.
#[derive(Default)]
struct Reads {
    kept: Read<KeptResources>,
    table: Read<(Vec<Fact<Subject>>, States)>,
    rules: Read<(Groups, BorrowedGroups)>,
}

async fn once<T>(
    cell: &Read<T>,
    read: impl Future<Output = Result<T, Error>>,
) -> Result<&T, Error> {
    let result = match cell.get() {
        Some(result) => result,
        None => {
            let result = read.await;
            cell.get_or_init(|| result)
        }
    };
    result.as_ref().map_err(Clone::clone)
}

/// Returns one result for each call, in order.
pub(crate) async fn hear(
    cx: &Context<'_, impl World>,
    calls: &[&ApiCall],
) -> Vec<Result<(), Error>> {
    let (mut results, reads) = (Vec::new(), Reads::default());
    for call in calls {
        cx.runtime.cache().note_call(call.time);
        // While elbow only observes, the changes are the business of whoever is in charge.
        if cx.settings.mode == Mode::Observe
            || cx.runtime.own_roles.contains(&call.caller.id)
            || drift::is_by_a_scheduler(call)
        {
            results.push(Ok(()));
            continue;
        }

        results.push(match once(&reads.kept, cx.store.kept()).await {
            Ok(kept)
                if call
                    .resources
                    .iter()
                    .any(|resource| kept.may_have(resource)) =>
            {
                answer(cx, call, &reads).await
            }
            Ok(_) => Ok(()),
            Err(error) => Err(error),
        });
    }
    results
}

async fn answer(cx: &Context<'_, impl World>, call: &ApiCall, reads: &Reads) -> Result<(), Error> {
    let affected = match call.destination {
        Some(destination) => nodes_at(cx, destination).await?,
        None => balancers(cx, call, reads).await?,
    };
    let responses = try_join_all(affected.iter().map(async |one| {
        let mut record = cx.store.drift(&one.key).await?;
        Ok::<_, Error>((one, record.hear(call, cx.now()), record))
    }));

    let (change, mut reports, mut to_repair, mut news) =
        (drift::changed(call), Vec::new(), Vec::new(), Vec::new());
    for (one, response, record) in responses.await? {
        let messages = match response {
            Response::Ignore => continue,
            Response::Repair => vec![change.clone()],
            Response::BackOff => [vec![change.clone()], record.contests(cx.now())].concat(),
            Response::StayBack => Vec::new(),
        };
        reports.extend(
            messages
                .into_iter()
                .map(|message| Report::of_drift(one, cx.now(), message)),
        );
        to_repair.extend((response == Response::Repair).then(|| one.clone()));
        if response == Response::BackOff {
            cx.runtime.count("Contested", 1);
            for contest in record.contests(cx.now()) {
                cx.runtime.chronicle(
                    Act::Refusal,
                    &[named(one)],
                    EC2_CALL.1,
                    Some(&call.caller.name),
                    &contest.text,
                );
            }
        }
        news.push(named(one));
    }

    let keys = BTreeSet::from_iter(to_repair.iter().map(|one| one.key.clone()));
    let purpose = Purpose::Repair(Repair {
        time: call.time,
        call: call.name.clone(),
        caller: call.caller.name.clone(),
        deed: call.deed(),
        affected: to_repair,
    });
    let requests = sweep::requests_for(keys.iter().map(String::as_str), &purpose);
    try_join!(
        cx.runtime.publish(RECONCILE_REQUESTED, &requests),
        cx.runtime.report(reports)
    )?;

    // Last, so that a crash repeats the work and does not lose it.
    let heard = news.iter().map(|one| {
        cx.store
            .update_drift(&one.key, |record| _ = record.hear(call, cx.now()))
    });
    try_join_all(heard).await?;
    if !news.is_empty() {
        cx.runtime.chronicle(
            Act::Drift,
            &news,
            EC2_CALL.1,
            Some(&call.caller.name),
            &call.to_string(),
        );
    }
    Ok(())
}

/// The history has no place for a single Node.
pub(crate) fn named(affected: &Affected) -> Named {
    match Key::parse(&affected.key) {
        Some(key) => Named::new(key, &affected.name),
        None => Named::key(ROUTES),
    }
}

async fn nodes_at(
    cx: &Context<'_, impl World>,
    destination: IpNet,
) -> Result<Vec<Affected>, Error> {
    if !cx
        .settings
        .pod_cidrs
        .iter()
        .any(|pods| pods.contains(&destination))
    {
        return Ok(Vec::new());
    }
    let is_it = |range: &String| range.parse() == Ok(destination);
    let mut nodes = cx.store.known_nodes_reused().await?.nodes;
    nodes.retain(|node| node.pod_cidrs().iter().any(is_it));

    let affected = |node: Node| Affected {
        key: ROUTES.into(),
        uid: node.metadata.uid,
        name: node.metadata.name,
    };
    Ok(nodes.into_iter().map(affected).collect())
}

async fn balancers(
    cx: &Context<'_, impl World>,
    call: &ApiCall,
    reads: &Reads,
) -> Result<Vec<Affected>, Error> {
    let (subjects, states) = once(
        &reads.table,
        try_join(cx.store.subjects(), cx.store.balancer_states()),
    )
    .await?;
    let mut subjects = Vec::from_iter(subjects);
    // Whatever is being taken apart, by elbow or by `elbow teardown`, is nobody's to put back.
    let is_kept = |fact: &Fact<Subject>| {
        !fact.is_removal() || !states.awaiting_approval(&fact.object.key()).is_empty()
    };
    subjects.retain(|fact| is_kept(fact) && !drift::is_routine(call, &fact.object.key()));
    let records = Vec::from_iter(
        subjects
            .iter()
            .filter_map(|fact| Some((&fact.object, &states.get(&fact.object.key())?.memory))),
    );

    let mut found = records.clone();
    found.retain(|(_, record)| drift::owns(call, record, cx.settings));

    let (bound, mut found): (Vec<_>, Vec<_>) = found
        .into_iter()
        .partition(|(subject, _)| subject.binding().is_some());
    let mut edited = Vec::new();
    for (subject, record) in bound {
        match drift::bearing(call, &own_targets(cx, states, &subject.key()).await?) {
            Bearing::None => {}
            Bearing::Edit => edited.push(subject.key()),
            Bearing::Drift => found.push((subject, record)),
        }
    }
    cx.runtime
        .publish(
            RECONCILE_REQUESTED,
            &sweep::requests(edited, Some(cx.now())),
        )
        .await?;

    if let (true, Some(ResourceId::SecurityGroup(id))) = (found.is_empty(), call.resources.first())
    {
        let (groups, borrowed) = once(
            &reads.rules,
            try_join(cx.reader.groups(), cx.store.borrowed_groups()),
        )
        .await?;
        let ingresses = Vec::from_iter(states.node_ingress().map(NodeIngress::without_pending));
        let losers = drift::loses_node_rules(
            call,
            cx.settings,
            groups,
            &Vec::from_iter(&ingresses),
            borrowed,
        );

        found = records;
        found.retain(|(_, record)| {
            record
                .node_ingresses()
                .iter()
                .any(|ingress| losers.contains(&ingress.balancer))
                || groups
                    .get(id)
                    .is_some_and(|group| drift::loses_shared_rules(call, record, group))
        });

        let settled = lag::settled_after(call.time, cx.settings);
        if found.is_empty() && cx.settings.settle_window() > 0 && cx.runtime.started < settled {
            return Err(Error::not_before(
                settled,
                "EC2 may not show the change of rules yet",
            ));
        }
    }
    Ok(found
        .into_iter()
        .map(|(subject, _)| Affected::of(subject))
        .collect())
}

/// A binding's instances and addresses.
async fn own_targets(
    cx: &Context<'_, impl World>,
    states: &States,
    key: &Key,
) -> Result<BTreeSet<String>, Error> {
    let digest = states
        .get(key)
        .and_then(|state| state.targets.members.as_ref());
    let instances = cx
        .store
        .member_sets(digest.into_iter())
        .await?
        .into_values()
        .flatten();
    let pods = states
        .pods(key)
        .into_iter()
        .flat_map(|pods| &pods.memory.shares.own);
    Ok(instances
        .map(|id| id.to_string())
        .chain(pods.map(|pod| pod.ip().to_string()))
        .collect())
}
