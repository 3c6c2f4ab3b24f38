//! Compares elbow with the expected values of the AWS Load Balancer Controller's own tests.
//!
//! Run it with `make lbc-cases CASES=DIR`. The cases are not part of this project.

#![allow(
    clippy::indexing_slicing,
    clippy::unwrap_used,
    reason = "this is test code, where a panic is a failed test"
)]

mod differences;
mod parts;
mod stacks;

use std::path::Path;
use std::process::ExitCode;

use elbow_core::base::settings::Settings;
use elbow_core::input::service::Service;
use serde_json::{Value, json};

use crate::differences::Differences;

/// What elbow makes of a case's input, and the expected value in the same form.
type Comparison = fn(&Value, &Value) -> [Value; 2];

const FILES: [(&str, Comparison); 5] = [
    ("lbc-stacks", stacks::compare),
    ("lbc-claims", parts::claim),
    ("lbc-names", parts::name),
    ("lbc-pod-targets", parts::pod_targets),
    ("lbc-backend-rules", parts::backend_rules),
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
            eprintln!(
                "error: cannot read {}; set CASES to the folder of the cases",
                path.display()
            );
            return ExitCode::FAILURE;
        };
        let document: Value = serde_json::from_str(&text).unwrap();
        for (place, case) in (1..).zip(items(&document["cases"])) {
            let title = format!("{file} {}", case["upstreamIndex"].as_u64().unwrap_or(place));
            let [found, expected] = compare(&case["input"], &case["expected"]);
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
    println!("{passed} passed, {failed} failed, {differ} differ on purpose");
    ExitCode::from(u8::from(failed > 0))
}
