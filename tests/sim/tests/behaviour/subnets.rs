use elbow_core::cloud::ec2::{RouteTable, Subnet};
use elbow_core::event::report::Outcome::{Ready, Refused};
use elbow_sim::Sim;
use elbow_sim::aws::{by_hand, subnet};

use crate::{classic, network, serving};

fn add(sim: &mut Sim, mut subnet: Subnet) -> &mut Sim {
    subnet
        .tags
        .insert("kubernetes.io/role/elb".into(), "1".into());
    sim.provision(|aws| _ = aws.subnets.insert(subnet.id.clone(), subnet.clone().into()))
}

#[test]
fn a_new_zone_is_joined() {
    for (service, call) in [
        (classic(), "elb:AttachLoadBalancerToSubnets"),
        (network(), "elbv2:SetSubnets"),
    ] {
        let mut sim = serving(&service);
        assert_eq!(
            add(&mut sim, subnet("subnet-1d"))
                .sweep()
                .converge()
                .written()
                .last(),
            Some(&call)
        );
    }
}

#[test]
fn targets_in_a_zone_without_a_subnet_are_reported() {
    serving(&network().with("subnets", "subnet-1a")).assert_service(
        "web",
        Ready,
        &["in us-east-1b get no traffic"],
    );
}

#[test]
fn an_attached_subnet_stays_when_a_better_one_appears() {
    for service in [classic(), network()] {
        assert!(
            add(&mut serving(&service), subnet("subnet-0a"))
                .sweep()
                .rest()
                .writes
                .is_empty()
        );
    }
}

#[test]
fn a_full_subnet_is_passed_over_with_the_reason() {
    let mut sim = Sim::with_nodes(2, &[]);
    add(
        &mut sim,
        Subnet {
            free_addresses: 3,
            ..subnet("subnet-0a")
        },
    )
    .apply(&classic())
    .rest();
    assert!(
        sim.classic(&classic())
            .subnets
            .contains(&"subnet-1a".into())
    );
    sim.assert_service("web", Ready, &["subnet-0a (3 free)"]);
    // Its own interfaces may be what fills an attached one.
    sim.provision(|aws| by_hand(&mut aws.subnets, "subnet-1a").free_addresses = 0);
    assert!(sim.sweep().rest().writes.is_empty());
}

#[test]
fn a_swap_within_a_zone_takes_two_calls_and_is_refused_for_the_last_subnet() {
    for service in [classic(), network()] {
        let in_subnets = |subnets| service.clone().with("subnets", subnets);
        let mut sim = serving(&in_subnets("subnet-1a"));
        add(&mut sim, subnet("subnet-0a"))
            .apply(&in_subnets("subnet-0a").refused())
            .rest();
        sim.assert_service("web", Refused, &["without a subnet"]);
        sim.apply(&in_subnets("subnet-0a,subnet-1b")).converge();
    }
}

#[test]
fn elastic_addresses_pair_with_subnets_in_the_order_typed() {
    let web = network()
        .with("subnets", "subnet-1b, subnet-1a")
        .with("eip-allocations", "eipalloc-1, eipalloc-2");
    let addresses = serving(&web).network(&web).addressing.subnets;
    assert_eq!(
        addresses[&"subnet-1b".into()].allocation.as_deref(),
        Some("eipalloc-1")
    );
    assert_eq!(
        addresses[&"subnet-1a".into()].allocation.as_deref(),
        Some("eipalloc-2")
    );
}

#[test]
fn every_subnet_can_be_swapped_one_zone_at_a_time() {
    for service in [classic(), network()] {
        let in_subnets = |subnets| {
            service
                .clone()
                .with("internal", "true")
                .with("subnets", subnets)
        };
        let usage = serving(&in_subnets("subnet-1a,subnet-1b"))
            .apply(&in_subnets("subnet-2a,subnet-2b"))
            .converge();
        assert_eq!(
            usage
                .written()
                .iter()
                .filter(|call| call.ends_with("Subnets"))
                .count(),
            4
        );
    }
}

#[test]
fn an_attached_subnet_stays_when_discovery_would_no_longer_choose_it() {
    for service in [classic(), network()] {
        let mut sim = serving(&service);
        add(&mut sim, subnet("subnet-0a")).provision(|aws| {
            by_hand(&mut aws.tables, "rtb-private")
                .subnets
                .push("subnet-1a".into());
            by_hand(&mut aws.subnets, "subnet-1b").tags =
                [("kubernetes.io/cluster/other".into(), "owned".into())].into();
        });
        assert!(sim.sweep().rest().writes.is_empty());
        sim.assert_service("web", Ready, &["stays in", "subnet-1a", "subnet-1b"]);
    }
}

#[test]
fn behind_a_firewall_the_tagged_subnets_are_used_and_never_the_firewalls_own() {
    let mut sim = Sim::with_nodes(2, &[]);
    sim.provision(|aws| {
        let subnets = ["subnet-1a", "subnet-1b", "subnet-1c"]
            .map(Into::into)
            .to_vec();
        let table = RouteTable {
            id: "rtb-inspected".into(),
            subnets,
            inspected: true,
            ..RouteTable::default()
        };
        aws.tables.insert(table.id.clone(), table.into());
        for own in ["subnet-0a", "subnet-0d"] {
            aws.subnets.insert(own.into(), subnet(own).into());
        }
    });
    sim.apply(&classic()).rest();
    assert_eq!(
        sim.classic(&classic()).subnets,
        ["subnet-1a", "subnet-1b", "subnet-1c"].map(Into::into)
    );
}
