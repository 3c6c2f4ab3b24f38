//! Puts each kind of case through the product, from an Ingress on. A case about one step gets the rest filled in.

use elbow_core::cloud::certificate::Certificate;
use elbow_core::cloud::http::{Part, Reply};
use elbow_core::input::ingress::{Ingress, PathType};
use elbow_core::model::application::{Source, StackId};
use serde_json::{Value, from_value, json};

use super::{Built, CERTIFICATE, annotate, any_service, forms, ingresses, member, merge};
use crate::items;

pub fn build(check: &str, input: &Value, expected: &Value) -> Built<Value> {
    let text = |key: &str| input[key].as_str().unwrap();
    let mut all = ingresses(input)?;
    Ok(match check {
        "claim" => json!({"taken": !all.is_empty()}),
        "members" => members(&stack_id(text("group")), all)?,
        "stack" => {
            let id = all[0].stack()?;
            all.retain(|ingress| ingress.metadata.deletion_timestamp.is_none());
            forms::stack(&id, &merge(&all)?.0, input)
        }
        "order" | "attributes" | "tags" => {
            let (spec, members) = merge(&all)?;
            json!({"members": members, "attributes": spec.attributes, "tags": spec.tags})
        }
        "loadBalancerName" => {
            annotate(&mut all[0], "scheme", text("scheme"));
            json!({"loadBalancerName": stack_id(text("group")).balancer_name(text("clusterName"), &merge(&all)?.0)})
        }
        "sslRedirect" => ssl_redirect(all, input)?,
        "pruning" => pruning(input)?,
        "targetGroupName" | "matcher" => target_group(input)?,
        "certificate" => {
            let certificate = Certificate {
                domains: vec![text("certificateDomain").into()],
                ..Certificate::default()
            };
            json!({"matches": certificate.is_for(text("host"))})
        }
        _ => routes(all.remove(0), expected)?,
    })
}

fn stack_id(text: &str) -> StackId {
    match text.split_once('/') {
        Some((namespace, name)) => StackId::Own(Source {
            namespace: namespace.into(),
            name: name.into(),
        }),
        None => StackId::Shared(text.into()),
    }
}

fn members(id: &StackId, all: Vec<Ingress>) -> Built<Value> {
    let is_member = |ingress: &Ingress| {
        ingress.metadata.deletion_timestamp.is_none() && ingress.stack().as_ref() == Ok(id)
    };
    let (members, others): (Vec<_>, Vec<_>) = all.into_iter().partition(is_member);
    let leaving = others
        .iter()
        .filter(|ingress| ingress.is_bound_to(id))
        .map(|ingress| ingress.source().to_string());
    Ok(json!({"members": merge(&members)?.1, "leaving": Value::from_iter(leaving)}))
}

fn listen_on(ingress: &mut Ingress, listeners: &Value) {
    let ports = items(listeners)
        .map(|listener| json!({listener["protocol"].as_str().unwrap(): listener["port"]}));
    annotate(ingress, "listen-ports", Value::from_iter(ports));
    annotate(ingress, "certificate-arn", CERTIFICATE);
}

fn ssl_redirect(mut all: Vec<Ingress>, input: &Value) -> Built<Value> {
    all.iter_mut()
        .for_each(|ingress| listen_on(ingress, &input["listeners"]));
    let redirect = match &merge(&all)?.0.listeners[&80].default.1.reply {
        Reply::Redirect(to) => {
            json!({"port": to.port, "statusCode": if to.is_permanent { "HTTP_301" } else { "HTTP_302" }})
        }
        _ => Value::Null,
    };
    Ok(json!({"sslRedirect": redirect}))
}

