//! Spot and scale-in notices: facts that keep an instance out of every load balancer for a while.

use std::collections::BTreeMap;

use elbow_core::base::Millis;
use elbow_core::base::ids::InstanceId;
use elbow_core::base::settings::Mode;
use elbow_core::cloud::action::Action;
use elbow_core::cloud::hook::Hook;
use elbow_core::event::TERMINATE_HOOK;
use elbow_core::plan::drain::Notice;

use crate::apply::Run;
use crate::store::{DRAINING, IfDamaged, Stored};
use crate::world::World;
use crate::{Engine, Error};

impl<W: World> Engine<'_, W> {
    /// Notices name any instance in the account. One for a stranger costs an item, and no call.
    pub(crate) async fn record_notice(
        &self,
        instance: &InstanceId,
        time: Millis,
        life: Millis,
    ) -> Result<(), Error> {
        let noticed = |stored: Option<Stored<Notice>>| {
            let notice = Notice::given(time, life, stored.as_ref().map(|stored| &stored.value), self.now())?;
            Some((notice.clone(), Some(notice.until)))
        };
        if self.update((DRAINING, instance.as_str()), IfDamaged::Replace, noticed).await?.is_none() {
            self.note(format!("the notice for {instance} has lapsed, or is already recorded"));
        }
        Ok(())
    }

    pub(crate) async fn withdraw_notice(&self, instance: &InstanceId, started: Millis) -> Result<(), Error> {
        let withdrawn = |stored: Option<Stored<Notice>>| {
            let Stored { value: notice, expires, .. } = stored?;
            Some((notice.withdrawn(started)?, expires))
        };
        match self.update((DRAINING, instance.as_str()), IfDamaged::Skip, withdrawn).await {
            // A notice that cannot be read drains nothing, so there is nothing to withdraw.
            Err(Error::Unreadable { .. }) => Ok(()),
            withdrawn => withdrawn.map(drop),
        }
    }

    /// When each notice that holds was given.
    pub(crate) async fn notices(&self) -> Result<BTreeMap<InstanceId, Millis>, Error> {
        let stored = self.load_all::<Notice>(DRAINING).await?.items;
        let holding = stored.iter().filter(|stored| stored.value.holds(self.now()));
        Ok(holding.map(|stored| (stored.key.as_str().into(), stored.value.since)).collect())
    }

    /// Lets Auto Scaling go on once connections have had their time, or at the deadline whatever
    /// came of `deregistering`. Any hook but the configured one is someone else's to complete.
    pub(crate) async fn complete_hook(
        &self,
        hook: &Hook,
        deregistering: Result<(), Error>,
    ) -> Result<(), Error> {
        if self.settings.lifecycle_hook.as_ref() != Some(&hook.name) || self.settings.mode == Mode::Observe {
            return deregistering;
        }
        let item = (DRAINING, hook.instance.as_str());
        let Some(Stored { value: mut notice, revision, expires, .. }) =
            self.load::<Notice>(item.0, item.1).await?
        else {
            return deregistering;
        };
        if !notice.verified && !self.instances().await?.contains_key(&hook.instance) {
            self.note(format!(
                "{} is not this cluster's, so its lifecycle hook is left alone",
                hook.instance
            ));
            return deregistering;
        }
        notice.verified = true;
        notice.deregistered_at = notice.deregistered_at.or(deregistering.is_ok().then(|| self.now()));
        self.swap_item(item, Some(&revision), &notice, expires).await?;

        let states = self.balancer_states().await?;
        let longest = states
            .slots
            .values()
            .filter_map(|slot| slot.state.memory.targets.as_ref())
            .map(|targets| targets.drain_seconds)
            .max();
        let deadline = self.settings.drain_deadline_seconds;
        if let Some(until) = notice.hook_waits_until(longest.unwrap_or(0), deadline, self.now()) {
            let reason = match deregistering {
                Ok(()) => format!("{} is draining", hook.instance),
                Err(error) => error.to_string(),
            };
            return Err(Error::NotYet { reason, until: Some(until) });
        }
        let run = Run::new(format!("draining/{}", hook.instance), TERMINATE_HOOK.1);
        self.run_chain(&run, &[Action::CompleteHook(hook.clone())]).await.and(deregistering)
    }
}
