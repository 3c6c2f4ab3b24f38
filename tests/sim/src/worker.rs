//! The world as one invocation sees it: each call takes time, and may meet a mishap.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::future::{pending, poll_fn};
use std::net::IpAddr;
use std::rc::Rc;
use std::task::Poll;

use elbow_core::base::Millis;
use elbow_core::base::ids::{Arn, InstanceId};
use elbow_core::base::tags::Tags;
use elbow_core::cloud::action::{Action, Resource};
use elbow_core::cloud::classic;
use elbow_core::cloud::ec2::{Instance, InstanceState, RouteTable, SecurityGroup, Subnet};
use elbow_core::cloud::host::{Branch, Host};
use elbow_core::cloud::network::{self, ObservedListener, TargetGroup};
use elbow_core::cloud::rules::PrefixList;
use elbow_core::cloud::target::{BackendPool, InstanceIds, PoolHealth};
use elbow_core::event::{Function, Topic};
use elbow_engine::world::{ApiError, Bus, Clock, Cloud, Created, Item, Page, Reply, Table, Token};

use crate::aws::{Account, Shelf, cluster_tag, fault, find};
use crate::state::State;
use crate::{Call, Mishap, SECOND, Sabotage};

/// The SDK's, as elbow configures it.
const CALL_TIMEOUT: Millis = 10 * SECOND;

pub(crate) struct Worker {
    state: Rc<RefCell<State>>,
    function: Function,
    pub crashed: Cell<bool>,
    recording: Cell<bool>,
}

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

impl Worker {
    pub fn new(state: Rc<RefCell<State>>, function: Function) -> Self {
        Self {
            state,
            function,
            crashed: false.into(),
            recording: true.into(),
        }
    }

    async fn call<T>(
        &self,
        name: &'static str,
        act: impl FnOnce(&mut State) -> Reply<T>,
    ) -> Reply<T> {
        let (mishap, latency, refusal) = {
            let state = &mut *self.state.borrow_mut();
            let call = Call {
                time: state.now,
                function: self.function,
                name,
            };
            let latency = state.rng.u64(state.weather.latency.clone())
                / if call.is_network() { 1 } else { 10 };
            let mut mishap = state.weather.next_mishap(&mut state.rng);
            if let Some(mishap) = mishap {
                state.usage.mishaps += 1;
                state.trace(format_args!("  {}: {mishap:?} at {name}", self.function));
            }
            if state.weather.rate_limits && !state.buckets.admit(name, state.now) {
                state.usage.throttles += 1;
                mishap = Some(Mishap::Throttle);
            }
            state.usage.calls.push(call);
            (mishap, latency, state.weather.refusals.get(name).copied())
        };
        self.sleep(if mishap == Some(Mishap::Stall) {
            CALL_TIMEOUT - SECOND
        } else {
            latency / 2
        })
        .await;
        self.crash_if(mishap == Some(Mishap::CrashBefore)).await;
        let uncertain = |code| ApiError {
            uncertain: true,
            ..fault(code)
        };
        let reply = match (mishap, refusal) {
            (Some(Mishap::Throttle), _) if name.starts_with("ec2:") => {
                Err(fault("RequestLimitExceeded"))
            }
            (Some(Mishap::Throttle), _) => Err(fault("Throttling")),
            (Some(Mishap::ServerError), _) => Err(uncertain("InternalFailure")),
            (_, Some(code)) => Err(fault(code)),
            _ => act(&mut self.state.borrow_mut()),
        };
        self.crash_if(mishap == Some(Mishap::CrashAfter)).await;
        if mishap == Some(Mishap::LostReply) {
            let silent = self.state.borrow_mut().rng.bool(); // Otherwise the connection breaks.
            self.sleep(if silent {
                CALL_TIMEOUT - latency / 2
            } else {
                latency / 2
            })
            .await;
            return Err(uncertain("Timeout"));
        }
        self.sleep(latency / 2).await;
        reply
    }

    /// Never returns in an invocation that has crashed.
    async fn crash_if(&self, crashes: bool) {
        self.crashed.set(self.crashed.get() || crashes);
        if self.crashed.get() {
            pending().await
        }
    }

    async fn read<T>(
        &self,
        name: &'static str,
        read: impl FnOnce(&Account) -> Reply<T>,
    ) -> Reply<T> {
        self.call(name, |state| read(state.view())).await
    }

    /// One page of what `list` gives with its keys, in any order, and as `show` leaves it.
    async fn page<T>(
        &self,
        name: &'static str,
        after: Token,
        list: impl FnOnce(&Account) -> Reply<Vec<(String, Rc<T>)>>,
        show: impl Fn(&T) -> T,
    ) -> Page<T> {
        self.page_of(usize::MAX, name, after, list, show).await
    }

