//! The calls that change a Classic load balancer.

use std::collections::BTreeSet;
use std::fmt;

use super::{Attributes, HealthCheck, Listener, Policy};
use crate::base::Port;
use crate::base::ids::{GroupId, SubnetId};
use crate::base::message::listed;
use crate::base::pending::{Assignment, HasIds};
use crate::base::tags::Tags;
use crate::cloud::effect::Effect;
use crate::cloud::elb::Scheme;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Create {
        scheme: Scheme,
        subnets: Vec<SubnetId>,
        groups: Vec<GroupId>,
        listeners: Vec<Listener>,
        tags: Tags,
    },
    Delete,
    CreateListeners(Vec<Listener>),
    DeleteListeners(Vec<Port>),
    SetCertificate {
        port: Port,
        certificate: String,
    },
    CreatePolicy(Policy),
    /// Replaces the whole list, as do the next two.
    SetListenerPolicies {
        port: Port,
        policies: BTreeSet<String>,
    },
    SetBackendPolicies {
        port: Port,
        policies: BTreeSet<String>,
    },
    SetGroups(Vec<GroupId>),
    SetHealthCheck(HealthCheck),
    SetAttributes(Attributes),
    AttachSubnets(Vec<SubnetId>),
    DetachSubnets(Vec<SubnetId>),
}

impl HasIds for Change {
    fn visit_ids(&mut self, visit: &mut dyn FnMut(&mut Assignment)) {
        match self {
            Self::Create { groups, .. } | Self::SetGroups(groups) => groups.visit_ids(visit),
            Self::Delete
            | Self::CreateListeners(_)
            | Self::DeleteListeners(_)
            | Self::SetCertificate { .. }
            | Self::CreatePolicy(_)
            | Self::SetListenerPolicies { .. }
            | Self::SetBackendPolicies { .. }
            | Self::SetHealthCheck(_)
            | Self::SetAttributes(_)
            | Self::AttachSubnets(_)
            | Self::DetachSubnets(_) => {}
        }
    }
}

impl Change {
    pub(crate) fn call(&self) -> &'static str {
        match self {
            Self::Create { .. } => "elb:CreateLoadBalancer",
            Self::Delete => "elb:DeleteLoadBalancer",
            Self::CreateListeners(_) => "elb:CreateLoadBalancerListeners",
            Self::DeleteListeners(_) => "elb:DeleteLoadBalancerListeners",
            Self::SetCertificate { .. } => "elb:SetLoadBalancerListenerSSLCertificate",
            Self::CreatePolicy(_) => "elb:CreateLoadBalancerPolicy",
            Self::SetListenerPolicies { .. } => "elb:SetLoadBalancerPoliciesOfListener",
            Self::SetBackendPolicies { .. } => "elb:SetLoadBalancerPoliciesForBackendServer",
            Self::SetGroups(_) => "elb:ApplySecurityGroupsToLoadBalancer",
            Self::SetHealthCheck(_) => "elb:ConfigureHealthCheck",
            Self::SetAttributes(_) => "elb:ModifyLoadBalancerAttributes",
            Self::AttachSubnets(_) => "elb:AttachLoadBalancerToSubnets",
            Self::DetachSubnets(_) => "elb:DetachLoadBalancerFromSubnets",
        }
    }

    pub(crate) fn effect(&self) -> Effect {
        match self {
            Self::Create { .. }
            | Self::CreateListeners(_)
            | Self::CreatePolicy(_)
            | Self::AttachSubnets(_) => Effect::Add,
            Self::SetCertificate { .. }
            | Self::SetListenerPolicies { .. }
            | Self::SetBackendPolicies { .. }
            | Self::SetGroups(_)
            | Self::SetHealthCheck(_)
            | Self::SetAttributes(_) => Effect::Change,
            Self::Delete | Self::DeleteListeners(_) | Self::DetachSubnets(_) => Effect::Remove,
        }
    }

    pub(crate) fn may_disturb_traffic(&self) -> bool {
        self.effect() != Effect::Add && !matches!(self, Self::SetAttributes(_))
    }

    pub(crate) fn describe(&self, name: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Create {
                scheme,
                subnets,
                listeners,
                ..
            } => {
                let (subnets, listeners) = (listed(subnets), listed(listeners));
                write!(
                    f,
                    "create {scheme} Classic load balancer {name} in {subnets}: {listeners}"
                )
            }
            Self::Delete => write!(f, "delete Classic load balancer {name}"),
            Self::CreateListeners(listeners) => {
                write!(f, "create listeners on {name}: {}", listed(listeners))
            }
            Self::DeleteListeners(ports) => {
                write!(f, "delete listeners on {name}: {}", listed(ports))
            }
            Self::SetCertificate { port, certificate } => {
                write!(f, "set the certificate of {name}:{port}: {certificate}")
            }
            Self::CreatePolicy(policy) => write!(f, "create policy {} on {name}", policy.name()),
            Self::SetListenerPolicies { port, policies } => {
                write!(f, "set the policies of {name}:{port}: {}", listed(policies))
            }
            Self::SetBackendPolicies { port, policies } => {
                let policies = listed(policies);
                write!(
                    f,
                    "set the policies of {name} for instance port {port}: {policies}"
                )
            }
            Self::SetGroups(groups) => {
                write!(f, "set the security groups of {name}: {}", listed(groups))
            }
            Self::SetHealthCheck(HealthCheck {
                target,
                interval,
                timeout,
                healthy,
                unhealthy,
            }) => write!(
                f,
                "set the health check of {name}: {target} every {interval} s, timeout {timeout} \
                 s, thresholds {healthy} and {unhealthy}"
            ),
            Self::SetAttributes(Attributes {
                cross_zone,
                idle_timeout,
                draining,
                access_log,
            }) => {
                let cross_zone = if *cross_zone { "on" } else { "off" };
                let draining = draining
                    .as_ref()
                    .map_or("off".into(), |draining| format!("{} s", draining.timeout));
                let log = access_log.as_ref().map_or("off".into(), |log| {
                    format!(
                        "to s3://{}/{} every {} min",
                        log.bucket, log.prefix, log.interval
                    )
                });
                write!(
                    f,
                    "set the attributes of {name}: cross-zone {cross_zone}, idle timeout \
                     {idle_timeout} s, draining {draining}, access log {log}"
                )
            }
            Self::AttachSubnets(subnets) => write!(f, "attach {name} to {}", listed(subnets)),
            Self::DetachSubnets(subnets) => write!(f, "detach {name} from {}", listed(subnets)),
        }
    }
}
