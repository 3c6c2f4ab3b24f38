//! A network load balancer's listeners, which are always changed in place.

use std::collections::{BTreeMap, BTreeSet};

use super::attributes::{self, Scope};
use super::defaults;
use super::standby::{Standby, still_serves};
use super::target_groups::Planned;
use crate::base::Port;
use crate::base::ids::{Arn, short_arn};
use crate::cloud::action::{Action, Resource, Step};
use crate::cloud::network::MODERN_TLS;
use crate::cloud::network::{
    Attributes, Change, Front, MOST_LISTENERS, ObservedListener, Protocol, TargetGroup,
    listener_name,
};
use crate::model::balancer::{Backend, GroupKey, LoadBalancer, SpecField, V2Listener, V2Spec};
use crate::model::names::Part;
use crate::plan::balancer::adoption::WHOLE;
use crate::plan::balancer::builder::PlanBuilder;
use crate::plan::balancer::defaults::{TLS_POLICY, accepts_old_tls};
use crate::plan::balancer::stages::Stage;

/// A call that leaves ALPN out keeps it. This value turns it off.
const NO_ALPN: &str = "None";
/// In a record's `settings` while the spec names an ALPN policy.
const ALPN: &str = "alpn";

/// Changes the spec wherever a live port is to go on as it is. Returns the target group that each
/// listener forwards to now, under the key of the group that it is to forward to.
pub(super) fn keep_what_serves<'a>(
    builder: &mut PlanBuilder<'_>,
    spec: &mut V2Spec,
    found: &[ObservedListener],
    owned: &[&'a TargetGroup],
    can_test: bool,
) -> BTreeMap<GroupKey, &'a TargetGroup> {
    let mut serving = BTreeMap::new();
    for wanted in &mut spec.listeners {
        let key = wanted.default;
        let Some(backend) = spec.groups.iter_mut().find(|group| group.key == key) else {
            continue;
        };
        let is_a_test = builder.context.memory.test_listeners.contains(&wanted.port);
        let listener = found
            .iter()
            .find(|listener| listener.port == wanted.port && !is_a_test);
        let arn = listener.and_then(|listener| listener.target_group.as_ref());
        let group = owned.iter().copied().find(|group| Some(&group.arn) == arn);
        defaults::keep_plain_text(builder, backend, listener.zip(group));
        keep_family(builder, backend, group, can_test);
        match (listener, group) {
            (Some(listener), Some(group)) => {
                keep_protocols(builder, (wanted, backend), (listener, group));
                serving.insert(backend.key, group);
            }
            (Some(listener), None) if builder.is_adopting() => {
                refuse_unknown_group(builder, listener)
            }
            _ => {}
        }
    }
    serving
}

/// Where either family would do, a group that works keeps its own. Only pods that were in the spec's
/// family follow an edit to the other, and only if a test listener can show that they answer there.
fn keep_family(
    builder: &mut PlanBuilder<'_>,
    wanted: &mut Backend,
    live: Option<&TargetGroup>,
    can_test: bool,
) {
    let live = live.filter(|live| live.kind.is_ip == wanted.kind.is_ip);
    let other = live.filter(|live| live.kind != wanted.kind);
    let follows = wanted.kind.is_ip
        && builder.takes_default(&format!("family:{}", wanted.key), other.is_none())
        && can_test
        && other.is_none_or(|live| still_serves(builder, live, wanted));
    // An empty IPv6 group is no loss, and may be one whose targets AWS will never take.
    let working = other.filter(|live| !live.kind.is_v6 || !live.health.is_empty());
    if let Some(live) = working.filter(|_| wanted.takes_either_family && !follows) {
        wanted.kind = live.kind;
    }
}

/// Nothing is known of such a group, so moving the listener could change what the pods are sent.
fn refuse_unknown_group(builder: &mut PlanBuilder<'_>, listener: &ObservedListener) {
    let problem = match listener.target_group.as_ref().map(short_arn) {
        Some(name) => format!(
            "the target group {name}, which lacks the load balancer's ownership tags; copy them to it"
        ),
        None => "several target groups by weight, which elbow cannot keep; leave only one".into(),
    };
    let text = format!("port {} forwards to {problem}", listener.port);
    builder.findings.error("", text);
}

