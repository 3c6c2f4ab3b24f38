//! Annotations as people type them.

#![allow(clippy::unwrap_used, reason = "in a test, a panic is a failure")]

use elbow_core::base::message::{Checked, Message};
use elbow_core::base::settings::Settings;
use elbow_core::cloud::elb::Scheme;
use elbow_core::input::service::Service;
use elbow_core::input::service::annotations::{self, ALL, PREFIX};
use elbow_core::model::balancer::{Class, LoadBalancer};
use serde_json::json;

const CERTIFICATE: &str = "arn:aws:acm:us-east-1:123456789012:certificate/one";
const NLB: (&str, &str) = ("type", "nlb");

fn parse(annotations: &[(&str, &str)]) -> Checked<LoadBalancer> {
    let key = |name: &str| {
        if name.contains('/') {
            name.into()
        } else {
            format!("{PREFIX}{name}")
        }
    };
    let annotations: serde_json::Map<_, _> = annotations
        .iter()
        .map(|&(name, text)| (key(name), text.into()))
        .collect();
    let service = json!({
        "metadata": {"namespace": "default", "name": "web", "uid": "1", "annotations": annotations},
        "spec": {"type": "LoadBalancer", "ports": [
            {"name": "http", "port": 80, "nodePort": 30080},
            {"name": "https", "port": 443, "nodePort": 30443},
        ]},
    });
    let settings = Settings::read(|name| match name {
        "ELBOW_CLUSTER_NAME" => Some("prod".into()),
        "ELBOW_VPC_ID" => Some("vpc-1".into()),
        _ => None,
    });
    serde_json::from_value::<Service>(service)
        .unwrap()
        .desired(&settings.unwrap())
}

/// The load balancer, without the record of how it was spelt.
fn meaning(annotations: &[(&str, &str)]) -> LoadBalancer {
    LoadBalancer {
        sources: Default::default(),
        ..parse(annotations).unwrap().0
    }
}

fn text(messages: &[Message]) -> String {
    messages
        .iter()
        .map(|message| format!("{message}\n"))
        .collect()
}

#[test]
fn spaces_folds_and_letter_case_mean_nothing() {
    let base = [("ssl-cert", CERTIFICATE), ("healthcheck-protocol", "TCP")];
    for (class, name, clean, typed) in [
        ("clb", "type", "nlb", " NLB\n"),
        ("clb", "internal", "true", "True "),
        ("nlb", "scheme", "internal", "INTERNAL"),
        ("clb", "ssl-ports", "443", " 443, "),
        ("nlb", "ssl-ports", "443", "HTTPS"),
        ("clb", "proxy-protocol", "*", "80, 443"),
        ("clb", "backend-protocol", "ssl", "TLS"),
        ("nlb", "backend-protocol", "ssl", "tls"),
        (
            "nlb",
            "eip-allocations",
            "eipalloc-a,eipalloc-b",
            "eipalloc-a,\n  eipalloc-b\n",
        ),
        (
            "clb",
            "additional-resource-tags",
            "a=b,c=d",
            " a = b , c=d,",
        ),
        ("nlb", "healthcheck-protocol", "HTTP", "http"),
        ("nlb", "alpn-policy", "HTTP2Only", "http2only"),
        (
            "nlb",
            "attributes",
            "deletion_protection.enabled=true",
            "Deletion_Protection.Enabled = TRUE",
        ),
        ("clb", "connection-idle-timeout", "90", " 90 "),
    ] {
        let with = |value| meaning(&[&base[..], &[("type", class), (name, value)]].concat());
        assert_eq!(with(typed), with(clean), "{name}: {typed:?}");
        assert_ne!(
            with(clean),
            meaning(&[&base[..], &[("type", class)]].concat()),
            "{name} has no effect"
        );
    }
}

#[test]
fn internal_means_internal_unless_it_is_false() {
    for (value, scheme, warnings) in [
        ("true", Scheme::Internal, 0),
        ("0.0.0.0/0", Scheme::Internal, 0),
        ("no", Scheme::Internal, 1),
        ("flase", Scheme::Internal, 1),
        ("false", Scheme::InternetFacing, 0),
        (" FALSE", Scheme::InternetFacing, 0),
    ] {
        let (desired, messages) = parse(&[("internal", value)]).unwrap();
        assert_eq!(
            (desired.scheme, messages.len()),
            (scheme, warnings),
            "{value:?}"
        );
    }
}

