//! Settles which of the Services that have had one name owns the load balancer that they both lay claim to.

use std::collections::BTreeMap;

use elbow_core::base::settings::Mode;
use elbow_core::event::Fact;
use elbow_core::input::service::Service;
use elbow_core::input::subject::{Key, Subject};
use elbow_core::model::convention::Convention;
use elbow_core::model::desired::DesiredState;
use elbow_core::plan::recreated::Succession;
use elbow_core::plan::recreated::{Claimant, are_namesakes};
use elbow_core::plan::state::BalancerState;

use super::due::Due;
use crate::error::Error;
use crate::reconcile::Context;
use crate::store::BalancerLease;
use crate::store::IfDamaged;
use crate::world::World;

/// Another Service of the same name.
struct Namesake<'a> {
    fact: &'a Fact<Service>,
    state: BalancerState,
}

impl Namesake<'_> {
    fn claimant(&self) -> Claimant<'_> {
        Claimant::new(self.fact, &self.state)
    }
}

fn key_of(fact: &Fact<Service>) -> Key {
    Key::Service(fact.object.metadata.uid.clone())
}

fn fact_of<'a>(subject: &Subject, recorded: &'a [Fact<Service>]) -> Option<&'a Fact<Service>> {
    recorded.iter().find(|fact| key_of(fact) == subject.key())
}

async fn namesakes_of<'a>(
    cx: &Context<'_, impl World>,
    own: &Fact<Service>,
    recorded: &'a [Fact<Service>],
) -> Result<Vec<Namesake<'a>>, Error> {
    let mut namesakes = Vec::new();
    for fact in recorded
        .iter()
        .filter(|fact| are_namesakes(&own.object, &fact.object))
    {
        let state = match cx.store.balancer_slot(&key_of(fact)).await {
            Err(Error::Unreadable { .. }) => BalancerState::default(),
            slot => slot?.state,
        };
        namesakes.push(Namesake { fact, state });
    }
    Ok(namesakes)
}

/// Whether a Service is an heir, or has one.
fn has_lineage(subject: &Subject, state: &BalancerState) -> bool {
    state.has_heir
        || subject
            .service()
            .is_some_and(|service| service.predecessor.is_some())
}

/// Those of these whose load balancer is a later Service's now.
pub(super) async fn succeeded<'a>(
    cx: &Context<'_, impl World>,
    batch: impl Iterator<Item = (&'a Subject, &'a DesiredState, &'a BalancerState)> + Clone,
) -> Result<BTreeMap<Key, Succession>, Error> {
    // An heir may be on record that has yet to take over, and a removal would leave it nothing.
    let is_at_stake = |(subject, desired, state): (&Subject, &DesiredState, _)| {
        has_lineage(subject, state)
            || (subject.service().is_some() && matches!(desired, DesiredState::Remove { .. }))
    };
    let mut succeeded = BTreeMap::new();
    if !cx.settings.external.enabled && !batch.clone().any(is_at_stake) {
        return Ok(succeeded);
    }

    let recorded = cx.store.facts().await?;
    for (subject, _, state) in batch {
        let Some(fact) = fact_of(subject, &recorded) else {
            continue;
        };
        let own = Claimant::new(fact, state);
        let others = namesakes_of(cx, fact, &recorded).await?;
        let claims = others
            .iter()
            .filter_map(|other| other.claimant().succession(own, cx.settings));
        succeeded.extend(claims.max().map(|claim| (subject.key(), claim)));
    }
    Ok(succeeded)
}

