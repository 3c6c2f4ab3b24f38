//! A stack that has the name already. To deploy fresh parameters over it could stop another cluster's load balancers.

use super::Choice;
use crate::base::message::Message;

/// Fails if the `stack` is not this cluster's. If it enforces, the choices become those that are `deployed`, with a warning.
pub fn yield_to_stack(
    choices: &mut [Choice],
    stack: &str,
    deployed: impl Fn(&str) -> Option<String>,
) -> Result<Option<Message>, String> {
    for choice in choices
        .iter()
        .filter(|choice| ["ClusterName", "VpcId"].contains(&choice.parameter))
    {
        let whose = match deployed(choice.parameter) {
            Some(value) if value == choice.value => continue,
            Some(value) => format!(
                "has {}={value}, so it seems to be another cluster's",
                choice.parameter
            ),
            None => "is not one of elbow's".into(),
        };
        return Err(format!(
            "the stack {stack} exists and {whose}; check --context, or pass --stack with a name for this cluster's own"
        ));
    }
    if deployed("Mode").as_deref() != Some("enforce") {
        return Ok(None);
    }
    for choice in choices {
        if let Some(value) = deployed(choice.parameter) {
            choice.value = value;
        }
    }
    let text = format!(
        "the stack {stack} enforces already, so the file has its present parameters, and not your answers; edit it to change one. `elbow guardrails` suggests new guardrails"
    );
    Ok(Some(Message::warning("", text)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn over(deployed: [&str; 3]) -> Result<[String; 3], String> {
        let names = ["ClusterName", "VpcId", "Mode"];
        let mut choices = [
            ("ClusterName", "prod"),
            ("VpcId", "vpc-1"),
            ("Mode", "observe"),
        ]
        .map(|(name, value)| Choice::new(name, value, ""));
        let lookup = |parameter: &str| {
            Some(deployed[names.iter().position(|&name| name == parameter)?].into())
        };
        yield_to_stack(&mut choices, "elbow", lookup)?;
        Ok(choices.map(|choice| choice.value))
    }

    #[test]
    fn another_clusters_stack_is_never_written_over() {
        assert!(
            over(["staging", "vpc-1", "observe"])
                .unwrap_err()
                .contains("ClusterName=staging")
        );
        assert!(
            over(["prod", "vpc-2", "enforce"])
                .unwrap_err()
                .contains("VpcId=vpc-2")
        );
    }

    #[test]
    fn a_stack_that_enforces_goes_on_doing_so() {
        assert_eq!(over(["prod", "vpc-1", "enforce"]).unwrap()[2], "enforce");
    }
}
