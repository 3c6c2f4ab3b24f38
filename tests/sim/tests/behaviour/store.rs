//! Items that this release cannot read.

use elbow_engine::world::Item;

use crate::{classic, serving};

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
