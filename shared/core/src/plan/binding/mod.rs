//! Plans a TargetGroupBinding. Its target group is someone else's, so the only writes are of targets.
//!
//! A plan here puts the group on record just as a Service's would be. From there the same writers follow
//! the pods or the Nodes, and keep the node rules.

mod fit;
mod inspection;
mod instances;
mod leave;
mod networking;
mod pods;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use self::fit::{Fit, Judgement};
use crate::base::Millis;
use crate::base::SECOND;
use crate::base::message::Message;
use crate::base::settings::Settings;
use crate::cloud::ec2::Vpc;
use crate::cloud::network::TargetGroup;
use crate::input::binding::Binding;
use crate::input::endpoints::PodSet;
use crate::input::service::Service;
use crate::model::binding::rule_name;
use crate::model::managed::Origin;
use crate::model::node_ingress::NodeIngress;
use crate::plan::balancer::{Plan, Verdict};
use crate::plan::blocker::Blocker;
use crate::plan::neighbours::Neighbours;
use crate::plan::nodes::ResolvedNodes;
use crate::plan::pods::PodsMemory;

use crate::plan::record::BalancerRecord;

/// Everything that the plan for one binding depends on.
#[derive(Clone, Copy, Debug)]
pub struct Context<'a> {
    pub settings: &'a Settings,
    /// Its latest version.
    pub binding: &'a Binding,
    pub memory: &'a BalancerRecord,
    /// Those that [`group_names`] gives, with their tags. One that consents has its details too.
    pub groups: &'a [TargetGroup],
    /// In the group that is on record, or else in the one that it names.
    pub neighbours: &'a Neighbours,
    /// What its pods' writer has stored.
    pub pods: &'a PodsMemory,
    /// Needed only until that has told its targets from the others.
    pub set: Option<&'a PodSet>,
    pub vpc: &'a Vpc,
    pub nodes: &'a ResolvedNodes<'a>,
    pub now: Millis,
}

/// The target groups to read. The one that it fills comes first.
pub fn group_names<'a>(
    binding: &'a Binding,
    memory: &'a BalancerRecord,
) -> impl Iterator<Item = &'a str> {
    memory
        .bound_group
        .as_deref()
        .filter(|_| memory.follows_targets())
        .into_iter()
        .chain(binding.group_name())
        .chain(accepted(memory).and_then(Binding::group_name))
}

fn accepted(memory: &BalancerRecord) -> Option<&Binding> {
    memory.accepted.as_deref()?.binding()
}

/// The plan for a binding that the stack does not serve. It needs no call to AWS.
pub fn unserved(memory: &BalancerRecord) -> Plan {
    let text = "elbow does not serve this binding, because the stack's TargetGroupBindings is false; set that, or turn the relay's targetGroupBindings off";
    Plan::idle(&hands_off(memory)).saying([Message::error("", text)])
}

/// All that can be said without AWS. Its Service need not be known.
pub fn check_offline(
    binding: &Binding,
    service: Option<&Service>,
    settings: &Settings,
) -> Vec<Message> {
    let (spec, mut messages) = binding.parse();
    let Some(spec) = spec else { return messages };
    if let Some(service) = service {
        let mut binding = binding.clone();
        binding.join(Some(&service.spec.ports));
        // Kubernetes has yet to give any other type its node ports.
        let gets_none = ["", "ClusterIP"].contains(&service.spec.kind.as_str());
        messages.extend(
            fit::service_port(
                &binding,
                false,
                gets_none && spec.expected.is_ip == Some(false),
            )
            .err(),
        );
    }
    messages.extend(
        spec.openings
            .iter()
            .filter_map(|(field, opening)| networking::offline(settings, field, &opening.source)),
    );
    messages.dedup();
    messages
}

/// Its targets and its rules stay as they are.
fn hands_off(memory: &BalancerRecord) -> BalancerRecord {
    let mut memory = memory.clone().dormant();
    (memory.targets, memory.pods, memory.handover_since) = (None, None, None);
    memory.awaiting_approval.clear();
    memory
}

pub fn plan(context: Context<'_>, is_removal: bool) -> (Verdict, Plan) {
    if is_removal {
        leave::plan(context)
    } else {
        follow(context)
    }
}

