//! EC2, ELB and Auto Scaling as one invocation reads and writes them.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;

use elbow_core::base::ids::{Arn, InstanceId};
use elbow_core::base::tags::Tags;
use elbow_core::cloud::action::{Action, Resource};
use elbow_core::cloud::application;
use elbow_core::cloud::certificate::Certificate;
use elbow_core::cloud::classic;
use elbow_core::cloud::ec2::{Instance, InstanceState, RouteTable, SecurityGroup, Subnet};
use elbow_core::cloud::host::{Branch, Host};
use elbow_core::cloud::network::{self, ObservedListener, TargetGroup};
use elbow_core::cloud::rules::PrefixList;
use elbow_core::cloud::target::{BackendPool, Health, InstanceIds, PoolHealth, Target};
use elbow_core::model::node_ingress::FOLDED;
use elbow_engine::world::{ApiError, Clock, Cloud, Created, Page, Reply, Token};

use crate::Sabotage;
use crate::aws::certificates;
use crate::aws::{Account, Shelf, cluster_tag, fault, find};

use super::Worker;

fn keyed<K: ToString, V>(shelf: &Shelf<K, V>) -> Vec<(String, Rc<V>)> {
    shelf
        .iter()
        .map(|(key, value)| (key.to_string(), value.clone()))
        .collect()
}

/// What DescribeLoadBalancers says of a Classic load balancer.
fn described(found: &classic::Observed) -> classic::Observed {
    classic::Observed {
        tags: Tags::new(),
        attributes: Default::default(),
        ..found.clone()
    }
}

/// Fails if a zone is impaired, and the call `touches` it.
fn require_sound(aws: &Account, touches: impl Fn(&str) -> bool) -> Reply<()> {
    match &aws.impaired_zone {
        Some(zone) if touches(zone) => Err(ApiError {
            uncertain: true,
            ..fault("Unavailable")
        }),
        _ => Ok(()),
    }
}

/// EC2 counts the values of all of a request's filters together: the VPC's too.
fn require_room(values: usize) -> Reply<()> {
    if values > 200 {
        Err(fault("FilterLimitExceeded"))
    } else {
        Ok(())
    }
}

impl Cloud for Worker {
    async fn instances(&self, token: Token) -> Page<Instance> {
        let tagged = |aws: &Account| {
            require_sound(aws, |_| true)?;
            let (mut all, tag) = (keyed(&aws.instances), cluster_tag());
            all.retain(|(_, instance)| tag.keys().all(|key| instance.tags.contains_key(key)));
            // An instance that has ended soon loses its VPC, and so fails the filter. Here, half do.
            all.retain(|(id, instance)| {
                instance.state != InstanceState::Terminated
                    || !id.ends_with(['0', '2', '4', '6', '8'])
            });
            Ok(all)
        };
        self.page("ec2:DescribeInstances", token, tagged, Clone::clone)
            .await
    }

    async fn instances_by_id(&self, ids: &[InstanceId], token: Token) -> Page<Instance> {
        let is_blind = self.suffers(Sabotage::UntaggedLookup);
        let named = |aws: &Account| {
            require_room(ids.len() + 1)?;
            require_sound(aws, |_| true)?;
            let mut all = keyed(&aws.instances);
            all.retain(|(_, found)| {
                ids.contains(&found.id) && found.state != InstanceState::Terminated && !is_blind
            });
            Ok(all)
        };
        self.page("ec2:DescribeInstances", token, named, Clone::clone)
            .await
    }

    async fn hosts_named(&self, ids: &[InstanceId]) -> Reply<Vec<Host>> {
        let read = |aws: &Account| {
            let found = ids
                .iter()
                .map(|id| find(&aws.instances, id, "InvalidInstanceID.NotFound").cloned());
            let found: Vec<_> = found.collect::<Reply<_>>()?;
            require_sound(aws, |zone| {
                found.iter().any(|instance| instance.zone == zone)
            })
            .map(|()| found.iter().map(|instance| aws.host(instance)).collect())
        };
        self.read("ec2:DescribeInstances", read).await
    }

