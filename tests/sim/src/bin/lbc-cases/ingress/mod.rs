//! The cases about Ingresses. They end at the load balancer that is wanted, so its subnets are not compared.

mod conformance;
mod forms;
mod parts;

use std::collections::BTreeMap;

use elbow_core::base::message::Message;
use elbow_core::input::ingress::annotations::PREFIX;
use elbow_core::input::ingress::{Catalog, Claim, Ingress};
use elbow_core::model::application::{self, Application, Candidate, Member, Quotas};
use serde_json::{Value, from_value, json};

pub use self::conformance::compare as conformance;
use crate::items;

type Built<T> = Result<T, Vec<Message>>;

const CERTIFICATE: &str = "arn:aws:acm:r:1:certificate/c";

pub fn compare(_: &Value, case: &Value) -> [Value; 2] {
    let (input, mut expected) = (&case["input"], case["expected"].clone());
    let found = parts::build(case["check"].as_str().unwrap(), input, &expected);
    let is_refused = expected["outcome"] == "refused";
    forms::drop_what_is_not_compared(&mut expected);

    match found {
        Err(_) if is_refused => [Value::Null, Value::Null],
        Err(errors) => [
            json!(Vec::from_iter(errors.iter().map(|error| &error.text))),
            expected,
        ],
        Ok(_) if is_refused => ["built".into(), "refused".into()],
        // Only the keys that a case has are asserted.
        Ok(found) => [
            expected
                .as_object()
                .unwrap()
                .keys()
                .map(|key| (key.clone(), found[key].clone()))
                .collect(),
            expected,
        ],
    }
}

fn catalog(input: &Value) -> Catalog {
    let all = |key| Value::from_iter(items(&input[key]).cloned());
    from_value(json!({"classes": all("ingressClasses"), "params": all("ingressClassParams")}))
        .unwrap()
}

/// Those that are elbow's, each joined with its class's parameters and the Services.
fn ingresses(input: &Value) -> Built<Vec<Ingress>> {
    let mut all = Vec::new();
    for object in items(&input["ingresses"]) {
        let mut ingress: Ingress = from_value(object.clone()).unwrap();
        match catalog(input).claim(&ingress, &BTreeMap::new()) {
            Claim::Ours(params) => ingress.params = *params,
            Claim::Elsewhere => continue,
            Claim::Unclear(error) => return Err(vec![error]),
        }
        ingress.services = items(&input["services"])
            .map(|service| from_value(service.clone()).unwrap())
            .collect();
        all.push(ingress);
    }
    Ok(all)
}

fn annotate(ingress: &mut Ingress, name: &str, text: impl ToString) {
    ingress
        .metadata
        .annotations
        .insert(format!("{PREFIX}{name}"), text.to_string());
}

/// A Service that has the ports which the cases name, where a case leaves it out or gives it none.
fn any_service(name: &str) -> elbow_core::input::service::Service {
    let ports = [("http", 80), ("https", 443), ("alt", 8080)]
        .map(|(name, port)| json!({"name": name, "port": port, "nodePort": 30000 + port % 1000}));
    from_value(json!({"metadata": {"name": name}, "spec": {"ports": ports}})).unwrap()
}

fn member(ingress: &Ingress) -> Built<Member> {
    ingress.member().map(|(member, _)| member)
}

/// The load balancer and its members' names. An error of any member counts, as it does for that controller.
fn merge(ingresses: &[Ingress]) -> Built<(Application, Vec<String>)> {
    let members = ingresses.iter().map(member).collect::<Built<Vec<_>>>()?;
    let candidates = Vec::from_iter(members.iter().map(|member| Candidate {
        latest: Some(member),
        accepted: None,
    }));
    let merged = application::merge(&candidates, &Default::default(), Quotas::default());

    let errors = Vec::from_iter(
        merged
            .messages
            .into_values()
            .flatten()
            .filter(Message::is_error),
    );
    let names = merged
        .members
        .iter()
        .map(|member| member.source.to_string());
    errors
        .is_empty()
        .then(|| (merged.application, names.collect()))
        .ok_or(errors)
}
