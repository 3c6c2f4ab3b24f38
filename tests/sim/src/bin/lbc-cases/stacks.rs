//! The cases that are about a whole load balancer. Each goes through the parser and the planner.
//!
//! Three of LBC's flags set the default of an annotation, which is written on the Service instead.
//! Two of its values are not compared, because elbow never writes them: the source NAT prefix, which
//! is off in every case, and the PrivateLink rule, which is only expected where there is no group.

use std::collections::{BTreeMap, BTreeSet};

use elbow_core::base::settings::Settings;
use elbow_core::base::tags::{EXTERNAL_PART, Tags};
use elbow_core::cloud::action::Action;
use elbow_core::cloud::ec2::{Route, RouteTable, SecurityGroup, Subnet, Vpc};
use elbow_core::cloud::elb::Scheme;
use elbow_core::cloud::network::{self, Attributes, Change, HealthCheck, PROXY_PROTOCOL};
use elbow_core::cloud::observed::ObservedBalancers;
use elbow_core::cloud::rules::{Rule, Traffic};
use elbow_core::input::service::{Claim, Service, annotations};
use elbow_core::model::backend_group;
use elbow_core::model::convention::Convention;
use elbow_core::model::names::{Names, Naming, Part};
use elbow_core::plan::balancer::{Context, Plan, Verdict};
use elbow_core::plan::nodes::{KnownNodes, ResolvedNodes};
use elbow_core::plan::record::BalancerRecord;
use serde_json::{Value, json};

use crate::parts::peer;
use crate::{items, service, settings};

pub fn compare(input: &Value, expected: &Value) -> [Value; 2] {
    let (settings, service) = (
        settings(input),
        with_defaults(service(&input["service"]), input),
    );
    if !service.is_external() || service.claim(settings.remit()) != Claim::Ours {
        return [json!({"outcome": "nothing"}), expected.clone()];
    }
    let owner = service.owner();
    let names = Names {
        settings: &settings,
        owner: &owner,
        naming: Naming::first(Convention::Controller),
    };
    let (vpc, existing) = (vpc(input, &settings), existing(input, &service, names));
    let (verdict, plan) = service.desired_state(false, None, &settings).plan(Context {
        settings: &settings,
        owner: &owner,
        ownership: BalancerRecord::default().ownership(&settings, &owner),
        memory: &BalancerRecord::default(),
        observed: &ObservedBalancers {
            network: Vec::from_iter(existing.clone()),
            ..ObservedBalancers::default()
        },
        vpc: &vpc,
        nodes: &ResolvedNodes::new(&KnownNodes::default(), &BTreeMap::new()),
        subject: &service.clone().into(),
        now: 0,
    });
    match verdict {
        Verdict::Accepted => [built(&plan, existing), normalised(expected)],
        _ if expected["outcome"] == "refused" => [json!({"outcome": "refused"}), expected.clone()],
        _ => [json!(plan.status.messages), expected["outcome"].clone()],
    }
}

fn with_defaults(mut service: Service, input: &Value) -> Service {
    let flags = &input["settings"];
    let has_no_groups = flags["featureGates"]["NLBSecurityGroup"] == false;
    let defaults = [
        (
            annotations::TARGET_TYPE,
            flags["defaultTargetType"].as_str(),
        ),
        (
            annotations::SCHEME,
            flags["defaultLoadBalancerScheme"].as_str(),
        ),
        (annotations::NO_GROUPS, has_no_groups.then_some("true")),
    ];
    for (annotation, value) in defaults {
        if let Some(value) = value {
            service
                .metadata
                .annotations
                .entry(annotation.key())
                .or_insert(value.into());
        }
    }
    // `trimmed` keeps target ports only where it knew the pods to be the targets.
    service.spec.ports =
        serde_json::from_value(input["service"]["spec"]["ports"].clone()).unwrap_or_default();
    service
}

fn vpc(input: &Value, settings: &Settings) -> Vpc {
    let subnet = |(zone, subnet): (char, &Value)| Subnet {
        id: subnet["id"].as_str().unwrap().into(),
        zone: format!("r-1{zone}"),
        cidr: subnet["cidr"].as_str().and_then(|text| text.parse().ok()),
        has_ipv6: true,
        ipv6_cidr: items(&subnet["ipv6Cidrs"])
            .chain([&subnet["ipv6Cidr"]])
            .find_map(|text| text.as_str()?.parse().ok()),
        free_addresses: 100,
        tags: Tags::new(),
    };
    let local = items(&input["vpcCidrs"])
        .map(|range| (range.as_str().unwrap().parse().unwrap(), Route::Local));
    let routes = local
        .chain([(Default::default(), Route::InternetGateway)])
        .collect();
    let group = |id: &Value, tags| SecurityGroup {
        id: id.as_str().unwrap().into(),
        tags,
        ..SecurityGroup::default()
    };
    let named = input["securityGroupIds"]
        .as_object()
        .into_iter()
        .flatten()
        .map(|(name, id)| group(id, [("Name".into(), name.clone())].into()));
    let backend = input
        .get("backendSecurityGroup")
        .map(|id| group(id, backend_group::tags(settings)));
    Vpc {
        subnets: ('a'..).zip(items(&input["subnets"])).map(subnet).collect(),
        route_tables: vec![RouteTable {
            main: true,
            routes,
            ..RouteTable::default()
        }],
        groups: named
            .chain(backend)
            .map(|group| (group.id.clone(), group))
            .collect(),
        ..Vpc::default()
    }
}

