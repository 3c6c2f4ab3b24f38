//! Leader election on a Lease, which also keeps the last epoch.

use std::cell::Cell;
use std::time::Duration;

use elbow_core::base::Millis;
use elbow_relay_core::notices::Notice;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::Resource;
use kube::api::PostParams;
use kube::{Api, Client, ResourceExt};
use tokio::sync::{Mutex, Notify};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::cluster;
use crate::cluster::Kinds;
use crate::telemetry::{Telemetry, explain};
use crate::{Options, seconds};

const EPOCH: &str = "elbow/epoch";
const POLL: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the request failed")]
    Api(#[from] kube::Error),
    #[error("another replica holds the Lease")]
    Deposed,
    #[error("the API server did not answer in time")]
    Timeout(#[from] tokio::time::error::Elapsed),
}

pub struct Election {
    api: Api<Lease>,
    name: String,
    identity: String,
    term: u16,
    /// In observe mode, the relay creates no Event.
    is_enforcing: bool,
    /// Keeps this replica's own updates from colliding, and holds the last epoch that it took, in
    /// case a restore takes the Lease back.
    epoch: Mutex<Millis>,
    /// The renewal time that this replica last stored.
    renewed: Cell<Option<Timestamp>>,
    restored: Notify,
}

fn holder(lease: &Lease) -> Option<&str> {
    let holder = lease.spec.as_ref()?.holder_identity.as_deref();
    holder.filter(|holder| !holder.is_empty())
}

fn renewal(lease: &Lease) -> Option<Timestamp> {
    Some(lease.spec.as_ref()?.renew_time.as_ref()?.0)
}

impl Election {
    pub fn new(client: Client, options: &Options) -> Self {
        let host = || std::env::var("HOSTNAME").unwrap_or_else(|_| "relay".into());
        Self {
            api: Api::namespaced(client, &options.lease_namespace),
            name: options.lease_name.clone(),
            identity: options
                .identity
                .clone()
                .unwrap_or_else(|| format!("{}-{:08x}", host(), fastrand::u32(..))),
            term: options.lease_seconds,
            is_enforcing: options.policy(Kinds::default()).enforcing,
            epoch: Mutex::new(0),
            renewed: Cell::new(None),
            restored: Notify::new(),
        }
    }

    /// Returns once this replica leads.
    pub async fn win(&self, telemetry: &Telemetry) {
        // Expiry is judged by how long the Lease has stood still here, so clocks need not agree.
        let mut seen = (None, Instant::now());
        loop {
            let attempt = timeout(seconds(self.term), self.campaign(&mut seen))
                .await
                .unwrap_or_else(|late| Err(late.into()));
            match attempt {
                Ok(true) => return tracing::info!(identity = self.identity, "leading"),
                Ok(false) => drop(telemetry.ready.set(1)),
                Err(Error::Api(kube::Error::Api(status))) if status.code == 409 => {} // Another was quicker.
                Err(error) => {
                    telemetry.ready.set(0);
                    telemetry.failed("read or take the Lease", &error);
                }
            }
            sleep(POLL).await;
        }
    }

    async fn campaign(&self, seen: &mut (Option<String>, Instant)) -> Result<bool, Error> {
        let Some(lease) = self.api.get_opt(&self.name).await? else {
            let mut lease = Lease::default();
            lease.metadata.name = Some(self.name.clone());
            self.api
                .create(&PostParams::default(), &self.held(lease))
                .await?;
            return Ok(true);
        };
        if seen.0 != lease.resource_version() {
            *seen = (lease.resource_version(), Instant::now());
        }
        let term = lease
            .spec
            .as_ref()
            .and_then(|spec| spec.lease_duration_seconds?.try_into().ok())
            .unwrap_or(self.term);
        if holder(&lease).is_some_and(|holder| holder != self.identity)
            && seen.1.elapsed() < seconds(term)
        {
            return Ok(false);
        }
        // A leader that is stopped in good order frees the Lease.
        let lost = holder(&lease)
            .zip(renewal(&lease))
            .filter(|&(holder, _)| holder != self.identity);
        let lost = lost.map(|(leader, time)| Notice::relay_was_down(leader, &format!("{time:.0}")));
        self.api
            .replace(&self.name, &PostParams::default(), &self.held(lease))
            .await?;
        if let Some(notice) = lost {
            self.tell(notice).await;
        }
        Ok(true)
    }

    /// Creates an Event about the Lease. The alarm does not depend on it, so it gets one short try.
    pub async fn tell(&self, notice: Notice) {
        let told = async {
            let lease = self.api.get(&self.name).await.ok()?;
            cluster::tell(
                self.api.clone().into_client(),
                lease.object_ref(&()),
                notice,
            )
            .await
            .ok()
        };
        if self.is_enforcing {
            timeout(POLL, told).await.ok();
        }
    }

    fn held(&self, mut lease: Lease) -> Lease {
        let changes_hands = holder(&lease) != Some(&self.identity);
        let spec = lease.spec.get_or_insert_default();
        spec.renew_time = Some(MicroTime(Timestamp::now()));
        spec.lease_duration_seconds = Some(self.term.into());
        if changes_hands {
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time.clone_from(&spec.renew_time);
            spec.lease_transitions = Some(
                spec.lease_transitions
                    .map_or(0, |count| count.saturating_add(1)),
            );
        }
        lease
    }

    /// Renews the Lease with `change` applied, provided that it is still this replica's.
    async fn update(&self, change: impl FnOnce(&mut Lease, &mut Millis)) -> Result<Millis, Error> {
        let mut epoch = self.epoch.lock().await;
        let lease = self.api.get_opt(&self.name).await?;
        let lease = lease.filter(|lease| holder(lease) == Some(&self.identity));
        let lease = lease.ok_or(Error::Deposed)?;
        if renewal(&lease) < self.renewed.get() {
            self.restored.notify_waiters();
        }
        let mut lease = self.held(lease);
        change(&mut lease, &mut epoch);
        let stored = self
            .api
            .replace(&self.name, &PostParams::default(), &lease)
            .await?;
        self.renewed.set(renewal(&stored));
        Ok(*epoch)
    }

    /// Returns when the Lease has gone back in time, as everything does when etcd is restored.
    pub async fn restored(&self) {
        self.restored.notified().await;
    }

    /// Returns when leadership is lost or in doubt, which is before another replica can take it.
    pub async fn keep(&self) {
        let third = seconds(self.term) / 3;
        let mut renewed = Instant::now();
        loop {
            sleep(third.saturating_sub(renewed.elapsed()).max(third / 4)).await;
            let asked = Instant::now();
            match timeout_at(renewed + 2 * third, self.update(|_, _| {})).await {
                Ok(Ok(_)) => renewed = asked,
                Ok(Err(error @ Error::Api(_))) if renewed.elapsed() < 2 * third => {
                    tracing::warn!(error = explain(&error), "could not renew the Lease")
                }
                Ok(Err(_)) | Err(_) => return,
            }
        }
    }

    /// Takes an epoch above every earlier one, and stores it before anything is sent under it.
    pub async fn next_epoch(&self) -> Result<Millis, Error> {
        self.update(|lease, epoch| {
            let stored = lease.annotations().get(EPOCH);
            let stored = stored.and_then(|text| text.parse().ok()).unwrap_or(0);
            let now = Timestamp::now().as_millisecond().try_into().unwrap_or(0);
            *epoch = Millis::max(*epoch, stored).saturating_add(1).max(now);
            lease
                .annotations_mut()
                .insert(EPOCH.into(), epoch.to_string());
        })
        .await
    }

    /// Frees the Lease if this replica has it, so that a standby need not wait for it to expire.
    pub async fn resign(&self) {
        let vacate =
            self.update(|lease, _| lease.spec.get_or_insert_default().holder_identity = None);
        match timeout(3 * POLL, vacate)
            .await
            .unwrap_or_else(|late| Err(late.into()))
        {
            Ok(_) => tracing::info!("handed over the Lease"),
            Err(Error::Deposed) => {}
            Err(error) => {
                tracing::warn!(
                    error = explain(&error),
                    "could not hand over the Lease; it will expire"
                )
            }
        }
    }
}