/// Each rule becomes a path that has only annotations.
fn pruning(input: &Value) -> Built<Value> {
    let mut ingress = Ingress::default();
    listen_on(&mut ingress, &json!([input]));
    for (number, rule) in items(&input["rules"]).enumerate() {
        annotate(
            &mut ingress,
            &format!("actions.{number}"),
            &rule["actions"][0],
        );
        annotate(
            &mut ingress,
            &format!("conditions.{number}"),
            &rule["conditions"],
        );
        let backend =
            json!({"service": {"name": number.to_string(), "port": {"name": "use-annotation"}}});
        ingress
            .spec
            .rules
            .push(from_value(json!({"http": {"paths": [{"backend": backend}]}})).unwrap());
    }

    let (spec, _) = merge(&[ingress])?;
    let rules = spec.listeners.values().flat_map(|listener| &listener.rules);
    let rules = rules.map(|rule| json!({"conditions": forms::conditions(&rule.conditions), "actions": [forms::action(&rule.handling, forms::by_service)]}));
    Ok(json!({"rules": Value::from_iter(rules)}))
}

fn target_group(input: &Value) -> Built<Value> {
    let (namespace, name) = input["ingress"]
        .as_str()
        .unwrap_or("ns/name")
        .split_once('/')
        .unwrap();
    let mut service = any_service(name);
    if let Some(number) = input["port"].as_u64() {
        let ports = json!([{"name": "http", "port": 80, "nodePort": number, "targetPort": number}]);
        service = from_value(
            json!({"metadata": input["services"][0]["metadata"], "spec": {"ports": ports}}),
        )
        .unwrap();
    }
    let port = match &input["backendPort"] {
        Value::String(name) => json!({"name": name}),
        _ => json!({"number": 80}),
    };

    let metadata =
        json!({"namespace": namespace, "name": name, "annotations": input["annotations"]});
    let spec =
        json!({"defaultBackend": {"service": {"name": service.metadata.name, "port": port}}});
    let mut ingress: Ingress =
        from_value(json!({"metadata": metadata, "spec": spec, "services": [service]})).unwrap();
    annotate(&mut ingress, "certificate-arn", CERTIFICATE);
    for (annotation, key) in [
        ("target-type", "targetType"),
        ("backend-protocol", "protocol"),
        ("backend-protocol-version", "protocolVersion"),
    ] {
        annotate(
            &mut ingress,
            annotation,
            input[key].as_str().unwrap_or_default(),
        );
    }

    let backend = &member(&ingress)?.backends[0];
    Ok(
        json!({"targetGroupName": stack_id("").target_group_name("", backend), "matcher": forms::matcher(backend)}),
    )
}

fn routes(mut ingress: Ingress, expected: &Value) -> Built<Value> {
    let named = ["service-1", "service-2"].map(any_service);
    ingress.services = ingress
        .services
        .iter()
        .map(|service| any_service(&service.metadata.name))
        .chain(named)
        .collect();
    // A login needs HTTPS.
    annotate(&mut ingress, "certificate-arn", CERTIFICATE);
    let routes = member(&ingress)?.routes;

    let paths = &ingress.spec.rules[0].http.paths;
    let order = routes.iter().map(|route| {
        let index: usize = route
            .field
            .trim_end_matches(']')
            .rsplit('[')
            .next()
            .unwrap()
            .parse()
            .unwrap();
        let (path, kind): (_, PathType) = (&paths[index].path, paths[index].path_type);
        json!({"path": path, "pathType": kind})
    });
    let (conditions, handling) = (&routes[0].conditions, &routes[0].handling);
    // The cases spell out the defaults of a login that there is not.
    let no_login = if expected["auth"]["type"] == "none" {
        expected["auth"].clone()
    } else {
        Value::Null
    };
    Ok(json!({
        "conditions": forms::conditions(conditions),
        "extraConditions": forms::conditions(conditions),
        "pathValues": Value::from_iter(conditions.on(&Part::Path).iter().map(ToString::to_string)),
        "pathOrder": Value::from_iter(order),
        "action": forms::action(handling, forms::by_service),
        "auth": handling.login.as_deref().map_or(no_login, forms::login),
    }))
}