/// It has the name that elbow would have given it under its scheme.
fn existing(input: &Value, service: &Service, names: Names<'_>) -> Option<network::Observed> {
    let found = input.get("existingLoadBalancer")?;
    let subnets = items(&input["subnets"])
        .map(|subnet| (subnet["id"].as_str().unwrap().into(), Default::default()));
    let mut as_made = service.clone();
    let scheme = found["scheme"].as_str().unwrap();
    as_made
        .metadata
        .annotations
        .retain(|key, _| *key != annotations::INTERNAL.key());
    as_made
        .metadata
        .annotations
        .insert(annotations::SCHEME.key(), scheme.into());
    let spec = as_made.desired(names.settings).ok().map(|(spec, _)| spec);
    Some(network::Observed {
        name: spec.map(|spec| names.balancer(&spec)).unwrap_or_default(),
        vpc: names.settings.vpc.clone(),
        scheme: if scheme == "internal" {
            Scheme::Internal
        } else {
            Scheme::InternetFacing
        },
        groups: items(&found["securityGroups"])
            .map(|id| id.as_str().unwrap().into())
            .collect(),
        addressing: network::Addressing {
            subnets: subnets.collect(),
            ..Default::default()
        },
        tags: names.tags(Part::Balancer),
        ..network::Observed::default()
    })
}

fn users(tags: &Tags) -> Value {
    Value::from_iter(
        tags.clone()
            .into_iter()
            .filter(|(key, _)| !key.contains(".k8s.aws/")),
    )
}

fn check(check: &HealthCheck) -> Value {
    let mut all = json!({
        "port": check.port.map_or(json!("traffic-port"), Value::from),
        "protocol": check.probe.protocol(),
        "intervalSeconds": check.interval,
        "timeoutSeconds": check.timeout,
        "healthyThresholdCount": check.healthy,
        "unhealthyThresholdCount": check.unhealthy,
    });
    if let Some(path) = check.probe.path() {
        all["path"] = path.into();
        all["successCodes"] = check.success_codes.as_deref().unwrap_or("200-399").into();
    }
    all
}

