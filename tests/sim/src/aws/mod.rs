//! EC2, ELB and Auto Scaling, with the refusals and quotas that AWS documents.
//!
//! Ids are made of the resource's name and `~N`, where N differs each time that it is made.

mod addressing;
mod application;
mod balancers;
mod buckets;
mod classic;
mod ec2;
mod health;
mod landscape;
mod lent;
mod network;
mod pods;
mod requests;
mod shape;
mod target_groups;
mod traffic;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use elbow_core::base::ids::{Arn, GroupId, InstanceId, SubnetId, TableId};
use elbow_core::base::tags::Tags;
use elbow_core::base::{Millis, Port};
use elbow_core::cloud::action::{Action, Resource};
use elbow_core::cloud::ec2::{Instance, RouteTable, SecurityGroup, Subnet};
use elbow_core::cloud::network::TargetGroup;
use elbow_core::cloud::target::{BackendPool, InstanceIds};
use elbow_engine::world::{ApiError, Created, Reply};

use ipnet::IpNet;

pub(crate) use self::application::certificates;
pub(crate) use self::balancers::{Balancer, Identity, Leg};
pub(crate) use self::buckets::Buckets;
pub use self::landscape::{cluster_tag, instance, subnet};
pub use self::lent::LENDER;
pub(crate) use self::lent::targets_in;
pub use self::pods::{Pods, WARM_UP, own_address};
pub(crate) use self::requests::leads_to;
pub use self::requests::{Answer, Request};
pub use self::traffic::{CLIENTS, Path, Paths};

/// Copies share what has not changed, so keeping one for each lagging read is cheap.
pub type Shelf<K, V> = BTreeMap<K, Rc<V>>;

#[derive(Clone, Debug, Default)]
pub struct Account {
    pub subnets: Shelf<SubnetId, Subnet>,
    pub tables: Shelf<TableId, RouteTable>,
    pub groups: Shelf<GroupId, SecurityGroup>,
    pub instances: Shelf<InstanceId, Instance>,
    pub classic: Shelf<String, elbow_core::cloud::classic::Observed>,
    pub network: Shelf<Arn, elbow_core::cloud::network::Observed>,
    pub application: Shelf<Arn, elbow_core::cloud::application::Observed>,
    pub target_groups: Shelf<Arn, TargetGroup>,
    /// What ACM has issued, besides the certificate for `*.example.com`.
    pub issued: Vec<elbow_core::cloud::certificate::Certificate>,
    /// The instances of lent target groups, each with its port.
    node_targets: BTreeSet<(Arn, InstanceId, Port)>,
    /// The name and the instance of each completed lifecycle hook.
    pub completed_hooks: Vec<(String, InstanceId)>,
    /// Each prefix list's maximum size, and its entries.
    pub prefix_lists: BTreeMap<String, (usize, Vec<IpNet>)>,
    /// The target groups that Auto Scaling groups hold, with those groups' names.
    pub attached: BTreeMap<Arn, String>,
    /// Targets that someone else has deregistered, and that are finishing their connections.
    pub draining: BTreeSet<(BackendPool, InstanceId)>,
    /// Ports on which an instance fails every health check.
    pub silent: BTreeSet<(InstanceId, Port)>,
    /// The node ports that some Service holds, if the others are to fail their checks.
    pub(crate) node_ports: Option<BTreeSet<Port>>,
    /// From an instance's registration until its checks can have passed.
    pub warm_up: Millis,
    /// When checks began for each instance that is still warming up, and for each target group.
    checked_since: BTreeMap<(BackendPool, Option<InstanceId>), Millis>,
    /// DescribeInstances fails, unless it names only instances in other zones.
    pub impaired_zone: Option<String>,
    /// For this long IAM denies every write to a new Classic load balancer.
    pub tags_unseen_for: Millis,
    /// A resource that is gone has no tags, so IAM denies what would be answered "not found".
    pub denies_what_is_gone: bool,
    pub limits: Limits,
    pub pods: Pods,
    /// How long a new network load balancer is provisioning, and carries nothing.
    pub provisioning: Millis,
    pub(crate) now: Millis,
    /// For each Service that has been given a predecessor, the UID that its load balancer is named after.
    pub(crate) heirs: Rc<BTreeMap<String, String>>,
    /// What stays as it was for a while: groups and target groups whose last user has gone, zones that
    /// a load balancer has left, and new load balancers that IAM cannot see.
    lingering: BTreeMap<String, Millis>,
    births: u32,
}

