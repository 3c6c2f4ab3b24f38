//! Digests that the table holds. If one changes, an upgrade changes live load balancers: it releases
//! what adoption held, or swaps a Classic listener that AWS has rejected. Never edit these values.

#![allow(clippy::unwrap_used, reason = "in a test, a panic is a failure")]

use elbow_core::base::digest::Digest;
use elbow_core::base::settings::Settings;
use elbow_core::input::kops::Manifest;
use elbow_core::input::node::Node;
use elbow_core::input::service::Service;
use elbow_core::input::service::annotations::PREFIX;
use elbow_core::model::balancer::{self, LoadBalancer};
use elbow_core::model::targets::Selector;
use elbow_core::plan::nodes::{KnownNodes, RemovalGuard};
use serde_json::{Value, from_value, json};

const CERTIFICATE: &str = "arn:aws:acm:us-east-1:123456789012:certificate/one";

fn settings() -> Settings {
    let variable = |name: &str| match name {
        "ELBOW_CLUSTER_NAME" => Some("prod".into()),
        "ELBOW_VPC_ID" => Some("vpc-1".into()),
        _ => None,
    };
    Settings::read(variable).unwrap()
}

fn service(annotations: &[(&str, &str)]) -> Service {
    let annotation = |&(name, text): &(&str, &str)| (format!("{PREFIX}{name}"), text.to_owned());
    let annotations = Value::from_iter(annotations.iter().map(annotation));
    from_value(json!({
        "metadata": {"namespace": "shop", "name": "web", "uid": "1", "annotations": annotations},
        "spec": {"type": "LoadBalancer", "ports": [{"port": 443, "nodePort": 30443}]},
    }))
    .unwrap()
}

fn network() -> Service {
    service(&[
        ("type", "nlb"),
        ("internal", "false"),
        ("subnets", "subnet-1"),
        ("eip-allocations", "eipalloc-1"),
        ("extra-security-groups", "sg-1"),
        ("ssl-cert", CERTIFICATE),
        ("ssl-ports", "443"),
        ("proxy-protocol", "*"),
        ("ip-address-type", "ipv4"),
        ("alpn-policy", "HTTP2Only"),
        ("attributes", "deletion_protection.enabled=true"),
        ("target-group-attributes", "stickiness.enabled=true"),
        ("healthcheck-protocol", "HTTP"),
        ("healthcheck-success-codes", "200"),
    ])
}

fn manifest() -> Manifest {
    from_value(json!({
        "cluster": {"metadata": {"name": "prod"}, "spec": {
            "api": {"loadBalancer": {"class": "Classic", "type": "Public"}},
            "kubernetesApiAccess": ["192.0.2.0/24"],
            "subnets": [{"name": "a", "zone": "us-east-1a", "type": "Public"}],
        }},
        "instanceGroups": [{"spec": {"role": "Master"}}],
    }))
    .unwrap()
}

fn sources(balancer: &LoadBalancer) -> Vec<String> {
    let line = |(field, source): (_, &balancer::Source)| {
        format!(
            "{} {}",
            json!(field).as_str().unwrap(),
            source.digest.as_str()
        )
    };
    balancer.sources.iter().map(line).collect()
}

#[test]
fn what_adoption_holds_for_a_service() {
    assert_eq!(
        sources(&network().desired(&settings()).unwrap().0),
        [
            "class 0df5e1c0b0cc46973699bf67d078918f",
            "scheme 0fd506b35989ba82fd6a91d8b55ffcc6",
            "subnets 7c7b5b0fe3a64ed901514e60a2fa9578",
            "groups 5344ae511e16f00c4648edad80c87394",
            "clients 1d8fc6ceb1f94c6326d6d5483d258fcb",
            "protocols 1110bef0afef287688a0589e46aa5975",
            "proxyProtocol 07f5981e240cba25375a4084d70d49af",
            "addressType 914746e3cefc3e0c1f5ed2f43f7df364",
            "alpn 315ee289e4080f26a86f738731a0572e",
            "attributes 3ad40d26125cbc36ad98e6d14b8513f1",
            "targetGroupAttributes 4279408f2ea881da942c73865bfb8e39",
            "successCodes 4d83a1f3e47b09a57f011d4bd69c80ea",
            "healthCheck 409daa3198896286b88e91ad137361ce",
            "certificates 0e41209d90cbb5d5dd292caa175e6523"
        ]
    );
}

#[test]
fn what_adoption_holds_for_the_api_load_balancer() {
    assert_eq!(
        sources(&manifest().desired(&settings()).unwrap().0),
        [
            "class 100d208a6a7a7b34faac8c90b7993f6b",
            "scheme ff2e96a9a68593ed57b7e7c38491c784",
            "subnets 4f53cda18c2baa0c0354bb5f9a3ecbe5",
            "groups 74234e98afe7498fb5daf1f36ac2d78a",
            "clients 74234e98afe7498fb5daf1f36ac2d78a",
            "protocols 12ae32cb1ec02d01eda3581b127c1fee",
            "addressType fcbcf165908dd18a9e49f7ff27810176"
        ]
    );
}

#[test]
fn rejected_listeners() {
    let classic = service(&[("ssl-cert", CERTIFICATE), ("proxy-protocol", "*")]);
    let desired = classic.desired_state(false, None, &settings());
    assert_eq!(
        desired.listeners_digest().unwrap().as_str(),
        "b0a342bb3c719c38b74e3e2689c885e2"
    );
}

#[test]
fn the_nodes_that_targets_follow() {
    let node: Node = from_value(json!({"metadata": {"name": "i-1"}})).unwrap();
    let nodes = KnownNodes {
        nodes: vec![node],
        removals: RemovalGuard::Braked,
        ..KnownNodes::default()
    };
    let digest = nodes.digest(&Selector::Nodes(Default::default()));
    let members = Digest::of(&["i-1"]);
    assert_eq!(
        vec![digest.as_str(), members.as_str()],
        [
            "2a9b863bf8961e1e1e67f3a47577d556",
            "4b0ed9d48f93b3717fc68c62cbd2928a"
        ]
    );
}