    async fn hosts(&self, ids: &[InstanceId], token: Token) -> Page<Host> {
        let list = |aws: &Account| {
            require_room(ids.len() + 1)?;
            require_sound(aws, |_| true)?;
            let is_tagged = |instance: &Instance| {
                cluster_tag()
                    .keys()
                    .all(|key| instance.tags.contains_key(key))
            };
            let found = aws.instances.values().filter(|instance| {
                ids.contains(&instance.id) || (ids.is_empty() && is_tagged(instance))
            });
            Ok(found
                .map(|instance| (instance.id.to_string(), aws.host(instance).into()))
                .collect())
        };
        self.page("ec2:DescribeInstances", token, list, Clone::clone)
            .await
    }

    async fn branches(&self, addresses: &[IpAddr], token: Token) -> Page<Branch> {
        let list = |aws: &Account| {
            require_room(addresses.len() + 2)?;
            require_sound(aws, |_| true)?;
            let found =
                |&address: &IpAddr| Some((address.to_string(), aws.branch(address)?.into()));
            Ok(addresses.iter().filter_map(found).collect())
        };
        self.page("ec2:DescribeNetworkInterfaces", token, list, Clone::clone)
            .await
    }

    async fn subnets(&self, token: Token) -> Page<Subnet> {
        self.page(
            "ec2:DescribeSubnets",
            token,
            |aws| Ok(keyed(&aws.subnets)),
            Clone::clone,
        )
        .await
    }

    async fn route_tables(&self, token: Token) -> Page<RouteTable> {
        self.page(
            "ec2:DescribeRouteTables",
            token,
            |aws| Ok(keyed(&aws.tables)),
            Clone::clone,
        )
        .await
    }

    async fn security_groups(&self, token: Token) -> Page<SecurityGroup> {
        self.page(
            "ec2:DescribeSecurityGroups",
            token,
            |aws| Ok(keyed(&aws.groups)),
            Clone::clone,
        )
        .await
    }

    async fn prefix_lists(&self, token: Token) -> Page<(String, PrefixList)> {
        let entry = |(id, (size, _)): (&String, &(usize, _))| {
            (
                id.clone(),
                (
                    id.clone(),
                    PrefixList {
                        most_entries: *size,
                        is_v6: false,
                    },
                )
                    .into(),
            )
        };
        let list = |aws: &Account| Ok(aws.prefix_lists.iter().map(entry).collect());
        self.page("ec2:DescribeManagedPrefixLists", token, list, Clone::clone)
            .await
    }

    async fn classic_page(&self, size: usize, token: Token) -> Page<classic::Observed> {
        let all = |aws: &Account| Ok(keyed(&aws.classic));
        self.page_of(size, "elb:DescribeLoadBalancers", token, all, described)
            .await
    }

    async fn classic_named(&self, names: &[String]) -> Reply<Vec<classic::Observed>> {
        let read = |aws: &Account| {
            if !(1..=20).contains(&names.len()) {
                return Err(fault("ValidationError"));
            }
            let one = |name| Ok(described(find(&aws.classic, name, "LoadBalancerNotFound")?));
            names.iter().map(one).collect()
        };
        self.read("elb:DescribeLoadBalancers", read).await
    }

    async fn classic_tags(&self, names: &[String]) -> Reply<BTreeMap<String, Tags>> {
        self.tags("elb:DescribeTags", names, Resource::Classic)
            .await
    }

    async fn classic_attributes(&self, name: &str) -> Reply<classic::Attributes> {
        let read = |aws: &Account| {
            Ok(find(&aws.classic, &name.into(), "LoadBalancerNotFound")?
                .attributes
                .clone())
        };
        self.read("elb:DescribeLoadBalancerAttributes", read).await
    }

    async fn network_balancers(&self, token: Token) -> Page<network::Observed> {
        let now = self.now();
        let show = |aws: &Account, found: &network::Observed| network::Observed {
            state: if aws.is_provisioning(&found.arn, now) {
                "provisioning"
            } else {
                "active"
            }
            .into(),
            listeners: Vec::new(),
            capacity: 0,
            tags: Tags::new(),
            attributes: BTreeMap::new(),
            ..found.clone()
        };
        let list = |aws: &Account| {
            Ok(aws
                .network
                .values()
                .map(|found| (found.arn.to_string(), show(aws, found).into()))
                .collect())
        };
        self.page("elbv2:DescribeLoadBalancers", token, list, Clone::clone)
            .await
    }

