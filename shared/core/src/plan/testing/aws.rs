//! What reads would show after a plan's calls. It accepts any call: judging them is left to the
//! strict model in `tests/sim`.

use crate::base::ids::{Arn, InstanceId};
use crate::base::pending::CreatedIds;
use crate::base::settings::Settings;
use crate::cloud::action::Action;
use crate::cloud::ec2::{
    Instance, InstanceState, Instances, Route, RouteTable, SecurityGroup, Subnet, Vpc,
};
use crate::cloud::observed::ObservedBalancers;
use crate::cloud::rules::{Direction, Peer, Rule, Traffic};
use crate::cloud::target::{BackendPool, Health, InstanceIds, PoolHealth, Target};
use crate::cloud::{classic, network};
use crate::plan::node_rules::anticipate;

pub struct Aws {
    pub vpc: Vpc,
    pub instances: Instances,
    pub balancers: ObservedBalancers,
}

impl Aws {
    /// One public subnet, `subnet-a`, and running instances that are all in `sg-nodes`.
    pub fn with_instances(numbers: &[u8], settings: &Settings) -> Self {
        let tags = settings.cluster.tags();
        let instance = |number: &u8| Instance {
            id: format!("i-{number}").as_str().into(),
            state: InstanceState::Running,
            zone: "r-1a".into(),
            groups: vec!["sg-nodes".into()],
            checks_source: true,
            tags: tags.clone(),
            ..Instance::default()
        };
        let group = SecurityGroup {
            id: "sg-nodes".into(),
            name: "masters.prod".into(),
            tags: tags.clone(),
            ..SecurityGroup::default()
        };
        let routes = [("0.0.0.0/0".parse().unwrap(), Route::InternetGateway)].into();
        let table = RouteTable {
            id: "rtb-1".into(),
            main: true,
            routes,
            tags: tags.clone(),
            ..RouteTable::default()
        };
        let instances = numbers.iter().map(instance);
        let mut aws = Self {
            instances: instances.map(|one| (one.id.clone(), one)).collect(),
            vpc: Vpc {
                route_tables: vec![table],
                groups: [(group.id.clone(), group)].into(),
                ..Vpc::default()
            },
            balancers: ObservedBalancers::default(),
        };
        aws.add_subnet("subnet-a", "r-1a");
        aws
    }

    pub fn add_subnet(&mut self, id: &str, zone: &str) {
        let cidr = format!("10.0.{}.0/24", self.vpc.subnets.len()).parse().ok();
        self.vpc.subnets.push(Subnet {
            id: id.into(),
            zone: zone.into(),
            cidr,
            free_addresses: 100,
            ..Subnet::default()
        });
    }

    /// The Nth subnet gets `2001:db8:0:N::/64`, counting from 1.
    pub fn add_ipv6(&mut self) {
        for (number, subnet) in (1..).zip(&mut self.vpc.subnets) {
            (subnet.has_ipv6, subnet.ipv6_cidr) =
                (true, format!("2001:db8:0:{number}::/64").parse().ok());
        }
    }

    pub fn add_group(&mut self, id: &str) {
        let group = SecurityGroup {
            id: id.into(),
            ..SecurityGroup::default()
        };
        self.vpc.groups.insert(id.into(), group);
    }

    pub fn instance(&mut self, id: &str) -> &mut Instance {
        self.instances.get_mut(&id.into()).unwrap()
    }

    pub fn run(&mut self, actions: &[Action]) -> CreatedIds {
        let mut created = CreatedIds::default();
        for action in actions {
            let action = action.clone().with_ids(&created).unwrap();
            let name = action.creates().unwrap_or_default();
            let id = match action {
                Action::CreateGroup { .. } if name.starts_with("k8s-traffic") => "sg-shared".into(),
                Action::CreateGroup { .. } if self.vpc.groups.contains_key(&"sg-own".into()) => {
                    "sg-second".into()
                }
                Action::CreateGroup { .. } => "sg-own".into(),
                _ => format!("arn:aws:elasticloadbalancing:r:1:kind/{name}/1"),
            };
            self.write(action, &id);
            created.record(&name, id);
        }
        for (members, health) in self.pools() {
            let found = |id: &InstanceId| {
                let target = Target::Instance(id.clone());
                let state = health.get(&target).cloned();
                (target, state.unwrap_or(Health::Initial))
            };
            *health = members.iter().map(found).collect();
        }
        created
    }