fn follow(context: Context<'_>) -> (Verdict, Plan) {
    let Judgement {
        fit,
        mut messages,
        lacking_consent,
    } = context.judge(context.binding);
    let fallback = context.fallback();
    let (earlier, is_sound) = fallback.as_ref().map_or((None, false), |binding| {
        let judged = context.judge(binding);
        let is_sound = judged.is_sound();
        (judged.fit, is_sound)
    });

    let mut fit = fit;
    if let Some(earlier) = &earlier
        && let Some(other) = fit.take_if(|fit| fit.group.name != earlier.group.name)
    {
        let text = format!(
            "a binding cannot turn from the target group {} to {}; undo that, make another binding, and delete this one once traffic has moved",
            earlier.group.name, other.group.name
        );
        messages.push(Message::error("spec", text));
    }

    let is_refused = messages.iter().any(Message::is_error);
    let mut plan = match (fit, earlier) {
        (Some(fit), earlier) if !is_refused || !is_sound || earlier.is_none() => {
            context.keep(&fit, is_refused)
        }
        (_, Some(earlier)) => context.keep(&earlier, !is_sound).saying([Message::info(
            "its targets go on following the last version that was accepted",
        )]),
        (_, None) => context.stop(),
    };
    let awaits_consent = lacking_consent.is_some();
    plan.memory
        .each()
        .into_iter()
        .for_each(|memory| memory.awaits_consent = awaits_consent);
    plan.status.lacking_consent = lacking_consent;
    (
        if is_refused {
            Verdict::Refused
        } else {
            Verdict::Accepted
        },
        plan.saying(messages),
    )
}

impl<'a> Context<'a> {
    /// The last version that was accepted. Only the latest has news of its Service.
    fn fallback(self) -> Option<Binding> {
        let mut binding = accepted(self.memory)?.clone();
        if binding.spec.service_ref == self.binding.spec.service_ref {
            binding
                .service_ports
                .clone_from(&self.binding.service_ports);
        }
        Some(binding)
    }

    fn protected_as(self, binding: &Binding) -> Option<String> {
        let service = format!(
            "{}/{}",
            binding.metadata.namespace, binding.spec.service_ref.name
        );
        let mut names = self
            .memory
            .protected_as
            .clone()
            .into_iter()
            .chain([binding.qualified_name(), service]);
        names.find(|name| self.settings.guardrails.protected_services.cover(name))
    }

    /// One that needs nothing, but by which its rules can be traced.
    fn blank_ingress(self) -> NodeIngress {
        NodeIngress {
            balancer: rule_name(&self.settings.cluster, &self.binding.qualified_name()),
            ..NodeIngress::default()
        }
    }

    /// Has the group follow one version of the binding. While its `networking` is `is_doubted`, no rule goes.
    fn keep(self, fit: &Fit<'_>, is_doubted: bool) -> Plan {
        let (has_targets, protected_as) =
            (!fit.group.health.is_empty(), self.protected_as(fit.binding));
        // After a time without elbow, what its pods' writer has stored is out of date.
        let is_resuming =
            fit.group.kind.is_ip && self.memory.accepted.is_some() && self.memory.pods.is_none();
        let ingress = NodeIngress {
            moving: is_doubted || is_resuming,
            ..self.blank_ingress()
        };
        let record = BalancerRecord {
            accepted: Some(Arc::new(fit.binding.clone().into())),
            origin: self.memory.origin.or(Some(if has_targets {
                Origin::Adopted
            } else {
                Origin::Created
            })),
            protected: protected_as.is_some(),
            protected_as,
            bound_group: Some(fit.group.name.clone()),
            node_ingress: self.settings.node_rules.then_some(ingress),
            ..BalancerRecord::default()
        };

        let mut plan = if fit.group.kind.is_ip {
            pods::plan(self, fit, record)
        } else {
            instances::plan(self, fit, record)
        };
        plan.look_again(is_resuming.then_some(self.now + 30 * SECOND));
        plan.status.inspection = Some(inspection::of(self, fit, &plan.memory.settled));
        plan.status.layout = plan
            .status
            .inspection
            .as_ref()
            .map(|found| found.layout.clone());
        plan.status.exposure = Some(inspection::exposure(self, fit));
        plan.status.out_of_bounds.clone_from(&fit.out_of_bounds);
        if let Err(reason) = &fit.port {
            plan.waits.blockers.push(Blocker::Binding);
            plan.status.messages.push(reason.clone());
        }
        plan
    }

    /// No version of it can be followed.
    fn stop(self) -> Plan {
        let mut memory = hands_off(self.memory);
        // Its pods' writer forgets them now, and a rule that a neighbour has written may be one of them.
        if let (Some(ingress), Some(of_pods), Some(_)) = (
            &mut memory.node_ingress,
            self.pods.ingresses.first(),
            &self.memory.pods,
        ) {
            (ingress.needs, ingress.groups) = (of_pods.needs.clone(), of_pods.groups.clone());
        }
        memory.bound_group = self.binding.group_name().map(Into::into);
        let mut plan = Plan::idle(&memory);

        let filled = accepted(self.memory).and_then(Binding::group_name);
        plan.status.is_gone = filled.is_some_and(|name| self.group(name).is_none());
        let is_frozen = filled.is_some() && !plan.status.is_gone;
        plan.saying(is_frozen.then(|| Message::warning("", "its targets stay as they are, and do not follow the cluster until this is put right")))
    }

    fn group(self, name: &str) -> Option<&'a TargetGroup> {
        self.groups.iter().find(|group| group.name == name)
    }
}
