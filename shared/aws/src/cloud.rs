//! Sends each read and each action to the service that it belongs to.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use elbow_core::base::ids::{Arn, InstanceId};
use elbow_core::base::tags::Tags;
use elbow_core::cloud::action::{Action, Resource};
use elbow_core::cloud::application as alb;
use elbow_core::cloud::certificate::Certificate;
use elbow_core::cloud::classic::{Attributes, Observed};
use elbow_core::cloud::ec2::{Instance, RouteTable, SecurityGroup, Subnet};
use elbow_core::cloud::host::{Branch, Host};
use elbow_core::cloud::network::{self as nlb, ObservedListener, TargetGroup};
use elbow_core::cloud::rules::PrefixList;
use elbow_core::cloud::target::Target;
use elbow_core::cloud::target::{BackendPool, PoolHealth};
use elbow_engine::world::{Cloud, Created, Page, Reply, Token};
use futures::FutureExt;

use crate::application;
use crate::{Aws, auto_scaling, classic, ec2, network};

impl Cloud for Aws {
    async fn instances(&self, token: Token) -> Page<Instance> {
        Box::pin(ec2::read::instances(
            &self.ec2,
            &self.vpc,
            &self.cluster,
            token,
        ))
        .await
    }

    async fn instances_by_id(&self, ids: &[InstanceId], token: Token) -> Page<Instance> {
        Box::pin(ec2::read::instances_by_id(&self.ec2, &self.vpc, ids, token)).await
    }

    async fn hosts_named(&self, ids: &[InstanceId]) -> Reply<Vec<Host>> {
        Box::pin(ec2::hosts::named(&self.ec2, &self.vpc, ids)).await
    }

    async fn hosts(&self, ids: &[InstanceId], token: Token) -> Page<Host> {
        Box::pin(ec2::hosts::hosts(
            &self.ec2,
            &self.vpc,
            &self.cluster,
            ids,
            token,
        ))
        .await
    }

    async fn branches(&self, addresses: &[IpAddr], token: Token) -> Page<Branch> {
        Box::pin(ec2::hosts::branches(&self.ec2, &self.vpc, addresses, token)).await
    }

    async fn subnets(&self, token: Token) -> Page<Subnet> {
        Box::pin(ec2::read::subnets(&self.ec2, &self.vpc, token)).await
    }

    async fn route_tables(&self, token: Token) -> Page<RouteTable> {
        Box::pin(ec2::read::route_tables(&self.ec2, &self.vpc, token)).await
    }

    async fn security_groups(&self, token: Token) -> Page<SecurityGroup> {
        Box::pin(ec2::read::security_groups(&self.ec2, &self.vpc, token)).await
    }

    async fn prefix_lists(&self, token: Token) -> Page<(String, PrefixList)> {
        Box::pin(ec2::read::prefix_lists(&self.ec2, token)).await
    }

    async fn classic_page(&self, size: usize, token: Token) -> Page<Observed> {
        Box::pin(classic::read::balancers(&self.classic, size, token)).await
    }

    async fn classic_named(&self, names: &[String]) -> Reply<Vec<Observed>> {
        Box::pin(classic::read::named(&self.classic, names)).await
    }

    async fn classic_tags(&self, names: &[String]) -> Reply<BTreeMap<String, Tags>> {
        Box::pin(classic::read::tags(&self.classic, names)).await
    }

    async fn classic_attributes(&self, name: &str) -> Reply<Attributes> {
        Box::pin(classic::read::attributes(&self.classic, name)).await
    }

    async fn network_balancers(&self, token: Token) -> Page<nlb::Observed> {
        Box::pin(network::read::balancers(&self.network, token)).await
    }

    async fn network_tags(&self, arns: &[Arn]) -> Reply<BTreeMap<Arn, Tags>> {
        Box::pin(network::read::tags(&self.network, arns)).await
    }

    async fn network_attributes(&self, balancer: &Arn) -> Reply<nlb::Attributes> {
        Box::pin(network::read::attributes(&self.network, balancer)).await
    }

    async fn capacity(&self, balancer: &Arn) -> Reply<u32> {
        Box::pin(network::read::capacity(&self.network, balancer)).await
    }

    async fn listener_attributes(&self, listener: &Arn) -> Reply<nlb::Attributes> {
        Box::pin(network::read::listener_attributes(&self.network, listener)).await
    }

    async fn listeners(&self, balancer: &Arn, token: Token) -> Page<ObservedListener> {
        Box::pin(network::read::listeners(&self.network, balancer, token)).await
    }

    async fn listener_certificates(&self, listener: &Arn) -> Reply<BTreeSet<String>> {
        Box::pin(network::read::certificates(&self.network, listener)).await
    }

    async fn application_balancers(&self, token: Token) -> Page<alb::Observed> {
        Box::pin(application::read::balancers(&self.network, token)).await
    }

