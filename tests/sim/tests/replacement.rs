//! Replacing a load balancer: the published hostname always carries traffic, and nothing leaks.

#![allow(
    clippy::indexing_slicing,
    clippy::unwrap_used,
    reason = "in a test, a panic is a failure"
)]

use std::collections::BTreeSet;

use elbow_core::base::Millis;
use elbow_core::cloud::rules::Traffic;
use elbow_core::cloud::target::Target;
use elbow_core::event::report::{Kind, Outcome, Report};
use elbow_core::model::replacement::{Consent, Progress};
use elbow_sim::aws::{CLIENTS, Path};
use elbow_sim::cluster::{Api, Pod, Service};
use elbow_sim::{MINUTE, Mishap, SECOND, Sim};

const KEEP: &str = "elbow/replace-keep-seconds";
const HOUR: Millis = 60 * MINUTE;

fn classic() -> Service {
    Service::classic("web").port(80, 30080)
}

fn network() -> Service {
    Service::network("web").port(80, 30080)
}

fn replacing(service: Service, keep_seconds: &str) -> Service {
    service
        .with("elbow/replace", "true")
        .with(KEEP, keep_seconds)
}

/// Each kind of edit that needs a new load balancer.
fn kinds() -> [(Service, Service); 7] {
    let external = || Service::external("web", "instance").port(80, 30080);
    [
        (classic(), network()),
        (network(), classic()),
        (classic(), classic().with("internal", "true")),
        (network().with("internal", "true"), network()),
        (classic(), external()),
        (external(), external().with("scheme", "internet-facing")),
        (
            external().with("scheme", "internet-facing"),
            external().with("scheme", "internal"),
        ),
    ]
}

/// One Service, and a relay that writes its hostname.
#[derive(Clone)]
struct Cluster {
    sim: Sim,
    shown: String,
}

impl Cluster {
    fn serving(service: &Service, settings: &[(&str, &str)]) -> Self {
        let mut sim = Sim::with_nodes(2, &[settings, &[("EXTERNAL_SERVICES", "true")]].concat());
        // The usual judge knows one load balancer for a Service. The hostname is watched instead.
        sim.unchecked();
        sim.provision(|aws| aws.provisioning = MINUTE)
            .apply(service)
            .rest();
        let shown = sim.result(Kind::Service, "web").hostname.unwrap();
        sim.run_for(MINUTE).watch_hostnames([&shown]);
        Self { sim, shown }
    }

    fn apply(&mut self, service: &Service) -> &mut Self {
        self.sim.apply(&Service {
            shown: Some(self.shown.clone()),
            ..service.clone()
        });
        self
    }

    fn result(&self) -> Report {
        self.sim.result(Kind::Service, "web")
    }

    fn progress(&self) -> Option<Progress> {
        self.result().replacement.map(|step| step.progress)
    }

    fn count(&self) -> usize {
        let aws = self.sim.aws();
        aws.classic.len() + aws.network.len() - 1
    }

    /// Runs for a while, with a sweep every ten minutes.
    fn run(&mut self, span: Millis) -> &mut Self {
        for step in 1..=span / (5 * SECOND) {
            self.sim.run_for(5 * SECOND);
            self.sim.or_fail(
                (self.count() <= 2)
                    .then_some(())
                    .ok_or("there are three".into()),
            );
            let result = self.result();
            let is_final = matches!(result.outcome, Outcome::Ready | Outcome::Refused);
            if let Some(hostname) = result
                .hostname
                .filter(|hostname| is_final && *hostname != self.shown)
            {
                self.publish(hostname);
            }
            if step % 120 == 0 {
                self.sim.sweep();
            }
        }
        self
    }

    fn publish(&mut self, hostname: String) {
        let problem = {
            let aws = self.sim.aws();
            let (old, new) = (aws.paths_to(&self.shown), aws.paths_to(&hostname));
            let is_early = aws.network.values().any(|found| {
                found.hostname == hostname && aws.is_provisioning(&found.arn, self.sim.now())
            });
            (is_early
                || old
                    .keys()
                    .any(|path| !new.get(path).is_some_and(|way| way.1)))
            .then(|| format!("{hostname} is published too early"))
        };
        self.sim.or_fail(problem.map_or(Ok(()), Err));
        self.sim.watch_hostnames([&hostname]);
        self.shown = hostname;
        if let Some((service, _)) = self.sim.cluster.etcd.services.get("web").cloned() {
            self.apply(&service);
        }
    }

