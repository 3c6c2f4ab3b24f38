//! Plans one load balancer: the writes that lead from what AWS has to what an object asks for.

mod api_rules;
mod builder;
mod classic;
mod ensure;
mod existing;
mod follow;
mod network;
mod remove;
mod security_groups;
mod stages;
pub mod subnets;

use std::collections::BTreeSet;

pub use self::follow::retarget;
pub use self::stages::{Phase, Plan, Stage};
use crate::base::digest::Digest;
use crate::base::message::Message;
use crate::base::settings::Settings;
use crate::cloud::ec2::Vpc;
use crate::cloud::observed::ObservedBalancers;
use crate::model::balancer::Class;
use crate::model::desired::DesiredState;
use crate::model::managed::ManagedState;
use crate::model::owner::Owner;
use crate::plan::nodes::ResolvedNodes;

/// Everything that a plan depends on, besides the wish itself.
#[derive(Clone, Copy, Debug)]
pub struct Context<'a> {
    pub settings: &'a Settings,
    pub owner: &'a Owner,
    pub memory: &'a ManagedState,
    pub observed: &'a ObservedBalancers,
    pub vpc: &'a Vpc,
    pub fleet: &'a ResolvedNodes<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Accepted,
    /// The plan only keeps what is there in service.
    Refused,
    Removed,
}

impl DesiredState {
    /// Differs between two wishes that could lead to different plans or messages.
    pub fn digest(&self, settings: &Settings) -> Digest {
        match self {
            Self::Ensure { latest: Ok(latest), .. } => Digest::of(&(latest, settings)),
            Self::Ensure { .. } => Digest::of(&(self, settings)),
            Self::Remove { .. } => Digest::of(settings),
        }
    }

    /// Whether its listeners have certificates besides the default one, which take a call to read.
    pub fn has_extra_certificates(&self) -> bool {
        let Self::Ensure { latest: Ok((desired, _)), .. } = self else { return false };
        let Class::Network(spec) = &desired.class else { return false };
        spec.listeners.iter().any(|listener| !listener.extra_certificates.is_empty())
    }

    /// The target groups that it could come to use, by name.
    pub fn target_group_names(&self, owner: &Owner, settings: &Settings) -> BTreeSet<String> {
        let specs = match self {
            Self::Ensure { latest, fallback, .. } => {
                [latest.as_ref().ok().map(|(spec, _)| spec), fallback.as_deref()]
            }
            Self::Remove { last } => [last.as_deref(), None],
        };
        let listeners = specs.into_iter().flatten().flat_map(|spec| match &spec.class {
            Class::Classic(_) => &[],
            Class::Network(spec) => spec.listeners.as_slice(),
        });
        listeners.map(|listener| owner.target_group_name(&settings.cluster, listener)).collect()
    }

    pub fn plan(&self, context: Context<'_>) -> (Verdict, Plan) {
        let (latest, fallback, selector) = match self {
            Self::Ensure { latest, fallback, selector } => (latest, fallback, selector),
            Self::Remove { last } => return (Verdict::Removed, remove::plan(context, last.as_deref())),
        };
        let refusal = match latest {
            Ok((desired, warnings)) => match ensure::plan(context, desired) {
                Ok(mut plan) => {
                    plan.messages.extend(warnings.iter().cloned());
                    return (Verdict::Accepted, plan);
                }
                Err(errors) => [errors, warnings.clone()].concat(),
            },
            Err(messages) => messages.clone(),
        };
        let selector = fallback.as_ref().map_or(selector, |fallback| &fallback.selector);
        let kept = fallback.as_ref().and_then(|fallback| ensure::plan(context, fallback).ok());
        let mut plan = kept.unwrap_or_else(|| follow::plan(context, selector));
        if plan.hostname.is_some() {
            plan.messages
                .push(Message::info("the load balancer stays as it was, and still follows the nodes"));
        }
        plan.messages.extend(refusal);
        (Verdict::Refused, plan)
    }
}
