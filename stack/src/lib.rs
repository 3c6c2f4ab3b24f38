//! The stack, written down once.
//!
//! `make stack` turns this into `template.yaml`, the CDK construct's properties and the tables in
//! `docs/deploying.md`. Those are checked in, so nobody needs Rust to read or deploy them.
//!
//! Resources are plain JSON. In any text, `${Name}` stands for a parameter or a resource and
//! `${Name.Arn}` for an attribute, as in CloudFormation's `Fn::Sub`.

mod alarms;
mod conditions;
mod dashboard;
mod expression;
mod functions;
mod outputs;
mod parameters;
mod policies;
mod queues;
mod routing;
mod statement;
mod yaml;

use serde_json::Value;

pub use self::parameters::{markdown, typescript};

/// Things in the template, each under its logical id.
type Entries = Vec<(String, Value)>;

const HEADER: &str = r#"# Written by `make stack` from stack/src, which also gives the reason for each part.
AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: elbow - load balancers and pod routes for one Kubernetes cluster
"#;

pub fn template() -> Result<String, serde_saphyr::SerializeError> {
    let parts = [
        ("Parameters:", parameters::all()),
        ("Conditions:", conditions::all()),
        ("Globals:", functions::globals()),
        ("Resources:", functions::shared()),
        ("  # ---------- The functions", functions::all()),
        (
            "  # ---------- The functions' permissions to write",
            policies::for_functions(),
        ),
        (
            "  # ---------- Policies for roles outside the stack",
            policies::for_others(),
        ),
        ("  # ---------- Queues", queues::all()),
        (
            "  # ---------- Which event goes to which queue",
            routing::all(),
        ),
        (
            "  # ---------- Alarms and the dashboard",
            [alarms::all(), dashboard::all()].concat(),
        ),
        ("Outputs:", outputs::all()),
    ];
    let mut text = HEADER.to_owned();
    for (heading, entries) in parts {
        text += &format!("\n{heading}\n{}", yaml::indented(entries)?);
    }
    Ok(text)
}
