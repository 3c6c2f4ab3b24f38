//! Makes load balancers look as cloud-provider-aws, or elbow 0.1, would have built them.

use std::rc::Rc;

use elbow_core::cloud::ec2::SecurityGroup;
use elbow_core::cloud::network::PRESERVE_CLIENT_IP;
use elbow_core::cloud::rules::{Peer, Rule, Rules, Traffic};
use elbow_core::model::node_ingress::{Purpose, described};

use crate::Sim;
use crate::aws::Account;
use crate::aws::LENDER;

const OLD_TLS: &str = "ELBSecurityPolicy-2016-08";

impl Sim {
    /// Takes away each safe default that no annotation asks for.
    pub fn with_old_defaults(&mut self) -> &mut Self {
        self.trace(format_args!("the load balancers have the old defaults"));
        let services = self.cluster.etcd.services.values();
        let services: Vec<_> = services.map(|(service, _)| service).collect();
        let says = |balancer: &str, annotation: &str| {
            let mut all = services.iter();
            all.any(|service| {
                service.balancer() == balancer && service.annotations.contains_key(annotation)
            })
        };
        let mut aws = self.aws().clone();
        for found in aws.classic.values_mut() {
            if !found.name.starts_with("api") && found.name != "theirs" {
                let found = Rc::make_mut(found);
                found
                    .attributes
                    .draining
                    .take_if(|_| !says(&found.name, "connection-draining-enabled"));
                let policies = found
                    .listener_policies
                    .values_mut()
                    .filter(|names| !names.is_empty());
                for names in policies.filter(|_| !says(&found.name, "ssl-negotiation-policy")) {
                    *names = [OLD_TLS.into()].into();
                    found.policies.insert(OLD_TLS.into());
                }
            }
        }
        for found in aws.network.values_mut().map(Rc::make_mut) {
            let policies = found
                .listeners
                .iter_mut()
                .flat_map(|listener| &mut listener.front.policy);
            for policy in policies.filter(|_| !says(&found.name, "ssl-negotiation-policy")) {
                *policy = OLD_TLS.into();
            }
        }
        for group in aws.target_groups.values_mut() {
            if !group.kind.is_ip && group.name != "theirs" {
                let attributes = &mut Rc::make_mut(group).attributes;
                attributes.insert(PRESERVE_CLIENT_IP.into(), "true".into());
            }
        }
        for id in aws.groups.keys().cloned().collect::<Vec<_>>() {
            let ingress = old_rules(&aws, &aws.groups[&id]);
            if ingress != aws.groups[&id].ingress {
                Rc::make_mut(aws.groups.get_mut(&id).unwrap()).ingress = ingress;
            }
        }
        self.tamper(|account| *account = aws)
    }
}

/// Rules for address ranges in place of those for a network load balancer's group, and one for all
/// traffic in place of those for a Classic one's.
fn old_rules(aws: &Account, group: &SecurityGroup) -> Rules {
    let mut rules = Rules::new();
    for (rule, text) in &group.ingress {
        let (Some((balancer, purpose)), Some(source)) = (
            described(rule, text),
            rule.source_group().filter(|id| id.as_str() != LENDER),
        ) else {
            rules.insert(rule.clone(), text.clone());
            continue;
        };
        let Some(network) = aws.network_named(balancer) else {
            rules.insert(Rule::new(Traffic::All, &rule.peer), String::new());
            continue;
        };
        let clients = aws.groups[source]
            .ingress
            .keys()
            .filter(|_| purpose == Purpose::Client);
        for client in clients.map(|own| &own.peer) {
            rules.insert(Rule::new(rule.traffic.clone(), client), text.clone());
            rules.insert(Rule::path_mtu(client), "kubernetes.io/rule/nlb/mtu".into());
        }
        let groups = network
            .listeners
            .iter()
            .flat_map(|listener| &listener.target_group);
        for checked in groups.map(|arn| &aws.target_groups[arn]) {
            let check = Traffic::Tcp(checked.health_check.port.unwrap_or(checked.port));
            for range in network
                .addressing
                .subnets
                .keys()
                .filter_map(|id| aws.subnets[id].cidr)
            {
                let text = format!("kubernetes.io/rule/nlb/health={balancer}");
                rules
                    .entry(Rule::new(check.clone(), &Peer::Cidr(range)))
                    .or_insert(text);
            }
        }
    }
    rules
}
