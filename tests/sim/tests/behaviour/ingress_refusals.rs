//! What becomes of an Ingress, and of its neighbours, while elbow or AWS refuses it.

use elbow_core::base::SECOND;
use elbow_core::base::mode::Mode;
use elbow_core::event::report::{Kind, Outcome};
use elbow_sim::Sim;
use elbow_sim::aws::{Answer, CLIENTS, Request};
use elbow_sim::cluster::Ingress;
use elbow_sim::cluster::Service;

use crate::ingresses::{GROUP, cluster, member, reaches, serve, serving};

#[test]
fn a_bad_member_keeps_its_rules_and_holds_up_nobody() {
    for (key, value) in [("auth-type", "oidc"), ("ssl-policy", "missing")] {
        let (front, admin) = (member("front", 1).with_tls(), member("admin", 2));
        let mut sim = serving(&[front.clone(), admin.clone()], &[]);
        sim.route(&front.clone().path("/", "api").with(key, value))
            .route(&admin.clone().path("/api", "api"))
            .rest();

        sim.assert_result(
            Kind::Ingress,
            "ingress/default/front",
            Outcome::Refused,
            &[],
        );
        assert!(reaches(&sim, &front.request(443, "/"), "web"));
        assert!(reaches(&sim, &admin.request(80, "/api"), "api"));
        sim.unroute("front");
        serve(&mut sim);
    }
}

#[test]
fn a_change_of_group_or_scheme_is_refused() {
    let front = member("front", 1);
    let mut sim = serving(std::slice::from_ref(&front), &[]);
    for edit in [
        front.clone().with("group.name", "other"),
        front.clone().with("scheme", "internet-facing"),
    ] {
        assert_eq!(sim.route(&edit).rest().written(), [""; 0]);
        sim.assert_result(
            Kind::Ingress,
            "ingress/default/front",
            Outcome::Refused,
            &["make a second Ingress"],
        );
    }
}

#[test]
fn an_instance_with_a_notice_leaves_though_its_ingress_is_refused() {
    let front = member("front", 1);
    let mut sim = serving(std::slice::from_ref(&front), &[]);
    sim.route(&front.with("auth-type", "oidc")).rest();
    assert_eq!(
        sim.spot_notice("i-1").rest().written(),
        ["elbv2:DeregisterTargets"]
    );
}

#[test]
fn a_member_is_not_refused_for_disagreeing_with_one_that_is() {
    let mut sim = cluster(&[]);
    for (number, (name, scheme)) in [
        ("front", "internet-facing"),
        ("admin", "internal"),
        ("blog", "internet-facing"),
    ]
    .into_iter()
    .enumerate()
    {
        sim.route(&member(name, number).with("scheme", scheme));
    }
    sim.rest();
    sim.assert_result(
        Kind::Ingress,
        "ingress/default/admin",
        Outcome::Refused,
        &[],
    );
    sim.assert_result(Kind::Ingress, "ingress/default/blog", Outcome::Ready, &[]);
}

#[test]
fn a_refused_ingress_follows_its_service_to_another_node_port() {
    let front = member("front", 1);
    let mut sim = serving(std::slice::from_ref(&front), &[]);
    sim.route(&front.clone().with("auth-type", "oidc"))
        .edit("web", |web| web.port(80, 30090))
        .rest();
    sim.assert_result(
        Kind::Ingress,
        "ingress/default/front",
        Outcome::Refused,
        &["still follow"],
    );
    let aws = sim.aws();
    assert_eq!(
        aws.answer(aws.application_of(GROUP).unwrap(), &front.request(80, "/"))
            .group()
            .unwrap()
            .port,
        30090
    );
}

fn answer(sim: &Sim, request: &Request) -> String {
    let aws = sim.aws();
    match aws.answer(aws.application_of(GROUP).unwrap(), request) {
        Answer::Forward { group, .. } => format!("port {}", group.port),
        other => other.to_string(),
    }
}

