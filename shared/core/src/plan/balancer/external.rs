//! The parts of an external Service's spec that depend on what AWS has.

use std::borrow::Cow;

use super::existing::existing;
use super::stages::Plan;
use super::{Context, Verdict};
use crate::base::ids::GroupId;
use crate::base::message::{Message, quoted};
use crate::model::balancer::{LoadBalancer, SpecField};
use crate::model::desired::DesiredState;
use crate::model::managed::ManagedState;

/// Fills in the scheme, if that is the live one's, and the groups that are named by a tag.
pub(super) fn resolve<'a>(
    context: Context<'_>,
    spec: &'a LoadBalancer,
) -> Result<Cow<'a, LoadBalancer>, Vec<Message>> {
    let Some(external) = &spec.external else {
        return Ok(Cow::Borrowed(spec));
    };
    let mut resolved = spec.clone();
    let all = existing(context).unwrap_or_default();
    if let Some(found) = all
        .first()
        .filter(|_| external.keeps_scheme && context.memory.naming.is_external)
    {
        resolved.scheme = found.scheme;
    }
    let field = spec.field(SpecField::Groups);
    let groups = external.groups.iter().map(|name| group(context, name));
    resolved.firewall.given = groups
        .collect::<Result<_, _>>()
        .map_err(|text| vec![Message::error(field, text)])?;
    Ok(Cow::Owned(resolved))
}

fn group(context: Context<'_>, name: &str) -> Result<GroupId, String> {
    if name.starts_with("sg-") {
        return Ok(name.into());
    }
    let groups = context.vpc.groups.values();
    let named: Vec<_> = groups
        .filter(|group| group.tags.get("Name").is_some_and(|tag| tag == name))
        .collect();
    match named.as_slice() {
        [only] => Ok(only.id.clone()),
        others => Err(format!(
            "{} security groups in {} have the Name tag {}; use the id of one",
            others.len(),
            context.settings.vpc,
            quoted(name)
        )),
    }
}

/// Once the stack no longer serves external Services, the AWS Load Balancer Controller may be back.
/// elbow then writes nothing, and takes away no rule.
pub(super) fn hands_off(desired: &DesiredState, context: Context<'_>) -> Option<(Verdict, Plan)> {
    let is_given_up = context
        .memory
        .each()
        .any(|memory| memory.naming.is_external)
        && !context.settings.external.enabled;
    if !is_given_up {
        return None;
    }
    if let DesiredState::Remove { .. } = desired {
        let text = "elbow has not deleted the load balancer, because the stack's ExternalServices is false; if no other controller does, delete it by hand";
        let messages = vec![Message::warning("", text)];
        return Some((
            Verdict::Removed,
            Plan {
                messages,
                ..Plan::idle(&ManagedState::default())
            },
        ));
    }
    let text = "elbow no longer keeps this load balancer, because the stack's ExternalServices is false; turn that on again, or run `elbow forget` once another controller has the Service";
    let mut memory = context.memory.clone();
    memory.change_each(&mut |memory| (memory.targets, memory.pods) = (None, None));
    let plan = Plan {
        hostname: existing(context)
            .unwrap_or_default()
            .first()
            .map(|found| found.hostname.into()),
        messages: vec![Message::error("", text)],
        ..Plan::idle(&memory.dormant())
    };
    Some((Verdict::Refused, plan))
}
