//! Settles which of the Services that have had one name owns the external load balancer with that name.

use std::collections::BTreeSet;

use elbow_core::event::Fact;
use elbow_core::input::service::Service;
use elbow_core::input::subject::{Key, Subject};
use elbow_core::plan::recreated::{Claimant, are_namesakes};
use elbow_core::plan::state::BalancerState;

use crate::error::Error;
use crate::reconcile::Context;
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

/// Those of these whose external load balancer is a later Service's now.
pub(super) async fn succeeded<'a>(
    cx: &Context<'_, impl World>,
    batch: impl Iterator<Item = (&'a Subject, &'a BalancerState)>,
) -> Result<BTreeSet<Key>, Error> {
    let mut succeeded = BTreeSet::new();
    if !cx.settings.external.enabled {
        return Ok(succeeded);
    }
    let recorded = cx.store.facts().await?;
    for (subject, state) in batch {
        let Some(fact) = fact_of(subject, &recorded) else {
            continue;
        };
        let own = Claimant::new(fact, state);
        let others = namesakes_of(cx, fact, &recorded).await?;
        if others
            .iter()
            .any(|other| other.claimant().succeeds(own, cx.settings))
        {
            succeeded.insert(subject.key());
        }
    }
    Ok(succeeded)
}

/// Has each earlier namesake let go, before a Service first looks at AWS. Otherwise that one's targets
/// would go on following its own pods, and a deletion that it has begun could end under this one's eyes.
pub(super) async fn take_over(
    cx: &Context<'_, impl World>,
    subject: &Subject,
    state: &mut BalancerState,
    recorded: &[Fact<Service>],
) -> Result<(), Error> {
    let Some(fact) = fact_of(subject, recorded) else {
        return Ok(());
    };
    for earlier in namesakes_of(cx, fact, recorded).await? {
        if !Claimant::new(fact, state).succeeds(earlier.claimant(), cx.settings) {
            continue;
        }
        if earlier.state.spec.cleanup.is_some() && !earlier.state.is_engaged() {
            state.inherit(&earlier.state);
        } else {
            make_let_go(cx, earlier.fact, state).await?;
        }
    }
    Ok(())
}

async fn make_let_go(
    cx: &Context<'_, impl World>,
    earlier: &Fact<Service>,
    heir: &mut BalancerState,
) -> Result<(), Error> {
    let mut lease = match cx
        .store
        .lease_balancer(&key_of(earlier), IfDamaged::Fail)
        .await
    {
        // Nothing is written for a state that cannot be read.
        Err(Error::Unreadable { .. }) => return Ok(()),
        lease => lease?,
    };
    heir.inherit(&lease.state);
    // Whoever is writing its pods just now has read the old record, and has to finish first.
    let mut pods = Ok(None);
    if !lease.state.memory.bindings().is_empty() {
        pods = cx
            .store
            .lease_pods(&earlier.object.metadata.uid)
            .await
            .map(Some);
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