#[test]
fn so_does_one_whose_edit_aws_has_rejected() {
    let front = member("front", 1).with_tls();
    let mut sim = serving(std::slice::from_ref(&front), &[]);
    sim.route(&front.clone().with("ssl-policy", "missing"))
        .rest();
    sim.edit("web", |web| web.port(80, 30090)).rest();
    sim.assert_result(
        Kind::Ingress,
        "ingress/default/front",
        Outcome::Refused,
        &["SSLPolicyNotFound", "still follow"],
    );
    assert_eq!(answer(&sim, &front.request(443, "/")), "port 30090");

    let calls = sim.sync(&["ingress/ingress-front"]).rest().calls;
    assert_eq!(
        calls
            .iter()
            .filter(|call| !call.is_read() && format!("{call:?}").contains("ModifyListener"))
            .count(),
        1
    );
}

#[test]
fn a_node_port_that_its_service_has_given_up_gets_no_request() {
    let front = member("front", 1).path("/api", "api");
    let mut sim = serving(std::slice::from_ref(&front), &[]);
    sim.edit("api", Service::cluster_ip)
        .edit("web", |web| web.port(80, 30081))
        .rest();
    sim.assert_result(
        Kind::Ingress,
        "ingress/default/front",
        Outcome::Refused,
        &[
            "has no node port",
            "port 80 of the Service api is not where it was",
        ],
    );
    assert_eq!(answer(&sim, &front.request(80, "/api")), "Status(503)");
    assert_eq!(answer(&sim, &front.request(80, "/")), "port 30081");

    sim.edit("api", |api| {
        Service {
            kind: "NodePort",
            ..api
        }
        .port(80, 30082)
    });
    serve(&mut sim);
}

#[test]
fn a_refused_edit_still_shuts_out_the_clients_that_it_drops() {
    for (key, value) in [("auth-type", "oidc"), ("ssl-policy", "missing")] {
        let front = member("front", 1).with_tls();
        let mut sim = serving(std::slice::from_ref(&front), &[]);
        let (friend, stranger) = (
            front.request(443, "/"),
            Request {
                client: CLIENTS[2],
                ..front.request(443, "/")
            },
        );
        sim.route(
            &front
                .clone()
                .with("inbound-cidrs", "192.0.2.0/24")
                .with(key, value),
        )
        .rest();
        sim.assert_result(
            Kind::Ingress,
            "ingress/default/front",
            Outcome::Refused,
            &["only these may connect: 192.0.2.0/24"],
        );
        assert_eq!(
            [&friend, &stranger].map(|request| answer(&sim, request)),
            ["port 30080", "Unreachable"]
        );

        sim.route(&front);
        serve(&mut sim);
        assert_eq!(answer(&sim, &stranger), "port 30080");
    }
}

#[test]
fn a_refused_edit_brings_no_limit_for_other_members() {
    for (key, value) in [("auth-type", "oidc"), ("ssl-policy", "missing")] {
        let (front, admin) = (member("front", 1).with_tls(), member("admin", 2));
        let mut sim = serving(&[front.clone(), admin.clone()], &[]);
        sim.route(&front.with("inbound-cidrs", "192.0.2.0/24").with(key, value))
            .rest();
        let stranger = Request {
            client: CLIENTS[2],
            ..admin.request(80, "/")
        };
        assert_eq!(answer(&sim, &stranger), "port 30080");
    }
}

#[test]
fn a_rejected_edit_that_disturbs_traffic_is_tried_again_only_when_someone_asks() {
    let (front, admin) = (member("front", 1), member("admin", 2));
    let edits = [
        (admin.clone().with("inbound-cidrs", "192.0.2.0/24"), false),
        (front.clone().path("/api", "api"), false),
        (admin, true),
    ];
    for (edit, is_harmless) in edits {
        let mut sim = serving(std::slice::from_ref(&front), &[]);
        sim.weather()
            .refusals
            .insert("elbv2:CreateRule", "ValidationError");
        sim.route(&edit).rest();
        sim.weather().refusals.clear();
        if is_harmless {
            sim.sweep();
        } else {
            assert_eq!(sim.sweep().rest().written(), [""; 0]);
            sim.assert_result(
                Kind::Ingress,
                &format!("ingress/default/{}", edit.name),
                Outcome::Refused,
                &["`elbow sync`"],
            );
            sim.sync(&[&format!("ingress/{}", edit.uid)]);
        }
        serve(&mut sim);
    }
}

