//! The parameters: the settings, which the functions read, and those that shape only the stack.

use elbow_core::base::settings::forms::Syntax;
use elbow_core::base::settings::table::{self, Row};
use serde_json::{Value, json};

use crate::Entries;

struct Parameter {
    name: &'static str,
    /// Null if it is required.
    default: Value,
    /// In Markdown.
    meaning: &'static str,
    form: Form,
}

struct Form {
    /// What CloudFormation checks.
    constraints: Value,
    typescript: String,
}

fn choice(words: &[&str]) -> Form {
    let literal = |word: &&str| match *word {
        "true" | "false" => word.to_string(),
        _ => format!("{word:?}"),
    };
    let union = Vec::from_iter(words.iter().map(literal)).join(" | ");
    Form {
        constraints: json!({"Type": "String", "AllowedValues": words}),
        typescript: union.replace("true | false", "boolean"),
    }
}

fn text(typescript: &str, pattern: Option<&str>, expected: &str) -> Form {
    let description = pattern.map(|_| format!("must be {expected}"));
    Form {
        constraints: json!({"Type": "String", "AllowedPattern": pattern, "ConstraintDescription": description}),
        typescript: typescript.into(),
    }
}

fn number(constraints: Value) -> Form {
    let constraints = with(constraints, "Type", "Number");
    Form {
        constraints,
        typescript: "number".into(),
    }
}

/// Their length keeps `QueuePolicy` within SQS's limit of 8,192 bytes.
fn principals() -> Form {
    let arn = "arn:[a-z-]+:iam::[0-9]{12}:[^, ]+";
    let expected = "IAM ARNs separated by commas, without spaces, in 300 characters";
    let form = text(LIST, Some(&format!("({arn}(,{arn})*)?")), expected);
    Form {
        constraints: with(form.constraints, "MaxLength", 300),
        ..form
    }
}

fn with(mut object: Value, key: &str, value: impl Into<Value>) -> Value {
    if let Some(map) = object.as_object_mut() {
        map.insert(key.into(), value.into());
    }
    object
}

const LIST: &str = "readonly string[]";

