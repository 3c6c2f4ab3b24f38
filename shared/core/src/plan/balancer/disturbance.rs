//! Which calls are of a kind that can disturb traffic, but touch nothing that carries any.

use super::{Context, Plan};
use crate::base::ids::Arn;
use crate::cloud::action::Action;
use crate::cloud::network::Change;

/// The attributes of a load balancer that no connection depends on begin like this.
const BOOKKEEPING: [&str; 2] = ["access_logs.", "deletion_protection."];

pub(super) fn harmless(context: Context<'_>, plan: &Plan) -> Vec<Action> {
    let risky = plan
        .writes
        .all()
        .filter(|action| action.may_disturb_traffic());
    risky
        .filter(|action| !meets_traffic(context, action))
        .cloned()
        .collect()
}

/// All the calls for a load balancer that no client has been sent to.
pub(super) fn without_clients(plan: &Plan) -> Vec<Action> {
    let own = plan.writes.all().filter(|action| !is_about_rules(action));
    own.cloned().collect()
}

/// A rule may carry other traffic than its load balancer's.
fn is_about_rules(action: &Action) -> bool {
    action.rules().is_some()
}

fn meets_traffic(context: Context<'_>, action: &Action) -> bool {
    let has_listener = |arn: &Arn| {
        let mut groups = context.observed.target_groups.iter();
        groups.any(|group| group.arn == *arn && !group.balancers.is_empty())
    };
    let is_running = |id| {
        let host = context
            .nodes
            .instances
            .get(id)
            .or(context.nodes.untagged.get(id));
        host.is_some_and(|host| host.is_running())
    };

    match action {
        _ if context.found().is_none() => is_about_rules(action),
        Action::Deregister { instances, .. } => instances.iter().any(is_running),
        Action::Network(
            Change::SetHealthCheck(group, _) | Change::SetTargetGroupAttributes(group, _),
        ) => has_listener(group),
        Action::Network(Change::SetListenerAttributes { listener, .. }) => !listener.is_pending(),
        Action::Network(Change::DeleteListener { port, .. }) => {
            !context.memory.test_listeners.contains(port)
        }
        Action::Network(Change::SetAttributes(_, attributes)) => attributes
            .keys()
            .any(|key| BOOKKEEPING.iter().all(|start| !key.starts_with(start))),
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use snapbox::{assert_data_eq, str};

    use crate::input::service::Service;
    use crate::plan::testing::{Story, lines, service};

    fn disturbing(story: &Story, service: Service) -> String {
        let (_, plan, mut actions) = story.plan(&service.into(), false);
        assert!(!actions.is_empty());
        actions.retain(|action| {
            action.may_disturb_traffic() && !plan.status.harmless.contains(action)
        });
        lines(actions)
    }

    #[test]
    fn what_is_being_built_carries_no_traffic() {
        let network = [
            ("type", "nlb"),
            ("cross-zone-load-balancing-enabled", "true"),
        ];
        let mut edited = service(&network);
        edited.spec.ports.push(edited.spec.ports[0].clone());
        (edited.spec.ports[1].port, edited.spec.ports[1].node_port) = (81, 30081);

        let replacing = service(&[network[0], network[1], ("elbow/replace", "true")]);
        assert_eq!(disturbing(&Story::with_nodes(&[1]), service(&network)), "");
        assert_eq!(disturbing(&Story::serving(service(&network)), edited), "");
        assert_eq!(disturbing(&Story::serving(service(&[])), replacing), "");
    }

    #[test]
    fn a_change_to_what_serves_may_disturb_it() {
        let story = Story::serving(service(&[("type", "nlb")]));
        let edited = service(&[
            ("type", "nlb"),
            ("cross-zone-load-balancing-enabled", "true"),
        ]);
        assert_data_eq!(
            disturbing(&story, edited),
            str![[r#"
set attributes of a1: load_balancing.cross_zone.enabled=true

"#]]
        );
    }
}
