//! What an Ingress gets without asking: certificates, and settings that others have brought.

use elbow_core::cloud::certificate::Certificate;
use elbow_core::event::report::{Kind, Outcome};
use elbow_sim::Sim;
use elbow_sim::cluster::{Ingress, Service};

use crate::ingresses::{GROUP, cluster, member, serve, serving};

const PROTECTION: &str = "load-balancer-attributes";

fn issue(sim: &mut Sim, name: &str, domain: &str, (is_public, expires): (bool, u64)) {
    let arn = format!("arn:aws:acm:us-east-1:123456789012:certificate/{name}");
    let certificate = Certificate {
        arn,
        domains: vec![domain.into()],
        expires,
        is_public,
    };
    sim.provision(|aws| aws.issued.push(certificate.clone()));
}

fn attached(sim: &Sim) -> Vec<String> {
    let aws = sim.aws();
    let all = aws
        .application_of(GROUP)
        .unwrap()
        .listener(443)
        .unwrap()
        .certificates();
    all.map(|arn| arn.rsplit('/').next().unwrap().into())
        .collect()
}

fn for_host(name: &str, number: usize) -> Ingress {
    Ingress {
        host: format!("{name}.test"),
        ..member(name, number).with_tls()
    }
}

#[test]
fn a_public_certificate_beats_a_private_one_that_lasts_longer() {
    let mut sim = cluster(&[]);
    issue(&mut sim, "private", "shop.test", (false, u64::MAX));
    issue(&mut sim, "older", "shop.test", (true, u64::MAX - 2));
    issue(&mut sim, "public", "shop.test", (true, u64::MAX - 1));
    sim.route(&for_host("shop", 1));
    serve(&mut sim);
    assert_eq!(attached(&sim), ["public"]);
}

#[test]
fn at_a_full_quota_a_certificate_gives_way_to_its_successor_and_a_new_host_is_refused() {
    let mut sim = cluster(&[("QUOTA_APPLICATION_CERTIFICATES", "1")]);
    for name in ["shop", "wiki", "blog"] {
        issue(
            &mut sim,
            name,
            &format!("{name}.test"),
            (true, u64::MAX - 1),
        );
    }
    sim.route(&for_host("shop", 1)).route(&for_host("wiki", 2));
    serve(&mut sim);
    assert_eq!(sim.route(&for_host("blog", 3)).rest().written(), [""; 0]);
    sim.assert_result(
        Kind::Ingress,
        "ingress/default/blog",
        Outcome::Refused,
        &["QuotaApplicationCertificates"],
    );

    issue(&mut sim, "renewed", "wiki.test", (true, u64::MAX));
    sim.sweep().rest();
    assert_eq!(attached(&sim), ["shop", "renewed"]);
}

#[test]
fn deletion_protection_holds_the_last_member_that_serves_until_that_lifts_it() {
    let front = member("front", 1).with(PROTECTION, "deletion_protection.enabled=true");
    let mut sim = serving(std::slice::from_ref(&front), &[]);
    sim.route(&member("never", 2).with("auth-type", "oidc"))
        .rest();
    assert_eq!(sim.unroute("front").rest().written(), [""; 0]);
    sim.assert_result(
        Kind::Ingress,
        "ingress/default/front",
        Outcome::Refused,
        &["deletion protection"],
    );

    sim.unroute("never").rest();
    let released = front.with(PROTECTION, "deletion_protection.enabled=false");
    sim.route(&released.with("auth-type", "oidc")).rest();
    assert!(sim.aws().application_of(GROUP).is_none());
}

#[test]
fn dual_stack_outlasts_its_author_while_a_member_has_ipv6_pods() {
    let mut sim = cluster(&[]);
    sim.unchecked();
    sim.edit("web", |web| Service {
        families: &["IPv6"],
        ..web
    });
    let author = member("admin", 1)
        .path("/", "api")
        .with("ip-address-type", "dualstack");
    sim.route(&author)
        .route(&member("front", 2).with("target-type", "ip"))
        .rest();
    sim.unroute("admin").rest();
    assert_eq!(
        sim.aws().application_of(GROUP).unwrap().address_type,
        "dualstack"
    );
}

#[test]
fn the_way_to_the_targets_outlasts_the_member_that_asked_for_it() {
    let front = member("front", 2).with("security-groups", "sg-user");
    let author = member("admin", 1)
        .with("security-groups", "sg-user")
        .with("manage-backend-security-group-rules", "true");
    let mut sim = cluster(&[]);
    sim.unchecked();
    sim.route(&author).route(&front).rest();
    let before = (
        sim.added_rules("sg-nodes"),
        sim.aws().application_of(GROUP).unwrap().groups.clone(),
    );
    assert_eq!((before.0.len(), before.1.len()), (1, 2));

    sim.unroute("admin").rest();
    sim.sweep().rest();
    assert_eq!(
        (
            sim.added_rules("sg-nodes"),
            sim.aws().application_of(GROUP).unwrap().groups.clone()
        ),
        before
    );
}
