//! Faults that need two unlikely things at once. Random histories found each of them.

use std::rc::Rc;

use elbow_core::base::settings::Mode;
use elbow_sim::cluster::Service;
use elbow_sim::{Mishap, Sim};

use crate::{classic, network, serving};

/// Another controller carries out an edit while elbow observes. Then elbow enforces again.
fn edit_while_observing(sim: &mut Sim, edited: &Service) {
    let table = sim.items();
    sim.apply(edited).rest();
    sim.replace_items(table)
        .set_mode(Mode::Observe)
        .relist()
        .rest();
    sim.set_mode(Mode::Enforce);
}

#[test]
fn a_selector_that_was_removed_while_elbow_observed_takes_no_node_out() {
    let mut sim = serving(&classic().with("target-node-labels", "pool=odd"));
    edit_while_observing(&mut sim, &classic());
    sim.join(4).rest();
    assert_eq!(sim.members(&classic().balancer()), ["i-1", "i-2", "i-4"]);
}

#[test]
fn a_target_group_that_was_made_while_elbow_observed_is_not_leaked() {
    let mut sim = serving(&network());
    edit_while_observing(&mut sim, &network().port(443, 30443));
    sim.tamper(|aws| {
        for found in aws.network.values_mut().map(Rc::make_mut) {
            found.listeners.retain(|listener| listener.port != 443);
        }
        for group in aws
            .target_groups
            .values_mut()
            .filter(|group| group.port == 30443)
        {
            Rc::make_mut(group).balancers.clear();
        }
    });
    sim.apply(&network()).converge();
}

#[test]
fn a_tombstone_says_nothing_of_a_damaged_node_that_the_index_has_lost() {
    let mut sim = serving(&classic());
    sim.rebuild(Service::clone).rest();
    sim.approve().rest();
    let reborn = sim.cluster.etcd.nodes["node-2"].0.uid.clone();
    sim.damage("node", &reborn).damage("instance", "i-2");
    assert_eq!(sim.sweep().rest().written(), [""; 0]);
}

#[test]
fn a_crash_while_proxy_goes_off_and_on_leaves_a_check_that_passes() {
    let plain = network().local(32000);
    let proxied = plain.clone().with("proxy-protocol", "*");
    let before = serving(&proxied);
    for call in 0..before.clone().apply(&plain).rest().calls.len() {
        let mut sim = before.clone();
        sim.weather().trap = Some((call, Mishap::CrashAfter));
        sim.apply(&plain).run_for(5000).weather().trap = None;
        sim.apply(&proxied).converge();
    }
}

#[test]
fn the_old_check_passes_while_both_the_group_and_the_check_change() {
    for service in [crate::classic(), crate::network()] {
        let mut sim = crate::serving(&service.clone().with("healthcheck-port", "10256"));
        sim.apply(&service.with("security-groups", "sg-user"))
            .converge();
    }
}

#[test]
fn the_old_node_port_serves_while_both_the_group_and_the_port_change() {
    for mut service in [crate::classic(), crate::network()] {
        let mut sim = crate::serving(&service);
        service.ports[0].2 += 1;
        sim.apply(&service.with("security-groups", "sg-user"))
            .converge();
    }
}

#[test]
fn a_notice_is_obeyed_while_a_service_that_was_made_again_waits_for_room_for_its_node_rules() {
    let first = Service::external("web", "instance").port(80, 30080);
    let again = Service {
        uid: Service::classic("again").uid,
        ..first.clone().port(80, 31000)
    };
    let mut before = Sim::with_nodes(2, &[("EXTERNAL_SERVICES", "true")]);
    before.apply(&first).converge();
    before.unchecked();
    before.weather().refusals.insert(
        "ec2:AuthorizeSecurityGroupIngress",
        "RulesPerSecurityGroupLimitExceeded",
    );
    for is_heard_first in [false, true] {
        let mut sim = before.clone();
        if is_heard_first {
            // With the table goes all that would lead the notice to the load balancer, as while it changes hands.
            sim.replace_items([]).spot_notice("i-1").rest();
            sim.apply(&again).relist().rest();
        } else {
            sim.apply(&again).rest();
            sim.spot_notice("i-1").rest();
        }
        let aws = sim.aws();
        let in_use = aws
            .target_groups
            .values()
            .filter(|group| !group.balancers.is_empty());
        assert_eq!(
            Vec::from_iter(
                in_use
                    .flat_map(|group| &group.members)
                    .map(ToString::to_string)
            ),
            ["i-2"],
            "{is_heard_first}"
        );
    }
}
