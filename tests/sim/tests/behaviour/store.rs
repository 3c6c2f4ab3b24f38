//! What one release stores, every later one must read.

use elbow_engine::world::Item;
use elbow_sim::cluster::{Api, CERTIFICATE, Service};
use elbow_sim::{SECOND, Sim};
use serde_json::{Value, json};

use crate::{classic, network, serving};

/// A cluster that has an item of every kind, with most of their fields.
fn lived_in() -> Sim {
    let mut sim = Sim::with_nodes(3, &[("NLB_SECURITY_GROUPS", "true")]);
    let web =
        network().with("ssl-cert", &format!("{CERTIFICATE},{CERTIFICATE}2")).with("healthcheck-timeout", "3");
    sim.apply(&web.with("additional-resource-tags", "team=a")).apply_api(&Api::new("Classic"));
    sim.apply(&Service::classic("shared").port(80, 30081).with("security-groups", "sg-user"));
    sim.apply(&Service::classic("gone").port(80, 30082)).rest();
    sim.delete("gone").delete_node(3).spot_notice("i-2").relist().sweep().rest();
    sim
}

#[test]
fn a_table_of_format_1_is_read_whole() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/format-1.jsonl");
    let mut sim = lived_in();
    // A released fixture is never written again. A new format gets a new file.
    if !std::fs::exists(path).unwrap() {
        let line = |Item { partition, key, format, revision, expires, body }| {
            let body: Value = serde_json::from_str(&body).unwrap();
            let item = json!({"pk": partition, "sk": key, "format": format, "revision": revision, "expires": expires, "body": body});
            format!("{item}\n")
        };
        crate::assert_file("format-1.jsonl", &sim.items().into_iter().map(line).collect::<String>());
    }
    let item = |line: &str| {
        let item: Value = serde_json::from_str(line).unwrap();
        let [partition, key, revision] =
            ["pk", "sk", "revision"].map(|name| item[name].as_str().unwrap().into());
        Item {
            partition,
            key,
            format: 1,
            revision,
            expires: item["expires"].as_u64(),
            body: item["body"].to_string(),
        }
    };
    sim.replace_items(std::fs::read_to_string(path).unwrap().lines().map(item));
    // The facts, the notice and the snapshot hold, or the sweep would change something.
    assert!(sim.run_for(60 * SECOND).sweep().converge().writes.is_empty());
    // So does the memory of what elbow wrote, or these would stay.
    sim.apply(&network()).delete("shared").delete_api().converge();
}

#[test]
fn an_item_of_an_unknown_format_is_never_overwritten() {
    for partition in ["service", "balancer", "node", "shared"] {
        let mut sim = serving(&classic());
        let from_the_future =
            |item: Item| if item.partition == partition { Item { format: 2, ..item } } else { item };
        let items: Vec<_> = sim.items().into_iter().map(from_the_future).collect();
        let usage =
            sim.replace_items(items.clone()).edit("web", |web| web.port(443, 30443)).relist().sweep().rest();
        assert!(usage.writes.is_empty() && sim.dead_letters() > 0, "{partition}");
        assert!(items.iter().filter(|item| item.format == 2).all(|item| sim.items().contains(item)));
    }
}
