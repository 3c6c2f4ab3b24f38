//! Between any two writes, each request gets what some recent version of its Ingress asks for.

use std::collections::{BTreeMap, BTreeSet};

use elbow_core::base::Port;
use elbow_core::cloud::action::Action;
use elbow_core::cloud::network::{Change, TargetGroup};
use elbow_core::cloud::target::{BackendPool, Health, Target};

use super::Judge;
use crate::aws::{Account, Answer, CLIENTS, Request};
use crate::cluster::{CONTROL_PLANE, Ingress};
use crate::verify::ensure;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Backend {
    pub name: String,
    pub uid: String,
    pub node_port: Option<Port>,
    /// The form of its ports' names, and its target port.
    pub target: (&'static str, Option<Port>),
}

/// All that an Ingress of one name has been since AWS was last known to match it.
#[derive(Clone, Debug, Default)]
struct Versions {
    all: Vec<Ingress>,
    may_go: bool,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Ingresses {
    by_name: BTreeMap<String, Versions>,
    /// The Services that have not changed since then.
    pub steady_backends: BTreeSet<Backend>,
    /// Since then someone has changed AWS by hand, or the table has lost what it knew.
    pub is_meddled_with: bool,
}

impl Ingresses {
    pub fn expect(&mut self, ingress: &Ingress) {
        self.by_name
            .entry(ingress.name.clone())
            .or_default()
            .all
            .push(ingress.clone());
    }

    pub fn expect_gone(&mut self, name: &str) {
        self.by_name.entry(name.into()).or_default().may_go = true;
    }

    /// AWS has been found to match these.
    pub fn settle(&mut self, ingresses: Vec<Ingress>, backends: BTreeSet<Backend>) {
        *self = Self {
            steady_backends: backends,
            ..Self::default()
        };
        ingresses.iter().for_each(|ingress| self.expect(ingress));
    }

    fn is_steady(&self, version: &Ingress, service: &str) -> bool {
        self.steady_backends.iter().any(|backend| {
            backend.name == service && (version.has_pods() || backend.node_port.is_some())
        })
    }
}

fn answer<'a>(aws: &'a Account, stack: &str, request: &Request) -> Answer<'a> {
    aws.application_of(stack)
        .map_or(Answer::Unreachable, |found| aws.answer(found, request))
}

impl Judge {
    pub(super) fn review_ingresses(
        &self,
        action: &Action,
        before: &Account,
        after: &Account,
    ) -> Result<(), String> {
        if let Action::Network(Change::DeleteTargetGroup(arn)) = action
            && let Some(group) = before
                .target_groups
                .get(arn)
                .filter(|_| after.is_busy(arn) && !self.ingresses.is_meddled_with)
        {
            ensure(before.targets_of(group).is_empty(), || {
                format!("{} went before it had drained", group.name)
            })?;
        }
        for versions in self.ingresses.by_name.values() {
            let probes = Vec::from_iter(versions.all.iter().take(1).flat_map(Ingress::probes));
            for stack in BTreeSet::from_iter(versions.all.iter().map(Ingress::stack)) {
                for request in &probes {
                    let [was, is] = [before, after].map(|aws| answer(aws, &stack, request));
                    let stranger = Request {
                        client: CLIENTS[2],
                        ..request.clone()
                    };
                    let is_opened = answer(before, &stack, &stranger).group().is_none()
                        && answer(after, &stack, &stranger).group().is_some();
                    ensure(
                        !is_opened
                            || versions
                                .all
                                .iter()
                                .any(|version| !version.has("inbound-cidrs")),
                        || "any client".into(),
                    )
                    .and_then(|()| {
                        self.review_request(versions, request, (before, was), (after, is))
                    })
                    .map_err(|problem| format!("{request:?} went from {was} to {is}: {problem}"))?;
                }
            }
        }
        Ok(())
    }

    fn review_request(
        &self,
        versions: &Versions,
        request: &Request,
        (before, was): (&Account, Answer<'_>),
        (after, is): (&Account, Answer<'_>),
    ) -> Result<(), String> {
        let asks_for = |version: &Ingress, answer: Answer<'_>| {
            version
                .service_for(request)
                .is_some_and(|service| answer.reaches(service))
        };
        let has_moved = was.group().map(|group| &group.arn) != is.group().map(|group| &group.arn);
        let guards = |answer| match answer {
            Answer::Forward {
                has_login,
                has_web_acl,
                ..
            } => Some((has_login, has_web_acl)),
            _ => None,
        };
        if self.ingresses.is_meddled_with {
            return Ok(());
        }
        if let Some((has_login, has_web_acl)) =
            guards(is).filter(|_| has_moved || guards(was) != guards(is))
        {
            let allows = |version: &Ingress| {
                asks_for(version, is) && (has_login || !version.has("auth-type"))
            };
            ensure(versions.all.iter().any(allows), || {
                "no version asks for that".into()
            })?;
            ensure(
                has_web_acl
                    || versions
                        .all
                        .iter()
                        .any(|version| !version.has("wafv2-acl-arn")),
                || "it has no web ACL".into(),
            )?;
        }

        let is_served = |version: &Ingress| {
            version
                .service_for(request)
                .is_some_and(|service| self.ingresses.is_steady(version, service))
        };
        let Some(old) = was
            .group()
            .filter(|_| !versions.may_go && versions.all.iter().all(is_served))
        else {
            return Ok(());
        };
        let new = is.group().ok_or("every version has it served")?;
        let service = versions
            .all
            .iter()
            .filter_map(|version| version.service_for(request))
            .find(|service| is.reaches(service));
        let steady = self.steady_targets(new, service.unwrap_or_default());
        if has_moved {
            return ensure(
                steady.is_empty() || !after.targets_of(new).is_empty(),
                || "that has no target".into(),
            );
        }
        let [earlier, later] = [(before, old), (after, new)].map(|(aws, group)| {
            aws.health(&BackendPool::Group(group.arn.clone()), after.now)
                .unwrap()
        });
        let is_lost = |target: &&Target| {
            earlier.get(target) == Some(&Health::Healthy)
                && later.get(target) != Some(&Health::Healthy)
        };
        steady
            .iter()
            .find(is_lost)
            .map_or(Ok(()), |target| Err(format!("{target} was healthy")))
    }

    /// Those that a group of this Service has had to have ever since the last rest.
    fn steady_targets(&self, group: &TargetGroup, service: &str) -> Vec<Target> {
        if !group.kind.is_ip {
            let instances = self
                .steady
                .iter()
                .filter(|(_, pool)| **pool != CONTROL_PLANE);
            return instances
                .map(|(id, _)| Target::Instance(id.clone()))
                .collect();
        }
        let is_its_own = |address| {
            self.offer
                .as_ref()
                .and_then(|offer| offer.pods.get(address))
                .is_some_and(|own| own == service)
        };
        let pods = self
            .steady_pods
            .iter()
            .filter(|(address, _)| is_its_own(*address));
        pods.filter_map(|(&address, &port)| {
            Some(Target::Ip {
                address,
                port: port?,
                zone: None,
            })
        })
        .collect()
    }
}