    /// Deletes the Service, after which AWS must be as if there had never been one.
    #[track_caller]
    fn assert_nothing_leaks(&mut self) {
        self.sim.watch_hostnames([]);
        self.sim.delete("web").rest();
        self.sim.assert_service("web", Outcome::Deleted, &[]);
        let left = self.resources();
        self.sim.or_fail(
            left.is_empty()
                .then_some(())
                .ok_or(format!("{left:#?} is left")),
        );
    }

    /// What elbow has made, but for the group that all share.
    fn resources(&self) -> BTreeSet<String> {
        thread_local!(static EMPTY: BTreeSet<String> = Sim::with_nodes(2, &[]).aws().shape());
        let mut made = EMPTY.with(|empty| &self.sim.aws().shape() - empty);
        made.retain(|line| {
            !line
                .trim_start_matches("out of ")
                .starts_with("sg-k8s-traffic")
        });
        made
    }

    /// One load balancer is left, with as many parts as a new one for this Service would have.
    #[track_caller]
    fn assert_settled(&mut self, like: &Self) {
        self.sim.rest();
        self.sim.assert_service("web", Outcome::Ready, &[]);
        let (found, wanted) = (self.resources(), like.resources());
        let is_settled = self.progress().is_none()
            && found.len() == wanted.len()
            && self.sim.aws().paths_to(&self.shown) == like.sim.aws().paths_to(&like.shown);
        self.sim.or_fail(is_settled.then_some(()).ok_or(format!(
            "{:?} with {found:#?}, and not {wanted:#?}",
            self.progress()
        )));
    }
}

#[test]
fn each_kind_is_refused_without_the_annotation() {
    for (old, new) in kinds() {
        let mut cluster = Cluster::serving(&old, &[]);
        assert_eq!(cluster.apply(&new).sim.rest().written(), [""; 0]);
        cluster
            .sim
            .assert_service("web", Outcome::Refused, &["elbow/replace"]);
    }
}

#[test]
fn each_kind_survives_a_crash_after_every_write() {
    for (old, new) in kinds() {
        let (before, like) = (Cluster::serving(&old, &[]), Cluster::serving(&new, &[]));
        let play = |trap| {
            let mut cluster = before.clone();
            (cluster.sim.weather().trap, cluster.sim.weather().lag) = (trap, SECOND);
            cluster.apply(&replacing(new.clone(), "0")).run(9 * MINUTE);
            let calls = cluster.sim.rest().calls;
            cluster.sim.weather().trap = None;
            assert_ne!(cluster.run(11 * MINUTE).shown, before.shown);
            cluster.assert_settled(&like);
            (calls, cluster)
        };
        let (calls, mut undisturbed) = play(None);
        undisturbed.assert_nothing_leaks();
        for (call, _) in calls.iter().enumerate().filter(|(_, call)| !call.is_read()) {
            play(Some((call, Mishap::CrashAfter)));
        }
    }
}

/// Is stopped at each step of a replacement of each kind.
fn at_each_step(test: impl Fn(Cluster, &Service, &Service)) {
    for (old, new) in kinds() {
        let new = replacing(new, "1800");
        let mut cluster = Cluster::serving(&old, &[]);
        cluster.apply(&new).run(20 * SECOND);
        assert!(
            matches!(cluster.progress(), Some(Progress::Building { .. })),
            "{:?}",
            cluster.result()
        );
        test(cluster.clone(), &old, &new);
        cluster.run(3 * MINUTE);
        assert!(
            matches!(cluster.progress(), Some(Progress::Retiring { .. })),
            "{:?}",
            cluster.result()
        );
        test(cluster, &old, &new);
    }
}

#[test]
fn undoing_the_edit_goes_back_to_the_old_hostname() {
    at_each_step(|mut cluster, old, _| {
        let like = Cluster::serving(old, &[]);
        cluster.apply(old).run(HOUR).assert_settled(&like);
        assert_eq!(cluster.shown, like.shown);
        cluster.assert_nothing_leaks();
    });
}

