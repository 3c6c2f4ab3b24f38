//! The VPC that every run starts from, with other people's things in it.

use elbow_core::base::tags::Tags;
use elbow_core::cloud::action::Action;
use elbow_core::cloud::classic::{self, Listener, Protocol};
use elbow_core::cloud::ec2::{Instance, InstanceState, Route, RouteTable, SecurityGroup, Subnet};
use elbow_core::cloud::elb::Scheme;
use elbow_core::cloud::network::{self, HealthCheck};
use elbow_core::cloud::rules::{Peer, Rule, Traffic};

use super::Account;
use crate::CLUSTER;

pub fn cluster_tag() -> Tags {
    [(format!("kubernetes.io/cluster/{CLUSTER}"), "owned".into())].into()
}

/// `subnet-0a` is the first of zone a. Its range is `10.0.10.0/24`, from the same two hex digits.
pub fn subnet(id: &str) -> Subnet {
    let digits = id.strip_prefix("subnet-").unwrap();
    Subnet {
        id: id.into(),
        zone: format!("us-east-1{}", digits.chars().last().unwrap()),
        cidr: format!("10.0.{}.0/24", u8::from_str_radix(digits, 16).unwrap())
            .parse()
            .ok(),
        has_ipv6: true,
        ipv6_cidr: None,
        free_addresses: 200,
        tags: cluster_tag(),
    }
}

/// A running instance of the cluster.
pub fn instance(id: &str, zone: char, group: &str) -> Instance {
    Instance {
        id: id.into(),
        state: InstanceState::Running,
        started_at: 0,
        zone: format!("us-east-1{zone}"),
        private_dns_name: format!("host-{id}.ec2.internal"),
        groups: vec![group.into()],
        checks_source: true,
        interface: None,
        tags: cluster_tag(),
    }
}

impl Account {
    /// Public subnets `subnet-1a` to `1c`, private ones `2a` to `2c`, and the groups `sg-nodes`,
    /// `sg-spare-nodes`, `sg-masters` and a user's `sg-user`, which admits everyone.
    pub(crate) fn landscape() -> Self {
        let mut aws = Self::default();
        for (tier, role) in [(1, "elb"), (2, "internal-elb")] {
            for zone in ['a', 'b', 'c'] {
                let mut subnet = subnet(&format!("subnet-{tier}{zone}"));
                subnet
                    .tags
                    .insert(format!("kubernetes.io/role/{role}"), "1".into());
                aws.subnets.insert(subnet.id.clone(), subnet.into());
            }
        }
        let private = ["subnet-2a", "subnet-2b", "subnet-2c"]
            .map(Into::into)
            .to_vec();
        for (id, subnets, way_out) in [
            ("rtb-private", private, Route::Other),
            ("rtb-public", Vec::new(), Route::InternetGateway),
        ] {
            let routes = [
                ("10.0.0.0/16", Route::Local),
                ("0.0.0.0/0", way_out),
                ("172.16.0.0/16", Route::Blackhole(None)),
                ("100.127.255.0/24", Route::Instance("i-vpn".into())), // Inside the pod CIDR.
            ];
            let routes = routes
                .into_iter()
                .map(|(net, route)| (net.parse().unwrap(), route))
                .collect();
            let table = RouteTable {
                id: id.into(),
                main: subnets.is_empty(),
                subnets,
                routes,
                inspected: false,
                tags: cluster_tag(),
            };
            aws.tables.insert(table.id.clone(), table.into());
        }
        for (id, traffic) in [
            ("sg-nodes", Traffic::Tcp(22)),
            ("sg-spare-nodes", Traffic::Tcp(22)),
            ("sg-masters", Traffic::Tcp(22)),
            ("sg-user", Traffic::All),
            ("sg-theirs", Traffic::Tcp(81)),
        ] {
            let open = |traffic| (Rule::new(traffic, &Peer::anywhere_v4()), String::new());
            let peers = (
                Rule::new(Traffic::All, &Peer::Group("sg-theirs".into())),
                String::new(),
            );
            let group = SecurityGroup {
                id: id.into(),
                name: format!("{}.{CLUSTER}", id.strip_prefix("sg-").unwrap()),
                description: "made by someone else".into(),
                tags: cluster_tag(),
                ingress: [open(traffic), peers].into(),
                egress: [open(Traffic::All)].into(),
            };
            aws.groups.insert(group.id.clone(), group.into());
        }
        let vpn = Instance {
            tags: Tags::new(),
            ..instance("i-vpn", 'a', "sg-theirs")
        };
        aws.instances.insert(vpn.id.clone(), vpn.into());
        aws.add_classic("theirs", "sg-theirs", cluster_tag());
        let unattached = network::Change::CreateTargetGroup {
            name: "theirs".into(),
            kind: network::TargetKind::default(),
            protocol: network::Protocol::Tcp,
            port: 80,
            health_check: HealthCheck {
                healthy: 2,
                unhealthy: 2,
                ..HealthCheck::default()
            },
            tags: cluster_tag(),
        };
        aws.write(&Action::Network(unattached)).unwrap();
        aws
    }

    /// Makes a Classic load balancer behind elbow's back.
    pub fn add_classic(&mut self, name: &str, group: &str, tags: Tags) {
        let tcp = Protocol::Tcp;
        let listener = Listener {
            port: 80,
            protocol: tcp,
            instance_port: 80,
            instance_protocol: tcp,
            certificate: None,
        };
        let change = classic::Change::Create {
            scheme: Scheme::InternetFacing,
            subnets: vec!["subnet-1a".into()],
            groups: vec![group.into()],
            listeners: vec![listener],
            tags,
        };
        self.write(&Action::Classic {
            name: name.into(),
            change,
        })
        .unwrap();
    }

    /// The first thing of `theirs` that is no longer as it was. The cluster's route tables and its
    /// instances' groups may gain entries.
    pub(crate) fn damage_to(&self, theirs: &Self) -> Option<String> {
        let groups = theirs.groups.values().filter(|old| {
            let shared = ["sg-nodes", "sg-spare-nodes", "sg-masters"].contains(&old.id.as_str());
            !self.groups.get(&old.id).is_some_and(|new| {
                let kept = old
                    .ingress
                    .iter()
                    .all(|(rule, text)| new.ingress.get(rule) == Some(text));
                new == *old
                    || (shared && kept && (&new.tags, &new.egress) == (&old.tags, &old.egress))
            })
        });
        let routes = theirs.tables.values().filter(|old| {
            old.routes
                .iter()
                .any(|(net, route)| self.tables[&old.id].routes.get(net) != Some(route))
        });
        let classic = theirs
            .classic
            .iter()
            .filter(|&(name, old)| self.classic.get(name) != Some(old));
        let network = theirs
            .network
            .iter()
            .filter(|&(arn, old)| self.network.get(arn) != Some(old));
        let pools = theirs
            .target_groups
            .iter()
            .filter(|&(arn, old)| self.target_groups.get(arn) != Some(old));
        let strangers = theirs
            .instances
            .values()
            .filter(|old| old.tags.is_empty() && self.instances[&old.id] != **old);
        (groups.map(|group| group.id.to_string()))
            .chain(routes.map(|table| table.id.to_string()))
            .chain(classic.map(|(name, _)| name.clone()))
            .chain(network.map(|(arn, _)| arn.to_string()))
            .chain(pools.map(|(arn, _)| arn.to_string()))
            .chain(strangers.map(|instance| instance.id.to_string()))
            .next()
    }
}