/// cloud-provider-aws misread `443, 8443`, and could not turn TLS on or off for a live port, so
/// that port may speak another protocol than its annotations say.
fn keep_protocols(
    builder: &mut PlanBuilder<'_>,
    (wanted, backend): (&mut V2Listener, &mut Backend),
    (live, group): (&ObservedListener, &TargetGroup),
) {
    let asked = [wanted.front.protocol, backend.protocol];
    let actual = [live.front.protocol, group.protocol];
    let is_tcp = |protocol: &Protocol| matches!(protocol, Protocol::Tcp | Protocol::Tls);
    let only_tls_differs = asked != actual && asked.iter().chain(&actual).all(is_tcp);
    let [asked, actual] = [asked, actual].map(|[front, back]| format!("{front} -> {back}"));
    let port = wanted.port.to_string();
    let difference = format!("this asks for {asked} on port {port}, but it is {actual}");
    if only_tls_differs && builder.keeps_difference(SpecField::Protocols, &port, &difference) {
        backend.protocol = group.protocol;
        if live.front.protocol != wanted.front.protocol {
            wanted.front = live.front.clone();
            wanted.extra_certificates.clear();
        }
    }
}

pub(super) fn plan(
    builder: &mut PlanBuilder<'_>,
    balancer: &Arn,
    wanted: &[V2Listener],
    groups: &[Planned],
    found: &[ObservedListener],
) {
    let mut kept = BTreeSet::from_iter(wanted.iter().map(|listener| listener.port));
    for listener in wanted {
        let Some(group) = groups
            .iter()
            .rfind(|group| group.spec.key == listener.default)
        else {
            continue;
        };
        // While its next group stands by, a listener stays as it is.
        if group.standby.is_some() {
            keep_record(builder, listener.port);
        }
        let listener = match group.standby {
            None => listener,
            Some(Standby::Targets | Standby::Left) => continue,
            Some(Standby::Health) => &test_listener(listener, &group.arn, &kept, found),
        };
        kept.insert(listener.port);
        builder
            .memory
            .test_listeners
            .extend(group.standby.map(|_| listener.port));
        let live = found.iter().find(|live| live.port == listener.port);
        plan_one(builder, balancer, listener, &group.arn, live);
    }
    drop_others(builder, &kept, found);
}

/// Goes on remembering what elbow has set on a listener, so that it can be taken back later.
fn keep_record(builder: &mut PlanBuilder<'_>, port: Port) {
    let (earlier, attribute) = (builder.context.memory, Scope::Listener(port).prefix());
    let is_the_listeners = |setting: &&String| {
        setting.starts_with(&attribute) || [TLS_POLICY, ALPN].contains(&setting.as_str())
    };
    let settings = earlier.settings.iter().filter(is_the_listeners);
    builder.memory.settings.extend(settings.cloned());
    let certificates = earlier.certificates.iter();
    builder.memory.certificates.extend(certificates.cloned());
}

/// A copy of `listener` on a port that nothing else has. See [`Standby`].
fn test_listener(
    listener: &V2Listener,
    group: &Arn,
    taken: &BTreeSet<Port>,
    found: &[ObservedListener],
) -> V2Listener {
    let is_for_another = |port: Port| {
        let mut live = found.iter();
        live.any(|live| live.port == port && live.target_group.as_ref() != Some(group))
    };
    let mut ports = (1..=Port::MAX).rev();
    let free = ports.find(|&port| !taken.contains(&port) && !is_for_another(port));
    V2Listener {
        port: free.unwrap_or(Port::MAX),
        extra_certificates: BTreeSet::new(),
        attributes: Attributes::new(),
        ..listener.clone()
    }
}

