//! A wish to restrict access is honoured or refused, as packets show.

use std::collections::BTreeSet;

use elbow_core::event::report::Outcome::{Ready, Refused};
use elbow_sim::Sim;
use elbow_sim::cluster::Service;

use crate::serving_without_groups;
use crate::{classic, network, serving};

const LISTS: &str = "security-group-prefix-lists";
const OFFICE: &str = "192.0.2.0/24";
const BRANCH: &str = "198.51.100.0/24";

/// The first byte of each client that gets through.
fn clients(sim: &Sim) -> Vec<String> {
    let paths = sim.aws().paths(&classic().balancer());
    let bytes: BTreeSet<_> = paths
        .keys()
        .map(|path| format!("{:.3}", path.client.to_string()))
        .collect();
    bytes.into_iter().collect()
}

fn with_list(mut sim: Sim, size: usize) -> Sim {
    sim.provision(|aws| {
        _ = aws
            .prefix_lists
            .insert("pl-1".into(), (size, vec![OFFICE.parse().unwrap()]))
    });
    sim
}

#[test]
fn a_prefix_list_decides_who_connects() {
    for service in [classic(), network()] {
        let (new, edited) = (Sim::with_nodes(2, &[]), serving(&service));
        for mut sim in [new, edited].map(|sim| with_list(sim, 10)) {
            // The judge knows nothing of what a list holds.
            sim.unchecked();
            sim.apply(&service.clone().with(LISTS, "pl-1")).rest();
            assert_eq!(clients(&sim), ["192"]);
            assert!(sim.sweep().rest().writes.is_empty());
            assert!(sim.replace_items([]).relist().rest().writes.is_empty());
        }
    }
}

#[test]
fn a_prefix_list_counts_at_its_maximum_size() {
    for service in [classic(), network()] {
        let mut sim = with_list(serving(&service), 61);
        assert!(
            sim.apply(&service.with(LISTS, "pl-1").refused())
                .rest()
                .writes
                .is_empty()
        );
        sim.assert_service("web", Refused, &["maximum size", "quota is 60"]);
    }
}

#[test]
fn a_prefix_list_that_does_not_exist_builds_nothing() {
    let mut sim = Sim::with_nodes(2, &[]);
    assert!(
        sim.apply(&classic().with(LISTS, "pl-2").refused())
            .rest()
            .writes
            .is_empty()
    );
    sim.assert_service("web", Refused, &["no prefix list pl-2"]);
}

#[test]
fn an_adopted_load_balancer_is_not_cut_off_by_a_key_that_was_ignored() {
    for (key, value, word) in [
        (LISTS, "pl-1", "not in force"),
        ("interal", "true", "serving like this"),
    ] {
        let mut sim = with_list(serving(&classic()), 10);
        let ignored = classic().with(key, value);
        assert!(
            sim.replace_items([])
                .apply(&ignored)
                .relist()
                .rest()
                .writes
                .is_empty()
        );
        sim.assert_service("web", Ready, &[key, word]);

        sim.apply(&ignored.port(81, 30081)).join(3).rest();
        assert_eq!(sim.classic(&classic()).listeners.len(), 2);
        assert_eq!(clients(&sim), ["192", "198", "203"]);
    }
}

#[test]
fn a_misspelt_restriction_opens_nothing_even_after_the_table_is_lost() {
    for service in [classic(), network()] {
        let mut sim = serving(&service.clone().only_from(&[OFFICE]));
        let misspelt = service.with("source-range", OFFICE).refused();
        assert!(sim.apply(&misspelt).rest().writes.is_empty());
        assert!(sim.replace_items([]).relist().rest().writes.is_empty());
        sim.assert_service("web", Refused, &["limit who can connect"]);
    }
}

#[test]
fn a_refused_edit_narrows_and_no_later_refused_edit_widens() {
    for service in [classic(), network()] {
        let internal = service.clone().with("internal", "true").refused();
        let mut sim = serving(&service.clone().only_from(&[OFFICE, BRANCH]));
        sim.apply(&internal.clone().only_from(&[OFFICE, "203.0.113.0/24"]))
            .rest();
        assert_eq!(clients(&sim), ["192"]);
        assert!(sim.apply(&internal).sweep().rest().writes.is_empty());
        sim.assert_service("web", Refused, &["only these may connect: 192.0.2.0/24"]);
        sim.apply(&service).converge();
    }
}

#[test]
fn a_refused_edit_that_leaves_no_client_says_so() {
    let mut sim = serving(&classic().only_from(&[OFFICE]));
    sim.apply(
        &classic()
            .with("internal", "true")
            .refused()
            .only_from(&[BRANCH]),
    )
    .rest();
    assert!(clients(&sim).is_empty());
    sim.assert_service(
        "web",
        Refused,
        &["nobody can connect until an edit is accepted"],
    );
}

#[test]
fn a_refused_edit_to_a_prefix_list_cuts_nobody_off() {
    for service in [classic(), network()] {
        let mut sim = serving(&service.clone().only_from(&[OFFICE]));
        let missing = service
            .with("security-group-prefix-lists", "pl-0123abcd")
            .refused();
        assert!(sim.apply(&missing).rest().writes.is_empty());
        sim.assert_service("web", Refused, &["there is no prefix list pl-0123abcd"]);
    }
}

#[test]
fn a_load_balancer_that_was_never_accepted_narrows_too() {
    for service in [classic(), network()] {
        let mut sim = serving(&service);
        let internal = service.with("internal", "true").refused();
        assert!(
            sim.replace_items([])
                .apply(&internal)
                .relist()
                .rest()
                .writes
                .is_empty()
        );
        sim.apply(&internal.only_from(&[OFFICE])).rest();
        assert_eq!(clients(&sim), ["192"]);
    }
}

#[test]
fn nodes_admit_only_the_group_that_a_new_network_load_balancer_names() {
    let sim = serving(&network().with("security-groups", "sg-user"));
    assert_eq!(sim.added_rules("sg-nodes"), ["tcp 30080 sg-user"]);
}

#[test]
fn source_ranges_hold_whatever_else_a_network_load_balancer_has() {
    let hiding = |service: Service| {
        service.with(
            "target-group-attributes",
            "preserve_client_ip.enabled=false",
        )
    };
    let office = network().only_from(&[OFFICE]);
    assert_eq!(clients(&serving(&hiding(office.clone()))), ["192"]);
    assert_eq!(
        clients(&serving_without_groups(&hiding(office.clone()))),
        ["192"]
    );
    for edit in [
        hiding(office.clone()),
        office.clone().with("security-groups", "sg-user"),
    ] {
        let mut sim = serving_without_groups(&office);
        assert!(sim.apply(&edit.refused()).rest().writes.is_empty());
        sim.assert_service("web", Refused, &["made without security groups"]);
    }
}

#[test]
fn source_ranges_are_refused_beside_a_group_that_admits_others() {
    for service in [classic(), network()] {
        let mut sim = Sim::with_nodes(2, &[]);
        let open = service
            .only_from(&[OFFICE])
            .with("security-groups", "sg-user");
        assert!(sim.apply(&open.refused()).rest().writes.is_empty());
        sim.assert_service("web", Refused, &["sg-user decides who connects"]);
    }
}
