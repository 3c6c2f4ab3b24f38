//! Kubernetes' own requests for an Ingress controller, put to the rules that elbow makes.

use elbow_core::cloud::http::{Reply, Request};
use elbow_core::input::ingress::{Catalog, Claim, Ingress};
use elbow_core::model::application::Destination;
use serde_json::{Value, from_value, json};

use super::{CERTIFICATE, annotate, any_service, merge};

/// AWS takes no host without a dot.
fn dotted(host: &str) -> String {
    if host.is_empty() || host.contains('.') {
        host.into()
    } else {
        format!("{host}.test")
    }
}

pub fn compare(document: &Value, case: &Value) -> [Value; 2] {
    let (input, expected) = (&case["input"], case["expected"].clone());
    let mut ingress: Ingress =
        from_value(document["ingresses"][input["ingress"].as_str().unwrap()].clone()).unwrap();
    if case["check"] == "claim" {
        let claim = Catalog::default().claim(&ingress, &Default::default());
        return [json!({"taken": matches!(claim, Claim::Ours(_))}), expected];
    }

    annotate(
        &mut ingress,
        "listen-ports",
        json!([{"HTTP": 80}, {"HTTPS": 443}]),
    );
    annotate(&mut ingress, "certificate-arn", CERTIFICATE);
    ingress
        .spec
        .rules
        .iter_mut()
        .for_each(|entry| entry.host = dotted(&entry.host));
    let backends = ingress
        .spec
        .rules
        .iter()
        .flat_map(|entry| &entry.http.paths)
        .map(|path| &path.backend)
        .chain(&ingress.spec.default_backend);
    ingress.services = backends
        .flat_map(|backend| &backend.service)
        .map(|service| any_service(&service.name))
        .collect();

    let text = |key: &str| input["request"][key].as_str().unwrap();
    let request = Request {
        method: text("method").into(),
        host: dotted(text("host")),
        path: text("path").into(),
        ..Request::default()
    };
    let (spec, _) = merge(&[ingress]).unwrap();
    let (_, handling) =
        spec.listeners[if text("scheme") == "https" { &443 } else { &80 }].route(&request);

    let found = match (&handling.reply, handling.reply.groups().next()) {
        (_, Some(Destination::Own(key))) => json!({"status": 200, "service": key.service}),
        (Reply::Fixed { status, .. }, _) => json!({"status": status}),
        (other, _) => json!(other),
    };
    [found, expected]
}
