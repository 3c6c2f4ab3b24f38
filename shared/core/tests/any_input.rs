//! No JSON and no annotation text makes elbow panic, or say something that could drive a terminal.

#![allow(clippy::unwrap_used, reason = "in a test, a panic is a failure")]

use elbow_core::base::settings::Settings;
use elbow_core::base::{Millis, limits};
use elbow_core::cloud::ec2::{Instances, Route, RouteTable, Subnet, Vpc};
use elbow_core::cloud::observed::ObservedBalancers;
use elbow_core::event::Event;
use elbow_core::input::service::annotations::ALL;
use elbow_core::input::subject::Subject;

use elbow_core::plan::balancer::Context;
use elbow_core::plan::nodes::{KnownNodes, ResolvedNodes};
use elbow_core::plan::record::BalancerRecord;
use elbow_core::plan::{binding, routes};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

const NOW: Millis = 1_800_000_000_000;

fn samples() -> Vec<Value> {
    let directory =
        std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../events")).unwrap();
    let mut paths: Vec<_> = directory.map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| {
        path.extension()
            .is_some_and(|extension| extension == "json")
    });
    paths.sort();
    paths
        .iter()
        .map(|path| serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap())
        .collect()
}

/// Any text, with a leaning to what the parsers treat specially.
fn text() -> impl Strategy<Value = String> {
    let words = "true|nlb|dualstack|HTTP|Network|Internal|traffic-port|sg-1|subnet-1|eipalloc-1|arn:a:b:c:\
         d:e|::/0";
    prop_oneof![
        words,
        "[0-9]{1,5}",
        "[-0-9a-c*,=./: \n]{0,12}",
        "(?s).{0,8}",
        "\u{1b}\\[2J|é{200}"
    ]
}

fn any_json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        select(vec![0, 1, 65536, i64::MAX, i64::MIN]).prop_map(Value::from),
        text().prop_map(Value::from),
    ];
    leaf.prop_recursive(3, 12, 3, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::vec((text(), inner), 0..3).prop_map(Value::from_iter),
        ]
    })
}

/// Replaces what `path` leads to, going down for as long as there is a way.
fn graft(value: &mut Value, path: &[Index], scion: Value) {
    let mut children: Vec<_> = match value {
        Value::Array(items) => items.iter_mut().collect(),
        Value::Object(fields) => fields.values_mut().collect(),
        _ => Vec::new(),
    };
    match path.split_first().filter(|_| !children.is_empty()) {
        Some((index, rest)) => graft(
            children.swap_remove(index.index(children.len())),
            rest,
            scion,
        ),
        None => *value = scion,
    }
}

/// Parses and plans an event, and gives all that would be shown to people.
fn handle(body: &str) -> Vec<String> {
    let settings = Settings::read(|name| match name {
        "ELBOW_CLUSTER_NAME" => Some("demo.example.com".into()),
        "ELBOW_VPC_ID" => Some("vpc-d42f6ff0dff9dd58b".into()),
        "ELBOW_POD_CIDRS" => Some("10.244.0.0/16".into()),
        _ => None,
    })
    .unwrap();
    let vpc = Vpc {
        subnets: vec![Subnet {
            id: "subnet-1".into(),
            cidr: "10.0.0.0/24".parse().ok(),
            free_addresses: 99,
            ..Default::default()
        }],
        route_tables: vec![RouteTable {
            main: true,
            routes: [(Default::default(), Route::InternetGateway)].into(),
            tags: settings.cluster.tags(),
            ..Default::default()
        }],
        ..Vpc::default()
    };
    let instances = Instances::new();
    let plan = |subject: Subject, deleted: bool| {
        let (owner, wish) = (
            subject.owner().unwrap(),
            subject
                .intent(deleted, None, &settings)
                .into_balancer()
                .unwrap(),
        );
        let (memory, observed, known) = (
            &BalancerRecord::default(),
            &ObservedBalancers::default(),
            KnownNodes::default(),
        );
        let nodes = &ResolvedNodes::new(&known, &instances);
        let (_, plan) = wish.plan(Context {
            settings: &settings,
            owner: &owner,
            ownership: memory.ownership(&settings, &owner),
            memory,
            observed,
            vpc: &vpc,
            nodes,
            subject: &subject,
            now: NOW,
        });
        let actions = plan.writes.all().map(ToString::to_string);
        plan.status
            .messages
            .iter()
            .map(ToString::to_string)
            .chain(actions)
            .collect()
    };
    match Event::parse(body, NOW) {
        Err(malformed) => vec![malformed.0],
        Ok(Event::Service(fact)) => plan(fact.object.into(), fact.deleted),
        Ok(Event::Binding(fact)) => Vec::from_iter(
            binding::check_offline(&fact.object, None, &settings)
                .iter()
                .map(ToString::to_string),
        ),
        Ok(Event::Api(fact)) => plan(fact.object.into(), fact.deleted),
        Ok(Event::Node(fact) | Event::Route(fact)) => {
            let known = KnownNodes {
                nodes: vec![fact.object],
                ..KnownNodes::default()
            };
            let plan = routes::plan(
                &settings,
                &vpc.route_tables,
                &ResolvedNodes::new(&known, &instances),
                false,
            )
            .unwrap();
            plan.nodes
                .values()
                .flat_map(|node| &node.problems)
                .map(ToString::to_string)
                .collect()
        }
        Ok(_) => Vec::new(),
    }
}

