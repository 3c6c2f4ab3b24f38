//! A key whose spec is to be looked at, from its lease to its plan.

use elbow_core::base::Millis;
use elbow_core::event::report::{Outcome, Report};
use elbow_core::input::subject::Key;
use elbow_core::plan::application::Asked;
use elbow_core::plan::conclusion::SpecLook;
use elbow_core::plan::triage::Occasion;

use super::reads::Wanted;
use super::{Concluded, Leased, finish};
use crate::error::Error;
use crate::reconcile::Context;
use crate::store::IfDamaged;
use crate::world::World;

/// A key for which AWS has to be read.
pub(super) struct Due {
    pub leased: Leased,
    pub look: SpecLook,
    pub occasion: Occasion,
    pub asked: Asked,
}

impl Due {
    pub fn fail(self, cx: &Context<'_, impl World>, error: Error, started: Millis) -> Concluded {
        finish::unplanned(cx, self.leased, Some(&self.look.fact), error, started)
    }

    pub fn wanted(&self) -> Wanted<'_> {
        Wanted {
            subject: &self.look.fact.object,
            desired: &self.look.desired,
            state: &self.leased.lease.state,
            with_health: self.look.is_recheck,
            asked: self.asked,
            occasion: self.occasion,
        }
    }
}

/// A damaged state holds what AWS cannot tell, so it is left for a person. Only a deletion, after
/// which none of that matters, goes ahead without it.
pub(super) async fn lease(
    cx: &Context<'_, impl World>,
    key: &Key,
    cause: &'static str,
) -> Result<Leased, Error> {
    let mut lease = cx.store.lease_balancer(key, IfDamaged::Fail).await;
    if matches!(lease, Err(Error::Unreadable { .. }))
        && let Some(fact) = cx.store.subject(key).await?
    {
        if fact.is_removal() {
            lease = cx.store.lease_balancer(key, IfDamaged::Replace).await;
        }
        if let Err(error @ Error::Unreadable { .. }) = &lease {
            let report = Report::for_subject(&fact, cx.now(), Outcome::Failed);
            cx.runtime.report_one(report, vec![error.message()]).await?;
        }
    }
    Ok(Leased {
        key: key.clone(),
        cause,
        can_wait: false,
        lease: lease?,
    })
}
