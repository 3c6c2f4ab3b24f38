//! Ingresses, with the relay's own decisions between the cluster and the stack. The judge follows
//! their requests across every write.

use elbow_core::base::mode::Mode;
use elbow_core::cloud::action::Action;
use elbow_core::cloud::application::Change;
use elbow_core::event::report::{Kind, Outcome};
use elbow_sim::aws::{Answer, CLIENTS, Request};
use elbow_sim::cluster::{Ingress, Service, WEB_ACL};
use elbow_sim::{MINUTE, Mishap, SECOND, Sim, Usage};

pub const GROUP: &str = "edge";

pub fn member(name: &str, number: usize) -> Ingress {
    Ingress {
        number,
        ..Ingress::new(name)
    }
    .with("group.name", GROUP)
    .path("/", "web")
}

/// Two Nodes, and the Services `web` and `api`, each with two gated pods.
pub fn cluster(settings: &[(&str, &str)]) -> Sim {
    let mut sim = Sim::empty(0, &[&[("INGRESSES", "true")], settings].concat());
    sim.install_relay();
    sim.join(1).join(2).relist();
    for (name, node_port) in [("web", 30080), ("api", 30081)] {
        let service = Service {
            kind: "NodePort",
            target_port: Some(8080),
            ..Service::classic(name).port(80, node_port)
        };
        sim.apply(&service).deploy(name, 2, true);
    }
    sim.rest();
    sim
}

/// Comes to rest with every Ingress served.
#[track_caller]
pub fn serve(sim: &mut Sim) -> Usage {
    let usage = sim.rest();
    sim.or_fail(sim.check_ingresses());
    sim.settle_ingresses();
    usage
}

pub fn serving(ingresses: &[Ingress], settings: &[(&str, &str)]) -> Sim {
    let mut sim = cluster(settings);
    for ingress in ingresses {
        sim.route(ingress);
    }
    serve(&mut sim);
    sim
}

pub fn reaches(sim: &Sim, request: &Request, service: &str) -> bool {
    let aws = sim.aws();
    aws.answer(aws.application_of(GROUP).unwrap(), request)
        .reaches(service)
}

#[test]
fn a_group_is_served_and_leaves_nothing_behind() {
    let mut sim = cluster(&[]);
    let before = sim.aws().shape();
    sim.route(
        &member("front", 1)
            .path("/api", "api")
            .with("target-type", "ip")
            .with("wafv2-acl-arn", WEB_ACL),
    );
    sim.route(&member("admin", 2).with_login());
    serve(&mut sim);
    assert_eq!(sim.sweep().rest().written(), [""; 0]);

    sim.unroute("front").unroute("admin").rest();
    let mut left = &sim.aws().shape() - &before;
    left.retain(|line| !line.contains("sg-k8s-traffic"));
    assert_eq!(Vec::from_iter(left), [""; 0]);
    assert_eq!(sim.added_rules("sg-nodes"), [""; 0]);
    assert!(sim.cluster.etcd.ingresses.is_empty());
}

#[test]
fn a_rollout_passes_the_gates_and_moves_no_rule() {
    let mut sim = serving(&[member("front", 1).with("target-type", "ip")], &[]);
    let old = sim.ready_pods("web");
    sim.deploy("web", 2, true);
    let written = serve(&mut sim).written();
    assert!(
        written.iter().all(|call| call.ends_with("Targets")),
        "{written:?}"
    );
    assert_ne!(sim.ready_pods("web"), old);
}

#[test]
fn a_path_that_is_added_to_ninety_rules_takes_one_rule_write() {
    let large = (0..89).fold(member("front", 1), |ingress, number| {
        ingress.path(&format!("/page-{number}"), "web")
    });
    let mut sim = serving(std::slice::from_ref(&large), &[]);
    sim.route(&large.path("/page-45/more", "web"));
    assert_eq!(serve(&mut sim).written(), ["elbv2:CreateRule"]);
}

#[test]
fn a_member_can_leave_at_a_full_quota_and_so_make_room() {
    let members = [member("front", 1).path("/api", "api"), member("admin", 2)];
    let mut sim = serving(&members, &[("QUOTA_APPLICATION_RULES", "3")]);
    sim.tamper(|aws| aws.limits.application_rules = 3);
    assert_eq!(sim.route(&member("blog", 3)).rest().written(), [""; 0]);
    sim.assert_result(
        Kind::Ingress,
        "ingress/default/blog",
        Outcome::Refused,
        &["QuotaApplicationRules"],
    );

    sim.unroute("admin");
    serve(&mut sim);
}