    async fn page_of<T>(
        &self,
        asked: usize,
        name: &'static str,
        after: Token,
        list: impl FnOnce(&Account) -> Reply<Vec<(String, Rc<T>)>>,
        show: impl Fn(&T) -> T,
    ) -> Page<T> {
        self.call(name, |state| {
            let (after, most) = (after.unwrap_or("!".into()), state.weather.page);
            let mut rest = list(state.view())?;
            rest.retain(|(key, _)| *key > after);
            rest.sort_by(|a, b| a.0.cmp(&b.0));
            let size = if most < 100 {
                state.rng.usize(0..=most)
            } else {
                most.min(asked)
            };
            let more = rest.len() > size;
            rest.truncate(size);
            let next = more.then(|| rest.last().map_or(after, |(key, _)| key.clone()));
            state.rng.shuffle(&mut rest);
            Ok((rest.iter().map(|(_, item)| show(item)).collect(), next))
        })
        .await
    }

    async fn tags<K: Clone + Ord>(
        &self,
        name: &'static str,
        keys: &[K],
        resource: fn(K) -> Resource,
    ) -> Reply<BTreeMap<K, Tags>> {
        self.read(name, |aws| {
            if !(1..=20).contains(&keys.len()) {
                return Err(fault("ValidationError"));
            }
            let mut aws = aws.clone();
            keys.iter()
                .map(|key| Ok((key.clone(), aws.tags(&resource(key.clone()))?.clone())))
                .collect()
        })
        .await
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
        let is_blind = self.state.borrow().table.sabotage == Some(Sabotage::UntaggedLookup);
        let named = |aws: &Account| {
            if !(1..=200).contains(&ids.len()) {
                return Err(fault("FilterLimitExceeded"));
            }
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

    async fn instances_named(&self, ids: &[InstanceId]) -> Reply<Vec<Instance>> {
        let read = |aws: &Account| {
            let found = ids
                .iter()
                .map(|id| find(&aws.instances, id, "InvalidInstanceID.NotFound").cloned());
            let found: Vec<_> = found.collect::<Reply<_>>()?;
            require_sound(aws, |zone| {
                found.iter().any(|instance| instance.zone == zone)
            })
            .map(|()| found)
        };
        self.read("ec2:DescribeInstances", read).await
    }

    async fn hosts(&self, ids: &[InstanceId], token: Token) -> Page<Host> {
        let list = |aws: &Account| {
            if ids.len() > 200 {
                return Err(fault("FilterLimitExceeded"));
            }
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
            ..listener.clone()
        };
        self.page("elbv2:DescribeListeners", token, list, show)
            .await
    }

    async fn listener_certificates(&self, arn: &Arn) -> Reply<BTreeSet<String>> {
        let read = |aws: &Account| Ok(aws.clone().listener(arn)?.extra_certificates.clone());
        self.read("elbv2:DescribeListenerCertificates", read).await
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
            BackendPool::Group(_) => "elbv2:DescribeTargetHealth",
        };
        self.read(name, |aws| aws.health(pool, now)).await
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
        self.call(action.call(), |state| state.write(self.function, action))
            .await
    }
}

impl Table for Worker {
    async fn get(&self, partition: &str, key: &str) -> Reply<Option<Item>> {
        self.recording
            .set(self.recording.get() && partition != "turn");
        let get = |state: &mut State| {
            Ok(state
                .table
                .get(partition, key, self.recording.get(), &mut state.usage))
        };
        self.call("dynamodb:GetItem", get).await
    }

    async fn query(&self, partition: &str, token: Token) -> Page<Item> {
        let query = |state: &mut State| {
            let most = if state.weather.page < 100 {
                state.weather.page
            } else {
                usize::MAX
            };
            state.table.query(partition, token, most, &mut state.usage)
        };
        self.call("dynamodb:Query", query).await
    }

    async fn put(&self, item: &Item, expected: Option<&str>) -> Reply<bool> {
        self.call("dynamodb:PutItem", |state| {
            state.table.put(item, expected, &mut state.usage)
        })
        .await
    }

    async fn delete(&self, partition: &str, key: &str, revision: &str) -> Reply<bool> {
        let delete = |state: &mut State| Ok(state.table.delete(partition, key, revision));
        self.call("dynamodb:DeleteItem", delete).await
    }
}

impl Bus for Worker {
    async fn publish(&self, topic: Topic, details: &[String]) -> Reply<()> {
        let publish = |state: &mut State| {
            if !(1..=10).contains(&details.len()) || details.concat().len() > 256_000 {
                return Err(fault("ValidationException"));
            }
            details
                .iter()
                .for_each(|detail| state.publish(topic, detail));
            Ok(())
        };
        self.call("events:PutEvents", publish).await
    }
}

impl Clock for Worker {
    fn now(&self) -> Millis {
        self.state.borrow().now
    }

    async fn sleep(&self, span: Millis) {
        let (until, mut armed) = (self.now() + span.max(1), false);
        poll_fn(|context| {
            let mut state = self.state.borrow_mut();
            if state.now >= until {
                return Poll::Ready(());
            }
            if !std::mem::replace(&mut armed, true) {
                state
                    .timers
                    .entry(until)
                    .or_default()
                    .push(context.waker().clone());
            }
            Poll::Pending
        })
        .await
    }

    fn random(&self) -> u64 {
        self.state.borrow_mut().rng.u64(..)
    }
}
