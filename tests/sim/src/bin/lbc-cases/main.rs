//! Compares elbow with the expected values of the AWS Load Balancer Controller's own tests.
//!
//! Run it with `make lbc-cases CASES=DIR`. The cases are not part of this project.

#![allow(
    clippy::indexing_slicing,
    clippy::unwrap_used,
    reason = "this is test code, where a panic is a failed test"
)]

mod parts;
mod stacks;

use std::path::Path;
use std::process::ExitCode;

use elbow_core::base::settings::Settings;
use elbow_core::input::service::Service;
use ipnet::IpNet;
use serde_json::{Value, json};

/// What elbow makes of a case's input, and the expected value in the same form.
type Comparison = fn(&Value, &Value) -> [Value; 2];

const FILES: [(&str, Comparison); 5] = [
    ("lbc-stacks", stacks::compare),
    ("lbc-claims", parts::claim),
    ("lbc-names", parts::name),
    ("lbc-pod-targets", parts::pod_targets),
    ("lbc-backend-rules", parts::backend_rules),
];

/// Why elbow is meant to give something else for an input, if it is.
fn reason_to_differ(input: &Value) -> Option<&'static str> {
    let service = service(&input["service"]);
    let annotation = |name: &str| {
        let mut all = service.metadata.annotations.iter();
        all.find(|(key, _)| key.ends_with(name))
            .map(|(_, value)| value.as_str())
    };
    let seconds = |name| annotation(name).and_then(|text| text.parse::<u32>().ok());
    let range = |text: &Value| text.as_str().and_then(|text| text.parse::<IpNet>().ok());
    let is_in_vpc = |subnet: &Value| {
        items(&input["vpcCidrs"])
            .filter_map(range)
            .any(|vpc| range(&subnet["cidr"]).is_some_and(|own| vpc.contains(&own)))
    };
    if input["failOpen"] == false {
        Some(
            "elbow always keeps the pods of silent Nodes while no other is ready, as LBC does by default",
        )
    } else if input["settings"]["disableRestrictedSgRules"] == true {
        Some("elbow never opens every port, so it has nothing like --disable-restricted-sg-rules")
    } else if seconds("healthcheck-timeout") > seconds("healthcheck-interval").or(Some(10)) {
        Some("elbow refuses a health check whose timeout exceeds its interval, before AWS does")
    } else if service.metadata.deletion_timestamp.is_some() && annotation("-attributes").is_some() {
        Some(
            "elbow leaves deletion protection to AWS, which refuses the call, and never turns it off",
        )
    } else if annotation("load-balancer-type") == Some("external")
        && annotation("target-type").is_none()
    {
        Some(
            "`external` alone gets instance targets, as it does once LBC's webhook has given it a class",
        )
    } else if annotation("target-group-attributes").is_some()
        && input.get("vpcCidrs").is_some()
        && !items(&input["subnets"]).any(is_in_vpc)
    {
        Some(
            "its subnet lies outside its VPC's ranges, so elbow also admits the health checks from there",
        )
    } else {
        None
    }
}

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
            match reason_to_differ(&case["input"]) {
                _ if found == expected => passed += 1,
                Some(reason) => {
                    println!("{title} differs on purpose: {reason}");
                    differ += 1;
                }
                None => {
                    println!("{title} FAILED\n  found    {found}\n  expected {expected}");
                    failed += 1;
                }
            }
        }
    }
    println!("{passed} passed, {failed} failed, {differ} differ on purpose");
    ExitCode::from(u8::from(failed > 0))
}
