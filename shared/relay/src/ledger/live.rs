//! An object as the API server last showed it, and what a result asks to have written to it.

use elbow_core::base::digest::Digest;
use elbow_core::base::external::Remit;
use elbow_core::base::ids::Uid;
use elbow_core::event::report::Kind;
use elbow_core::event::report::{Outcome, Report};
use elbow_core::input::binding::{self, Binding};
use elbow_core::input::ingress::{self, Ingress};
use elbow_core::input::node::Node;
use elbow_core::input::service::{Claim, EXTERNAL_FINALIZER, FINALIZER, Service};

use super::conditions::{self, Condition, Conditions, HEALTHY};

#[derive(Clone, Debug)]
pub enum Live {
    /// With all its finalizers, because a patch replaces the list, and with the relay's own conditions.
    Service {
        service: Box<Service>,
        finalizers: Vec<String>,
        conditions: Conditions,
        generation: Option<i64>,
        /// What an Ingress or a binding reads of it.
        backend: Box<Service>,
    },
    /// A TargetGroupBinding, likewise. Its conditions can only be written all together, so `shown` has everyone's.
    Binding {
        binding: Box<Binding>,
        finalizers: Vec<String>,
        conditions: Conditions,
        shown: Vec<serde_json::Value>,
        generation: Option<i64>,
    },
    /// As it was `written`, and as it is once joined with its class and its Services.
    Ingress {
        written: Box<Ingress>,
        ingress: Box<Ingress>,
        finalizers: Vec<String>,
    },
    /// With its `NetworkUnavailable` condition and that condition's message.
    Node {
        node: Box<Node>,
        unavailable: Option<(bool, String)>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Write {
    /// Sets each of these, or removes it.
    Conditions(Vec<(&'static str, Option<Condition>)>),
    Finalizers(Vec<String>),
    Hostname(Option<String>),
    Network {
        unavailable: bool,
        message: String,
    },
}

impl Live {
    /// Of one as the API server has it.
    pub fn of_ingress(ingress: Ingress) -> Self {
        let finalizers = ingress.metadata.finalizers.clone();
        let written = Box::new(ingress.trimmed());
        Self::Ingress {
            ingress: written.clone(),
            written,
            finalizers,
        }
    }

    pub fn kind(&self) -> &'static str {
        match self {
            Self::Service { .. } => "Service",
            Self::Node { .. } => "Node",
            Self::Binding { .. } => binding::KIND,
            Self::Ingress { .. } => "Ingress",
        }
    }

    /// How the log names it, such as `Service shop/web`.
    pub fn title(&self) -> String {
        match self {
            Self::Service { service, .. } => format!("Service {}", service.qualified_name()),
            Self::Node { node, .. } => format!("Node {}", node.metadata.name),
            Self::Ingress { ingress, .. } => format!("Ingress {}", ingress.source()),
            Self::Binding { binding, .. } => {
                format!("{} {}", self.kind(), binding.qualified_name())
            }
        }
    }

    pub fn uid(&self) -> &Uid {
        match self {
            Self::Service { service, .. } => &service.metadata.uid,
            Self::Node { node, .. } => &node.metadata.uid,
            Self::Binding { binding, .. } => &binding.metadata.uid,
            Self::Ingress { ingress, .. } => &ingress.metadata.uid,
        }
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Service { service, .. } => &service.metadata.name,
            Self::Node { node, .. } => &node.metadata.name,
            Self::Binding { binding, .. } => &binding.metadata.name,
            Self::Ingress { ingress, .. } => &ingress.metadata.name,
        }
    }

    pub fn namespace(&self) -> Option<&str> {
        match self {
            Self::Service { service, .. } => Some(&service.metadata.namespace),
            Self::Binding { binding, .. } => Some(&binding.metadata.namespace),
            Self::Ingress { ingress, .. } => Some(&ingress.metadata.namespace),
            Self::Node { .. } => None,
        }
    }

    pub fn resource_version(&self) -> &str {
        match self {
            Self::Service { service, .. } => &service.metadata.resource_version,
            Self::Node { node, .. } => &node.metadata.resource_version,
            Self::Binding { binding, .. } => &binding.metadata.resource_version,
            Self::Ingress { ingress, .. } => &ingress.metadata.resource_version,
        }
    }

    pub(super) fn hostname(&self) -> Option<&str> {
        match self {
            Self::Service { service, .. } => service.hostname(),
            Self::Ingress { ingress, .. } => ingress.hostname(),
            Self::Node { .. } | Self::Binding { .. } => None,
        }
    }

    pub(super) fn version(&self) -> Option<u64> {
        self.resource_version().parse().ok()
    }

    pub(super) fn is_older_than(&self, other: &Self) -> bool {
        self.version() < other.version()
    }

    /// Changes with what elbow acts on, and not with heartbeats or the relay's own writes.
    pub(super) fn substance(&self) -> Digest {
        match self {
            Self::Service { service, .. } => {
                let metadata = &service.metadata;
                Digest::of(&(
                    &metadata.annotations,
                    metadata.deletion_timestamp.is_some(),
                    &service.spec,
                    &service.over_limit,
                    service.has_external_finalizer(),
                ))
            }
            Self::Binding { binding, .. } => Digest::of(&(
                &binding.spec,
                &binding.service_ports,
                &binding.taken_node_ports,
                &binding.defect,
                binding.is_unwanted(),
                binding.is_generated(),
            )),
            Self::Ingress { ingress, .. } => ingress.substance(),
            Self::Node { node, .. } => Digest::of(&(
                &node.metadata.labels,
                node.metadata.deletion_timestamp.is_some(),
                &node.spec,
            )),
        }
    }

    /// Whether its condition says that it is unhealthy.
    pub(super) fn is_shown_unhealthy(&self) -> bool {
        self.condition(HEALTHY)
            .is_some_and(|health| health.status == Some(false))
    }

    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        match self {
            Self::Service { conditions, .. } | Self::Binding { conditions, .. } => {
                conditions.get(kind)
            }
            Self::Node { .. } | Self::Ingress { .. } => None,
        }
    }

    pub fn generation(&self) -> Option<i64> {
        match self {
            Self::Service { generation, .. } | Self::Binding { generation, .. } => *generation,
            Self::Node { .. } | Self::Ingress { .. } => None,
        }
    }

    pub(crate) fn binding(&self) -> Option<&Binding> {
        let Self::Binding { binding, .. } = self else {
            return None;
        };
        Some(binding)
    }

    pub(crate) fn ingress(&self) -> Option<&Ingress> {
        let Self::Ingress { ingress, .. } = self else {
            return None;
        };
        Some(ingress)
    }

    /// Whether what is published of it depends on other objects too.
    pub(crate) fn is_joined(&self) -> bool {
        matches!(self, Self::Binding { .. } | Self::Ingress { .. })
    }

    /// Whether a write to a binding that was as `before` has left it without any condition.
    pub(super) fn keeps_no_conditions(&self, before: &Self) -> bool {
        matches!((self, before), (Self::Binding { shown, finalizers, .. }, Self::Binding { finalizers: earlier, .. }) if shown.is_empty() && finalizers == earlier)
    }

    /// What answers the event that tells of it.
    pub(super) fn result_kind(&self) -> Kind {
        match self {
            Self::Service { .. } => Kind::Service,
            Self::Binding { .. } => Kind::Binding,
            Self::Ingress { .. } => Kind::Ingress,
            Self::Node { .. } => Kind::Node,
        }
    }

    pub(crate) fn claim(&self, remit: Remit<'_>) -> Option<Claim> {
        let Self::Service { service, .. } = self else {
            return None;
        };
        Some(service.claim(remit))
    }

    /// Whether elbow has to know of it. A finalizer means that there may be something to clean up.
    pub(crate) fn matters(&self, remit: Remit<'_>) -> bool {
        match self {
            Self::Service { service, .. } => {
                let is_abandoned = remit.external
                    && service.is_external()
                    && service.is_load_balancer()
                    && service.has_external_finalizer();
                service.has_finalizer() || service.claim(remit) == Claim::Ours || is_abandoned
            }
            Self::Binding { binding, .. } => !binding.is_generated(),
            Self::Ingress { ingress, .. } => !ingress.is_never_served(),
            Self::Node { .. } => true,
        }
    }

    /// The write that must come before anything is published, or a quick delete would leak.
    pub(super) fn protection(&self, remit: Remit<'_>) -> Option<Write> {
        let (finalizers, own, is_wanted) = match self {
            Self::Service {
                service,
                finalizers,
                ..
            } => (finalizers, FINALIZER, service.claim(remit) == Claim::Ours),
            Self::Binding {
                binding,
                finalizers,
                ..
            } => (finalizers, binding::FINALIZER, !binding.is_unwanted()),
            Self::Ingress {
                ingress,
                finalizers,
                ..
            } => return ingress_protection(ingress, finalizers),
            Self::Node { .. } => return None,
        };
        let is_unprotected = is_wanted && finalizers.iter().all(|finalizer| finalizer != own);
        is_unprotected.then(|| Write::Finalizers([finalizers.as_slice(), &[own.into()]].concat()))
    }

    /// The write that takes the AWS Load Balancer Controller's finalizer off a Service that elbow
    /// serves. Nobody else would, and the Service could then never be deleted.
    pub(super) fn takeover(&self, remit: Remit<'_>) -> Option<Write> {
        let Self::Service {
            service,
            finalizers,
            ..
        } = self
        else {
            return None;
        };
        let others = finalizers
            .iter()
            .filter(|&finalizer| finalizer != EXTERNAL_FINALIZER);
        (remit.external && service.is_external() && service.has_external_finalizer())
            .then(|| Write::Finalizers(others.cloned().collect()))
    }

    fn new_conditions(&self, report: &Report) -> Option<Write> {
        let shows_health = self.condition(HEALTHY).is_some();
        let latest = conditions::of(report, shows_health, self.generation()).into_iter();
        let news = latest.filter(|(kind, new)| self.condition(kind) != Some(new));
        let news = Vec::from_iter(news.map(|(kind, new)| (kind, Some(new))));
        (!news.is_empty()).then_some(Write::Conditions(news))
    }

    /// The next write that brings it in line with a result for its current substance.
    pub(super) fn reaction(&self, report: &Report, remit: Remit<'_>) -> Option<Write> {
        match self {
            Self::Service {
                service,
                finalizers,
                conditions,
                ..
            } => {
                let ingress = service.status.load_balancer.ingress.iter();
                let shown: Vec<_> = ingress.map(|entry| entry.hostname.clone()).collect();
                let is_shown = report.hostname.is_none() || shown == [report.hostname.clone()];

                let news = || self.new_conditions(report);
                let withdrawal = || {
                    (!conditions.is_empty()).then(|| {
                        Write::Conditions(conditions.keys().map(|&kind| (kind, None)).collect())
                    })
                };

                let is_converted = !service.is_load_balancer();
                match (service.claim(remit), report.outcome) {
                    (Claim::Ours, _) if report.is_fit_to_announce() && !is_shown => {
                        Some(Write::Hostname(report.hostname.clone()))
                    }
                    (Claim::Ours, _) => news(),
                    (Claim::Unwanted, Outcome::Deleted)
                        if is_converted && service.has_ingress() =>
                    {
                        Some(Write::Hostname(None))
                    }
                    (Claim::Unwanted, Outcome::Deleted)
                        if is_converted && !conditions.is_empty() =>
                    {
                        withdrawal()
                    }
                    (Claim::Unwanted, Outcome::Deleted) => {
                        let mut others = finalizers.clone();
                        others.retain(|finalizer| {
                            finalizer != FINALIZER
                                && !(remit.external && finalizer == EXTERNAL_FINALIZER)
                        });
                        (others != *finalizers).then_some(Write::Finalizers(others))
                    }
                    (Claim::Elsewhere(_), Outcome::Ignored) => withdrawal(),
                    // What was once said of it must not stand while it is refused or held.
                    (Claim::Elsewhere(_) | Claim::Unwanted, _) => {
                        news().filter(|_| !conditions.is_empty())
                    }
                }
            }
            Self::Binding {
                binding,
                finalizers,
                ..
            } if binding.is_unwanted() && report.outcome == Outcome::Deleted => {
                let others = Vec::from_iter(
                    finalizers
                        .iter()
                        .filter(|&finalizer| finalizer != binding::FINALIZER)
                        .cloned(),
                );
                (others != *finalizers).then_some(Write::Finalizers(others))
            }
            Self::Binding { .. } => self.new_conditions(report),
            Self::Ingress {
                ingress,
                finalizers,
                ..
            } => ingress_reaction(ingress, finalizers, report),
            Self::Node { unavailable, .. } => match report.outcome {
                Outcome::Ready => {
                    let message =
                        format!("elbow routes {} to this Node", report.routes.join(" and "));
                    (!matches!(unavailable, Some((false, _)))).then_some(Write::Network {
                        unavailable: false,
                        message,
                    })
                }
                // Only a route that is known to be missing takes a Node out of service.
                Outcome::Refused => {
                    let first = report.messages.first();
                    let message = first
                        .map(|message| message.text.clone())
                        .unwrap_or_default();
                    (*unavailable != Some((true, message.clone()))).then_some(Write::Network {
                        unavailable: true,
                        message,
                    })
                }
                Outcome::Deleted
                | Outcome::Waiting
                | Outcome::Failed
                | Outcome::Ignored
                | Outcome::Planned => None,
            },
        }
    }
}

fn other_finalizers(finalizers: &[String]) -> Vec<String> {
    finalizers
        .iter()
        .filter(|finalizer| !ingress::is_finalizer(finalizer))
        .cloned()
        .collect()
}

/// The finalizer names its load balancer, and so can change until it has been given a hostname.
fn ingress_protection(ingress: &Ingress, finalizers: &[String]) -> Option<Write> {
    let own = ingress::finalizer(&ingress.home());
    (!ingress.is_unwanted() && !finalizers.contains(&own))
        .then(|| Write::Finalizers([other_finalizers(finalizers), vec![own]].concat()))
}

fn ingress_reaction(ingress: &Ingress, finalizers: &[String], report: &Report) -> Option<Write> {
    if !ingress.is_unwanted() {
        let is_news = report.is_fit_to_announce()
            && report.hostname.is_some()
            && report.hostname.as_deref() != ingress.hostname();
        return is_news.then(|| Write::Hostname(report.hostname.clone()));
    }
    let others = Some(other_finalizers(finalizers))
        .filter(|others| others != finalizers && report.outcome == Outcome::Deleted)?;
    // One that has only turned to another class must not go on showing a load balancer that it has left.
    let is_stale = ingress.metadata.deletion_timestamp.is_none()
        && ingress
            .hostname()
            .is_some_and(|hostname| hostname.contains(".elb."));
    Some(if is_stale {
        Write::Hostname(None)
    } else {
        Write::Finalizers(others)
    })
}