#[test]
fn doubtful_text_is_refused_with_the_accepted_values() {
    for (name, value, accepted) in [
        ("scheme", "private", "one of internal, internet-facing"),
        ("type", "network", "one of nlb"),
        ("ssl-ports", "htps", "some of 80, http, 443, https"),
        ("ssl-ports", "30443", "some of 80"),
        ("ssl-ports", "443 80", "Service ports by number or name"),
        ("ssl-cert", "my-certificate", "certificate ARNs"),
        ("backend-protocol", "grpc", "one of tcp"),
        ("cross-zone-load-balancing-enabled", "on", "true or false"),
        ("healthcheck-interval", "10s", "from 5 to 300"),
        (
            "service.beta.kubernetes.io/load-balancer-source-ranges",
            "192.0.2.0",
            "CIDRs",
        ),
    ] {
        let errors = text(&parse(&[("ssl-cert", CERTIFICATE), (name, value)]).unwrap_err());
        assert!(
            [name, value, accepted]
                .iter()
                .all(|part| errors.contains(part)),
            "{errors}"
        );
    }
}

#[test]
fn every_error_is_reported_at_once() {
    let errors = parse(&[
        NLB,
        ("scheme", "x"),
        ("healthcheck-interval", "5"),
        ("healthcheck-timeout", "6"),
        ("subnets", ","),
    ]);
    assert_eq!(errors.unwrap_err().len(), 3);
}

#[test]
fn a_key_that_has_no_effect_gets_a_warning() {
    for (annotations, warning) in [
        (
            &[("proxy-protocl", "*")][..],
            "nearest known key is service.beta.kubernetes.io/aws-load-balancer-proxy-protocol",
        ),
        (
            &[("service.kubernetes.io/aws-load-balancer-subnets", "true")],
            "beta.kubernetes.io/aws-load-balancer-subnets\n",
        ),
        (
            &[NLB, ("connection-draining-enabled", "true")],
            "no effect on a network load balancer",
        ),
        (
            &[("eip-allocations", "eipalloc-a")],
            "no effect on a Classic load balancer",
        ),
        (
            &[NLB, ("nlb-target-type", "ip")],
            "belongs to the AWS Load Balancer Controller",
        ),
        (&[("ssl-ports", "443")], "every port is in plain text"),
    ] {
        let warnings = text(&parse(annotations).unwrap().1);
        assert!(warnings.contains(warning), "{warnings}");
    }
}

#[test]
fn no_annotation_is_silently_ignored() {
    let values = [
        "true",
        "7",
        "443",
        "/x",
        "a.b=c",
        "sg-1",
        "10.0.0.0/8",
        "eipalloc-1",
        "10.0.0.1",
        "200",
        CERTIFICATE,
    ];
    for (class, annotation) in ["clb", "nlb"]
        .into_iter()
        .flat_map(|class| ALL.iter().map(move |known| (class, known)))
    {
        let noticed = |value: &&str| match parse(&[("type", class), (annotation.name, value)]) {
            Ok((desired, warnings)) if warnings.is_empty() => {
                LoadBalancer {
                    sources: Default::default(),
                    ..desired
                } != meaning(&[("type", class)])
            }
            _ => true,
        };
        assert!(values.iter().all(noticed), "{} on {class}", annotation.name);
    }
}

#[test]
fn an_nlbs_timeout_is_left_to_aws_unless_it_is_annotated() {
    let timeout = |annotations| match meaning(annotations).class {
        Class::Network(spec) => spec.groups[0].health_check.timeout,
        Class::Classic(_) => panic!("not an NLB"),
    };
    assert_eq!(timeout(&[NLB, ("healthcheck-interval", "5")]), None);
    assert_eq!(timeout(&[NLB, ("healthcheck-timeout", "2")]), Some(2));
}

/// `SNAPSHOTS=overwrite` rewrites the table.
#[test]
fn the_manual_has_the_table_that_drives_the_parser() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/annotations.md");
    let page = std::fs::read_to_string(path).unwrap();
    let (before, after) = (
        page.split_once("<!-- table -->").unwrap().0,
        page.split_once("<!-- /table -->").unwrap().1,
    );
    let current = format!(
        "{before}<!-- table -->\n\n{}\n<!-- /table -->{after}",
        annotations::markdown()
    );
    snapbox::assert_data_eq!(current, snapbox::Data::read_from(path.as_ref(), None).raw());
}