#[test]
fn deleting_the_service_removes_both() {
    at_each_step(|mut cluster, _, _| cluster.assert_nothing_leaks());
}

#[test]
fn a_lost_table_only_starts_the_time_again() {
    at_each_step(|mut cluster, _, new| {
        cluster.sim.replace_items([]).relist();
        cluster.clone().assert_nothing_leaks();
        cluster
            .run(HOUR)
            .assert_settled(&Cluster::serving(new, &[]));
        cluster.assert_nothing_leaks();
    });
}

#[test]
fn if_the_published_one_is_deleted_by_hand_the_other_takes_over() {
    let mut cluster = Cluster::serving(&classic(), &[]);
    cluster
        .apply(&replacing(network(), "0"))
        .run(20 * SECOND)
        .sim
        .watch_hostnames([]);
    cluster
        .sim
        .tamper(|aws| aws.classic.retain(|name, _| name == "theirs"))
        .rest();
    cluster
        .run(HOUR)
        .assert_settled(&Cluster::serving(&network(), &[]));
    cluster.assert_nothing_leaks();
}

#[test]
fn an_external_service_that_names_no_scheme_keeps_its_own() {
    let external = Service::external("web", "instance")
        .port(80, 30080)
        .with("disable-nlb-sg", "true");
    let mut cluster = Cluster::serving(&external.clone().with("scheme", "internet-facing"), &[]);
    let with_groups = external
        .without("disable-nlb-sg")
        .with("security-groups", "sg-user")
        .with("manage-backend-security-group-rules", "true");
    let old = cluster.shown.clone();
    assert_ne!(
        cluster.apply(&replacing(with_groups, "0")).run(HOUR).shown,
        old
    );
    let schemes: Vec<_> = cluster
        .sim
        .aws()
        .network
        .values()
        .map(|found| found.scheme.as_str())
        .collect();
    assert_eq!(schemes, ["internet-facing"]);
}

#[test]
fn a_further_edit_never_makes_a_third() {
    let third = replacing(network().with("internal", "true"), "900");
    let like = Cluster::serving(&third, &[]);
    for wait in [20 * SECOND, 4 * MINUTE] {
        let mut cluster = Cluster::serving(&classic(), &[]);
        cluster.apply(&replacing(network(), "900")).run(wait);
        cluster.apply(&third).run(2 * HOUR).assert_settled(&like);
        cluster.assert_nothing_leaks();
    }
}

#[test]
fn both_follow_the_nodes_the_node_ports_and_the_source_ranges() {
    let mut cluster = Cluster::serving(&classic(), &[]);
    let (old, new) = (cluster.shown.clone(), replacing(network(), "86400"));
    cluster.apply(&new).run(4 * MINUTE).sim.watch_hostnames([]);
    cluster
        .apply(&new.port(80, 30081).only_from(&["192.0.2.0/24"]))
        .sim
        .rest();
    cluster.sim.join(3).spot_notice("i-1").rest();
    let path = |id: &str| {
        (
            Path {
                client: CLIENTS[0],
                traffic: Traffic::Tcp(80),
                target: Target::Instance(id.into()),
            },
            (30081, true),
        )
    };
    for hostname in [&old, &cluster.shown] {
        assert_eq!(
            cluster.sim.aws().paths_to(hostname),
            ["i-2", "i-3"].map(path).into(),
            "{hostname}"
        );
    }
}

#[test]
fn a_new_one_that_never_gets_healthy_moves_nothing_and_says_why() {
    let mut cluster = Cluster::serving(&classic(), &[]);
    let old = cluster.shown.clone();
    cluster
        .sim
        .tamper(|aws| _ = aws.silent.insert(("i-2".into(), 9999)));
    cluster
        .apply(&replacing(network().with("healthcheck-port", "9999"), "0"))
        .run(HOUR)
        .sim
        .rest();
    cluster.sim.assert_service(
        "web",
        Outcome::Waiting,
        &["the hostname stays", "i-2", "9999"],
    );
    assert_eq!((&cluster.shown, cluster.sim.dead_letters()), (&old, 0));
}

