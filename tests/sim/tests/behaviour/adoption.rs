use elbow_core::cloud::network::{PROXY_PROTOCOL, Protocol};
use elbow_core::event::report::Outcome::{Ready, Refused};
use elbow_sim::aws::by_hand;
use elbow_sim::cluster::{CERTIFICATE, Service};
use elbow_sim::{Sim, stories};

use crate::{classic, network, serving};

/// AWS is as `actual` makes it, and a new stack then meets the Service as it is `annotated`.
#[track_caller]
fn adopting(actual: &Service, annotated: &Service) -> Sim {
    let mut sim = serving(actual);
    sim.cluster.etcd.services.get_mut("web").unwrap().0 = annotated.clone();
    assert_eq!(sim.replace_items([]).relist().rest().written(), [""; 0]);
    assert_eq!(sim.sweep().rest().written(), [""; 0]);
    sim
}

#[test]
fn whatever_is_right_is_adopted_without_a_write() {
    for mut story in stories::all() {
        let sim = story.before.replace_items([]);
        if let Some(api) = sim.cluster.api.clone() {
            sim.apply_api(&api);
        }
        assert_eq!(
            sim.relist().rest().written(),
            [""; 0],
            "before {}",
            story.name
        );
    }
}

#[test]
fn what_was_adopted_is_removed_whole() {
    for service in [
        classic(),
        network(),
        classic().with("security-groups", "sg-user"),
    ] {
        adopting(&service, &service).delete("web").converge();
        // Even if the deletion is the first that elbow hears of it.
        serving(&service)
            .replace_items([])
            .delete("web")
            .relist()
            .converge();
    }
}

#[test]
fn proxy_on_an_nlb_is_not_flipped_either_way_until_it_is_edited() {
    let proxied = |ports| network().with("proxy-protocol", ports);
    for (actual, annotated, edited, value) in [
        (network(), proxied("*"), proxied("80"), "true"),
        (
            proxied("*"),
            network(),
            network().with("target-group-attributes", "proxy_protocol_v2.enabled=false"),
            "false",
        ),
    ] {
        let mut sim = adopting(&actual, &annotated);
        sim.assert_service(
            "web",
            Ready,
            &["PROXY protocol", "until this setting is edited"],
        );
        // Nor does a new target group flip it.
        sim.apply(&annotated.port(80, 30081)).rest();
        assert_ne!(
            sim.target_group(&actual, 80).attributes[PROXY_PROTOCOL],
            value
        );
        sim.apply(&edited).rest();
        assert_eq!(
            sim.target_group(&actual, 80).attributes[PROXY_PROTOCOL],
            value
        );
    }
}

#[test]
fn a_port_keeps_the_protocol_that_its_clients_know() {
    let mut sim = adopting(&network(), &network().with("ssl-cert", CERTIFICATE));
    sim.assert_service(
        "web",
        Ready,
        &["TLS -> TCP on port 80, but it is TCP -> TCP"],
    );
    sim.edit("web", |web| web.with("ssl-ports", "80"))
        .converge();
    assert_eq!(
        sim.network(&network()).listeners[0].front.protocol,
        Protocol::Tls
    );
}

#[test]
fn addresses_that_were_paired_in_another_order_stay_so() {
    let paired = |order| {
        network()
            .with("subnets", "subnet-1a,subnet-1b")
            .with("eip-allocations", order)
    };
    let sim = adopting(
        &paired("eipalloc-1,eipalloc-2"),
        &paired("eipalloc-2,eipalloc-1"),
    );
    sim.assert_service("web", Ready, &["in another order"]);
}

#[test]
fn one_whose_service_is_refused_still_follows_the_nodes() {
    for service in [classic(), network()] {
        let mut sim = adopting(
            &service,
            &service.clone().with("scheme", "internal").refused(),
        );
        sim.assert_service("web", Refused, &["cannot change a scheme"]);
        sim.join_in(3, "sg-spare-nodes").rest();
        // Three clients reach three nodes.
        assert_eq!(sim.aws().paths(&service.balancer()).len(), 9);
    }
}

#[test]
fn renewing_a_certificate_does_not_end_a_hold() {
    let actual = classic()
        .port(443, 30443)
        .with("ssl-cert", CERTIFICATE)
        .with("ssl-ports", "443");
    let mut sim = adopting(&actual, &actual.clone().with("ssl-ports", "443, 80"));
    let writes = sim
        .edit("web", |web| {
            web.with("ssl-cert", &format!("{CERTIFICATE}2"))
        })
        .rest()
        .written();
    assert_eq!(writes, ["elb:SetLoadBalancerListenerSSLCertificate"]);
}

#[test]
fn a_listener_whose_target_group_is_untagged_is_not_moved() {
    let mut sim = serving(&network());
    let arn = sim.target_group(&network(), 80).arn;
    sim.tamper(|aws| {
        let group = by_hand(&mut aws.target_groups, arn.as_str());
        (group.name, group.tags) = ("by-hand".into(), Default::default());
    });
    sim.replace_items([])
        .apply(&network().with("proxy-protocol", "*").refused());
    assert!(sim.relist().rest().writes.is_empty());
    sim.assert_service(
        "web",
        Refused,
        &["lacks the load balancer's ownership tags"],
    );
}