#[test]
fn another_namespace_cannot_take_a_host_or_loosen_its_ranges() {
    let front = member("front", 1).with("inbound-cidrs", "192.0.2.0/24");
    let mut sim = serving(std::slice::from_ref(&front), &[]);
    sim.unchecked();
    let rival = Ingress {
        namespace: "other",
        host: front.host.clone(),
        ..member("rival", 2)
    }
    .with("group.order", "-5");
    let wider = Ingress {
        namespace: "other",
        ..member("wider", 3)
    }
    .with("inbound-cidrs", "0.0.0.0/0");
    assert_eq!(sim.route(&rival).route(&wider).rest().written(), [""; 0]);

    for name in ["rival", "wider"] {
        sim.assert_result(
            Kind::Ingress,
            &format!("ingress/other/{name}"),
            Outcome::Refused,
            &["default/front"],
        );
    }
}

#[test]
fn ranges_outlast_the_member_that_set_them() {
    let admin = member("admin", 2);
    let mut sim = serving(
        &[
            member("front", 1).with("inbound-cidrs", "192.0.2.0/24"),
            admin.clone(),
        ],
        &[],
    );
    sim.unroute("front");
    serve(&mut sim);
    let (aws, stranger) = (
        sim.aws(),
        Request {
            client: CLIENTS[2],
            ..admin.request(80, "/")
        },
    );
    assert_eq!(
        aws.answer(aws.application_of(GROUP).unwrap(), &stranger),
        Answer::Unreachable
    );
}

#[test]
fn a_lost_table_and_a_spell_of_observing_change_nothing() {
    let mut sim = serving(
        &[
            member("front", 1).with("target-type", "ip"),
            member("admin", 2).with_login(),
        ],
        &[],
    );
    sim.replace_items([])
        .set_mode(Mode::Observe)
        .relist()
        .rest();
    sim.set_mode(Mode::Enforce).relist();
    assert_eq!(serve(&mut sim).written(), [""; 0]);
}

#[test]
fn a_rule_that_is_deleted_by_hand_comes_back_without_a_sweep() {
    let mut sim = serving(&[member("front", 1)], &[]);
    let rule = sim.aws().application_of(GROUP).unwrap().listeners[0].rules[0].clone();
    let deletion = Change::DeleteRule {
        rule: rule.arn,
        port: 80,
        conditions: rule.conditions,
    };
    sim.run_for(30 * MINUTE)
        .call_as("console", &Action::Application(deletion));
    assert_eq!(serve(&mut sim).written(), ["elbv2:CreateRule"]);
    assert!(
        sim.take_drift_notices()
            .iter()
            .any(|notice| notice.contains("console"))
    );
}

#[test]
fn a_protected_ingress_keeps_its_rules_until_an_approval() {
    let front = member("front", 1);
    let mut sim = serving(
        &[front.clone(), member("admin", 2)],
        &[("PROTECTED_SERVICES", "default/front")],
    );
    sim.unroute("front").rest();
    assert!(reaches(&sim, &front.request(80, "/"), "web"));
    sim.approve();
    serve(&mut sim);
    assert!(!reaches(&sim, &front.request(80, "/"), "web"));
}

#[test]
fn clients_that_stay_are_never_shut_out_while_ranges_narrow() {
    let front = member("front", 1);
    let mut sim = serving(std::slice::from_ref(&front), &[]);
    sim.route(&front.with("inbound-cidrs", "192.0.2.0/24"));
    assert_eq!(
        serve(&mut sim).written(),
        [
            "ec2:AuthorizeSecurityGroupIngress",
            "ec2:RevokeSecurityGroupIngress"
        ]
    );
}

#[test]
fn a_load_balancer_that_was_only_begun_goes_when_its_ingress_turns_to_another() {
    let front = member("front", 1);
    let calls = cluster(&[]).route(&front).rest().calls;
    let writes = calls.iter().enumerate().filter(|(_, call)| !call.is_read());
    let mut begun = 0;
    for trap in writes
        .map(|(index, _)| Some((index, Mishap::CrashAfter)))
        .chain([None])
    {
        let mut sim = cluster(&[]);
        sim.route(&front).weather().trap = trap;
        sim.run_for(2 * SECOND).weather().trap = None;
        begun += usize::from(sim.aws().application_of(GROUP).is_some());
        sim.route(&front.clone().without("group.name"));
        serve(&mut sim);
        assert!(sim.aws().application_of(GROUP).is_none(), "{trap:?}");
        assert!(
            sim.aws()
                .groups
                .values()
                .all(|group| !group.name.starts_with("k8s-edge")),
            "{trap:?}"
        );
    }
    assert!(begun > 1);
}

