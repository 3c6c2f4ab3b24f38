//! What stands in elbow's way: guardrails, quotas and rejections.

use std::rc::Rc;

use elbow_core::base::ids::GroupId;
use elbow_core::cloud::rules::{Peer, Rule, Traffic};

use super::{History, RULES, Theme};
use crate::cluster::CONTROL_PLANE;
use crate::{SECOND, Sim};

const GUARDRAILS: [(&str, &str); 6] = [
    ("INGRESS_HOSTS", "default/front.example.com"),
    ("ALLOWED_SOURCE_RANGES", "192.0.2.0/24,198.51.100.0/24"),
    ("PUBLIC_SERVICES", "default/web-1"),
    ("MAX_LOAD_BALANCERS", "2"),
    ("PROTECTED_SERVICES", "default/web-0"),
    ("NODE_PORT_RANGE", "30000-32767"),
];
/// Stands among the limits for the account's own quotas.
const ACCOUNT: &str = "account";
/// With a lower quota, a load balancer's own group would be full too.
const LEAST_RULES: usize = 20;

impl History {
    /// Sets a guardrail, or takes it away.
    pub(super) fn change_guardrail(&mut self) {
        let (name, value) = self.pick(&GUARDRAILS);
        self.has_a_past = true;
        self.toggle(name, value);
    }

    fn toggle(&mut self, name: &'static str, value: &str) {
        if self.limits.insert(name) {
            self.set(name, value);
        } else {
            self.limits.remove(name);
            self.set(name, "");
        }
    }

    fn set(&mut self, name: &str, value: &str) {
        self.needs_sweep = true;
        if name == "ALLOWED_SOURCE_RANGES" {
            // An invocation that has begun still has the old settings.
            let since = (!value.is_empty()).then(|| self.sim.now() + 90 * SECOND);
            self.sim.state().judge.specs.bar(since);
        }
        self.sim.redeploy(&[(name, value)]);
    }

    pub(super) fn change_quota(&mut self) {
        (self.is_hampered, self.needs_sweep, self.has_a_past) = (true, true, true);
        let balancers = self.sim.aws().network.len();
        match self.rng.u32(0..7) {
            0 | 1 => {
                let rules = self.crowd_the_nodes();
                // The nodes' group is full. The stack may or may not have been told of so low a quota.
                self.sim
                    .trace(format_args!("a security group takes {rules} rules"));
                self.sim.tamper(|aws| aws.limits.rules = rules);
                self.limits.insert(ACCOUNT);
                if self.rng.bool() {
                    self.limits.insert("QUOTA_RULES_PER_GROUP");
                    self.set("QUOTA_RULES_PER_GROUP", &rules.to_string());
                }
            }
            2 => {
                self.sim.trace(format_args!(
                    "the account has no room for a network load balancer"
                ));
                self.sim
                    .tamper(|aws| aws.limits.network_balancers = balancers);
                self.limits.insert(ACCOUNT);
            }
            3 if self.has(Theme::Ingresses) && self.rng.bool() => {
                self.toggle("QUOTA_APPLICATION_RULES", "4")
            }
            3 if self.has(Theme::External) => self.toggle("QUOTA_TARGETS_PER_GROUP", "3"),
            4 if let Some(id) = self.rng.choice(Vec::from_iter(
                self.sim
                    .fit_instances()
                    .into_iter()
                    .filter(|(_, pool)| *pool != CONTROL_PLANE)
                    .map(|(id, _)| id),
            )) =>
            {
                self.sim
                    .weather()
                    .refusals
                    .insert("elbv2:DeregisterTargets", "Throttling");
                self.sim.spot_notice(id.as_str());
            }
            _ => {
                let call = self.pick(&[
                    "ec2:AuthorizeSecurityGroupIngress",
                    "elbv2:RegisterTargets",
                    "elbv2:CreateListener",
                    "elbv2:CreateRule",
                    "elbv2:DeleteLoadBalancer",
                    "elb:RegisterInstancesWithLoadBalancer",
                ]);
                self.sim.trace(format_args!("AWS rejects {call}"));
                self.sim
                    .weather()
                    .refusals
                    .insert(call, "OperationNotPermitted");
            }
        }
    }

    /// Someone else adds rules to the nodes' group, up to the least quota that an account can have.
    /// Returns how many the group has.
    fn crowd_the_nodes(&mut self) -> usize {
        let nodes = GroupId::from("sg-nodes");
        let count = |sim: &Sim| sim.aws().groups[&nodes].ingress.len();
        for port in 1.. {
            if count(&self.sim) >= LEAST_RULES {
                break;
            }
            let office = Peer::Cidr("10.250.0.0/24".parse().unwrap());
            let rule = Rule::new(Traffic::Tcp(port), &office);
            self.sim.provision(|aws| {
                _ = Rc::make_mut(aws.groups.get_mut(&nodes).unwrap())
                    .ingress
                    .insert(rule.clone(), String::new())
            });
        }
        count(&self.sim)
    }

    pub(super) fn has_tight_quota(&self) -> bool {
        self.limits
            .iter()
            .any(|&name| name == ACCOUNT || name.starts_with("QUOTA"))
    }

    pub(super) fn lift_limits(&mut self) {
        for name in std::mem::take(&mut self.limits) {
            match name {
                ACCOUNT => {
                    self.needs_sweep = true;
                    self.sim.tamper(|aws| {
                        (aws.limits.rules, aws.limits.network_balancers) = (RULES, 50)
                    });
                }
                "QUOTA_RULES_PER_GROUP" => self.set(name, &RULES.to_string()),
                _ => self.set(name, ""),
            }
        }
    }

    pub(super) fn back_up_or_restore(&mut self) {
        match self.backup.take() {
            Some(backup) => {
                self.deselect();
                self.has_a_past |= self.has(Theme::External);
                self.sim.restore(&backup);
            }
            None => {
                // A calamity's own Services may still be on their way out, and are not to come back.
                let mut backup = self.sim.cluster.etcd.clone();
                backup.services.retain(|name, _| name.starts_with("web-"));
                self.backup = Some(backup);
            }
        }
    }
}