/// The account's quotas, which need not be what the stack was told.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub classic_balancers: usize,
    pub network_balancers: usize,
    pub classic_listeners: usize,
    pub classic_instances: usize,
    pub network_targets: usize,
    /// In one zone, or in all when cross-zone balancing is on.
    pub zone_targets: usize,
    pub group_targets: usize,
    pub application_rules: usize,
    pub rules: usize,
    pub routes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            classic_balancers: 20,
            network_balancers: 50,
            classic_listeners: 100,
            classic_instances: 1000,
            network_targets: 3000,
            zone_targets: 500,
            group_targets: 1000,
            application_rules: 100,
            rules: 60,
            routes: 500,
        }
    }
}

const GONE: [&str; 4] = [
    "LoadBalancerNotFound",
    "TargetGroupNotFound",
    "ListenerNotFound",
    "InvalidGroup.NotFound",
];

pub(crate) fn fault(code: &str) -> ApiError {
    ApiError {
        code: code.into(),
        message: "says the model".into(),
        uncertain: false,
    }
}

fn require(holds: bool, code: &str) -> Reply<()> {
    if holds { Ok(()) } else { Err(fault(code)) }
}

pub(crate) fn find<'a, K: Ord, V>(shelf: &'a Shelf<K, V>, key: &K, code: &str) -> Reply<&'a V> {
    shelf.get(key).map(Rc::as_ref).ok_or_else(|| fault(code))
}

fn edit<'a, K: Ord, V: Clone>(shelf: &'a mut Shelf<K, V>, key: &K, code: &str) -> Reply<&'a mut V> {
    shelf
        .get_mut(key)
        .map(Rc::make_mut)
        .ok_or_else(|| fault(code))
}

/// For a test to change something by hand.
pub fn by_hand<'a, K: Ord + for<'k> From<&'k str>, V: Clone>(
    shelf: &'a mut Shelf<K, V>,
    key: &str,
) -> &'a mut V {
    edit(shelf, &key.into(), key).expect("no such resource")
}

fn check_name(name: &str) -> Reply<()> {
    let legal = name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-');
    require(
        legal && name.len() <= 32 && name.trim_matches('-') == name,
        "ValidationError",
    )
}

fn check_tags(tags: &Tags) -> Reply<()> {
    require(tags.len() <= 50, "TooManyTags")?;
    let legal = |text: &str| {
        text.chars()
            .all(|c| c.is_alphanumeric() || " _.:/=+-@".contains(c))
    };
    let fine = |(key, value): (&String, &String)| {
        (1..=128).contains(&key.chars().count())
            && !key.starts_with("aws:")
            && legal(key)
            && legal(value)
    };
    require(tags.iter().all(fine), "ValidationError")
}

/// Certificates, Elastic IPs and policies are not modelled. All exist but those called so.
fn exists(id: &str, code: &str) -> Reply<()> {
    require(!id.contains("missing"), code)
}

impl Account {
    /// A call that is refused changes nothing.
    pub fn write(&mut self, action: &Action) -> Reply<Created> {
        let before = self.clone();
        let reply = self
            .check_tags_are_seen(action)
            .and(self.check_consent(action))
            .and_then(|()| self.attempt(action));
        reply.inspect_err(|_| *self = before).map_err(|error| {
            match action.call().split(':').next() {
                _ if !self.denies_what_is_gone || !GONE.contains(&error.code.as_str()) => error,
                Some("ec2") => fault("UnauthorizedOperation"),
                _ => fault("AccessDenied"),
            }
        })
    }

