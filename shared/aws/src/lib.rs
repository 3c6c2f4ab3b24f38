//! elbow's loop on the AWS SDK. Each module turns one service's calls into the loop's types and
//! back, and makes no decision of its own.

mod application;
mod auto_scaling;
mod classic;
mod cloud;
mod config;
mod ec2;
mod fault;
pub mod lambda;
mod network;
mod table;

use std::time::{Duration, SystemTime};

use aws_config::SdkConfig;
use aws_config::retry::RetryConfig;
use aws_sdk_eventbridge::types::PutEventsRequestEntry;
use elbow_core::base::Millis;
use elbow_core::base::settings::Settings;
use elbow_core::base::tags::Cluster;
use elbow_core::event::{self, Topic};
use elbow_engine::world::{ApiError, Bus, Clock, Reply};
use elbow_features as _;
pub use event::Function;

pub use self::config::loader;
pub use self::ec2::survey::survey;
pub use self::fault::Faulty;
use self::table::Store;

/// The parts of a deployed stack. Without them, facts last as long as the process and results go
/// nowhere, which is what looking at an account that has no stack needs.
#[derive(Clone, Debug, Default)]
pub struct Stack {
    pub table: Option<String>,
    pub bus: Option<String>,
}

/// The real world.
#[derive(Debug)]
pub struct Aws {
    ec2: aws_sdk_ec2::Client,
    classic: aws_sdk_elasticloadbalancing::Client,
    network: aws_sdk_elasticloadbalancingv2::Client,
    auto_scaling: aws_sdk_autoscaling::Client,
    acm: aws_sdk_acm::Client,
    waf: aws_sdk_wafv2::Client,
    events: aws_sdk_eventbridge::Client,
    store: Store,
    bus: Option<String>,
    vpc: String,
    cluster: Cluster,
}

impl Aws {
    pub fn new(config: &SdkConfig, settings: &Settings, stack: Stack) -> Self {
        // The loop retries, because only it knows the deadline and what each call is worth.
        let config = &config
            .to_builder()
            .retry_config(RetryConfig::disabled())
            .build();
        Self {
            ec2: aws_sdk_ec2::Client::new(config),
            classic: aws_sdk_elasticloadbalancing::Client::new(config),
            network: aws_sdk_elasticloadbalancingv2::Client::new(config),
            auto_scaling: aws_sdk_autoscaling::Client::new(config),
            acm: aws_sdk_acm::Client::new(config),
            waf: aws_sdk_wafv2::Client::new(config),
            events: aws_sdk_eventbridge::Client::new(config),
            store: Store::new(config, stack.table),
            bus: stack.bus,
            vpc: settings.vpc.clone(),
            cluster: settings.cluster.clone(),
        }
    }
}

impl Bus for Aws {
    async fn publish(&self, (source, detail_type): Topic, details: &[String]) -> Reply<()> {
        let Some(bus) = &self.bus else { return Ok(()) };
        let entry = |detail| {
            PutEventsRequestEntry::builder()
                .event_bus_name(bus)
                .source(source)
                .detail_type(detail_type)
                .detail(detail)
                .build()
        };
        let entries = details.iter().map(entry).collect();
        let request = self.events.put_events().set_entries(Some(entries));
        let reply = request.send().await.or_fault()?;
        // HTTP 200 can carry failed entries. Sending the others again is harmless.
        let mut entries = reply.entries().iter();
        match entries.find_map(|entry| Some((entry.error_code()?, entry.error_message()))) {
            Some((code, message)) => Err(ApiError {
                code: code.into(),
                message: message.unwrap_or_default().into(),
                uncertain: code == "InternalFailure",
            }),
            None => Ok(()),
        }
    }
}

impl Clock for Aws {
    fn now(&self) -> Millis {
        let elapsed = SystemTime::now()
            .duration_since(SystemTime::UNIX_EPOCH)
            .unwrap_or_default();
        elapsed.as_millis().try_into().unwrap_or(Millis::MAX)
    }

    async fn sleep(&self, span: Millis) {
        tokio::time::sleep(Duration::from_millis(span)).await;
    }

    fn random(&self) -> u64 {
        // Revisions must differ between processes, so this is seeded by the system, not the clock.
        use std::hash::{BuildHasher, RandomState};
        RandomState::new().hash_one(())
    }
}

/// A field that AWS left out reads as empty.
fn text(field: Option<&str>) -> String {
    field.unwrap_or_default().into()
}

/// Gives each of AWS's ids its type.
fn ids<'a, T: From<&'a str>>(found: &'a [String]) -> Vec<T> {
    found.iter().map(|id| T::from(id.as_str())).collect()
}

/// A number that AWS left out, or that is out of range, reads as zero.
fn number<T: TryFrom<i32> + Default>(field: impl Into<Option<i32>>) -> T {
    field
        .into()
        .and_then(|number| number.try_into().ok())
        .unwrap_or_default()
}

/// Every number that elbow sends has been validated to be far below the limit.
fn int(number: u32) -> i32 {
    number.try_into().unwrap_or(i32::MAX)
}

/// The SDK takes an absent list as "not sent", and an empty one as a value.
fn strings<T: Into<String>>(items: impl IntoIterator<Item = T>) -> Option<Vec<String>> {
    Some(items.into_iter().map(Into::into).collect())
}