    async fn network_tags(&self, arns: &[Arn]) -> Reply<BTreeMap<Arn, Tags>> {
        let kinds: BTreeSet<_> = arns
            .iter()
            .map(|arn| arn.as_str().split('/').next())
            .collect();
        if kinds.len() > 1 {
            return Err(fault("ValidationError"));
        }
        self.tags("elbv2:DescribeTags", arns, Resource::Network)
            .await
    }

    async fn network_attributes(&self, arn: &Arn) -> Reply<network::Attributes> {
        let read = |aws: &Account| {
            if let Some(found) = aws.application.get(arn) {
                return Ok(found.attributes.clone());
            }
            Ok(find(&aws.network, arn, "LoadBalancerNotFound")?
                .attributes
                .clone())
        };
        self.read("elbv2:DescribeLoadBalancerAttributes", read)
            .await
    }

    async fn listeners(&self, arn: &Arn, token: Token) -> Page<ObservedListener> {
        let list = |aws: &Account| {
            let listeners = find(&aws.network, arn, "LoadBalancerNotFound")?
                .listeners
                .iter();
            Ok(listeners
                .map(|listener| (listener.arn.to_string(), listener.clone().into()))
                .collect())
        };
        let show = |listener: &ObservedListener| ObservedListener {
            tags: Tags::new(),
            extra_certificates: BTreeSet::new(),
            attributes: BTreeMap::new(),
            ..listener.clone()
        };
        self.page("elbv2:DescribeListeners", token, list, show)
            .await
    }

    async fn capacity(&self, arn: &Arn) -> Reply<u32> {
        let read = |aws: &Account| Ok(find(&aws.network, arn, "LoadBalancerNotFound")?.capacity);
        self.read("elbv2:DescribeCapacityReservation", read).await
    }

    async fn listener_attributes(&self, arn: &Arn) -> Reply<network::Attributes> {
        let read = |aws: &Account| {
            if let Ok(found) = aws.find_http_listener(arn) {
                return Ok(found.attributes.clone());
            }
            let mut listeners = aws.network.values().flat_map(|found| &found.listeners);
            let listener = listeners.find(|listener| listener.arn == *arn);
            Ok(listener
                .ok_or_else(|| fault("ListenerNotFound"))?
                .attributes
                .clone())
        };
        self.read("elbv2:DescribeListenerAttributes", read).await
    }

    async fn listener_certificates(&self, arn: &Arn) -> Reply<BTreeSet<String>> {
        let read = |aws: &Account| match aws.find_http_listener(arn) {
            Ok(found) => Ok(found.extra_certificates.clone()),
            Err(_) => Ok(aws.clone().listener(arn)?.extra_certificates.clone()),
        };
        self.read("elbv2:DescribeListenerCertificates", read).await
    }

    async fn application_balancers(&self, token: Token) -> Page<application::Observed> {
        let now = self.now();
        let show = |aws: &Account, found: &application::Observed| application::Observed {
            state: if aws.is_provisioning(&found.arn, now) {
                "provisioning"
            } else {
                "active"
            }
            .into(),
            listeners: Vec::new(),
            tags: Tags::new(),
            attributes: BTreeMap::new(),
            web_acl: None,
            ..found.clone()
        };
        let list = |aws: &Account| {
            Ok(aws
                .application
                .values()
                .map(|found| (found.arn.to_string(), show(aws, found).into()))
                .collect())
        };
        self.page("elbv2:DescribeLoadBalancers", token, list, Clone::clone)
            .await
    }

    async fn application_listeners(&self, arn: &Arn, token: Token) -> Page<application::Listener> {
        let list = |aws: &Account| {
            let listeners = find(&aws.application, arn, "LoadBalancerNotFound")?
                .listeners
                .iter();
            Ok(listeners
                .map(|listener| (listener.arn.to_string(), listener.clone().into()))
                .collect())
        };
        let show = |listener: &application::Listener| application::Listener {
            rules: Vec::new(),
            tags: Tags::new(),
            extra_certificates: BTreeSet::new(),
            attributes: BTreeMap::new(),
            ..listener.clone()
        };
        self.page("elbv2:DescribeListeners", token, list, show)
            .await
    }