#[test]
fn the_old_one_stays_while_the_service_still_shows_it() {
    let mut cluster = Cluster::serving(&classic(), &[]);
    cluster
        .apply(&replacing(classic().with("internal", "true"), "0"))
        .sim
        .rest();
    cluster.sim.run_for(HOUR).sweep().rest();
    assert_eq!(cluster.count(), 2);
    cluster
        .sim
        .assert_service("web", Outcome::Ready, &["still internet-facing"]);
}

#[test]
fn the_annotation_alone_gives_a_network_load_balancer_a_group() {
    let mut before = Cluster::serving(&network(), &[("NLB_SECURITY_GROUPS", "false")]);
    before.sim.redeploy(&[("NLB_SECURITY_GROUPS", "true")]);
    assert_eq!(before.sim.relist().sweep().rest().written(), [""; 0]);
    let named = network().with("security-groups", "sg-user");
    for new in [network(), named] {
        let like = Cluster::serving(&new, &[]);
        let play = |trap| {
            let mut cluster = before.clone();
            cluster.sim.weather().trap = trap;
            let calls = cluster
                .apply(&replacing(new.clone(), "0"))
                .run(9 * MINUTE)
                .sim
                .rest()
                .calls
                .len();
            cluster.sim.weather().trap = None;
            assert_ne!(cluster.run(11 * MINUTE).shown, before.shown);
            cluster.assert_settled(&like);
            calls
        };
        for call in 0..play(None) {
            play(Some((call, Mishap::CrashAfter)));
        }
    }
}

#[test]
fn a_public_one_closes_ten_minutes_after_a_move_to_internal() {
    let allowed = |service: Service| service.with("elbow/replace", "true");
    let internal = classic().with("internal", "true");
    let mut cluster = Cluster::serving(&classic(), &[]);
    assert_eq!(
        cluster
            .apply(&allowed(internal.clone()))
            .run(9 * MINUTE)
            .count(),
        2
    );
    assert_eq!(cluster.run(3 * MINUTE).count(), 1);

    // The opposite move has a day, but undoing it does not.
    assert_eq!(cluster.apply(&allowed(classic())).run(HOUR).count(), 2);
    assert_eq!(cluster.apply(&internal).run(12 * MINUTE).count(), 1);
}

#[test]
fn the_flag_alone_gives_the_api_a_group() {
    let mut sim = Sim::with_nodes(1, &[("NLB_SECURITY_GROUPS", "false")]);
    sim.unchecked();
    let hostname = |sim: &Sim| sim.result(Kind::ApiLoadBalancer, "api").hostname.unwrap();
    sim.apply_api(&Api::new("Network")).rest();
    let old = hostname(&sim);
    sim.watch_hostnames([&old]);
    sim.redeploy(&[("NLB_SECURITY_GROUPS", "true")]);
    assert_eq!(sim.sweep().rest().written(), [""; 0]);

    sim.edit_api(|api| api.consent.replace = true).rest();
    let new = hostname(&sim);
    sim.watch_hostnames([&new]);
    let consent = Consent {
        remove: Some(old),
        ..Consent::default()
    };
    sim.edit_api(|api| api.consent = consent).rest();
    let left: Vec<_> = sim
        .aws()
        .network
        .values()
        .map(|found| (found.hostname.clone(), found.groups.len()))
        .collect();
    assert_eq!(left, [(new, 1)]);
}

#[test]
fn guardrails_count_the_second_and_protect_the_first() {
    let mut full = Cluster::serving(&classic(), &[("MAX_LOAD_BALANCERS", "1")]);
    assert_eq!(
        full.apply(&replacing(network(), "0")).sim.rest().written(),
        [""; 0]
    );
    full.sim
        .assert_service("web", Outcome::Refused, &["MaxLoadBalancers"]);

    let mut protected = Cluster::serving(&classic(), &[("PROTECTED_SERVICES", "default/web")]);
    assert_eq!(
        protected
            .apply(&replacing(network(), "0"))
            .run(HOUR)
            .count(),
        2
    );
    protected.sim.approve();
    protected
        .run(HOUR)
        .assert_settled(&Cluster::serving(&network(), &[]));
}

