//! The Ingresses that these tests share.

mod classes;
mod groups;
mod reading;
mod refused;

use serde_json::{Value, from_value, json};

use super::annotations::PREFIX;
use super::*;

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