/// Has each earlier namesake let go, before a Service first looks at AWS. Otherwise that one's targets
/// would go on following its own pods, and a deletion that it has begun could end under this one's eyes.
async fn take_over(
    cx: &Context<'_, impl World>,
    subject: &Subject,
    lease: &mut BalancerLease,
    recorded: &[Fact<Service>],
) -> Result<(), Error> {
    let Some(fact) = fact_of(subject, recorded) else {
        return Ok(());
    };
    for earlier in namesakes_of(cx, fact, recorded).await? {
        let is_clean = earlier.state.spec.cleanup.is_some() && !earlier.state.is_engaged();
        match Claimant::new(fact, &lease.state).succession(earlier.claimant(), cx.settings) {
            None => {}
            Some(Succession::ByTags) if is_clean => lease.state.inherit(&earlier.state),
            Some(Succession::ByTags) => make_let_go(cx, earlier.fact, &mut lease.state).await?,
            Some(Succession::ByNames) if earlier.state.has_heir && !earlier.state.is_engaged() => {}
            Some(Succession::ByNames) => take_record(cx, earlier.fact, lease).await?,
        }
    }
    Ok(())
}

/// Nothing is written for a state that cannot be read.
async fn lease_of(
    cx: &Context<'_, impl World>,
    earlier: &Fact<Service>,
) -> Result<Option<BalancerLease>, Error> {
    match cx
        .store
        .lease_balancer(&key_of(earlier), IfDamaged::Fail)
        .await
    {
        Err(Error::Unreadable { .. }) => Ok(None),
        lease => lease.map(Some),
    }
}

async fn make_let_go(
    cx: &Context<'_, impl World>,
    earlier: &Fact<Service>,
    heir: &mut BalancerState,
) -> Result<(), Error> {
    let Some(mut lease) = lease_of(cx, earlier).await? else {
        return Ok(());
    };
    heir.inherit(&lease.state);
    // Whoever is writing its pods just now has read the old record, and has to finish first.
    let mut pods = Ok(None);
    if !lease.state.memory.pod_groups().is_empty() {
        pods = cx.store.lease_pods(&key_of(earlier)).await.map(Some);
    }
    if pods.is_ok() {
        lease.state.give_up_external();
    }
    let released = cx.store.release_balancer(lease).await;
    if let Some(pods) = pods? {
        cx.store.release(pods).await?;
    }
    released
}

/// The heir has stored the record before its predecessor drops it, so that a crash cannot lose it.
async fn take_record(
    cx: &Context<'_, impl World>,
    earlier: &Fact<Service>,
    heir: &mut BalancerLease,
) -> Result<(), Error> {
    let Some(mut lease) = lease_of(cx, earlier).await? else {
        return Ok(());
    };

    heir.state.succeed(&lease.state);
    let saved = cx.store.save_balancer(heir).await;
    if saved.is_ok() {
        lease.state.bequeath();
    }
    cx.store.release_balancer(lease).await.and(saved)
}

/// Returns those that can go on, and the others with their errors.
pub(super) async fn succeed_namesakes(
    cx: &Context<'_, impl World>,
    batch: Vec<Due>,
) -> (Vec<Due>, Vec<(Due, Error)>) {
    let is_arriving = |due: &Due| {
        let (fact, state) = (&due.look.fact, &due.leased.lease.state);
        let is_external =
            cx.settings.external.enabled && fact.object.service().is_some_and(Service::is_external);
        let takes_by_tags = is_external && !state.memory.follows(Convention::Controller);
        !fact.is_removal() && (takes_by_tags || has_lineage(&fact.object, state))
    };
    if cx.settings.mode == Mode::Observe || !batch.iter().any(is_arriving) {
        return (batch, Vec::new());
    }
    let recorded = cx.store.facts().await;
    let (mut going, mut stopped) = (Vec::new(), Vec::new());
    for mut due in batch {
        let taken = match &recorded {
            _ if !is_arriving(&due) => Ok(()),
            Ok(recorded) => {
                take_over(cx, &due.look.fact.object, &mut due.leased.lease, recorded).await
            }
            Err(error) => Err(error.clone()),
        };
        match taken {
            Ok(()) => going.push(due),
            Err(error) => stopped.push((due, error)),
        }
    }
    (going, stopped)
}