fn setting(row: &Row) -> Parameter {
    let matching = |typescript, pattern| text(typescript, Some(pattern), row.expected);
    let form = match row.syntax {
        Syntax::AnyText => text("string", None, row.expected),
        Syntax::OneOf(words) => choice(words),
        Syntax::Text(pattern) => matching("string", pattern),
        // A parameter of the type Number could have a fraction, and cannot have a pattern.
        Syntax::Number(pattern) => matching("number", pattern),
        Syntax::List(pattern) if row.default.is_none() => {
            matching(r#"readonly string[] | "none""#, pattern)
        }
        Syntax::List(pattern) | Syntax::AllowList(pattern) => matching(LIST, pattern),
    };
    Parameter {
        name: row.parameter,
        default: row.default.into(),
        meaning: row.meaning,
        form,
    }
}

#[rustfmt::skip]
fn of_the_stack() -> [Parameter; 12] {
    let row = |name, default, form, meaning| Parameter { name, default, meaning, form };
    let retention = [1, 3, 5, 7, 14, 30, 60, 90, 120, 150, 180, 365, 400, 545, 731, 1827, 3653];
    let topic = text("string", Some("(arn:[a-z-]+:sns:.+)?"), "the ARN of an SNS topic");
    let roles = text(LIST, Some("[A-Za-z0-9_+=.@,-]*"), "names of roles separated by commas, without spaces");
    let policy = text("string", Some("(arn:[a-z-]+:iam::[0-9a-z]+:policy/.+)?"), "the ARN of a managed policy");
    [
        row("Architecture", json!("x86_64"), choice(&["x86_64", "arm64"]),
            "What the functions were built for: `x86_64` or `arm64`. A bundle allows only its own"),
        row("MaximumConcurrency", json!(2), number(json!({"MinValue": 2, "MaxValue": 1000})),
            "Batches that each function handles at once; 2 to 1000. ELB allows about ten calls a second"),
        row("BatchWindowSeconds", json!(0), number(json!({"MinValue": 0, "MaxValue": 20})),
            "With 1 to 20, events gather that long into batches of up to 100. With 0, up to 10 go at once, but Ingresses gather for a second"),
        row("SweepMinutes", json!(10), number(json!({"MinValue": 2, "MaxValue": 1440})),
            "Minutes between [sweeps](operations.md#the-sweep); 2 to 1440. Above 10, [a dead stack is noticed later](alarms.md#missing-sweep)"),
        row("RelaySilenceAlarmSeconds", json!(120), number(json!({"MinValue": 60})),
            "How long the relay may go unheard before its alarm fires; at least 60. It sends a heartbeat every 50"),
        row("AlarmTopicArn", json!(""), topic,
            "An SNS topic that is told when [an alarm](alarms.md) fires or clears"),
        row("LogRetentionDays", json!(30), number(json!({"AllowedValues": retention})),
            "How long the functions' logs are kept: one of the periods that CloudWatch Logs offers"),
        row("PermissionsBoundaryArn", json!(""), policy,
            "A managed policy to set as the permissions boundary of every role. It must allow [all that the roles do](security.md#iam)"),
        row("ProtectTable", json!("false"), choice(&["true", "false"]),
            "Turn on the table's deletion protection, so that it [survives deleting the stack](#removing-elbow)"),
        row("AttachRelayPolicyTo", json!(""), roles,
            "Comma-separated names of roles to which the stack attaches the relay's policy"),
        row("RelayRoleArns", json!(""), principals(),
            "Comma-separated roles that the relay runs as; up to 300 characters. If set, [the status queue](security.md#the-queues) refuses other readers"),
        row("OperatorArns", json!(""), principals(),
            "Comma-separated roles and users that may read every queue; up to 300 characters. If set, the dead-letter queue refuses other readers"),
    ]
}

fn every() -> impl Iterator<Item = Parameter> {
    table::ALL.iter().map(setting).chain(of_the_stack())
}

impl Parameter {
    /// Its meaning, without the links.
    fn description(&self) -> String {
        let mut pieces = self.meaning.split("](");
        let first = pieces.next().unwrap_or_default();
        let rest = pieces.filter_map(|piece| Some(piece.split_once(')')?.1));
        [first]
            .into_iter()
            .chain(rest)
            .collect::<String>()
            .replace('[', "")
    }

    fn shown_default(&self) -> String {
        match &self.default {
            Value::Null => "required".into(),
            Value::String(text) if text.is_empty() => "empty".into(),
            Value::String(text) => format!("`{text}`"),
            number => format!("`{number}`"),
        }
    }
}

pub fn all() -> Entries {
    let entry = |parameter: Parameter| {
        let description = parameter.description().replace('`', "");
        let entry = with(parameter.form.constraints, "Description", description);
        (
            parameter.name.into(),
            with(entry, "Default", parameter.default),
        )
    };
    every().map(entry).collect()
}

/// The two tables in `docs/deploying.md`: of the settings, and of the other parameters.
pub fn markdown() -> [String; 2] {
    let cells = |parameter: &Parameter| {
        format!("{} | {} |\n", parameter.shown_default(), parameter.meaning)
    };
    let mut settings =
        "| Parameter | Variable | Default | Meaning |\n| --- | --- | --- | --- |\n".to_owned();
    for row in table::ALL {
        settings += &format!(
            "| `{}` | `{}` | {}",
            row.parameter,
            row.variable,
            cells(&setting(row))
        );
    }
    let mut others = "| Parameter | Default | Meaning |\n| --- | --- | --- |\n".to_owned();
    for parameter in of_the_stack() {
        others += &format!("| `{}` | {}", parameter.name, cells(&parameter));
    }
    [settings, others]
}

fn property_name(parameter: &str) -> String {
    let (initial, rest) = parameter.split_at_checked(1).unwrap_or_default();
    initial.to_lowercase() + rest
}

/// `cdk/lib/properties.ts`.
pub fn typescript() -> String {
    let mut properties = String::new();
    for parameter in every() {
        let meaning = parameter.description();
        let (mark, default) = match parameter.default {
            Value::Null => ("", String::new()),
            _ => ("?", format!(" Default: {}.", parameter.shown_default())),
        };
        let (name, kind) = (property_name(parameter.name), parameter.form.typescript);
        properties += &format!("  /** {meaning}.{default} */\n  readonly {name}{mark}: {kind};\n");
    }
    let allow_lists = table::ALL
        .iter()
        .filter(|row| matches!(row.syntax, Syntax::AllowList(_)));
    let allow_lists = Vec::from_iter(allow_lists.map(|row| property_name(row.parameter)));
    format!(
        "// Written by `make stack`.

/** The stack's parameters: `fooBar` is `FooBar`. What is comma-separated there is an array here. */
export interface ElbowParameters {{
{properties}}}

/** For these, an empty array allows nothing. It must reach the stack as `none`. */
export const ALLOW_LISTS = {allow_lists:?};
"
    )
}
