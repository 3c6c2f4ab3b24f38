//! Where a command works: the account, the settings, and the stack if there is one.

use std::collections::BTreeMap;

use anyhow::{Context, anyhow, ensure};
use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::provider_config::ProviderConfig;
use aws_config::{Region, SdkConfig};
use aws_sdk_sqs::config::{ProvideCredentials, SharedCredentialsProvider};
use elbow_aws::{Aws, Faulty, Stack};
use elbow_core::base::Millis;
use elbow_core::base::message::Message;
use elbow_core::base::settings::Settings;
use elbow_core::event::Topic;
use elbow_core::input::node::Node;
use elbow_engine::Engine;
use elbow_engine::Error;
use elbow_engine::world::ApiError;
use elbow_engine::world::{Bus, Clock};
use serde::Serialize;

use crate::Place;
use crate::samconfig;
use crate::samconfig::Target;
use crate::screen::{aside, finding};

const TABLE: &str = "ELBOW_TABLE";
const BUS: &str = "ELBOW_EVENT_BUS";
pub const DEAD_LETTERS: &str = "ELBOW_DEAD_LETTER_QUEUE_URL";

/// The longest that one piece of work may take. If it is interrupted, its leases last this long.
const PATIENCE: Millis = 5 * 60 * 1000;

/// Settings and stack outputs, by the names of their environment variables.
pub type Variables = BTreeMap<String, String>;

pub struct Site {
    pub settings: Settings,
    /// Whether the settings are a named stack's, and not the environment's.
    pub is_from_stack: bool,
    /// What `samconfig.toml` says, and the stack does not have.
    pub undeployed: Vec<Message>,
    pub sqs: aws_sdk_sqs::Client,
    aws: Aws,
    config: SdkConfig,
    variables: Variables,
}

pub async fn connect(place: &Place) -> anyhow::Result<SdkConfig> {
    let mut loader = elbow_aws::loader();
    if let Some(profile) = &place.profile {
        loader = loader.profile_name(profile);
    }
    if let Some(region) = &place.region {
        loader = loader.region(Region::new(region.clone()));
    }
    let config = Box::pin(loader.load()).await;
    ensure!(
        config.region().is_some(),
        "no AWS region is set; pass --region, or set one in AWS_REGION or the profile"
    );
    let (config, advice) = match &place.profile {
        Some(name) => (
            only_profile(config, name),
            format!("the profile {name} gives no AWS credentials"),
        ),
        None => (
            config,
            "found no AWS credentials; log in, check AWS_PROFILE, or pass --profile".into(),
        ),
    };
    // Left to the first call, this would look like a network fault, and be tried again.
    if let Some(provider) = config.credentials_provider()
        && let Err(error) = provider.provide_credentials().await
    {
        // The SDK's account of every place that it tried says no more than the advice.
        let error = anyhow!(error);
        let is_a_list = error.root_cause().to_string().contains('\n');
        return Err(if is_a_list {
            anyhow!(advice)
        } else {
            error.context(advice)
        });
    }
    Ok(config)
}

/// The SDK prefers keys in the environment even to a named profile, and they may be another account's.
fn only_profile(config: SdkConfig, name: &str) -> SdkConfig {
    let mut base = ProviderConfig::without_region().with_region(config.region().cloned());
    if let Some(client) = config.http_client() {
        base = base.with_http_client(client);
    }
    let profile = ProfileFileCredentialsProvider::builder()
        .configure(&base)
        .profile_name(name)
        .build();
    config
        .into_builder()
        .credentials_provider(SharedCredentialsProvider::new(profile))
        .build()
}

/// `VpcId` is `ELBOW_VPC_ID`.
pub fn variable_name(stack_name: &str) -> String {
    match stack_name {
        "TableName" => TABLE.into(),
        "EventBusName" => BUS.into(),
        _ => stack_name.chars().fold("ELBOW".into(), |name, c| {
            format!(
                "{name}{}{}",
                if c.is_uppercase() { "_" } else { "" },
                c.to_ascii_uppercase()
            )
        }),
    }
}