#[test]
fn a_refused_namesake_leaves_the_targets_to_its_predecessor_and_nothing_behind() {
    let front = member("front", 1);
    let mut sim = serving(std::slice::from_ref(&front), &[]);
    sim.unchecked();
    sim.route(
        &Ingress {
            uid: "again".into(),
            ..front
        }
        .with("auth-type", "oidc"),
    )
    .rest();
    assert_eq!(
        sim.spot_notice("i-1").rest().written(),
        ["elbv2:DeregisterTargets"]
    );
    sim.unroute("front").rest();
    let aws = sim.aws();
    assert!(aws.application_of(GROUP).is_none());
    assert!(
        aws.target_groups
            .values()
            .all(|group| !group.name.starts_with("k8s-default-web"))
    );
}

#[test]
fn a_load_balancer_that_stays_for_a_refused_member_goes_when_that_turns_to_another() {
    let (mut sim, admin) = (serving(&[member("front", 1)], &[]), member("admin", 2));
    sim.route(&admin.clone().with("auth-type", "oidc")).rest();
    sim.unroute("front").rest();
    serve(sim.route(&admin.without("group.name")));
    assert!(sim.aws().application_of(GROUP).is_none());
}

#[test]
fn protection_holds_for_an_edit_that_was_made_while_elbow_observed() {
    let front = member("front", 1);
    let mut sim = serving(
        std::slice::from_ref(&front),
        &[("PROTECTED_SERVICES", "default/front")],
    );
    sim.unchecked();
    sim.set_mode(Mode::Observe)
        .route(&front.clone().with("tags", "team=a"))
        .rest();
    sim.route(
        &front
            .clone()
            .with("listen-ports", r#"[{"HTTP": 81}]"#)
            .path("/", "api"),
    )
    .rest();
    assert_eq!(
        sim.set_mode(Mode::Enforce).sweep().rest().written(),
        [""; 0]
    );
    sim.approve().rest();
    assert!(reaches(&sim, &front.request(81, "/"), "api"));
}

#[test]
fn a_protected_member_is_not_held_for_the_groups_of_one_whose_name_begins_with_its_own() {
    let mut sim = cluster(&[("PROTECTED_SERVICES", "*")]);
    sim.unchecked();
    sim.route(&member("shop", 1).path("/", "absent"))
        .route(&member("shop-api", 2))
        .rest();
    sim.replace_items([]).relist().rest();
    sim.assert_result(Kind::Ingress, "ingress/default/shop", Outcome::Ready, &[]);
}

#[test]
fn but_it_is_held_for_its_own_group_whose_tag_begins_with_the_name_of_another() {
    let shop = member("shop", 1).path("/", "api-v2");
    let mut sim = cluster(&[("PROTECTED_SERVICES", "default/shop")]);
    sim.unchecked();
    let service = Service {
        kind: "NodePort",
        ..Service::classic("api-v2").port(80, 30082)
    };
    sim.apply(&service).deploy("api-v2", 2, true);
    sim.route(&shop).route(&member("shop-api", 2)).rest();
    sim.set_mode(Mode::Observe)
        .route(&shop.clone().with("tags", "team=a"))
        .rest();
    sim.route(&shop.clone().path("/", "absent")).rest();
    sim.set_mode(Mode::Enforce).sweep().rest();
    assert!(reaches(&sim, &shop.request(80, "/"), "api-v2"));
}

#[test]
fn a_sync_makes_one_try_during_a_drain_and_however_long_that_keeps_it_coming() {
    let (front, admin) = (member("front", 1).with_tls(), member("admin", 2).with_tls());
    let mut sim = serving(&[front.clone(), admin.clone()], &[]);
    sim.route(&front.with("ssl-policy", "missing")).rest();
    sim.route(&admin.path("/", "api")).run_for(30 * SECOND);
    let calls = sim
        .sync(&["ingress/ingress-front", "ingress/ingress-admin"])
        .rest()
        .calls;
    let tries = calls
        .iter()
        .filter(|call| format!("{call:?}").contains("ModifyListener"));
    assert_eq!(tries.count(), 1);
}
