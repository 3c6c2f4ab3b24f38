//! The cases that are about one function each.

use std::collections::{BTreeMap, BTreeSet};

use elbow_core::base::tags::EXTERNAL_PART;
use elbow_core::cloud::rules::{Peer, Rule, Traffic};
use elbow_core::input::endpoints::{Endpoint, ObjectRef, PodSet, Ports};
use elbow_core::input::service::annotations::{SCHEME, TYPE};
use elbow_core::input::service::{Claim, ServicePort};
use elbow_core::model::backend_group;
use elbow_core::model::convention::Convention;
use elbow_core::model::names::{Names, Naming, Part};
use elbow_core::plan::node_rules::fold;
use serde_json::{Value, json};

use crate::{items, service, settings};

/// Whether elbow serves it as an external Service.
pub fn claim(input: &Value, expected: &Value) -> [Value; 2] {
    let (service, settings) = (service(&input["service"]), settings(input));
    let claimed = service.is_external() && service.claim(settings.remit()) == Claim::Ours;
    [json!({"claimed": claimed}), expected.clone()]
}

pub fn name(input: &Value, expected: &Value) -> [Value; 2] {
    let (mut service, settings) = (service(&input["service"]), settings(input));
    if let Some((namespace, name)) = input["namespace"].as_str().zip(input["name"].as_str()) {
        (service.metadata.namespace, service.metadata.name) = (namespace.into(), name.into());
    }
    service.spec.ports.push(ServicePort {
        port: 80,
        ..ServicePort::default()
    });
    let annotations = &mut service.metadata.annotations;
    annotations.insert(TYPE.key(), "nlb-ip".into());
    annotations.extend(
        input["scheme"]
            .as_str()
            .map(|scheme| (SCHEME.key(), scheme.into())),
    );
    let names = Names {
        settings: &settings,
        owner: &service.owner(),
        naming: Naming::first(Convention::Controller),
    };
    let found = match (input["resource"].as_str(), service.desired(&settings)) {
        (Some("backendSecurityGroup"), _) => {
            json!({"name": backend_group::name(&settings), "tags": backend_group::tags(&settings)})
        }
        (Some("stack"), _) => {
            let mut tags = names.tags(Part::Balancer);
            tags.remove(EXTERNAL_PART);
            json!({"tags": tags})
        }
        (_, Ok((spec, _))) => json!({"name": names.balancer(&spec)}),
        (_, Err(_)) => json!({"outcome": "refused"}),
    };
    [found, expected.clone()]
}

/// Every pod is taken to have a readiness gate. A terminating one counts only as a last resort.
pub fn pod_targets(input: &Value, expected: &Value) -> [Value; 2] {
    let ports_of = |slice: &Value| -> Ports {
        let port = |port: &Value| {
            (
                port["name"].as_str().unwrap().into(),
                port["port"].as_u64().unwrap().try_into().unwrap(),
            )
        };
        items(&slice["ports"]).map(port).collect()
    };
    let slices: Vec<_> = items(&input["endpointSlices"])
        .map(|slice| (slice, ports_of(slice)))
        .collect();
    let mut endpoints = Vec::new();
    for (slice, ports) in &slices {
        for entry in items(&slice["endpoints"]) {
            let pod = &input["pods"][entry["targetRef"]["name"].as_str().unwrap()];
            let node = &input["nodeReady"][pod["node"].as_str().unwrap_or_default()];
            endpoints.push(Endpoint {
                address: entry["addresses"][0].as_str().unwrap().parse().unwrap(),
                ports,
                ready: entry["conditions"]["ready"] == true,
                serving: entry["conditions"]["serving"] == true,
                terminating: entry["conditions"]["terminating"] == true,
                containers_ready: pod["containersReady"] == true,
                has_gate: true,
                gated: None,
                node_ready: (node != "Unknown").then(|| node == "True"),
                instance: None,
            });
        }
    }
    let has_ready = endpoints.iter().any(|endpoint| endpoint.ready);
    let mut found = BTreeSet::new();
    for subset in PodSet::of(ObjectRef::default(), &endpoints).subsets {
        let port = subset.ports[input["servicePortName"].as_str().unwrap()];
        let pods = subset
            .pods
            .iter()
            .filter(|pod| !(pod.terminating && has_ready));
        found.extend(pods.map(|pod| format!("{}:{port}", pod.address)));
    }
    let expected: BTreeSet<_> = items(&expected["targets"]).map(Value::as_str).collect();
    [json!(found), json!(expected)]
}

pub fn backend_rules(input: &Value, expected: &Value) -> [Value; 2] {
    let needs = input["needs"].as_object().unwrap().values();
    let text = |rules: BTreeSet<Rule>| Vec::from_iter(rules.iter().map(Rule::to_string));
    let found = by_group(needs)
        .into_iter()
        .map(|(group, rules)| (group, text(fold(&rules, None))));
    let expected = by_group([&expected["rules"]])
        .into_iter()
        .map(|(group, rules)| (group, text(rules)));
    [Value::from_iter(found), Value::from_iter(expected)]
}

fn by_group<'a>(all: impl IntoIterator<Item = &'a Value>) -> BTreeMap<&'a str, BTreeSet<Rule>> {
    let mut groups = BTreeMap::<_, BTreeSet<_>>::new();
    for (group, rules) in all
        .into_iter()
        .flat_map(|groups| groups.as_object().unwrap())
    {
        for rule in items(rules) {
            let port = |name, all| {
                rule[name]
                    .as_u64()
                    .map_or(all, |port| port.try_into().unwrap())
            };
            let traffic = Traffic::range(
                rule["protocol"].as_str().unwrap(),
                port("fromPort", 0),
                port("toPort", 65535),
            );
            let rules = items(&rule["from"]).map(|from| Rule::new(traffic.clone(), &peer(from)));
            groups.entry(group.as_str()).or_default().extend(rules);
        }
    }
    groups
}

pub fn peer(text: &Value) -> Peer {
    let text = text.as_str().unwrap();
    text.parse::<ipnet::IpNet>().map_or_else(
        |_| Peer::Group(text.into()),
        |range| Peer::Cidr(range.trunc()),
    )
}