/// The parameters and the outputs of a stack. Nothing, if there is none of that name.
pub async fn describe_stack(config: &SdkConfig, name: &str) -> anyhow::Result<Option<Variables>> {
    let request = aws_sdk_cloudformation::Client::new(config)
        .describe_stacks()
        .stack_name(name);
    let reply = match Box::pin(request.send()).await.or_fault() {
        Err(error) if error.to_string().contains("does not exist") => return Ok(None),
        reply => reply.with_context(|| {
            format!("cannot read the stack {name}; check its name, the region and the credentials")
        })?,
    };
    let Some(stack) = reply.stacks().first() else {
        return Ok(None);
    };
    let parameters = stack
        .parameters()
        .iter()
        .map(|parameter| (parameter.parameter_key(), parameter.parameter_value()));
    let outputs = stack
        .outputs()
        .iter()
        .map(|output| (output.output_key(), output.output_value()));
    let variables = parameters
        .chain(outputs)
        .filter_map(|(key, value)| Some((variable_name(key?), value?.into())));
    Ok(Some(variables.collect()))
}

fn finished(name: &str, stack: Option<Variables>) -> anyhow::Result<Variables> {
    let variables = stack.with_context(|| format!("cannot read the stack {name}, which does not exist; check its name, the region and the credentials"))?;
    ensure!(
        variables.contains_key("ELBOW_CLUSTER_NAME") && variables.contains_key(DEAD_LETTERS),
        "{name} is not a finished elbow stack; with CDK, name the nested one"
    );
    Ok(variables)
}

fn of_environment() -> Variables {
    let all = std::env::vars_os()
        .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    all.filter(|(name, value)| name.starts_with("ELBOW_") && !value.is_empty())
        .collect()
}

/// Reaches AWS only if a stack is named.
pub async fn variables(place: &Place) -> anyhow::Result<Variables> {
    match &place.stack {
        Some(name) => finished(name, describe_stack(&connect(place).await?, name).await?),
        None => Ok(of_environment()),
    }
}

fn settings(variables: &Variables) -> anyhow::Result<Settings> {
    Settings::read(|name| variables.get(name).cloned())
        .map_err(|error| anyhow!("{error}; or name a deployed stack with --stack, or run this beside the samconfig.toml that `elbow init` writes"))
}

impl Place {
    /// What is not said is as `sam deploy` would have it.
    pub fn or(self, target: &Target) -> Self {
        Self {
            stack: self.stack.or(target.stack_name.clone()),
            profile: self.profile.or(target.profile.clone()),
            region: self.region.or(target.region.clone()),
        }
    }
}

impl Site {
    /// Fails if the table is another cluster's, since nothing in it could then be believed.
    pub async fn open(place: &Place) -> anyhow::Result<Self> {
        let site = Self::open_unchecked(place).await?;
        // Any other trouble with the table is the business of the commands that need it.
        if let Err(error @ Error::Blocked(_)) = site.engine().check_tenant().await {
            return Err(error.into());
        }
        Ok(site)
    }

    pub async fn open_unchecked(place: &Place) -> anyhow::Result<Self> {
        let is_named = place.stack.is_some() || of_environment().contains_key("ELBOW_CLUSTER_NAME");
        let target = if is_named {
            Target::default()
        } else {
            samconfig::read()?
        };
        let place = &place.clone().or(&target);
        if place.stack.is_none() {
            settings(&of_environment())?; // Before the SDK goes looking for a region.
        }
        let config = connect(place).await?;
        let Some(name) = &place.stack else {
            return Self::new(config, of_environment());
        };
        match describe_stack(&config, name).await? {
            None if !is_named => {
                let text = format!(
                    "the stack {name} is not deployed, so this goes by the parameters in {}; `sam deploy` deploys it",
                    samconfig::FILE
                );
                aside(&finding(&Message::warning("", text)));
                let variables = target
                    .parameters()
                    .map(|(name, value)| (variable_name(name), value.into()))
                    .collect();
                Settings::read(|name| Variables::get(&variables, name).cloned())
                    .map_err(|error| target.in_its_own_words(&error.to_string(), variable_name))?;
                Self::new(config, variables)
            }
            stack => {
                let variables = finished(name, stack)?;
                let undeployed =
                    target.differences(|parameter| variables.get(&variable_name(parameter)));
                Ok(Self {
                    is_from_stack: true,
                    undeployed,
                    ..Self::new(config, variables)?
                })
            }
        }
    }

