use serde_json::{Value, from_value, json};
use snapbox::{assert_data_eq, str};

use super::annotations::{ALL, PREFIX, Treatment};
use super::*;
use crate::cloud::http::Reply;
use crate::cloud::rules::Peer;
use crate::model::application::{Application, Candidate, Destination, Member, Quotas, merge};

const CERTIFICATE: (&str, &str) = ("certificate-arn", "arn:aws:acm:r:1:certificate/c");
const BOTH_PORTS: (&str, &str) = ("listen-ports", r#"[{"HTTP": 80}, {"https": "443"}]"#);
const POOL: (&str, &str) = (
    "auth-idp-cognito",
    r#"{"UserPoolArn": "p", "userPoolClientID": "c", "userPoolDomain": "d"}"#,
);

/// `NAMESPACE/web` in the group `shop`, with one prefix of a host for the Service `web`.
fn ingress(namespace: &str, url: &str, annotations: &[(&str, &str)]) -> Ingress {
    let (host, path) = url.split_at(url.find('/').unwrap());
    let annotations = [("group.name", "shop")]
        .iter()
        .chain(annotations)
        .map(|(name, text)| (format!("{PREFIX}{name}"), *text));
    let path = json!({"path": path, "pathType": "Prefix", "backend": {"service": {"name": "web", "port": {"number": 80}}}});
    from_value(json!({
        "metadata": {"namespace": namespace, "name": "web", "annotations": Value::from_iter(annotations)},
        "spec": {"rules": [{"host": host, "http": {"paths": [path]}}]},
        "services": [{"metadata": {"name": "web"}, "spec": {"ports": [{"port": 80, "nodePort": 30080}]}}],
    }))
    .unwrap()
}

fn findings(annotations: &[(&str, &str)]) -> String {
    let messages = ingress("a", "shop.io/", annotations)
        .member()
        .map_or_else(|all| all, |(_, warnings)| warnings);
    messages
        .iter()
        .map(|message| format!("{:?}: {message}\n", message.severity).replace(PREFIX, ""))
        .collect()
}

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
fn no_annotation_passes_in_silence() {
    assert_eq!(ALL.len(), 72);
    for annotation in ALL {
        let name = annotation
            .name
            .strip_suffix('.')
            .map_or(annotation.name.into(), |stem| format!("{stem}.web"));
        let said = findings(&[(&name, "something")]);
        match annotation.treatment {
            Treatment::Refused(reason) => {
                assert!(said.starts_with("Error") && said.contains(reason), "{name}")
            }
            Treatment::Ignored(reason) => assert!(
                said.starts_with("Warning") && said.contains(reason),
                "{name}"
            ),
            Treatment::Applied(_) => assert!(!said.contains("no such annotation"), "{name}"),
        }
    }
}

#[test]
fn whatever_would_leave_an_application_open_is_refused() {
    let slips = [
        findings(&[("auth-type", "oidc"), CERTIFICATE]),
        findings(&[("auth-typ", "cognito"), POOL, CERTIFICATE]),
        findings(&[("auth-type", "cognito"), POOL]),
        findings(&[("inbound-cidrs", "10.0.0.0/8"), ("security-groups", "sg-1")]),
        findings(&[(
            "conditions.web",
            r#"[{"field": "sourceip", "sourceIpConfig": {"values": ["10.0.0.0/8"]}}]"#,
        )]),
        findings(&[(
            "mutual-authentication",
            r#"[{"port": 443, "mode": "verify"}]"#,
        )]),
    ];
    assert_data_eq!(
        slips.concat(),
        str![[r#"
Error: metadata.annotations[auth-type]: elbow does not serve OIDC, because its secret would have to leave the cluster; use Cognito, or a proxy in the cluster
Error: metadata.annotations[auth-typ]: there is no such annotation; write auth-type, or remove it
Error: metadata.annotations[auth-type]: is missing, so the user pool would protect nothing; set it to cognito, or to none
Error: metadata.annotations[listen-ports]: a login needs HTTPS; add such a port, or name a certificate in certificate-arn
Error: metadata.annotations[inbound-cidrs]: would limit nobody, because security-groups replaces the group that has these rules; keep one of the two
Error: metadata.annotations[conditions.web]: "sourceip" is no field; use host-header, path-pattern, http-header, http-request-method, query-string or source-ip
Error: metadata.annotations[mutual-authentication]: elbow does not serve mutual TLS; end TLS in the cluster, behind a Service

"#]]
    );
    assert_eq!(
        findings(&[
            ("mutual-authentication", r#"[{"port": 443, "mode": "off"}]"#),
            ("enable-frontend-nlb", "false")
        ]),
        ""
    );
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

#[test]
fn a_class_is_only_for_the_namespaces_that_its_parameters_select() {
    let params =
        json!({"apiGroup": "elbv2.k8s.aws", "kind": "IngressClassParams", "name": "public"});
    let metadata = json!({"name": "public", "annotations": {"ingressclass.kubernetes.io/is-default-class": "true"}});
    let catalog: Catalog = from_value(json!({
        "classes": [{"metadata": metadata, "spec": {"controller": "ingress.k8s.aws/alb", "parameters": params}}],
        "params": [{"metadata": metadata, "spec": {"group": {"name": "edge"}, "namespaceSelector": {"matchLabels": {"edge": "yes"}}}}],
    }))
    .unwrap();
    let mut web = ingress("a", "shop.io/", &[]);
    assert!(matches!(
        catalog.claim(&web, &BTreeMap::new()),
        Claim::Unclear(_)
    ));

    if let Claim::Ours(params) = catalog.claim(&web, &[("edge".into(), "yes".into())].into()) {
        web.params = *params;
    }
    assert_eq!(web.stack(), Ok(StackId::Shared("edge".into())));
}

#[test]
fn a_default_class_that_goes_takes_no_rules_with_it() {
    let (mut web, catalog) = (ingress("a", "shop.io/", &[]), Catalog::default());
    assert!(matches!(
        catalog.claim(&web, &BTreeMap::new()),
        Claim::Elsewhere
    ));
    web.metadata
        .finalizers
        .push("ingress.k8s.aws/resources".into());
    assert!(matches!(
        catalog.claim(&web, &BTreeMap::new()),
        Claim::Unclear(_)
    ));
}

#[test]
fn what_only_looks_like_protection_is_refused() {
    for (key, text) in [
        ("nginx.ingress.kubernetes.io/auth-url", "http://login"),
        ("alb.ingress.kubernetes.io/inbound-cidrs", " "),
    ] {
        let mut web = ingress("a", "shop.io/", &[]);
        web.metadata.annotations.insert(key.into(), text.into());
        assert!(web.trimmed().member().unwrap_err()[0].field.contains(key));
    }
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

/// With an action that shares the requests between the Services `web` and `next`.
fn weighted(weights: [u16; 2], next: Option<Value>) -> Ingress {
    let share = |(name, weight)| json!({"serviceName": name, "servicePort": 80, "weight": weight});
    let shares = Value::from_iter(["web", "next"].into_iter().zip(weights).map(share));
    let action = json!({"type": "forward", "forwardConfig": {"targetGroups": shares}}).to_string();
    let mut web = ingress("a", "shop.io/", &[("actions.web", &action)]);
    let backend = web.spec.rules[0].http.paths[0]
        .backend
        .service
        .as_mut()
        .unwrap();
    backend.port = from_value(json!({"name": "use-annotation"})).unwrap();
    let next = next.map(|port| json!({"metadata": {"name": "next"}, "spec": {"ports": [port]}}));
    web.services
        .splice(..0, next.map(|next| from_value(next).unwrap()));
    web
}

fn node_ports(ingress: &Ingress) -> Vec<Port> {
    let (member, _) = ingress.member().unwrap();
    member
        .backends
        .iter()
        .map(|backend| backend.group_port())
        .collect()
}

#[test]
fn a_canary_without_a_share_needs_no_service() {
    assert_eq!(node_ports(&weighted([100, 0], None)), [30080]);
    assert!(weighted([90, 10], None).member().is_err());
}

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

#[test]
fn what_could_not_work_is_named() {
    assert!(
        findings(&[CERTIFICATE, ("listen-ports", r#"[{"HTTP": 80}]"#)])
            .contains("has no HTTPS port")
    );

    let mut twice = weighted([50, 50], None);
    twice
        .metadata
        .annotations
        .values_mut()
        .for_each(|text| *text = text.replace("next", "web"));
    assert!(twice.member().unwrap_err()[0].text.contains("twice"));

    let mut alias = ingress("a", "shop.io/", &[("target-type", "ip")]);
    alias.services[0].spec.kind = "ExternalName".into();
    alias.services[0] = as_backend(&alias.services[0]);
    assert!(alias.member().unwrap_err()[0].text.contains("ExternalName"));
}

/// It has one class, the default, whose parameters make every load balancer internal.
fn catalog(name: &str, controller: &str) -> Catalog {
    let params = json!({"apiGroup": "elbv2.k8s.aws", "kind": "IngressClassParams", "name": name});
    let metadata = json!({"name": name, "annotations": {"ingressclass.kubernetes.io/is-default-class": "true"}});
    from_value(json!({
        "classes": [{"metadata": metadata, "spec": {"controller": controller, "parameters": params}}],
        "params": [{"metadata": metadata, "spec": {"scheme": "internal"}}],
    }))
    .unwrap()
}

#[test]
fn the_old_class_annotation_is_no_way_round_the_parameters() {
    let mut web = ingress("a", "shop.io/", &[("scheme", "internet-facing")]);
    web.metadata
        .annotations
        .insert(class::OLD_CLASS_KEY.into(), "alb".into());
    web.spec.ingress_class_name = Some("alb".into());
    let joined = web.joined(
        &catalog("alb", "ingress.k8s.aws/alb"),
        &BTreeMap::new(),
        |_| None,
    );
    assert_eq!(
        joined.member().unwrap().0.options.scheme,
        Some(crate::cloud::elb::Scheme::Internal)
    );
}

#[test]
fn a_served_ingress_is_not_given_up_for_a_class_that_nobody_has_written_in_it() {
    let other_default = catalog("nginx", "k8s.io/ingress-nginx");
    for old_class in [None, Some("alb-internal")] {
        let mut web = ingress("a", "shop.io/", &[]);
        web.metadata
            .annotations
            .extend(old_class.map(|name| (class::OLD_CLASS_KEY.into(), name.into())));
        assert!(matches!(
            other_default.claim(&web, &BTreeMap::new()),
            Claim::Elsewhere
        ));
        web.metadata
            .finalizers
            .push("group.ingress.k8s.aws/shop".into());
        assert!(matches!(
            other_default.claim(&web, &BTreeMap::new()),
            Claim::Unclear(_)
        ));
    }
}