fn plan_one(
    builder: &mut PlanBuilder<'_>,
    balancer: &Arn,
    wanted: &V2Listener,
    target_group: &Arn,
    found: Option<&ObservedListener>,
) {
    let port = wanted.port;
    let live = found.map(|found| &found.front);
    let mut front = front(builder, port, &wanted.front, live);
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
        if builder.context.ownership.of_part(&found.tags) {
            builder.retag(Resource::Network(found.arn.clone()), &found.tags);
        }
        found.arn.clone()
    } else {
        let create = Change::CreateListener {
            balancer: balancer.clone(),
            port,
            front,
            target_group,
            tags: builder.tags(Part::Listener(port)),
        };
        builder.push(Stage::Listeners, Action::Network(create));
        Arn::pending(&listener_name(port))
    };
    if wanted.front.protocol.has_attributes() {
        set_attributes(builder, listener.clone(), wanted, found);
    }
    if wanted.front.protocol == Protocol::Tls {
        let live = found.map(|found| &found.extra_certificates);
        certificates(builder, &listener, wanted, live.unwrap_or(&BTreeSet::new()));
    }
}

fn set_attributes(
    builder: &mut PlanBuilder<'_>,
    listener: Arn,
    wanted: &V2Listener,
    found: Option<&ObservedListener>,
) {
    let (port, none) = (wanted.port, Attributes::new());
    let live = found.map(|found| &found.attributes);
    let (scope, current) = (Scope::Listener(port), live.unwrap_or(&none));
    let attributes = attributes::changes(builder, scope, &none, &wanted.attributes, current, live);
    if !attributes.is_empty() {
        let change = Change::SetListenerAttributes {
            listener,
            port,
            attributes,
        };
        builder.push(Stage::Last, Action::Network(change));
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
        if builder.needs_default_tls(port, is_old, MODERN_TLS) {
            front.policy = Some(MODERN_TLS.into());
        }
    }

    let asked = wanted.alpn.is_some();
    front.alpn.take_if(|alpn| alpn == NO_ALPN);
    let differs = asked && live.is_some_and(|live| live.alpn != front.alpn);
    let difference = "the listeners have another ALPN policy than this";
    let held = differs && builder.keeps_difference(SpecField::Alpn, WHOLE, difference);
    if held || (!builder.manages(ALPN, asked) && builder.adopted()) {
        front.alpn = live.and_then(|live| live.alpn.clone());
    }
    front
}

/// AWS chooses by SNI only from the list, so beside others the default certificate has to be there too.
fn certificate_list(
    builder: &mut PlanBuilder<'_>,
    wanted: &V2Listener,
    found: &BTreeSet<String>,
) -> BTreeSet<String> {
    let mut list = wanted.extra_certificates.clone();
    let Some(default) = &wanted.front.certificate else {
        return list;
    };
    let is_listed = found.contains(default);
    let source = |spec: &LoadBalancer| spec.sources.get(&SpecField::Certificates).cloned();
    let is_edit = builder
        .accepted
        .is_some_and(|accepted| source(accepted) != source(builder.desired));
    if !list.is_empty() && builder.takes_default("default-certificate-listed", is_listed || is_edit)
    {
        list.insert(default.clone());
    }
    // If it stayed there after its renewal, clients would go on getting it until it expired.
    if is_listed || (builder.adopted() && builder.behaviour.lists_default_certificate) {
        builder.memory.certificates.insert(default.clone());
    }
    list
}

/// People add certificates by hand, as cloud-provider-aws takes only one. Those stay.
fn certificates(
    builder: &mut PlanBuilder<'_>,
    listener: &Arn,
    wanted: &V2Listener,
    found: &BTreeSet<String>,
) {
    let (port, extra) = (wanted.port, &certificate_list(builder, wanted, found));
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
    let calls = add.chain(remove).map(Action::Network).collect();
    builder.push(Stage::Tidy, Step::Chain(calls));
}

fn drop_others(builder: &mut PlanBuilder<'_>, kept: &BTreeSet<Port>, found: &[ObservedListener]) {
    let is_dropped = |live: &&ObservedListener| !kept.contains(&live.port);
    let dropped: Vec<_> = found.iter().filter(is_dropped).collect();
    let stage = if kept.len() + dropped.len() > MOST_LISTENERS {
        Stage::Attach
    } else {
        Stage::Tidy
    };
    for live in dropped {
        let (listener, port) = (live.arn.clone(), live.port);
        let delete = Change::DeleteListener { listener, port };
        builder.push(stage, Action::Network(delete));
    }
}
