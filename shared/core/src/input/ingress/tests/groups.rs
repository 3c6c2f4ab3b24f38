//! What the members of a group can do to each other.

use snapbox::{assert_data_eq, str};

use super::*;
use crate::cloud::http::Reply;
use crate::model::application::{Application, Candidate, Destination, Member, Quotas, merge};

/// One load balancer through several merges.
#[derive(Default)]
struct Group {
    accepted: Vec<Member>,
    application: Option<Application>,
    quotas: Quotas,
}

impl Group {
    /// These are all its Ingresses, the oldest first. It gives the listeners, and then the messages.
    fn apply(&mut self, ingresses: &[&Ingress]) -> String {
        let latest = Vec::from_iter(
            ingresses
                .iter()
                .map(|ingress| ingress.member().ok().map(|(member, _)| member)),
        );
        let accepted = |ingress: &Ingress| {
            self.accepted
                .iter()
                .find(|member| member.source == ingress.source())
        };
        let candidates = ingresses
            .iter()
            .zip(&latest)
            .map(|(ingress, latest)| Candidate {
                latest: latest.as_ref(),
                accepted: accepted(ingress),
            });
        let merged = merge(
            &Vec::from_iter(candidates),
            &self
                .application
                .as_ref()
                .map(Application::client_limits)
                .unwrap_or_default(),
            self.quotas,
        );

        let mut text = String::new();
        for (port, listener) in &merged.application.listeners {
            let clients = crate::base::message::listed(merged.application.clients_of(listener));
            text += &format!("{port} from {clients}\n");
            for rule in &listener.rules {
                let reply = match rule.handling.reply.groups().next() {
                    Some(Destination::Own(key)) => key.to_string(),
                    _ if matches!(rule.handling.reply, Reply::Redirect(_)) => "redirect".into(),
                    other => format!("{other:?}"),
                };
                let login = if rule.handling.login.is_some() {
                    "login, "
                } else {
                    ""
                };
                text += &format!("  {}: {login}{reply}\n", rule.conditions);
            }
        }
        for (source, messages) in &merged.messages {
            text.extend(
                messages
                    .iter()
                    .map(|message| format!("{source}: {:?}: {}\n", message.severity, message.text)),
            );
        }
        (self.accepted, self.application) = (
            merged.members.into_iter().cloned().collect(),
            Some(merged.application),
        );
        text
    }
}