    fn check_tags_are_seen(&self, action: &Action) -> Reply<()> {
        let (Action::Classic { name, .. }
        | Action::Register {
            pool: BackendPool::Classic(name),
            ..
        }) = action
        else {
            return Ok(());
        };
        require(!self.lingers(&format!("unseen {name}")), "AccessDenied")
    }

    fn attempt(&mut self, action: &Action) -> Reply<Created> {
        match action {
            Action::CreateGroup {
                name,
                description,
                tags,
            } => {
                return self.create_group(name, description, tags);
            }
            Action::Classic { name, change } => return self.change_classic(name, change),
            Action::Network(change) => {
                return self
                    .change_shared(change)
                    .unwrap_or_else(|| self.change_network(change));
            }
            Action::Application(change) => return self.change_application(change),
            Action::DeleteGroup(id) => self.delete_group(id),
            Action::Authorize {
                group,
                direction,
                rules,
            } => self.authorize(group, *direction, rules),
            Action::Revoke {
                group,
                direction,
                rules,
            } => self.revoke(group, *direction, rules),
            Action::Relabel { group, rules } => self.relabel(group, rules),
            Action::Tag { resource, tags } => {
                let all = self.tags(resource)?;
                all.extend(tags.clone());
                check_tags(all)
            }
            Action::Untag { resource, keys } => self
                .tags(resource)
                .map(|tags| tags.retain(|key, _| !keys.contains(key))),
            Action::Register {
                pool: BackendPool::Shared(arn, port),
                instances,
            } => self.register_on_port(arn, *port, instances),
            Action::Deregister {
                pool: BackendPool::Shared(arn, port),
                instances,
            } => self.deregister_on_port(arn, *port, instances),
            Action::Register { pool, instances } => self.register(pool, instances),
            Action::Deregister { pool, instances } => self
                .members(pool)
                .map(|members| members.retain(|id| !instances.contains(id))),
            Action::RegisterPods(targets) => self.register_pods(targets),
            Action::DeregisterPods(targets) => self.deregister_pods(targets),
            Action::StopCheckingSource(hop) => {
                self.hop(hop).map(|instance| instance.checks_source = false)
            }
            Action::CreateRoute {
                table,
                destination,
                hop,
            } => self.route(table, destination, hop, false),
            Action::ReplaceRoute {
                table,
                destination,
                hop,
            } => self.route(table, destination, hop, true),
            Action::DeleteRoute { table, destination } => self.delete_route(table, destination),
            Action::CompleteHook(hook) => {
                let done = (hook.name.clone(), hook.instance.clone());
                require(!self.completed_hooks.contains(&done), "ValidationError")
                    .map(|()| self.completed_hooks.push(done))
            }
        }
        .map(|()| Created::default())
    }

    pub(crate) fn tags(&mut self, resource: &Resource) -> Reply<&mut Tags> {
        Ok(match resource {
            Resource::Group(id) => &mut edit(&mut self.groups, id, "InvalidGroup.NotFound")?.tags,
            Resource::Classic(name) => {
                &mut edit(&mut self.classic, name, "LoadBalancerNotFound")?.tags
            }
            Resource::Network(arn) if arn.as_str().contains(":listener/app/") => {
                &mut self.http_listener(arn)?.tags
            }
            Resource::Network(arn) if application::is_application(arn) => {
                &mut self.http_balancer(arn)?.tags
            }
            Resource::Network(arn) if arn.as_str().contains(":listener/") => {
                &mut self.listener(arn)?.tags
            }
            Resource::Network(arn) if arn.as_str().contains(":targetgroup/") => {
                &mut edit(&mut self.target_groups, arn, "TargetGroupNotFound")?.tags
            }
            Resource::Network(arn) => {
                &mut edit(&mut self.network, arn, "LoadBalancerNotFound")?.tags
            }
        })
    }