    pub fn new(config: SdkConfig, variables: Variables) -> anyhow::Result<Self> {
        let settings = settings(&variables)?;
        let stack = Stack {
            table: variables.get(TABLE).cloned(),
            bus: variables.get(BUS).cloned(),
        };
        Ok(Self {
            aws: Aws::new(&config, &settings, stack),
            sqs: aws_sdk_sqs::Client::new(&config),
            is_from_stack: false,
            undeployed: Vec::new(),
            settings,
            config,
            variables,
        })
    }

    pub fn region(&self) -> Option<&str> {
        self.config.region().map(AsRef::as_ref)
    }

    pub fn now(&self) -> Millis {
        self.aws.now()
    }

    pub fn random(&self) -> u64 {
        self.aws.random()
    }

    pub fn engine(&self) -> Engine<'_, Aws> {
        Engine::new(&self.aws, &self.settings, self.now() + PATIENCE)
    }

    /// Fails if these Nodes are another cluster's than the stack's, as after a forgotten change of context.
    pub async fn check_cluster(&self, nodes: &[Node]) -> anyhow::Result<()> {
        if !self.is_from_stack || nodes.is_empty() {
            return Ok(());
        }
        let (machines, _) = elbow_aws::survey(&self.config, nodes)
            .await
            .context("cannot read the cluster's instances")?;
        let Settings { cluster, vpc, .. } = &self.settings;
        ensure!(
            machines
                .iter()
                .any(|machine| machine.vpc == *vpc && cluster.is_on(&machine.instance.tags)),
            "the kubeconfig leads to another cluster than the stack's, for none of its Nodes is an instance of {} in {vpc}; check --context and --stack",
            cluster.name
        );
        Ok(())
    }

    pub fn has_table(&self) -> bool {
        self.variables.contains_key(TABLE)
    }

    /// The engine, for a command that means nothing without the stack's table.
    pub fn deployed(&self) -> anyhow::Result<Engine<'_, Aws>> {
        self.variable(TABLE).map(|_| self.engine())
    }

    pub fn variable(&self, name: &str) -> anyhow::Result<&str> {
        let value = self.variables.get(name).map(String::as_str);
        value.with_context(|| {
            format!("this needs a deployed stack; pass --stack NAME, or set {name}. If there is none yet, run `sam deploy`")
        })
    }

    /// Each event names the caller, for the history.
    pub async fn send(&self, topic: Topic, details: &[impl Serialize]) -> anyhow::Result<()> {
        #[derive(Serialize)]
        struct Signed<'a, T> {
            #[serde(flatten)]
            detail: &'a T,
            by: Option<&'a str>,
        }

        let (bus, caller) = (self.variable(BUS)?, self.caller().await);
        for detail in details {
            let signed = serde_json::to_string(&Signed {
                detail,
                by: caller.as_deref(),
            })?;
            let sent = self.aws.publish(topic, &[signed]).await;
            sent.with_context(|| format!("cannot put the event on {bus}"))?;
        }
        Ok(())
    }

    /// An approval in an emergency must not fail for want of this.
    async fn caller(&self) -> Option<String> {
        let request = aws_sdk_sts::Client::new(&self.config).get_caller_identity();
        Box::pin(request.send()).await.ok()?.arn
    }

    /// How many confirmed subscriptions an SNS topic has.
    pub async fn subscribers(&self, topic: &str) -> Result<usize, ApiError> {
        let request = aws_sdk_sns::Client::new(&self.config)
            .get_topic_attributes()
            .topic_arn(topic);
        let attributes = Box::pin(request.send())
            .await
            .or_fault()?
            .attributes
            .unwrap_or_default();
        Ok(attributes
            .get("SubscriptionsConfirmed")
            .and_then(|count| count.parse().ok())
            .unwrap_or(0))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn parameters_and_outputs_become_variables() {
        assert_eq!(
            super::variable_name("NlbSecurityGroups"),
            "ELBOW_NLB_SECURITY_GROUPS"
        );
        assert_eq!(
            super::variable_name("DeadLetterQueueUrl"),
            super::DEAD_LETTERS
        );
    }
}
