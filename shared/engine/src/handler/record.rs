//! Stores the fact that each event carries.

use elbow_core::Millis;
use elbow_core::event::{Event, Fact};
use elbow_core::report::{Kind, Outcome, Report};
use elbow_core::vpc::InstanceState;
use futures::future::join_all;

use crate::draining::{HOOK_NOTICE, SPOT_NOTICE};
use crate::store::Recorded;
use crate::world::World;
use crate::{Engine, Error};

impl<W: World> Engine<'_, W> {
    /// Gives, for each event that is no news, since when that has been so.
    pub(super) async fn record_all(&self, events: &[&Event]) -> Vec<Result<Option<Millis>, Error>> {
        let from_cluster =
            events.iter().any(|event| matches!(event, Event::Service(_) | Event::Node(_) | Event::Route(_)));
        let horizon = if from_cluster {
            self.cluster().await.map(|cluster| cluster.horizon.unwrap_or(0))
        } else {
            Ok(0)
        };
        join_all(events.iter().map(async |event| match event {
            Event::Service(fact) => self.record_since(fact, horizon.clone()?).await,
            Event::Node(fact) | Event::Route(fact) => self.record_since(fact, horizon.clone()?).await,
            Event::Api(fact) => match fact.object.check_cluster(self.settings) {
                Ok(_) => self.record(fact).await,
                // Another cluster's manifest must not displace this one's, let alone delete it.
                Err(messages) => {
                    let report = Report::new(
                        Kind::ApiLoadBalancer,
                        &"api".into(),
                        "api",
                        fact.version,
                        self.now(),
                        Outcome::Refused,
                    );
                    self.report(vec![report.with_messages(messages)]).await.map(|()| None)
                }
            },
            Event::SpotWarning(instance) => self.record_notice(instance, SPOT_NOTICE).await.map(|()| None),
            Event::TerminateHook(hook) => {
                self.record_notice(&hook.instance, HOOK_NOTICE).await.map(|()| None)
            }
            Event::InstanceState { instance, state: InstanceState::Running, time } => {
                self.withdraw_notice(instance, *time).await.map(|()| None)
            }
            Event::Snapshot(_)
            | Event::Approval
            | Event::Nudge(_)
            | Event::InstanceState { .. }
            | Event::Schedule => Ok(None),
        }))
        .await
    }

    async fn record_since<T: Recorded>(
        &self,
        fact: &Fact<T>,
        horizon: Millis,
    ) -> Result<Option<Millis>, Error> {
        if fact.version.epoch >= horizon {
            return self.record(fact).await;
        }
        self.note(format!(
            "dropped a fact of epoch {}, because the snapshot of epoch {horizon} has replaced it",
            fact.version.epoch
        ));
        Ok(None)
    }
}