    async fn application_listeners(&self, balancer: &Arn, token: Token) -> Page<alb::Listener> {
        Box::pin(application::read::listeners(&self.network, balancer, token)).await
    }

    async fn rules(&self, listener: &Arn, token: Token) -> Page<alb::Rule> {
        Box::pin(application::read::rules(&self.network, listener, token)).await
    }

    async fn web_acl(&self, balancer: &Arn) -> Reply<Option<String>> {
        Box::pin(application::read::web_acl(&self.waf, balancer)).await
    }

    async fn certificates(&self, token: Token) -> Page<Certificate> {
        Box::pin(application::read::certificates(&self.acm, token)).await
    }

    async fn target_groups(&self, token: Token) -> Page<TargetGroup> {
        Box::pin(network::read::target_groups(&self.network, token)).await
    }

    async fn target_group_attributes(&self, group: &Arn) -> Reply<nlb::Attributes> {
        Box::pin(network::read::target_group_attributes(&self.network, group)).await
    }

    async fn target_health(&self, pool: &BackendPool) -> Reply<PoolHealth> {
        match pool {
            BackendPool::Classic(name) => {
                Box::pin(classic::read::health(&self.classic, name)).await
            }
            BackendPool::Group(arn) => {
                Box::pin(network::read::health(&self.network, arn, |id, _| {
                    Target::Instance(id)
                }))
                .await
            }
            BackendPool::Shared(arn, _) => {
                Box::pin(network::read::health(&self.network, arn, Target::NodePort)).await
            }
        }
    }

    async fn attached_target_groups(&self, token: Token) -> Page<(Arn, String)> {
        Box::pin(auto_scaling::attached_target_groups(
            &self.auto_scaling,
            token,
        ))
        .await
    }

    async fn write(&self, action: &Action) -> Reply<Created> {
        let Self {
            ec2,
            classic,
            network,
            vpc,
            ..
        } = self;
        match action {
            Action::CreateGroup {
                name,
                description,
                tags,
            } => ec2::write::create_group(ec2, vpc, name, description, tags).boxed(),
            Action::DeleteGroup(group) => ec2::write::delete_group(ec2, group).boxed(),
            Action::Authorize {
                group,
                direction,
                rules,
            } => ec2::write::authorize(ec2, group, *direction, rules).boxed(),
            Action::Revoke {
                group,
                direction,
                rules,
            } => ec2::write::revoke(ec2, group, *direction, rules).boxed(),
            Action::Relabel { group, rules } => ec2::write::relabel(ec2, group, rules).boxed(),
            Action::Tag { resource, tags } => match resource {
                Resource::Group(group) => ec2::write::tag(ec2, group, tags).boxed(),
                Resource::Classic(name) => classic::write::tag(classic, name, tags).boxed(),
                Resource::Network(arn) => network::write::tag(network, arn, tags).boxed(),
            },
            Action::Untag { resource, keys } => match resource {
                Resource::Group(group) => ec2::write::untag(ec2, group, keys).boxed(),
                Resource::Classic(name) => classic::write::untag(classic, name, keys).boxed(),
                Resource::Network(arn) => network::write::untag(network, arn, keys).boxed(),
            },
            Action::Register { pool, instances } => match pool {
                BackendPool::Classic(name) => {
                    classic::write::register(classic, name, instances).boxed()
                }
                BackendPool::Group(arn) | BackendPool::Shared(arn, _) => {
                    network::write::register(network, (arn, pool.shared_port()), instances).boxed()
                }
            },
            Action::Deregister { pool, instances } => match pool {
                BackendPool::Classic(name) => {
                    classic::write::deregister(classic, name, instances).boxed()
                }
                BackendPool::Group(arn) | BackendPool::Shared(arn, _) => {
                    network::write::deregister(network, (arn, pool.shared_port()), instances)
                        .boxed()
                }
            },
            Action::RegisterPods(targets) => {
                network::write::register_pods(network, targets).boxed()
            }
            Action::DeregisterPods(targets) => {
                network::write::deregister_pods(network, targets).boxed()
            }
            Action::Classic { name, change } => {
                classic::write::change(classic, name, change).boxed()
            }
            Action::Network(change) => network::write::change(network, vpc, change).boxed(),
            Action::Application(change) => {
                application::write::change(network, &self.waf, vpc, change).boxed()
            }
            Action::StopCheckingSource(hop) => ec2::write::stop_checking_source(ec2, hop).boxed(),
            Action::CreateRoute {
                table,
                destination,
                hop,
            } => ec2::write::create_route(ec2, table, destination, hop).boxed(),
            Action::ReplaceRoute {
                table,
                destination,
                hop,
            } => ec2::write::replace_route(ec2, table, destination, hop).boxed(),
            Action::DeleteRoute { table, destination } => {
                ec2::write::delete_route(ec2, table, destination).boxed()
            }
            Action::CompleteHook(hook) => {
                auto_scaling::complete_hook(&self.auto_scaling, hook).boxed()
            }
        }
        .await
    }
}
