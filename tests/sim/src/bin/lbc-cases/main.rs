//! Compares elbow with the expected values of the AWS Load Balancer Controller's own tests.
//!
//! Run it with `make lbc-cases CASES=DIR`. The cases are not part of this project.

#![allow(
    clippy::indexing_slicing,
    clippy::unwrap_used,
    reason = "this is test code, where a panic is a failed test"
)]

mod differences;
mod ingress;
mod parts;
mod stacks;

use std::path::Path;
use std::process::ExitCode;

use elbow_core::base::settings::Settings;
use elbow_core::input::service::Service;
use serde_json::{Value, json};

use crate::differences::Differences;

/// What elbow makes of one of a file's cases, and the expected value in the same form.
type Comparison = fn(&Value, &Value) -> [Value; 2];

const FILES: [(&str, Comparison); 11] = [
    ("lbc-stacks", |_, case| {
        stacks::compare(&case["input"], &case["expected"])
    }),
    ("lbc-claims", |_, case| {
        parts::claim(&case["input"], &case["expected"])
    }),
    ("lbc-names", |_, case| {
        parts::name(&case["input"], &case["expected"])
    }),
    ("lbc-pod-targets", |_, case| {
        parts::pod_targets(&case["input"], &case["expected"])
    }),
    ("lbc-backend-rules", |_, case| {
        parts::backend_rules(&case["input"], &case["expected"])
    }),
    ("lbc-ingress-stacks", ingress::compare),
    ("lbc-ingress-groups", ingress::compare),
    ("lbc-ingress-rules", ingress::compare),
    ("lbc-ingress-backends", ingress::compare),
    ("lbc-ingress-names", ingress::compare),
    ("ingress-conformance", ingress::conformance),
];

/// The cases leave out what an API server would fill in, and their certificates are placeholders.
fn service(object: &Value) -> Service {
    let mut object = json!({"metadata": object["metadata"].as_object().cloned().unwrap_or_default(), "spec": object["spec"]});
    let annotations = object["metadata"]["annotations"].as_object_mut();
    for (_, list) in annotations
        .into_iter()
        .flatten()
        .filter(|(key, _)| key.ends_with("ssl-cert"))
    {
        let arns: Vec<_> = list
            .as_str()
            .unwrap()
            .split(',')
            .map(|name| format!("arn:aws:acm:r:1:certificate/{name}"))
            .collect();
        *list = arns.join(",").into();
    }
    serde_json::from_value::<Service>(object).unwrap().trimmed()
}

fn settings(input: &Value) -> Settings {
    let variable = |name: &str| match name {
        "ELBOW_CLUSTER_NAME" => Some("cluster".into()),
        "ELBOW_VPC_ID" => Some("vpc-1".into()),
        "ELBOW_EXTERNAL_SERVICES" => Some("true".into()),
        "ELBOW_SHARED_BACKEND_GROUP"
            if input["settings"]["enableBackendSecurityGroup"] == false =>
        {
            Some("none".into())
        }
        _ => None,
    };
    let mut settings = Settings::read(variable).unwrap();
    settings.external.cluster_name = input["clusterName"].as_str().map(Into::into);
    settings
}

fn items(list: &Value) -> impl Iterator<Item = &Value> + Clone {
    list.as_array().into_iter().flatten()
}

fn main() -> ExitCode {
    let folder = std::env::args().nth(1).unwrap_or_default();
    let intended = Differences::read();
    let (mut passed, mut failed, mut differ) = (0, 0, 0);
    for (file, compare) in FILES {
        let path = Path::new(&folder).join(format!("{file}.json"));
        let Ok(text) = std::fs::read_to_string(&path) else {
            continue;
        };
        let document: Value = serde_json::from_str(&text).unwrap();
        for (place, case) in (1..).zip(items(&document["cases"])) {
            // These files are each made of several tables.
            let index = case["upstreamIndex"]
                .as_u64()
                .filter(|_| case.get("check").is_none_or(|check| check == "stack"));
            let title = format!("{file} {}", index.unwrap_or(place));
            let [found, expected] = compare(&document, case);
            let actual = differences::between(&found, &expected);
            match intended.of(&title) {
                None if actual.is_empty() => passed += 1,
                Some((reasons, pinned)) if pinned == actual => {
                    println!("{title} differs on purpose: {reasons}");
                    differ += 1;
                }
                pinned => {
                    let pinned = pinned.map(|(_, values)| values).unwrap_or_default();
                    println!("{title} FAILED\n  found    {found}\n  expected {expected}");
                    println!("  differs  {}\n  pinned   {}", json!(actual), json!(pinned));
                    failed += 1;
                }
            }
        }
    }
    if passed + failed + differ == 0 {
        eprintln!("error: {folder} has no cases; set CASES to their folder");
        return ExitCode::FAILURE;
    }
    println!("{passed} passed, {failed} failed, {differ} differ on purpose");
    ExitCode::from(u8::from(failed > 0))
}
