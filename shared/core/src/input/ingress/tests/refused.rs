//! What is served while an edit is refused.

use super::*;
use crate::cloud::http::Reply;
use crate::cloud::rules::Peer;

#[test]
fn a_refused_ingress_forwards_to_no_node_port_that_its_service_has_given_up() {
    let with_port = |port: Port, node_port: Port| {
        weighted([90, 10], Some(json!({"port": port, "nodePort": node_port})))
    };
    let accepted = with_port(80, 30081);

    let mut renumbered = with_port(81, 30081);
    assert_eq!(accepted.with_services_of(&renumbered), None);
    assert!(accepted.lags_behind(&renumbered));
    renumbered.services[1].spec.ports[0].node_port = 30090;
    assert_eq!(
        node_ports(&accepted.with_services_of(&renumbered).unwrap()),
        [30090, 30081]
    );

    for later in [
        with_port(81, 30082),
        with_port(80, 0),
        weighted([90, 10], None),
    ] {
        let fallback = accepted.with_services_of(&later).unwrap();
        assert_eq!(node_ports(&fallback), [30080]);
        assert_eq!(fallback.with_services_of(&later), None);
        assert_eq!(fallback.with_services_of(&accepted), Some(accepted.clone()));
    }
}

#[test]
fn a_refused_ingress_publishes_nothing_that_its_edit_may_be_meant_to_protect() {
    let later = ingress("a", "shop.io/", &[CERTIFICATE, ("auth-type", "oidc")]);
    let mut without_service = later.clone();
    without_service.services.clear();

    let mut accepted = ingress("a", "shop.io/", &[CERTIFICATE]);
    let login = [("auth-type", "cognito"), POOL]
        .map(|(name, text)| (format!("{PREFIX}{name}"), text.into()));
    accepted.services[0].metadata.annotations.extend(login);
    assert_eq!(accepted.with_services_of(&later), None);
    let meanwhile = accepted.with_services_of(&without_service).unwrap();
    assert_eq!(meanwhile.with_services_of(&later).as_ref(), Some(&accepted));

    accepted.services.clear();
    assert_eq!(accepted.with_services_of(&later), None);
    assert!(accepted.lags_behind(&later));
}

#[test]
fn a_service_without_a_share_does_not_get_that_of_a_dead_end() {
    let [accepted, later] = [80, 81].map(|port| {
        weighted(
            [0, 100],
            Some(json!({"port": port, "nodePort": 31000 + port})),
        )
    });
    let (member, _) = accepted.with_services_of(&later).unwrap().member().unwrap();
    assert!(matches!(
        member.routes[0].handling.reply,
        Reply::Fixed { status: 503, .. }
    ));
}

#[test]
fn a_refused_edit_can_only_take_clients_away() {
    let accepted = ingress(
        "a",
        "shop.io/",
        &[("inbound-cidrs", "10.0.0.0/8,192.0.2.0/24")],
    );
    let clients = |ingress: &Ingress| ingress.member().unwrap().0.clients.unwrap();
    let after = |ranges| {
        let later = ingress(
            "a",
            "shop.io/",
            &[("inbound-cidrs", ranges), ("auth-type", "oidc")],
        );
        let narrowed = accepted.narrowed_by(&later, &clients(&accepted))?;
        Some(crate::base::message::listed(clients(&narrowed)))
    };
    assert_eq!(
        after("10.1.0.0/16,198.51.100.0/24").as_deref(),
        Some("10.1.0.0/16")
    );
    let elsewhere = ingress(
        "a",
        "shop.io/",
        &[
            ("inbound-cidrs", "10.1.0.0/16"),
            ("scheme", "internet-facing"),
        ],
    );
    assert_eq!(accepted.narrowed_by(&elsewhere, &clients(&accepted)), None);
    let only_v6 = ingress("a", "shop.io/", &[("inbound-cidrs", "2001:db8::/32")]);
    assert_eq!(
        accepted.narrowed_by(&only_v6, &[Peer::anywhere_v4(), Peer::anywhere_v6()].into()),
        None
    );
    for ranges in [
        "0.0.0.0/0",
        "198.51.100.0/24",
        "10.0.0.0/8,192.0.2/24",
        "10.0.0.0/7,192.0.2.0/24",
    ] {
        assert_eq!(after(ranges), None, "{ranges}");
    }
}