    /// Every target that is registered by now passes its checks.
    pub fn pass_checks(&mut self) {
        for (_, health) in self.pools() {
            health
                .values_mut()
                .for_each(|state| *state = Health::Healthy);
        }
    }

    pub fn fail_checks(&mut self, id: &str) {
        let (code, description) = ("Target.FailedHealthChecks".to_owned(), String::new());
        for (_, health) in self.pools() {
            let (code, description) = (code.clone(), description.clone());
            let entry = health.entry(Target::Instance(id.into()));
            entry.and_modify(|state| *state = Health::Unhealthy { code, description });
        }
    }

    fn pools(&mut self) -> impl Iterator<Item = (&InstanceIds, &mut PoolHealth)> {
        let classic = self.balancers.classic.iter_mut();
        let groups = self.balancers.target_groups.iter_mut();
        let classic = classic.map(|found| (&found.members, found.health.get_or_insert_default()));
        classic.chain(groups.map(|group| (&group.members, &mut group.health)))
    }

    fn write(&mut self, action: Action, id: &str) {
        match action {
            Action::CreateGroup {
                name,
                description,
                tags,
            } => {
                let egress =
                    [(Rule::new(Traffic::All, &Peer::anywhere_v4()), String::new())].into();
                let group = SecurityGroup {
                    id: id.into(),
                    name,
                    description,
                    tags,
                    egress,
                    ..SecurityGroup::default()
                };
                self.vpc.groups.insert(id.into(), group);
            }
            Action::DeleteGroup(id) => _ = self.vpc.groups.remove(&id),
            Action::Authorize {
                group,
                direction: Direction::Egress,
                rules,
            } => {
                let group = self.vpc.groups.get_mut(&group).unwrap();
                group.egress.extend(rules);
            }
            Action::Authorize { .. } | Action::Revoke { .. } | Action::Relabel { .. } => {
                anticipate(&mut self.vpc.groups, &action)
            }
            Action::Register { pool, instances } => self.members(&pool).extend(instances),
            Action::Deregister { pool, instances } => {
                self.members(&pool).retain(|id| !instances.contains(id))
            }
            Action::Classic { change, name } => self.write_classic(name, change),
            Action::Network(change) => self.write_network(change, id.into()),
            Action::StopCheckingSource(hop) => {
                self.instance(hop.instance.as_str()).checks_source = false
            }
            Action::CreateRoute {
                destination, hop, ..
            }
            | Action::ReplaceRoute {
                destination, hop, ..
            } => {
                self.vpc.route_tables[0]
                    .routes
                    .insert(destination, Route::Instance(hop.instance));
            }
            Action::DeleteRoute { destination, .. } => {
                _ = self.vpc.route_tables[0].routes.remove(&destination)
            }
            other => panic!("no story has needed this yet: {other}"),
        }
    }

    fn members(&mut self, pool: &BackendPool) -> &mut InstanceIds {
        match pool {
            BackendPool::Classic(_) => &mut self.balancers.classic[0].members,
            BackendPool::Group(arn) | BackendPool::Shared(arn, _) => {
                &mut self.target_group(arn).members
            }
        }
    }

    fn target_group(&mut self, arn: &Arn) -> &mut network::TargetGroup {
        let mut groups = self.balancers.target_groups.iter_mut();
        groups.find(|group| group.arn == *arn).unwrap()
    }

    fn write_classic(&mut self, name: String, change: classic::Change) {
        use classic::Change;
        let by_port = |listener: classic::Listener| (listener.port, listener);
        let all = &mut self.balancers.classic;
        match change {
            Change::Create {
                scheme,
                subnets,
                groups,
                listeners,
                tags,
            } => all.push(classic::Observed {
                hostname: format!("{name}.example"),
                name,
                vpc: "vpc-1".into(),
                scheme,
                subnets,
                groups,
                listeners: listeners.into_iter().map(by_port).collect(),
                tags,
                ..classic::Observed::default()
            }),
            Change::Delete => all.clear(),
            Change::CreateListeners(listeners) => {
                all[0].listeners.extend(listeners.into_iter().map(by_port))
            }
            Change::DeleteListeners(ports) => {
                all[0].listeners.retain(|port, _| !ports.contains(port))
            }
            Change::CreatePolicy(policy) => _ = all[0].policies.insert(policy.name()),
            Change::SetBackendPolicies { port, policies } => {
                _ = all[0].backend_policies.insert(port, policies)
            }
            Change::SetListenerPolicies { port, policies } => {
                _ = all[0].listener_policies.insert(port, policies)
            }
            Change::SetCertificate { port, certificate } => {
                all[0].listeners.get_mut(&port).unwrap().certificate = Some(certificate)
            }
            Change::SetGroups(groups) => all[0].groups = groups,
            Change::SetHealthCheck(check) => all[0].health_check = check,
            Change::SetAttributes(attributes) => all[0].attributes = attributes,
            Change::AttachSubnets(subnets) => all[0].subnets.extend(subnets),
            Change::DetachSubnets(subnets) => all[0].subnets.retain(|id| !subnets.contains(id)),
        }
    }