#[test]
fn a_classic_load_balancer_can_become_one_with_pod_targets() {
    let mut cluster = Cluster::serving(&classic(), &[]);
    cluster.apply(&replacing(
        Service::external("web", "ip").port(80, 30080),
        "86400",
    ));
    cluster.sim.run_pods("web", &[Pod::new(1, 1)]).rest();
    let result = cluster.result();
    assert!(
        result.outcome == Outcome::Ready
            && result
                .hostname
                .is_some_and(|hostname| hostname.starts_with("k8s-default-web"))
    );
    assert_eq!(cluster.sim.pod_health("web").len(), 1);
}

#[test]
fn the_api_s_old_one_goes_only_when_it_is_named() {
    let internal = Api {
        kind: "Internal",
        ..Api::new("Network")
    };
    for (groups, old, new) in [
        ("true", Api::new("Classic"), Api::new("Network")),
        ("false", Api::new("Classic"), Api::new("Network")),
        ("true", Api::new("Network"), internal),
    ] {
        let mut before = Sim::with_nodes(1, &[("NLB_SECURITY_GROUPS", groups)]);
        let empty = before.aws().shape();
        before.unchecked();
        before.apply_api(&old).rest();
        let hostname = |sim: &Sim| sim.result(Kind::ApiLoadBalancer, "api").hostname.unwrap();
        let (first, allowed) = (hostname(&before), |consent| Api {
            consent,
            ..new.clone()
        });
        before.apply_api(&new).rest();
        before.assert_result(
            Kind::ApiLoadBalancer,
            "api",
            Outcome::Refused,
            &["--replace"],
        );
        before.watch_hostnames([&first]);

        let play = |trap| {
            let mut sim = before.clone();
            sim.weather().trap = trap;
            let mut calls = sim
                .apply_api(&allowed(Consent {
                    replace: true,
                    ..Consent::default()
                }))
                .rest()
                .calls
                .len();
            calls += sim.run_for(48 * HOUR).sweep().rest().calls.len();
            let second = hostname(&sim);
            assert_ne!(first, second);
            assert_eq!(sim.aws().paths_to(&second), sim.aws().paths_to(&first));

            sim.watch_hostnames([&second]);
            calls += sim
                .apply_api(&allowed(Consent {
                    remove: Some(first.clone()),
                    ..Consent::default()
                }))
                .rest()
                .calls
                .len();
            sim.weather().trap = None;
            sim.sweep().rest();
            let result = sim.result(Kind::ApiLoadBalancer, "api");
            sim.or_fail(
                (result.replacement.is_none() && sim.aws().paths_to(&first).is_empty())
                    .then_some(())
                    .ok_or(format!("{result:?}")),
            );
            sim.watch_hostnames([]);
            sim.delete_api().rest();
            assert_eq!(&sim.aws().shape() - &empty, [].into());
            calls
        };
        for call in 0..play(None) {
            play(Some((call, Mishap::CrashAfter)));
        }
    }
}

#[test]
fn the_stacks_default_moves_no_hostname_back() {
    let mut cluster = Cluster::serving(&network(), &[("NLB_SECURITY_GROUPS", "false")]);
    let old = cluster.shown.clone();
    cluster.sim.redeploy(&[("NLB_SECURITY_GROUPS", "true")]);
    cluster.apply(&replacing(network(), "86400")).run(HOUR / 2);
    let new = cluster.shown.clone();
    assert_ne!(new, old);
    cluster.sim.redeploy(&[("NLB_SECURITY_GROUPS", "false")]);
    assert_eq!(cluster.run(HOUR / 2).shown, new);
    assert_eq!(cluster.count(), 2);
}

#[test]
fn the_old_one_still_follows_and_goes_when_external_services_are_turned_off() {
    let external = Service::external("web", "instance")
        .port(80, 30080)
        .with("scheme", "internet-facing");
    let mut cluster = Cluster::serving(&classic(), &[]);
    cluster.apply(&replacing(external, "3600")).run(9 * MINUTE);
    let sim = &mut cluster.sim;
    sim.watch_hostnames([]);
    sim.redeploy(&[("EXTERNAL_SERVICES", "false")])
        .sweep()
        .rest();
    sim.join(3).rest();
    assert_eq!(sim.members(&classic().balancer()), ["i-1", "i-2", "i-3"]);
    sim.delete("web").rest();
    assert!(!sim.aws().classic.contains_key(&classic().balancer()));
}
