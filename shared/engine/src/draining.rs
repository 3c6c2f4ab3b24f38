//! Spot and scale-in notices: facts that keep an instance out of every load balancer for a while.

use elbow_core::Millis;
use elbow_core::action::Action;
use elbow_core::event::{Hook, TERMINATE_HOOK};
use elbow_core::ids::InstanceId;
use elbow_core::settings::Mode;
use elbow_core::targets::Members;
use serde::{Deserialize, Serialize};

use crate::apply::Run;
use crate::store::Stored;
use crate::world::World;
use crate::{Engine, Error, MINUTE, SECOND};

const DRAINING: &str = "draining";

/// A Spot instance goes two minutes after its notice. One that is stopped may come back later.
pub(crate) const SPOT_NOTICE: Millis = 15 * MINUTE;
/// The longest that a lifecycle hook waits, and a little more.
pub(crate) const HOOK_NOTICE: Millis = 130 * MINUTE;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Notice {
    since: Millis,
    until: Millis,
    /// When the instance was known to be out of every Service's load balancer.
    #[serde(default)]
    deregistered_at: Option<Millis>,
    /// Whether EC2 has shown it to be the cluster's.
    #[serde(default)]
    verified: bool,
}

impl<W: World> Engine<'_, W> {
    /// Notices name any instance in the account. One for a stranger costs an item, and no call.
    pub(crate) async fn record_notice(&self, instance: &InstanceId, life: Millis) -> Result<(), Error> {
        let now = self.now();
        let noticed = |stored: Option<Stored<Notice>>| {
            let notice = match stored.map(|stored| stored.value).filter(|notice| notice.until > now) {
                Some(notice) if notice.until >= notice.since + life => return None,
                Some(notice) => Notice { until: now + life, ..notice },
                None => Notice { since: now, until: now + life, deregistered_at: None, verified: false },
            };
            Some((notice, Some(now + life)))
        };
        self.update((DRAINING, instance.as_str()), noticed).await.map(drop)
    }

    /// An instance that starts after its notice is back: from a warm pool, or from a Spot stop.
    pub(crate) async fn withdraw_notice(&self, instance: &InstanceId, started: Millis) -> Result<(), Error> {
        let withdrawn = |stored: Option<Stored<Notice>>| {
            let Stored { value: notice, expires, .. } = stored?;
            (notice.since < started && started < notice.until)
                .then_some((Notice { until: started, ..notice }, expires))
        };
        self.update((DRAINING, instance.as_str()), withdrawn).await.map(drop)
    }

    pub(crate) async fn draining(&self) -> Result<Members, Error> {
        let notices = self.load_all::<Notice>(DRAINING).await?;
        Ok(notices
            .iter()
            .filter(|notice| notice.value.until > self.now())
            .map(|notice| notice.key.as_str().into())
            .collect())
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
            .values()
            .filter_map(|slot| slot.state.memory.targets.as_ref())
            .map(|targets| targets.drain_seconds)
            .max();
        let deadline = notice.since + self.settings.drain_deadline_seconds * SECOND;
        let drained = notice
            .deregistered_at
            .map(|time| time.saturating_add(longest.unwrap_or(0).saturating_mul(SECOND)));
        let until = drained.map_or(deadline, |drained| drained.min(deadline));
        if self.now() < until {
            // A failure is tried again, but with no wait that could run past the deadline.
            let (reason, until) = match deregistering {
                Ok(()) => (format!("{} is draining", hook.instance), until),
                Err(error) => (
                    error.to_string(),
                    until.min(self.now() + self.now().saturating_sub(notice.since) / 2 + SECOND),
                ),
            };
            return Err(Error::NotYet { reason, until: Some(until) });
        }
        let run = Run::new(format!("draining/{}", hook.instance), TERMINATE_HOOK.1);
        self.run_chain(&run, &[Action::CompleteHook(hook.clone())]).await.and(deregistering)
    }
}