    fn members(&mut self, pool: &BackendPool) -> Reply<&mut InstanceIds> {
        Ok(match pool {
            BackendPool::Classic(name) => {
                &mut edit(&mut self.classic, name, "LoadBalancerNotFound")?.members
            }
            BackendPool::Group(arn) | BackendPool::Shared(arn, _) => {
                &mut edit(&mut self.target_groups, arn, "TargetGroupNotFound")?.members
            }
        })
    }

    fn register(&mut self, pool: &BackendPool, instances: &InstanceIds) -> Reply<()> {
        for id in instances - self.members(pool)? {
            self.begin_checks(pool.clone(), Some(id));
        }
        let members = self.members(pool)?;
        members.extend(instances.iter().cloned());
        let count = members.len();
        let running = instances.iter().all(|id| {
            self.instances
                .get(id)
                .is_some_and(|instance| instance.is_running())
        });
        match pool {
            BackendPool::Classic(_) => {
                require(running, "InvalidInstance")?;
                require(
                    count <= self.limits.classic_instances,
                    "InvalidConfigurationRequest",
                )
            }
            BackendPool::Group(arn) | BackendPool::Shared(arn, _) => {
                // No instance here has the primary IPv6 address that an IPv6 group asks for.
                let kind = self.target_groups[arn].kind;
                require(running && !kind.is_ip && !kind.is_v6, "InvalidTarget")?;
                require(count <= self.limits.group_targets, "TooManyTargets")?;
                self.target_groups[arn]
                    .balancers
                    .iter()
                    .try_for_each(|arn| self.count_targets(arn))
            }
        }
    }

    /// The subnets and the security groups of the load balancer that uses a target group.
    fn user_of(&self, group: &TargetGroup) -> Option<(Vec<&SubnetId>, &[GroupId])> {
        let arn = group.balancers.first()?;
        let of_network = self.network.get(arn).map(|found| {
            (
                found.addressing.subnets.keys().collect(),
                found.groups.as_slice(),
            )
        });
        of_network.or_else(|| {
            self.application
                .get(arn)
                .map(|found| (found.subnets.iter().collect(), found.groups.as_slice()))
        })
    }

    fn check_subnets<'a>(&self, subnets: impl Iterator<Item = &'a SubnetId>) -> Reply<()> {
        let mut zones = Vec::new();
        for id in subnets {
            let zone = &find(&self.subnets, id, "SubnetNotFound")?.zone;
            require(!zones.contains(&zone), "InvalidConfigurationRequest")?;
            zones.push(zone);
        }
        require(!zones.is_empty(), "InvalidConfigurationRequest")
    }

    fn check_room<'a>(&self, mut joining: impl Iterator<Item = &'a SubnetId>) -> Reply<()> {
        joining.try_for_each(|id| {
            require(
                find(&self.subnets, id, "SubnetNotFound")?.free_addresses >= 8,
                "InvalidSubnet",
            )
        })
    }

    fn check_groups(&self, groups: &[GroupId]) -> Reply<()> {
        require(groups.len() <= 5, "InvalidConfigurationRequest")?;
        require(
            groups.iter().all(|id| self.groups.contains_key(id)),
            "InvalidSecurityGroup",
        )
    }

    fn fresh(&mut self, stem: &str) -> String {
        self.births += 1;
        format!("{stem}~{}", self.births)
    }

    fn linger<T: ToString>(&mut self, ids: impl IntoIterator<Item = T>, span: Millis) {
        self.lingering
            .extend(ids.into_iter().map(|id| (id.to_string(), self.now + span)));
    }

    fn lingers(&self, id: &str) -> bool {
        self.lingering
            .get(id)
            .is_some_and(|&until| self.now < until)
    }
}
