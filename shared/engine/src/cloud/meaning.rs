//! What AWS's errors mean for each kind of write.

use elbow_core::cloud::action::Action;
use elbow_core::cloud::application;
use elbow_core::cloud::{classic, network};

use crate::runtime::RetryPolicy;
use crate::world::ApiError;

pub(super) fn retry_policy(action: &Action) -> RetryPolicy {
    match action {
        _ if action.creates_balancer() => RetryPolicy::Once,
        Action::Register { .. }
        | Action::Deregister { .. }
        | Action::RegisterPods(_)
        | Action::DeregisterPods(_)
        | Action::CreateRoute { .. }
        | Action::ReplaceRoute { .. } => RetryPolicy::UntilClosing,
        _ => RetryPolicy::Briefly,
    }
}

/// Whether one item of a call can cause this fault, which then fails all the others too.
fn is_about_one_item(fault: &ApiError) -> bool {
    [
        "InvalidPermission.Duplicate",
        "InvalidPermission.NotFound",
        "InvalidGroup.NotFound",
        "InvalidInstance",
        "InvalidTarget",
    ]
    .contains(&fault.code.as_str())
}

/// The same for this call. AWS has no code of its own for an address that it does not take as a target.
pub(super) fn may_be_one_item(action: &Action, fault: &ApiError) -> bool {
    let is_for_pods = matches!(action, Action::RegisterPods(_) | Action::DeregisterPods(_));
    is_about_one_item(fault) || (is_for_pods && fault.code == "ValidationError")
}

/// Whether the fault says that AWS is already as the action would leave it.
pub(super) fn is_already_so(action: &Action, fault: &ApiError) -> bool {
    use network::Change::{Delete, DeleteListener, DeleteTargetGroup, RemoveCertificates};
    let code = fault.code.as_str();
    if action.halves().is_some() && is_about_one_item(fault) {
        return false;
    }
    match action {
        Action::Authorize { .. } => code == "InvalidPermission.Duplicate",
        Action::Deregister { .. } | Action::DeregisterPods(_) => {
            fault.is_not_found() || is_about_one_item(fault)
        }
        Action::Classic {
            change: classic::Change::CreatePolicy(_),
            ..
        } => code == "DuplicatePolicyName",
        // There is no such lifecycle action any more.
        Action::CompleteHook(_) => code == "ValidationError",
        Action::DeleteGroup(_)
        | Action::Classic {
            change: classic::Change::Delete,
            ..
        }
        | Action::Revoke { .. }
        | Action::DeleteRoute { .. }
        | Action::Application(
            application::Change::Delete(_) | application::Change::DeleteRule { .. },
        )
        | Action::Network(
            Delete(_) | DeleteListener { .. } | DeleteTargetGroup(_) | RemoveCertificates { .. },
        ) => fault.is_not_found(),
        _ => false,
    }
}
