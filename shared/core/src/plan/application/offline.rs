//! What can be said of Ingresses without AWS.

use std::collections::BTreeMap;
use std::collections::BTreeSet;

use super::exposure;
use crate::base::Port;
use crate::base::message::Message;
use crate::base::settings::Settings;
use crate::cloud::elb::Scheme;
use crate::input::ingress::Ingress;
use crate::model::application::{Candidate, ClientLimits, Source, merge};
use crate::model::application::{Member, StackId};
use crate::model::exposure::Exposure;
use crate::plan::guardrails;

use super::vetting::mixed_selectors;

/// All that does not depend on the other members.
pub fn check_offline(
    ingress: &Ingress,
    unassigned_ports: BTreeSet<Port>,
    settings: &Settings,
) -> Vec<Message> {
    let (member, mut messages) = match ingress.member() {
        Ok(checked) => checked,
        Err(errors) => return errors,
    };
    let exposure = Exposure {
        unassigned_ports,
        ..exposure_in(&ingress.home(), &member, member.options.scheme)
    };
    messages.extend(out_of_bounds(settings, &member, &exposure));
    messages.extend(mixed_selectors(&member));
    messages
}

/// What the members of each group have to be told about each other. The oldest comes first.
pub fn check_together(
    ingresses: &[Ingress],
    settings: &Settings,
) -> BTreeMap<Source, Vec<Message>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for ingress in ingresses {
        groups
            .entry(ingress.home())
            .or_default()
            .extend(ingress.member().map(|(member, _)| member));
    }
    groups
        .iter()
        .flat_map(|(stack, members)| check_group(stack, members, settings))
        .collect()
}

fn check_group(
    stack: &StackId,
    members: &[Member],
    settings: &Settings,
) -> BTreeMap<Source, Vec<Message>> {
    let candidates = Vec::from_iter(members.iter().map(|member| Candidate {
        latest: Some(member),
        accepted: None,
    }));
    let mut merged = merge(
        &candidates,
        &ClientLimits::default(),
        settings.quotas.application,
    );
    for member in merged.members {
        let [alone, mut together] = [member.options.scheme, merged.application.options.scheme]
            .map(|scheme| out_of_bounds(settings, member, &exposure_in(stack, member, scheme)));
        together.retain(|message| !alone.contains(message));
        merged
            .messages
            .entry(member.source.clone())
            .or_default()
            .extend(together);
    }
    merged.messages
}

fn exposure_in(stack: &StackId, member: &Member, scheme: Option<Scheme>) -> Exposure {
    exposure::of_member(
        stack,
        member,
        scheme.unwrap_or(Scheme::Internal),
        member.clients.clone().unwrap_or_default(),
    )
}

fn out_of_bounds(settings: &Settings, member: &Member, exposure: &Exposure) -> Vec<Message> {
    let violations = guardrails::violations(settings, &member.source.to_string(), exposure);
    violations
        .iter()
        .map(|violation| violation.in_an_ingress(false))
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::base::guardrails::Patterns;
    use crate::plan::testing::settings;

    #[test]
    fn a_member_is_held_to_the_guardrails_for_the_scheme_that_another_names() {
        let ingress = |namespace: &str, key: &str, value: &str| {
            let annotations = json!({"alb.ingress.kubernetes.io/group.name": "edge", format!("alb.ingress.kubernetes.io/{key}"): value});
            from_value(json!({"metadata": {"namespace": namespace, "name": "web", "annotations": annotations}})).unwrap()
        };
        let mut settings = settings();
        settings.guardrails.public_services = Some(Patterns(vec!["shop/*".into()]));
        let said = check_together(
            &[
                ingress("shop", "scheme", "internet-facing"),
                ingress("blog", "group.order", "1"),
            ],
            &settings,
        );

        let errors = said.iter().flat_map(|(source, messages)| {
            messages.iter().map(move |message| {
                (
                    source.to_string(),
                    message.is_error() && message.text.contains("PublicServices"),
                )
            })
        });
        assert_eq!(Vec::from_iter(errors), [("blog/web".into(), true)]);
    }
}