    async fn rules(&self, listener: &Arn, token: Token) -> Page<application::Rule> {
        let list = |aws: &Account| {
            Ok(aws
                .find_http_listener(listener)?
                .rules
                .iter()
                .map(|rule| (rule.arn.to_string(), rule.clone().into()))
                .collect())
        };
        self.page("elbv2:DescribeRules", token, list, Clone::clone)
            .await
    }

    async fn web_acl(&self, arn: &Arn) -> Reply<Option<String>> {
        let read = |aws: &Account| {
            Ok(find(&aws.application, arn, "WAFNonexistentItemException")?
                .web_acl
                .clone())
        };
        self.read("wafv2:GetWebACLForResource", read).await
    }

    async fn certificates(&self, token: Token) -> Page<Certificate> {
        let list = |aws: &Account| {
            let all = certificates().into_iter().chain(aws.issued.clone());
            Ok(all.map(|one| (one.arn.clone(), one.into())).collect())
        };
        self.page("acm:ListCertificates", token, list, Clone::clone)
            .await
    }

    async fn target_groups(&self, token: Token) -> Page<TargetGroup> {
        let show = |group: &TargetGroup| TargetGroup {
            members: InstanceIds::new(),
            tags: Tags::new(),
            attributes: BTreeMap::new(),
            ..group.clone()
        };
        self.page(
            "elbv2:DescribeTargetGroups",
            token,
            |aws| Ok(keyed(&aws.target_groups)),
            show,
        )
        .await
    }

    async fn target_group_attributes(&self, arn: &Arn) -> Reply<network::Attributes> {
        let read = |aws: &Account| {
            Ok(find(&aws.target_groups, arn, "TargetGroupNotFound")?
                .attributes
                .clone())
        };
        self.read("elbv2:DescribeTargetGroupAttributes", read).await
    }

    async fn target_health(&self, pool: &BackendPool) -> Reply<PoolHealth> {
        let now = self.now();
        let name = match pool {
            BackendPool::Classic(_) => "elb:DescribeInstanceHealth",
            BackendPool::Group(_) | BackendPool::Shared(..) => "elbv2:DescribeTargetHealth",
        };
        let read = |aws: &Account| {
            let with_zone = |(mut target, health)| {
                if let Target::Ip { address, zone, .. } = &mut target {
                    *zone = Some(aws.zone_of(*address).into());
                }
                (target, health)
            };
            Ok(PoolHealth::from_iter(
                aws.health(pool, now)?.into_iter().map(with_zone),
            ))
        };
        let mut health = self.read(name, read).await?;
        if self.suffers(Sabotage::Handover) {
            let registered = health
                .values_mut()
                .filter(|health| **health != Health::Draining);
            registered.for_each(|health| *health = Health::Healthy);
        }
        Ok(health)
    }

    async fn attached_target_groups(&self, token: Token) -> Page<(Arn, String)> {
        let entry = |(arn, holder): (&Arn, &String)| {
            (arn.to_string(), (arn.clone(), holder.clone()).into())
        };
        let list = |aws: &Account| Ok(aws.attached.iter().map(entry).collect());
        self.page(
            "autoscaling:DescribeAutoScalingGroups",
            token,
            list,
            Clone::clone,
        )
        .await
    }

    async fn write(&self, action: &Action) -> Reply<Created> {
        // ELB asks this with its caller's permissions, so a role that lacks it gets no IPv6 target.
        if matches!(action, Action::RegisterPods(targets) if targets.pods.keys().any(SocketAddr::is_ipv6))
        {
            self.read("ec2:DescribeVpcPeeringConnections", |_| Ok(()))
                .await?;
        }
        let reply = self
            .call(action.call(), |state| state.write(self.function, action))
            .await;
        let is_shared = matches!(action, Action::Authorize { rules, .. } if rules.values().any(|text| text == FOLDED));
        if is_shared && self.suffers(Sabotage::SharedRule) {
            return Ok(Created::default());
        }
        reply
    }
}
