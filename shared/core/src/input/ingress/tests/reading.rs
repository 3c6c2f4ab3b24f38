//! What one Ingress may ask for.

use snapbox::{assert_data_eq, str};

use super::annotations::{ALL, Treatment};
use super::*;

fn findings(annotations: &[(&str, &str)]) -> String {
    let messages = ingress("a", "shop.io/", annotations)
        .member()
        .map_or_else(|all| all, |(_, warnings)| warnings);
    messages
        .iter()
        .map(|message| format!("{:?}: {message}\n", message.severity).replace(PREFIX, ""))
        .collect()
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

#[test]
fn a_canary_without_a_share_needs_no_service() {
    assert_eq!(node_ports(&weighted([100, 0], None)), [30080]);
    assert!(weighted([90, 10], None).member().is_err());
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
