//! A network load balancer's listeners, which are always changed in place.

use std::collections::BTreeSet;

use crate::base::Port;
use crate::base::ids::Arn;
use crate::cloud::action::{Action, Resource, Step};
use crate::cloud::network::{
    Change, Front, MOST_LISTENERS, ObservedListener, Protocol, TargetGroup, listener_name,
};
use crate::model::balancer::{NetworkListener, SpecField};
use crate::model::names::Part;
use crate::plan::balancer::adoption::WHOLE;
use crate::plan::balancer::builder::PlanBuilder;
use crate::plan::balancer::defaults::{NETWORK_TLS_POLICY, TLS_POLICY, accepts_old_tls};
use crate::plan::balancer::stages::Stage;

/// A call that leaves ALPN out keeps it. This value turns it off.
const NO_ALPN: &str = "None";

/// cloud-provider-aws misread `443, 8443`, and could not turn TLS on or off for a live port, so
/// that port may speak another protocol than its annotations say.
pub(super) fn unless_held(
    builder: &mut PlanBuilder<'_>,
    wanted: &NetworkListener,
    live: Option<(&ObservedListener, &TargetGroup)>,
) -> NetworkListener {
    let mut listener = wanted.clone();
    let Some((live, group)) = live else {
        return listener;
    };
    let (asked, actual) = (
        [wanted.front.protocol, wanted.backend.protocol],
        [live.front.protocol, group.protocol],
    );
    let only_tls_differs = asked != actual
        && asked
            .iter()
            .chain(&actual)
            .all(|protocol| matches!(protocol, Protocol::Tcp | Protocol::Tls));
    let show = |[front, back]: [Protocol; 2]| format!("{front} -> {back}");
    let difference = format!(
        "this asks for {} on port {}, but it is {}",
        show(asked),
        wanted.port,
        show(actual)
    );
    if only_tls_differs
        && builder.keeps_difference(SpecField::Protocols, &wanted.port.to_string(), &difference)
    {
        listener.backend.protocol = group.protocol;
        if live.front.protocol != wanted.front.protocol {
            listener.front = live.front.clone();
            listener.extra_certificates.clear();
        }
    }
    listener
}

pub(super) fn plan(
    builder: &mut PlanBuilder<'_>,
    balancer: &Arn,
    wanted: &NetworkListener,
    target_group: &Arn,
    found: Option<&ObservedListener>,
) {
    let port = wanted.port;
    let mut front = front(
        builder,
        port,
        &wanted.front,
        found.map(|found| &found.front),
    );
    let target_group = target_group.clone();
    let listener = if let Some(found) = found {
        if found.front != front || found.target_group.as_ref() != Some(&target_group) {
            if front.protocol == Protocol::Tls && found.front.alpn.is_some() {
                front.alpn.get_or_insert_with(|| NO_ALPN.into());
            }
            let modify = Change::ModifyListener {
                listener: found.arn.clone(),
                port,
                front,
                target_group,
            };
            builder.push(Stage::Listeners, Action::Network(modify));
        }
        // Older controllers tagged no listener, and adoption is not to write.
        if builder.context.ownership().of_part(&found.tags) {
            builder.retag(Resource::Network(found.arn.clone()), &found.tags);
        }
        found.arn.clone()
    } else {
        let (balancer, tags) = (balancer.clone(), builder.tags(Part::Listener(port)));
        builder.push(
            Stage::Listeners,
            Action::Network(Change::CreateListener {
                balancer,
                port,
                front,
                target_group,
                tags,
            }),
        );
        Arn::pending(&listener_name(port))
    };
    if wanted.front.protocol == Protocol::Tls {
        certificates(
            builder,
            &listener,
            wanted,
            found
                .map(|found| &found.extra_certificates)
                .unwrap_or(&BTreeSet::new()),
        );
    }
}

/// Settles the optional TLS settings. Those of an adopted listener stay unless they are asked for.
fn front(
    builder: &mut PlanBuilder<'_>,
    port: Port,
    wanted: &Front,
    found: Option<&Front>,
) -> Front {
    let mut front = wanted.clone();
    if wanted.protocol != Protocol::Tls {
        return front;
    }
    let live = found.filter(|found| found.protocol == Protocol::Tls);
    builder.manages(TLS_POLICY, wanted.policy.is_some());
    if front.policy.is_none() {
        front.policy = live.and_then(|live| live.policy.clone());
        let is_old = front.policy.as_deref().map(accepts_old_tls);
        if builder.needs_default_tls(port, is_old, NETWORK_TLS_POLICY) {
            front.policy = Some(NETWORK_TLS_POLICY.into());
        }
    }

    let asked = wanted.alpn.is_some();
    front.alpn.take_if(|alpn| alpn == NO_ALPN);
    let differs = asked && live.is_some_and(|live| live.alpn != front.alpn);
    let held = differs
        && builder.keeps_difference(
            SpecField::Alpn,
            WHOLE,
            "the listeners have another ALPN policy than this",
        );
    if held || (!builder.manages("alpn", asked) && builder.adopted()) {
        front.alpn = live.and_then(|live| live.alpn.clone());
    }
    front
}

/// People add certificates by hand, as cloud-provider-aws takes only one. Those stay.
fn certificates(
    builder: &mut PlanBuilder<'_>,
    listener: &Arn,
    wanted: &NetworkListener,
    found: &BTreeSet<String>,
) {
    let (port, extra) = (wanted.port, &wanted.extra_certificates);
    builder.memory.certificates.extend(extra.iter().cloned());
    let add: BTreeSet<_> = extra - found;
    let remove: BTreeSet<_> = &(found & &builder.context.memory.certificates) - extra;
    // AWS adds one certificate for each call.
    let add = add.into_iter().map(|one| Change::AddCertificates {
        listener: listener.clone(),
        port,
        certificates: [one].into(),
    });
    // AWS refuses to remove the default one.
    let remove = remove
        .into_iter()
        .filter(|one| Some(one) != wanted.front.certificate.as_ref());
    let remove = remove.map(|one| Change::RemoveCertificates {
        listener: listener.clone(),
        port,
        certificates: [one].into(),
    });
    builder.push(
        Stage::Tidy,
        Step::Chain(add.chain(remove).map(Action::Network).collect()),
    );
}

pub(super) fn drop_others(
    builder: &mut PlanBuilder<'_>,
    wanted: &[NetworkListener],
    found: &[ObservedListener],
) {
    let dropped: Vec<_> = found
        .iter()
        .filter(|live| wanted.iter().all(|listener| listener.port != live.port))
        .collect();
    let stage = if wanted.len() + dropped.len() > MOST_LISTENERS {
        Stage::Attach
    } else {
        Stage::Tidy
    };
    for live in dropped {
        builder.push(
            stage,
            Action::Network(Change::DeleteListener {
                listener: live.arn.clone(),
                port: live.port,
            }),
        );
    }
}
