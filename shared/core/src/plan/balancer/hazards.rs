//! Rules that are not elbow's to write, and that make a load balancer something else than its spec says.

use super::{Context, security_groups};
use crate::base::message::{Message, listed};
use crate::cloud::observed::Found;
use crate::cloud::rules::{Rule, Traffic};
use crate::model::balancer::LoadBalancer;
use crate::model::kops::API_PORT;

pub(super) fn find(context: Context<'_>, spec: &LoadBalancer, found: Found<'_>) -> Option<Message> {
    let text = match spec.firewall.control_plane {
        Some(_) => unasked_clients(context, spec, found),
        None => no_way_out(context, found),
    };
    text.map(|text| Message::warning("", text))
}

/// People narrow a group's egress on purpose, and begin by removing it. So elbow does not put it back.
fn no_way_out(context: Context<'_>, found: Found<'_>) -> Option<String> {
    let own = security_groups::own_groups(context).find(|own| found.groups().contains(&own.id))?;
    let is_shut = |id| {
        context
            .vpc
            .groups
            .get(id)
            .is_some_and(|group| group.egress.is_empty())
    };

    found.groups().iter().all(is_shut).then(|| {
        format!(
            "{} has no outbound rule, so nothing can reach the targets; add one that leads to them",
            own.id
        )
    })
}

/// `api_rules` revokes only what is in its ledger.
fn unasked_clients(context: Context<'_>, spec: &LoadBalancer, found: Found<'_>) -> Option<String> {
    let own = security_groups::own_groups(context).find(|own| found.groups().contains(&own.id))?;
    let is_unasked = |rule: &&Rule| {
        rule.admits(&Traffic::Tcp(API_PORT))
            && rule.source_group().is_none()
            && !spec
                .firewall
                .clients
                .iter()
                .any(|client| client.covers(&rule.peer))
            && !context
                .memory
                .grants
                .iter()
                .any(|grant| grant.group == own.id && grant.rule == **rule)
    };

    let clients = Vec::from_iter(own.ingress.keys().filter(is_unasked).map(|rule| &rule.peer));
    (!clients.is_empty()).then(|| {
        format!(
            "{} admits {}, which kubernetesApiAccess does not; revoke that rule, or add it there",
            own.id,
            listed(clients)
        )
    })
}

#[cfg(test)]
mod tests {
    use snapbox::{assert_data_eq, str};

    use super::*;
    use crate::cloud::ec2::SecurityGroup;
    use crate::cloud::rules::Peer;
    use crate::input::subject::Subject;
    use crate::plan::testing::{Story, manifest, service};

    fn after(subject: impl Into<Subject>, edit: impl FnOnce(&mut SecurityGroup)) -> String {
        let (subject, mut story) = (subject.into(), Story::with_nodes(&[1]));
        story.aws.instance("i-1").tags.extend(
            subject
                .service()
                .is_none()
                .then(|| ("k8s.io/role/control-plane".into(), "1".into())),
        );
        story.apply(subject.clone());
        assert_eq!(story.apply(subject.clone()), "");

        edit(
            story
                .aws
                .vpc
                .groups
                .get_mut(story.memory.own_group.as_ref().unwrap())
                .unwrap(),
        );
        story.apply(subject)
    }

    #[test]
    fn a_group_without_egress_is_pointed_out() {
        assert_data_eq!(
            after(service(&[]), |group| group.egress.clear()),
            str![[r#"
Warning: sg-own has no outbound rule, so nothing can reach the targets; add one that leads to them

"#]]
        );
    }

    #[test]
    fn so_is_an_api_server_that_someone_has_opened() {
        let rule = Rule::new(Traffic::Tcp(API_PORT), &Peer::anywhere_v4());
        let open = |group: &mut SecurityGroup| _ = group.ingress.insert(rule, String::new());
        assert_data_eq!(
            after(manifest("Classic", "192.0.2.0/24"), open),
            str![[r#"
Warning: sg-own admits 0.0.0.0/0, which kubernetesApiAccess does not; revoke that rule, or add it there

"#]]
        );
    }
}