fn is_harmless(line: &str) -> bool {
    !line.contains(char::is_control) && line.len() < 8000
}

proptest! {
    #![proptest_config(Config { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_part_of_any_sample_can_be_anything(
        mut event in select(samples()),
        grafts in prop::collection::vec((prop::collection::vec(any::<Index>(), 0..9), any_json()), 1..3),
    ) {
        for (path, scion) in grafts {
            graft(&mut event["detail"], &path, scion);
        }
        let shown = handle(&event.to_string());
        prop_assert!(shown.iter().all(|line| is_harmless(line)), "{shown:?}");
    }

    #[test]
    fn any_annotation_can_have_any_text(
        class in "nlb|clb",
        pairs in prop::collection::vec((select(ALL.iter().map(|known| known.key()).collect::<Vec<_>>()), text()), 0..4),
        stray in text(),
    ) {
        let fixed = [(ALL[0].key(), class), (ALL[0].key() + &stray, "x".into())];
        let annotations = Value::from_iter(fixed.into_iter().chain(pairs));
        let object = json!({
            "metadata": {"namespace": "a", "name": "b", "uid": "c", "resourceVersion": "1", "annotations": annotations},
            "spec": {"type": "LoadBalancer", "ports": [{"port": 80, "nodePort": 30080}]},
        });
        let event = json!({"source": "elbow.relay", "detail-type": "Service Changed", "detail": {"type": "ADDED", "object": object}});
        let shown = handle(&event.to_string());
        prop_assert!(!shown.is_empty() && shown.iter().all(|line| is_harmless(line)), "{shown:?}");
    }
}

#[test]
fn every_sample_is_well_formed() {
    assert!(
        samples()
            .iter()
            .all(|sample| Event::parse(&sample.to_string(), NOW).is_ok())
    );
}

#[test]
fn size_nesting_and_epochs_past_their_limits_are_refused() {
    let snapshot = |detail: &str| {
        format!(
            r#"{{"source": "elbow.relay", "detail-type": "Cluster Snapshot", "detail": {detail}}}"#
        )
    };
    for (body, reason) in [
        (
            snapshot(&" ".repeat(limits::EVENT_BYTES)),
            "the limit is 524288",
        ),
        (snapshot(&"[".repeat(100_000)), "recursion limit"),
        (
            snapshot(&format!(
                r#"{{"epoch": {}, "services": [], "nodes": []}}"#,
                u64::MAX
            )),
            "ahead of the clock",
        ),
        (
            r#"{"source": "elbow.relay", "detail-type": "API Load Balancer Changed"}"#.into(),
            "takes no event",
        ),
    ] {
        assert!(
            handle(&body).concat().contains(reason),
            "{:?}",
            handle(&body)
        );
    }
}