#[test]
fn plain_http_is_no_way_past_a_login() {
    let private = ingress(
        "a",
        "shop.io/",
        &[("auth-type", "cognito"), POOL, CERTIFICATE, BOTH_PORTS],
    );
    assert_data_eq!(
        Group::default().apply(&[&private]),
        str![[r#"
80 from 0.0.0.0/0
  host shop.io and path /*: redirect
443 from 0.0.0.0/0
  host shop.io and path /*: login, a/web-web:80

"#]]
    );
}

#[test]
fn a_bad_member_keeps_its_rules_and_holds_up_nobody() {
    let (mut group, other) = (
        Group::default(),
        ingress("b", "wiki.io/", &[("scheme", "internal")]),
    );
    group.apply(&[&ingress("a", "shop.io/", &[]), &other]);

    let (typo, rival) = (
        ingress("a", "shop.io/new", &[("group.order", "x")]),
        ingress("c", "blog.io/", &[("scheme", "internet-facing")]),
    );
    assert_data_eq!(
        group.apply(&[&typo, &other, &rival, &ingress("d", "docs.io/", &[])]),
        str![[r#"
80 from 0.0.0.0/0
  host shop.io and path /*: a/web-web:80
  host wiki.io and path /*: b/web-web:80
  host docs.io and path /*: d/web-web:80
c/web: Error: b/web shares the load balancer, and asks for the other scheme; make the two agree, or leave this out

"#]]
    );
}

#[test]
fn members_can_change_together_what_they_have_to_agree_on() {
    let all = |ranges| {
        ["a", "b"].map(|namespace| {
            ingress(
                namespace,
                &format!("{namespace}.io/"),
                &[("inbound-cidrs", ranges)],
            )
        })
    };
    let (mut group, [a, b], [new_a, new_b]) =
        (Group::default(), all("10.0.0.0/8"), all("192.0.2.0/24"));
    group.apply(&[&a, &b]);

    assert!(group.apply(&[&new_a, &b]).starts_with("80 from 10.0.0.0/8"));
    let stranger = ingress("c", "c.io/", &[("inbound-cidrs", "0.0.0.0/0")]);
    assert_data_eq!(
        group.apply(&[&new_a, &new_b, &stranger]),
        str![[r#"
80 from 192.0.2.0/24
  host a.io and path /*: a/web-web:80
  host b.io and path /*: b/web-web:80
c/web: Error: a/web shares the load balancer, and has other clients on port 80; make the two agree, or leave this out

"#]]
    );
}

#[test]
fn nobody_takes_the_requests_of_another_namespace_unless_that_has_put_itself_last() {
    let thief = ingress("a", "*.shop.io/login", &[("group.order", "-1")]);
    assert_data_eq!(
        Group::default().apply(&[&ingress("b", "www.shop.io/", &[]), &thief]),
        str![[r#"
80 from 0.0.0.0/0
  host www.shop.io and path /*: b/web-web:80
a/web: Error: this would take requests from b/web, in another namespace, which has host www.shop.io and path /*; use another host or path, or have that one put last by an order above zero

"#]]
    );

    let (last, api) = (
        ingress("b", "www.shop.io/", &[("group.order", "1000")]),
        ingress("c", "www.shop.io/api", &[]),
    );
    assert_data_eq!(
        Group::default().apply(&[&last, &api, &ingress("d", "www.shop.io/api/v2", &[])]),
        str![[r#"
80 from 0.0.0.0/0
  host www.shop.io and path /api, /api/*: c/web-web:80
  host www.shop.io and path /api/v2, /api/v2/*: d/web-web:80
  host www.shop.io and path /*: b/web-web:80
d/web: Warning: gets no request, because spec.rules[0].http.paths[0] of c/web comes first and takes them all; narrow that, or put this before it

"#]]
    );
}

#[test]
fn an_older_member_cannot_edit_its_way_into_a_younger_ones_host() {
    let (mut group, young) = (Group::default(), ingress("b", "wiki.io/", &[]));
    group.apply(&[&ingress("a", "shop.io/", &[]), &young]);
    assert!(
        group
            .apply(&[&ingress("a", "wiki.io/", &[]), &young])
            .contains("a/web: Error: this would take requests from b/web")
    );
}

#[test]
fn a_member_that_leaves_opens_nothing_for_those_that_stay() {
    let (mut group, reliant) = (Group::default(), ingress("b", "wiki.io/", &[]));
    group.apply(&[
        &ingress("a", "shop.io/", &[("inbound-cidrs", "10.0.0.0/8")]),
        &reliant,
    ]);
    let after = group.apply(&[&reliant]);
    assert_data_eq!(
        &after,
        str![[r#"
80 from 10.0.0.0/8
  host wiki.io and path /*: b/web-web:80
b/web: Warning: the load balancer keeps a limit on its clients that no member names any more; name the clients here, if need be as 0.0.0.0/0

"#]]
    );
    assert_eq!(group.apply(&[&reliant]), after);
    assert!(
        group
            .apply(&[&ingress("b", "wiki.io/", &[("inbound-cidrs", "0.0.0.0/0")])])
            .starts_with("80 from 0.0.0.0/0")
    );

    let mut guarded = Group::default();
    guarded.apply(&[
        &ingress("a", "shop.io/", &[("security-groups", "sg-1")]),
        &reliant,
    ]);
    guarded.apply(&[&reliant]);
    assert_eq!(
        guarded.application.unwrap().options.security_groups,
        Some(vec!["sg-1".into()])
    );
}

#[test]
fn a_full_quota_stops_only_growth() {
    let [a, b, c] =
        ["a", "b", "c"].map(|namespace| ingress(namespace, &format!("{namespace}.io/"), &[]));
    let mut group = Group::default();
    group.quotas.rules = 2;
    assert_data_eq!(
        group.apply(&[&a, &b, &c]),
        str![[r#"
80 from 0.0.0.0/0
  host a.io and path /*: a/web-web:80
  host b.io and path /*: b/web-web:80
c/web: Error: the load balancer would have 3 rules, and its quota is 2; use fewer, or another group, or raise the quota and QuotaApplicationRules

"#]]
    );

    group.quotas.rules = 0;
    assert_eq!(
        group.apply(&[&ingress("a", "a.io/new", &[])]),
        "80 from 0.0.0.0/0\n  host a.io and path /new, /new/*: a/web-web:80\n"
    );
}

const OWN_GROUP: (&str, &str) = ("security-groups", "sg-1");
const TARGET_RULES: &str = "manage-backend-security-group-rules";

#[test]
fn the_way_to_the_targets_outlasts_the_member_that_asked_for_it() {
    let with = |namespace, url, rules| ingress(namespace, url, &[OWN_GROUP, (TARGET_RULES, rules)]);
    let opens = |group: &Group| group.application.as_ref().unwrap().options.opens_targets();
    for reliant in [
        ingress("b", "wiki.io/", &[OWN_GROUP]),
        ingress("b", "wiki.io/", &[]),
    ] {
        let mut group = Group::default();
        group.apply(&[&with("a", "shop.io/", "true"), &reliant]);

        let said = group.apply(&[&with("a", "shop.io/", "false"), &reliant]);
        assert!(
            said.contains("a/web: Error: this would remove the rules"),
            "{said}"
        );
        let without_service = Ingress {
            services: Vec::new(),
            ..reliant.clone()
        };
        for version in [&reliant, &without_service, &reliant] {
            assert!(group.apply(&[version]).contains("b/web: Warning"));
            assert!(opens(&group));
        }
        group.accepted.clear();
        group.apply(&[&reliant]);
        assert!(opens(&group));
        group.apply(&[&with("b", "wiki.io/", "false")]);
        assert!(!opens(&group));
    }

    let mut alone = Group::default();
    alone.apply(&[&with("a", "shop.io/", "true")]);
    alone.apply(&[&ingress("a", "shop.io/", &[OWN_GROUP])]);
    assert!(!opens(&alone));
}

#[test]
fn a_newcomer_on_another_port_cannot_void_a_limit_that_is_kept() {
    const RANGES: (&str, &str) = ("inbound-cidrs", "10.0.0.0/8");
    let (reliant, port) = (
        ingress("b", "wiki.io/", &[]),
        ("listen-ports", r#"[{"HTTP": 8080}]"#),
    );
    for (kept, brought, refusal) in [
        (RANGES, OWN_GROUP, "would let more clients reach b/web"),
        (OWN_GROUP, RANGES, "would limit nobody"),
    ] {
        let mut group = Group::default();
        group.apply(&[&ingress("a", "shop.io/", &[kept]), &reliant]);
        group.apply(&[&reliant]);
        let said = group.apply(&[
            &reliant,
            &ingress("c", "blog.io/", &[brought, port, (TARGET_RULES, "true")]),
        ]);
        assert!(
            said.contains(refusal) && !said.contains("8080 from"),
            "{said}"
        );
    }
}

#[test]
fn a_member_whose_service_is_missing_is_not_cut_off_meanwhile() {
    let mut old = ingress("a", "shop.io/", &[]);
    old.services.clear();
    for annotations in [
        &[OWN_GROUP][..],
        &[CERTIFICATE, BOTH_PORTS, ("ssl-redirect", "443")],
    ] {
        let mut group = Group::default();
        group.apply(&[&old]);
        assert!(
            group
                .apply(&[&old, &ingress("b", "wiki.io/", annotations)])
                .contains("b/web: Error")
        );
    }
}

#[test]
fn a_catch_all_cannot_take_every_request_from_another_namespaces_default_backend() {
    let mut old = ingress("a", "shop.io/", &[]);
    old.spec.default_backend = Some(old.spec.rules.remove(0).http.paths.remove(0).backend);
    let says = |newcomer: &Ingress| Group::default().apply(&[&old, newcomer]);
    assert!(says(&ingress("b", "/", &[])).contains("b/web: Error: this would take every request"));
    assert!(!says(&ingress("b", "wiki.io/", &[])).contains("Error"));
}
