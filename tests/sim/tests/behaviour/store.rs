//! What one release stores, every later one must read.

use elbow_core::cloud::network::PROXY_PROTOCOL;
use elbow_core::event::report::Outcome::{Ready, Refused};
use elbow_engine::world::Item;
use elbow_sim::cluster::{Api, CERTIFICATE, Service};
use elbow_sim::{SECOND, Sim};
use serde_json::{Value, json};

use crate::{classic, network, serving};

/// Replaces the table with the one in a fixture, which a release wrote in the same story.
///
/// A released fixture is never written again. A new format gets a new file.
fn open_fixture(sim: &mut Sim, name: &str) {
    let path = format!("{}/{name}", env!("CARGO_MANIFEST_DIR"));
    if !std::fs::exists(&path).unwrap() {
        let line = |Item {
                        partition,
                        key,
                        format,
                        revision,
                        expires,
                        body,
                    }| {
            let body: Value = serde_json::from_str(&body).unwrap();
            let item = json!({"pk": partition, "sk": key, "format": format, "revision": revision, "expires": expires, "body": body});
            format!("{item}\n")
        };
        std::fs::write(&path, sim.items().into_iter().map(line).collect::<String>()).unwrap();
    }
    let item = |line: &str| {
        let item: Value = serde_json::from_str(line).unwrap();
        let text = |name: &str| item[name].as_str().unwrap().to_owned();
        Item {
            partition: text("pk"),
            key: text("sk"),
            format: 1,
            revision: text("revision"),
            expires: item["expires"].as_u64(),
            body: item["body"].to_string(),
        }
    };
    sim.replace_items(std::fs::read_to_string(path).unwrap().lines().map(item));
}

/// A cluster that has an item of every kind, with most of their fields.
fn lived_in() -> Sim {
    let mut sim = Sim::with_nodes(3, &[("NLB_SECURITY_GROUPS", "true")]);
    let web = network()
        .with("ssl-cert", &format!("{CERTIFICATE},{CERTIFICATE}2"))
        .with("healthcheck-timeout", "3");
    sim.apply(&web.with("additional-resource-tags", "team=a"))
        .apply_api(&Api::new("Classic"));
    sim.apply(
        &Service::classic("shared")
            .port(80, 30081)
            .with("security-groups", "sg-user"),
    );
    sim.apply(&Service::classic("gone").port(80, 30082)).rest();
    sim.delete("gone")
        .delete_node(3)
        .spot_notice("i-2")
        .relist()
        .sweep()
        .rest();
    sim
}

#[test]
fn a_table_of_format_1_is_read_whole() {
    let mut sim = lived_in();
    open_fixture(&mut sim, "format-1.jsonl");
    // The facts, the notice and the snapshot hold, or the sweep would change something.
    assert!(
        sim.run_for(60 * SECOND)
            .sweep()
            .converge()
            .writes
            .is_empty()
    );
    // So does the memory of what elbow wrote, or these would stay.
    sim.apply(&network())
        .delete("shared")
        .delete_api()
        .converge();
}

#[test]
fn what_format_1_holds_back_stays_held_back() {
    let mut sim = serving(&network());
    let proxied = network().with("proxy-protocol", "*");
    sim.cluster.etcd.services.get_mut("web").unwrap().0 = proxied.clone();
    sim.replace_items([]).relist().rest();

    let plain = Service::classic("plain").port(80, 30081);
    let missing = "arn:aws:acm:us-east-1:1:certificate/missing";
    sim.apply(&plain).rest();
    sim.apply(&plain.with("ssl-cert", missing).refused()).rest();

    let backup = sim.cluster.etcd.clone();
    for number in 0..4 {
        sim.apply(&Service::classic(&format!("lost-{number}")).port(80, 30090 + number))
            .rest();
    }
    sim.restore(&backup).rest();

    open_fixture(&mut sim, "format-1-held.jsonl");
    let swept = sim.run_for(600 * SECOND).sweep().rest();
    assert_eq!(
        (swept.written(), swept.metrics["HeldRemovals"]),
        (vec![], 1)
    );
    assert_eq!(
        sim.target_group(&proxied, 80).attributes[PROXY_PROTOCOL],
        "false"
    );
    sim.assert_service(
        "web",
        Ready,
        &["PROXY protocol", "until this setting is edited"],
    );
    sim.assert_service("plain", Refused, &["The old listener is back"]);

    let approved = sim.approve().rest().written();
    assert_eq!(
        approved
            .iter()
            .filter(|&&call| call == "elb:DeleteLoadBalancer")
            .count(),
        4
    );
}

#[test]
fn an_item_of_an_unknown_format_is_never_overwritten() {
    // Only an event whose fact could not be recorded has to be kept, as a dead letter.
    for (partition, is_edited, is_kept) in [
        ("service", false, true),
        ("balancer", false, false),
        ("node", true, true),
        ("shared", false, true),
    ] {
        let mut sim = serving(&classic());
        let from_the_future = |item: Item| {
            if item.partition == partition {
                Item { format: 2, ..item }
            } else {
                item
            }
        };
        let items: Vec<_> = sim.items().into_iter().map(from_the_future).collect();
        let usage = sim
            .replace_items(items.clone())
            .edit("web", |web| web.port(443, 30443))
            .relist()
            .sweep()
            .rest();
        assert_eq!(
            (!usage.writes.is_empty(), sim.dead_letters() > 0),
            (is_edited, is_kept),
            "{partition}"
        );
        assert_eq!(sim.members(&classic().balancer()), ["i-1", "i-2"]);
        assert!(
            items
                .iter()
                .filter(|item| item.format == 2)
                .all(|item| sim.items().contains(item))
        );
    }
}