    fn write_network(&mut self, change: network::Change, arn: Arn) {
        use network::Change;
        let all = &mut self.balancers.network;
        let target_groups = &mut self.balancers.target_groups;
        match change {
            Change::Create {
                name,
                scheme,
                addressing,
                groups,
                tags,
            } => all.push(network::Observed {
                hostname: format!("{name}.example"),
                arn,
                name,
                vpc: "vpc-1".into(),
                scheme,
                addressing,
                groups,
                tags,
                ..network::Observed::default()
            }),
            Change::Delete(_) => all.clear(),
            Change::SetSubnets(_, addressing) => all[0].addressing = addressing,
            Change::SetDualStack(_, is_on) => all[0].addressing.dual_stack = is_on,
            Change::SetGroups {
                groups,
                exempts_private_link,
                ..
            } => (all[0].groups, all[0].exempts_private_link) = (groups, exempts_private_link),
            Change::SetCapacity(_, units) => all[0].capacity = units,
            Change::SetListenerAttributes {
                port, attributes, ..
            } => {
                let mut listeners = all.last_mut().unwrap().listeners.iter_mut();
                listeners
                    .find(|listener| listener.port == port)
                    .unwrap()
                    .attributes
                    .extend(attributes);
            }
            Change::SetAttributes(_, attributes) => all[0].attributes.extend(attributes),
            Change::CreateTargetGroup {
                name,
                kind,
                protocol,
                port,
                health_check,
                tags,
            } => {
                let vpc = "vpc-1".into();
                target_groups.push(network::TargetGroup {
                    arn,
                    name,
                    vpc,
                    protocol,
                    kind,
                    port,
                    health_check,
                    tags,
                    ..Default::default()
                });
            }
            Change::DeleteTargetGroup(arn) => target_groups.retain(|group| group.arn != arn),
            Change::SetHealthCheck(arn, check) => self.target_group(&arn).health_check = check,
            Change::SetTargetGroupAttributes(arn, attributes) => {
                self.target_group(&arn).attributes.extend(attributes)
            }
            Change::CreateListener {
                port,
                front,
                target_group,
                tags,
                ..
            } => {
                let listener = network::ObservedListener {
                    arn,
                    port,
                    front,
                    target_group: Some(target_group),
                    tags,
                    ..Default::default()
                };
                all.last_mut().unwrap().listeners.push(listener);
            }
            Change::ModifyListener {
                port,
                front,
                target_group,
                ..
            } => {
                let mut listeners = all[0].listeners.iter_mut();
                let listener = listeners.find(|listener| listener.port == port).unwrap();
                (listener.front, listener.target_group) = (front, Some(target_group));
            }
            Change::AddCertificates { certificates, .. } => {
                all[0].listeners[0].extra_certificates.extend(certificates)
            }
            Change::RemoveCertificates { certificates, .. } => all[0].listeners[0]
                .extra_certificates
                .retain(|arn| !certificates.contains(arn)),
            Change::DeleteListener { port, .. } => {
                all[0].listeners.retain(|listener| listener.port != port)
            }
        }
        for group in &mut self.balancers.target_groups {
            let uses = |balancer: &&network::Observed| {
                let mut listeners = balancer.listeners.iter();
                listeners.any(|listener| listener.target_group.as_ref() == Some(&group.arn))
            };
            let users = self.balancers.network.iter().filter(uses);
            group.balancers = users.map(|balancer| balancer.arn.clone()).collect();
        }
    }
}