/// What AWS would have after the plan. The node rules are those of all its target groups together.
fn built(plan: &Plan, existing: Option<network::Observed>) -> Value {
    let (mut balancer, mut own_group) = (existing.unwrap_or_default(), Value::Null);
    let (mut listeners, mut groups, mut own_rules) =
        (BTreeMap::new(), BTreeMap::new(), BTreeSet::new());
    let mut needs: BTreeSet<_> = plan
        .memory
        .settled
        .node_ingress
        .iter()
        .flat_map(|ingress| &ingress.needs)
        .map(|(rule, _)| rule.clone())
        .collect();
    let (mut keys, mut group_attributes) = (BTreeMap::new(), BTreeMap::<String, Attributes>::new());
    for action in plan.writes.all().cloned() {
        match action {
            Action::CreateGroup {
                name, description, ..
            } => own_group = json!({"name": name, "description": description}),
            Action::Authorize { rules, .. } => own_rules.extend(rules.into_keys()),
            Action::Tag { tags, .. } => balancer.tags.extend(tags),
            Action::Network(Change::Create {
                name,
                scheme,
                addressing,
                groups,
                tags,
            }) => {
                balancer = network::Observed {
                    name,
                    scheme,
                    addressing,
                    groups,
                    tags,
                    ..balancer
                };
            }
            Action::Network(Change::SetGroups { groups, .. }) => balancer.groups = groups,
            Action::Network(Change::SetAttributes(_, attributes)) => {
                balancer.attributes = attributes
            }
            Action::Network(Change::CreateTargetGroup {
                name,
                kind,
                protocol,
                port,
                health_check,
                tags,
            }) => {
                let pod_groups = plan
                    .memory
                    .settled
                    .pod_groups()
                    .into_iter()
                    .flat_map(|pod_groups| pod_groups.groups);
                needs.extend(
                    pod_groups
                        .filter(|pod_group| pod_group.name == name)
                        .flat_map(|pod_group| pod_group.admission.needs(port).into_keys()),
                );
                keys.insert(format!("(new {name})"), tags[EXTERNAL_PART].clone());
                let group = json!({
                    "name": name, "targetType": kind.target_type(), "ipAddressType": if kind.is_v6 { "ipv6" } else { "ipv4" },
                    "port": port, "protocol": protocol.as_str(), "healthCheck": check(&health_check), "tags": users(&tags),
                    "attributes": {PROXY_PROTOCOL: "false"},
                });
                groups.insert(tags[EXTERNAL_PART].clone(), group);
            }
            Action::Network(Change::SetTargetGroupAttributes(arn, attributes)) => {
                _ = group_attributes.insert(keys[arn.as_str()].clone(), attributes)
            }
            Action::Network(Change::CreateListener {
                port,
                front,
                target_group,
                tags,
                ..
            }) => {
                let listener = json!({
                    "port": port, "protocol": front.protocol.as_str(), "targetGroup": keys[target_group.as_str()], "tags": users(&tags),
                    "sslPolicy": front.policy, "certificateCount": front.certificate.iter().count(),
                });
                listeners.insert(port, listener);
            }
            Action::Network(Change::AddCertificates { port, .. }) => {
                let count = &mut listeners.get_mut(&port).unwrap()["certificateCount"];
                *count = json!(count.as_u64().unwrap() + 1);
            }
            _ => {}
        }
    }
    for (key, attributes) in group_attributes {
        let all = groups.get_mut(&key).unwrap()["attributes"]
            .as_object_mut()
            .unwrap();
        all.extend(
            attributes
                .into_iter()
                .map(|(key, value)| (key, value.into())),
        );
    }
    let own = format!("(new {})", own_group["name"].as_str().unwrap_or_default());
    let shown = |text: String| text.replace(&own, "managed");
    if own_group.is_object() {
        own_group["rules"] = json!(BTreeSet::from_iter(own_rules.iter().map(Rule::to_string)));
    }
    json!({
        "name": balancer.name,
        "scheme": balancer.scheme.as_str(),
        "ipAddressType": if balancer.addressing.dual_stack { "dualstack" } else { "ipv4" },
        "securityGroups": Vec::from_iter(balancer.groups.iter().map(|id| shown(id.to_string()))),
        "subnets": Vec::from_iter(balancer.addressing.subnets.keys()),
        "attributes": balancer.attributes,
        "tags": users(&balancer.tags),
        "ownGroup": own_group,
        "listeners": Vec::from_iter(listeners.into_values()),
        "targetGroups": groups,
        "backendRules": BTreeSet::from_iter(needs.iter().map(|rule| shown(rule.to_string()))),
    })
}

/// The expected value in the form of [`built`].
fn normalised(expected: &Value) -> Value {
    let or = |value: &Value, default: Value| {
        if value.is_null() {
            default
        } else {
            value.clone()
        }
    };
    let rule = |port: &Value, from: &Value| {
        let number = port["port"].as_i64().and_then(|port| port.try_into().ok());
        Rule::new(
            Traffic::from_wire(port["protocol"].as_str().unwrap(), number, number),
            &peer(from),
        )
        .to_string()
    };
    let (balancer, mut own_group) = (
        &expected["loadBalancer"],
        expected["managedSecurityGroup"].clone(),
    );
    if own_group.is_object() {
        own_group["rules"] = json!(BTreeSet::from_iter(
            items(&own_group["rules"]).map(|own| rule(own, &own["from"]))
        ));
    }
    let mut listeners: Vec<_> = items(&expected["listeners"]).cloned().collect();
    listeners.sort_by_key(|listener| listener["port"].as_u64());
    for listener in &mut listeners {
        for (key, default) in [
            ("tags", json!({})),
            ("sslPolicy", Value::Null),
            ("certificateCount", json!(0)),
        ] {
            listener[key] = or(&listener[key], default);
        }
    }
    let (mut groups, mut needs) = (expected["targetGroups"].clone(), BTreeSet::new());
    for group in groups
        .as_object_mut()
        .into_iter()
        .flat_map(|groups| groups.values_mut())
    {
        group["tags"] = or(&group["tags"], json!({}));
        for entry in items(
            &group
                .as_object_mut()
                .unwrap()
                .remove("backendRules")
                .unwrap_or_default(),
        ) {
            needs.extend(
                items(&entry["ports"])
                    .flat_map(|port| items(&entry["from"]).map(|from| rule(port, from))),
            );
        }
    }
    json!({
        "name": balancer["name"],
        "scheme": balancer["scheme"],
        "ipAddressType": balancer["ipAddressType"],
        "securityGroups": or(&balancer["securityGroups"], json!([])),
        "subnets": Vec::from_iter(items(&balancer["subnets"]).map(|subnet| &subnet["subnetID"])),
        "attributes": or(&balancer["attributes"], json!({})),
        "tags": or(&balancer["tags"], json!({})),
        "ownGroup": own_group,
        "listeners": listeners,
        "targetGroups": groups,
        "backendRules": needs,
    })
}
