//! When AWS rejects a call on what the members share, the edit that asked for it is refused, and the others go on.

use std::collections::BTreeMap;

use super::MemberPlans;
use super::applicant::Applicant;
use super::balancer::Shared;
use super::context::Context;
use super::record::StackRecord;
use super::retries;
use crate::base::Millis;
use crate::base::digest::Digest;
use crate::base::ids::Uid;
use crate::base::message::Severity;
use crate::cloud::action::Action;
use crate::cloud::application::Change;
use crate::cloud::network;
use crate::model::application::{ClientLimits, Member, Rejection, Share, StackId};
use crate::plan::balancer::Verdict;
use crate::plan::blocker::Blocker;

/// What the members get if the shared plan stops before traffic has moved.
#[derive(Debug, Default)]
pub struct Setback {
    plans: MemberPlans,
    edits: BTreeMap<Uid, Edit>,
    /// As they were before these edits.
    limits: ClientLimits,
    tried_at: Millis,
}

#[derive(Debug)]
struct Edit {
    digest: Digest,
    member: Member,
    is_harmless: bool,
}

impl Setback {
    pub(super) fn new(
        context: Context<'_>,
        plans: MemberPlans,
        due: &[&Applicant<'_>],
        shared: &Shared,
        limits: ClientLimits,
    ) -> Self {
        let tried = due.iter().filter(|one| {
            shared.in_force.has_latest_of(one) || shared.writes.all().any(Action::creates_balancer)
        });
        let edits = tried.filter_map(|one| {
            let member = one.edit()?.clone();
            let edit = Edit {
                digest: one.version.substance(),
                is_harmless: one.is_refused
                    || retries::is_harmless(context, one.accepted.as_ref(), &member),
                member,
            };
            Some((one.entry.uid().clone(), edit))
        });
        Self {
            plans,
            edits: edits.collect(),
            limits,
            tried_at: context.now,
        }
    }

    /// Each of the `rejected` calls comes with AWS's reason. Says too whether any edit is to blame.
    pub fn plans(
        mut self,
        (stack, record): (&StackId, &mut StackRecord),
        rejected: &[(Action, String)],
    ) -> (MemberPlans, bool) {
        let mut culprits = BTreeMap::new();
        for (action, reason) in rejected {
            let authors = self
                .edits
                .iter()
                .filter(|(_, edit)| asks_for(&edit.member, action));
            culprits.extend(authors.map(|(uid, edit)| (uid, (edit, reason))));
        }
        for (uid, &(edit, reason)) in &culprits {
            let Some((verdict, plan)) = self.plans.get_mut(uid) else {
                continue;
            };
            let rejection = Rejection {
                reason: reason.clone(),
                at: self.tried_at,
            };
            for next in plan.memory.each() {
                next.share
                    .get_or_insert_with(|| Share::of(stack.clone()))
                    .rejected
                    .insert(edit.digest.clone(), rejection.clone());
            }
            plan.status
                .messages
                .retain(|message| message.severity != Severity::Info);
            plan.status
                .messages
                .push(retries::explain(&rejection, edit.is_harmless));
            plan.waits
                .blockers
                .retain(|blocker| *blocker != Blocker::TargetGroup);
            *verdict = Verdict::Refused;
        }
        let is_explained = !culprits.is_empty();
        // Nobody has come to rely on a limit that a rejected edit has brought.
        if is_explained {
            record.limits = self.limits;
        }
        (self.plans, is_explained)
    }
}

fn asks_for(edit: &Member, action: &Action) -> bool {
    let names = |certificate: &String| {
        edit.certificates.contains(certificate)
            || (edit.certificates.is_empty() && certificate.contains(":acm:"))
    };
    match action {
        Action::Application(change) => match change {
            Change::CreateRule { conditions, .. } | Change::ModifyRule { conditions, .. } => edit
                .routes
                .iter()
                .any(|route| route.pieces.contains(conditions)),
            Change::CreateListener { port, front, .. } | Change::SetFront { port, front, .. } => {
                edit.ports.contains_key(port)
                    && (edit.default.is_some()
                        || edit.tls_policy.is_some()
                        || front
                            .certificate
                            .iter()
                            .any(|arn| edit.certificates.contains(arn)))
            }
            Change::SetDefault { port, .. } => {
                edit.ports.contains_key(port)
                    && (edit.default.is_some() || edit.options.https_redirect.is_some())
            }
            Change::SetWebAcl(..) => edit.options.web_acl.is_some(),
            Change::SetSubnets(..) => edit.options.subnets.is_some(),
            Change::SetAddressType(..) => edit.options.address_type.is_some(),
            Change::SetGroups(..) => edit.options.security_groups.is_some(),
            Change::Create { .. } => {
                edit.options.name.is_some()
                    || edit.options.subnets.is_some()
                    || edit.options.security_groups.is_some()
                    || edit.options.is_dual_stack()
            }
            Change::Delete(_)
            | Change::CreateTargetGroup { .. }
            | Change::SetHealthCheck(..)
            | Change::SetPriorities { .. }
            | Change::DeleteRule { .. } => false,
        },
        Action::Network(network::Change::AddCertificates {
            port, certificates, ..
        }) => edit.ports.contains_key(port) && certificates.iter().any(names),
        Action::Network(network::Change::SetAttributes(_, attributes)) => attributes
            .keys()
            .any(|key| edit.attributes.contains_key(key)),
        Action::Network(network::Change::SetListenerAttributes { port, .. }) => {
            edit.listener_attributes.contains_key(port)
        }
        Action::Authorize { .. } => edit.clients.is_some(),
        _ => false,
    }
}
