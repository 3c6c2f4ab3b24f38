//! The file from which `sam deploy` takes the stack's name and its parameters.

use std::io::ErrorKind;

use anyhow::Context;
use anyhow::anyhow;
use elbow_core::base::message::{Message, quoted};
use elbow_core::plan::setup::Choice;
use serde::Deserialize;
use toml::Value;

pub const FILE: &str = "samconfig.toml";

/// Where `sam deploy` deploys.
#[derive(Debug, Default, Deserialize)]
pub struct Target {
    pub stack_name: Option<String>,
    pub region: Option<String>,
    pub profile: Option<String>,
    /// Pairs such as `Mode=observe`: a list of them, or one text.
    pub parameter_overrides: Option<Value>,
}

impl Target {
    pub fn parameters(&self) -> impl Iterator<Item = (&str, &str)> {
        let texts = self.parameter_overrides.iter().flat_map(|all| {
            all.as_array()
                .map_or(std::slice::from_ref(all), Vec::as_slice)
        });
        let pairs = texts
            .filter_map(Value::as_str)
            .flat_map(str::split_whitespace)
            .filter_map(|pair| match pair.strip_prefix("ParameterKey=") {
                Some(long_form) => long_form.split_once(",ParameterValue="),
                None => pair.split_once('='),
            });
        pairs.map(|(name, value)| (name, value.trim_matches('"')))
    }

    /// Names the file's parameters in an `error` that names their variables.
    pub fn in_its_own_words(&self, error: &str, variable: fn(&str) -> String) -> anyhow::Error {
        let rename = |text: String, (name, _)| {
            text.replace(&format!("{} is", variable(name)), &format!("{name} is"))
        };
        anyhow!("{FILE}: {}", self.parameters().fold(error.into(), rename))
    }

    /// From what is `deployed`. SAM passes over a parameter that the template lacks, and says nothing.
    pub fn differences<'a>(&self, deployed: impl Fn(&str) -> Option<&'a String>) -> Vec<Message> {
        let difference = |(name, value): (&str, &str)| match deployed(name) {
            None => Some(Message::error(
                "",
                format!(
                    "{FILE} sets {}, and the stack has no such parameter; correct the name, and run `sam deploy`",
                    quoted(name)
                ),
            )),
            Some(live) if live != value => Some(Message::warning(
                "",
                format!(
                    "{FILE} has {name}={value:.200}, and the stack has {}; run `sam deploy`, or correct the file",
                    quoted(live)
                ),
            )),
            Some(_) => None,
        };
        self.parameters().filter_map(difference).collect()
    }
}

/// Empty if the current directory has no such file.
pub fn read() -> anyhow::Result<Target> {
    let text = match std::fs::read_to_string(FILE) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Target::default()),
        text => text.with_context(|| format!("cannot read {FILE}"))?,
    };
    let explain = |error: toml::de::Error| {
        let before = error.span().and_then(|span| text.get(..span.start));
        let line = before
            .map(|before| format!(":{}", before.split('\n').count()))
            .unwrap_or_default();
        anyhow!(
            "cannot read {FILE}{line}: {}; correct that, or pass --stack",
            error.message()
        )
    };
    let file: toml::Table = text.parse().map_err(explain)?;
    let sections = ["global", "deploy"].map(|command| {
        file.get("default")?
            .get(command)?
            .get("parameters")?
            .as_table()
    });
    toml::Table::from_iter(sections.into_iter().flatten().flat_map(Clone::clone))
        .try_into()
        .map_err(explain)
}

pub fn text(target: &Target, template: &str, choices: &[Choice]) -> String {
    let named = [
        ("stack_name", target.stack_name.as_deref()),
        ("region", target.region.as_deref()),
        ("profile", target.profile.as_deref()),
        ("template_file", Some(template)),
    ];
    let named = named
        .into_iter()
        .filter_map(|(key, value)| Some(format!("{key} = {}\n", Value::from(value?))));
    let parameters = choices.iter().map(|choice| {
        let pair = Value::from(format!("{}={}", choice.parameter, choice.value));
        // SAM takes no empty value.
        format!(
            "  # {}\n  {}{pair},\n",
            choice.reason,
            if choice.value.is_empty() { "# " } else { "" }
        )
    });
    format!(
        "# To change a parameter, edit it here and run `sam deploy`. Write lists with commas and no spaces.\n\
         # A line that you remove keeps its deployed value. After a change of Mode, ExternalServices,\n\
         # TargetGroupBindings or Ingresses, run `elbow helm-values` and `helm upgrade` too.\n\
         # The elbow command finds the stack through this file.\n\
         version = 0.1\n\n\
         [default.deploy.parameters]\n\
         {}\
         capabilities = \"CAPABILITY_IAM\"\n\
         resolve_s3 = true\n\
         fail_on_empty_changeset = false\n\
         parameter_overrides = [\n{}]\n",
        String::from_iter(named),
        String::from_iter(parameters),
    )
}
