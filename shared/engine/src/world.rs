//! Everything outside the loop. Each method is one API call.

// An invocation runs on one thread, so nobody needs these futures to be `Send`.
#![allow(async_fn_in_trait)]

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use elbow_core::base::Millis;
use elbow_core::base::ids::{Arn, InstanceId};
use elbow_core::base::tags::Tags;
use elbow_core::cloud::action::Action;
use elbow_core::cloud::application;
use elbow_core::cloud::certificate::Certificate;
use elbow_core::cloud::ec2::{Instance, RouteTable, SecurityGroup, Subnet};
use elbow_core::cloud::host::{Branch, Host};
use elbow_core::cloud::rules::PrefixList;
use elbow_core::cloud::target::{BackendPool, PoolHealth};
use elbow_core::cloud::{classic, network};
use elbow_core::event::Topic;

pub trait World: Cloud + Table + Bus + Clock {}
impl<T: Cloud + Table + Bus + Clock> World for T {}

/// A call that did not succeed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{code}: {message}")]
pub struct ApiError {
    /// AWS's error code, as on the wire.
    pub code: String,
    pub message: String,
    /// There was no answer, or a server error, so a write may or may not have been applied.
    pub uncertain: bool,
}

impl ApiError {
    pub fn is_throttling(&self) -> bool {
        [
            "Throttling",
            "ThrottlingException",
            "RequestLimitExceeded",
            "DependencyThrottle",
            "ProvisionedThroughputExceededException",
        ]
        .contains(&self.code.as_str())
    }

    pub fn is_not_found(&self) -> bool {
        self.code.ends_with("NotFound")
    }
}

pub type Reply<T> = Result<T, ApiError>;

/// Where the next page starts. Absent for the first page, and after the last.
pub type Token = Option<String>;
pub type Page<T> = Reply<(Vec<T>, Token)>;

/// What a create call returned.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Created {
    pub id: Option<String>,
    pub hostname: Option<String>,
}

/// EC2, both generations of ELB, Auto Scaling, ACM and WAF. Implementations neither retry nor page.
pub trait Cloud {
    /// Those in the VPC that have one of the cluster's tag keys.
    async fn instances(&self, token: Token) -> Page<Instance>;
    /// Those of at most 150 that are in the VPC, whatever their tags.
    async fn instances_by_id(&self, ids: &[InstanceId], token: Token) -> Page<Instance>;

    /// Instances with their interfaces: at most 150 by id, whatever their tags, or with no id all of
    /// the cluster's.
    async fn hosts(&self, ids: &[InstanceId], token: Token) -> Page<Host>;

    /// The same, but it names the instances in the request: that works while another zone is
    /// impaired, and fails if any of them is gone.
    async fn hosts_named(&self, ids: &[InstanceId]) -> Reply<Vec<Host>>;
    /// The branch interfaces in the VPC that have one of at most 150 addresses, all of one family.
    async fn branches(&self, addresses: &[IpAddr], token: Token) -> Page<Branch>;

    /// Those in the VPC, like the next two.
    async fn subnets(&self, token: Token) -> Page<Subnet>;
    async fn route_tables(&self, token: Token) -> Page<RouteTable>;
    async fn security_groups(&self, token: Token) -> Page<SecurityGroup>;

    /// All in the region, with their ids.
    async fn prefix_lists(&self, token: Token) -> Page<(String, PrefixList)>;

    /// All in the region, without tags and attributes, in pages of at most this size.
    async fn classic_page(&self, size: usize, token: Token) -> Page<classic::Observed>;
    /// The same, for at most 20 names. It may fail with `LoadBalancerNotFound` if any is missing.
    async fn classic_named(&self, names: &[String]) -> Reply<Vec<classic::Observed>>;
    /// Takes at most 20 names.
    async fn classic_tags(&self, names: &[String]) -> Reply<BTreeMap<String, Tags>>;
    async fn classic_attributes(&self, name: &str) -> Reply<classic::Attributes>;

    /// All in the region, without listeners, tags, attributes and capacity.
    async fn network_balancers(&self, token: Token) -> Page<network::Observed>;
    /// Takes at most 20 ARNs of load balancers, listeners and target groups.
    async fn network_tags(&self, arns: &[Arn]) -> Reply<BTreeMap<Arn, Tags>>;
    async fn network_attributes(&self, balancer: &Arn) -> Reply<network::Attributes>;
    /// The capacity units that it has reserved.
    async fn capacity(&self, balancer: &Arn) -> Reply<u32>;
    /// Without tags, attributes and extra certificates.
    async fn listeners(&self, balancer: &Arn, token: Token) -> Page<network::ObservedListener>;
    async fn listener_attributes(&self, listener: &Arn) -> Reply<network::Attributes>;
    /// Those besides the default one.
    async fn listener_certificates(&self, listener: &Arn) -> Reply<BTreeSet<String>>;
    /// All in the region, without their details.
    async fn application_balancers(&self, token: Token) -> Page<application::Observed>;
    /// Without rules, tags, attributes and extra certificates.
    async fn application_listeners(
        &self,
        balancer: &Arn,
        token: Token,
    ) -> Page<application::Listener>;
    /// All but the default one.
    async fn rules(&self, listener: &Arn, token: Token) -> Page<application::Rule>;
    async fn web_acl(&self, balancer: &Arn) -> Reply<Option<String>>;
    /// Those that ACM has issued, and that are still valid.
    async fn certificates(&self, token: Token) -> Page<Certificate>;
    /// All in the region, without members, tags and attributes.
    async fn target_groups(&self, token: Token) -> Page<network::TargetGroup>;
    async fn target_group_attributes(&self, group: &Arn) -> Reply<network::Attributes>;

    /// Every target of a pool, those that are draining too. For a shared one, that is all that its group has.
    async fn target_health(&self, pool: &BackendPool) -> Reply<PoolHealth>;
    /// Each target group that an Auto Scaling group holds, with that group's name.
    async fn attached_target_groups(&self, token: Token) -> Page<(Arn, String)>;

    async fn write(&self, action: &Action) -> Reply<Created>;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Item {
    pub partition: String,
    pub key: String,
    pub format: u32,
    /// Different for every write.
    pub revision: String,
    /// In seconds since the Unix epoch. The item may be read for days afterwards.
    pub expires: Option<u64>,
    /// JSON.
    pub body: String,
}

/// DynamoDB. Every read is strongly consistent.
pub trait Table {
    async fn get(&self, partition: &str, key: &str) -> Reply<Option<Item>>;
    async fn query(&self, partition: &str, token: Token) -> Page<Item>;
    /// Writes the item if the stored one has the `expected` revision, or is absent and none is
    /// expected. A stored item with the new revision also counts: a retry has met its first attempt.
    async fn put(&self, item: &Item, expected: Option<&str>) -> Reply<bool>;
    /// Deletes an item, unless it has another revision than this. Only `elbow forget` does that.
    async fn delete(&self, partition: &str, key: &str, revision: &str) -> Reply<bool>;
}

/// elbow's EventBridge bus.
pub trait Bus {
    /// Takes at most ten JSON details. Fails unless every one was accepted.
    async fn publish(&self, topic: Topic, details: &[String]) -> Reply<()>;
}

pub trait Clock {
    fn now(&self) -> Millis;
    async fn sleep(&self, span: Millis);
    fn random(&self) -> u64;
}