#[test]
fn a_newcomer_cannot_cut_a_member_off() {
    let mut sim = serving(&[member("front", 1)], &[]);
    for newcomer in [
        member("admin", 2).with_tls().with("ssl-redirect", "443"),
        member("admin", 2).with("security-groups", "sg-user"),
    ] {
        assert_eq!(sim.route(&newcomer).rest().written(), [""; 0]);
        sim.assert_result(
            Kind::Ingress,
            "ingress/default/admin",
            Outcome::Refused,
            &["default/front"],
        );
    }
}

#[test]
fn a_load_balancer_that_is_deleted_by_hand_comes_back_as_closed_as_it_was() {
    let mut sim = serving(
        &[
            member("front", 1),
            member("admin", 2).with("wafv2-acl-arn", WEB_ACL),
        ],
        &[],
    );
    sim.unroute("admin")
        .route(&member("blog", 3).with("scheme", "internet-facing"))
        .rest();
    let old = sim.aws().application_of(GROUP).unwrap().clone();
    sim.call_as(
        "console",
        &Action::Application(Change::Delete(old.arn.clone())),
    )
    .rest();
    sim.sweep().rest();

    let new = sim.aws().application_of(GROUP).unwrap().clone();
    assert_ne!(new.arn, old.arn);
    assert_eq!(
        (new.scheme, new.web_acl),
        (old.scheme, Some(WEB_ACL.into()))
    );
}

#[test]
fn another_members_plain_port_does_not_pass_a_login() {
    let front = member("front", 2).with_tls();
    let admin = Ingress {
        host: front.host.clone(),
        paths: [("/admin".into(), "web".into())].into(),
        ..member("admin", 1)
    };
    let mut sim = cluster(&[]);
    sim.unchecked();
    sim.route(
        &admin
            .with_login()
            .with("listen-ports", r#"[{"HTTPS": 443}]"#),
    )
    .route(&front)
    .rest();
    assert!(reaches(&sim, &front.request(80, "/"), "web"));
    let aws = sim.aws();
    assert_eq!(
        aws.answer(
            aws.application_of(GROUP).unwrap(),
            &front.request(80, "/admin")
        ),
        Answer::Redirect
    );
}

#[test]
fn a_protected_ingress_keeps_its_last_port_until_an_approval() {
    let front = member("front", 1);
    let mut sim = serving(
        std::slice::from_ref(&front),
        &[("PROTECTED_SERVICES", "default/front")],
    );
    sim.unchecked();
    assert_eq!(
        sim.route(
            &front
                .clone()
                .with("listen-ports", r#"[{"HTTP": 81}]"#)
                .path("/", "api")
        )
        .rest()
        .written(),
        [""; 0]
    );
    sim.approve().rest();
    assert!(reaches(&sim, &front.request(81, "/"), "api"));
}

#[test]
fn rules_wait_until_a_new_load_balancer_can_take_its_web_acl() {
    let mut sim = cluster(&[]);
    sim.tamper(|aws| aws.provisioning = 3 * MINUTE)
        .route(&member("front", 1).with("wafv2-acl-arn", WEB_ACL));
    sim.run_for(2 * MINUTE).assert_result(
        Kind::Ingress,
        "ingress/default/front",
        Outcome::Waiting,
        &["new load balancer"],
    );
    serve(&mut sim);
}

#[test]
fn a_member_waits_for_the_ranges_that_it_was_admitted_with() {
    let (mut sim, admin) = (cluster(&[]), member("admin", 2));
    sim.route(
        &member("front", 1)
            .with("target-type", "ip")
            .with("inbound-cidrs", "192.0.2.0/24"),
    )
    .route(&admin);
    let written = serve(&mut sim).writes;
    assert!(
        written
            .iter()
            .all(|(_, action)| !action.to_string().contains("0.0.0.0/0")),
        "{written:?}"
    );
}
