//! The lease and state of the routes' writer.

use elbow_core::base::digest::Digest;
use elbow_core::base::ids::{InstanceId, TableId};
use elbow_core::base::{Millis, SECOND};
use elbow_core::cloud::action::Action;
use elbow_core::cloud::ec2::{Route, RouteTable};
use elbow_core::event::request::ROUTES;
use elbow_core::plan::routes::{RoutesSummary, Shortfall, Unlisted};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::recent::Recent;
use super::{IfDamaged, Lease, SHARED, Slot, Store};
use crate::error::Error;
use crate::world::World;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct RoutesState {
    /// Of the Nodes that the routes are known to match.
    pub fingerprint: Option<Digest>,
    /// The Nodes that have been found without a route, and not with one since.
    pub shortfall: Shortfall,
    /// The last look took in every Node, and left nothing that another try would mend.
    pub is_through: bool,
    pub recent: Recent<RouteWrite>,
    pub summary: RoutesSummary,
    pub unlisted: Unlisted,
}

impl RoutesState {
    /// The Nodes without a route, if a look that began after `time` has gone through.
    pub fn shortfall_since(&self, time: Millis) -> Option<&Shortfall> {
        (self.is_through && self.summary.checked_at > time).then_some(&self.shortfall)
    }
}

/// A route with its instance, or without one if it was deleted.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct RouteWrite(TableId, IpNet, Option<InstanceId>);

impl Recent<RouteWrite> {
    pub fn record_actions<'a>(&mut self, now: Millis, actions: impl Iterator<Item = &'a Action>) {
        let write = |action: &Action| match action {
            Action::CreateRoute {
                table,
                destination,
                hop,
            }
            | Action::ReplaceRoute {
                table,
                destination,
                hop,
            } => Some(RouteWrite(
                table.clone(),
                *destination,
                Some(hop.instance.clone()),
            )),
            Action::DeleteRoute { table, destination } => {
                Some(RouteWrite(table.clone(), *destination, None))
            }
            _ => None,
        };
        self.record(now, actions.filter_map(write));
    }

    pub fn lay_over(&self, tables: &mut [RouteTable]) {
        for RouteWrite(id, destination, instance) in self.writes() {
            let Some(table) = tables.iter_mut().find(|table| table.id == *id) else {
                continue;
            };
            match instance {
                Some(instance) => table
                    .routes
                    .insert(*destination, Route::Instance(instance.clone())),
                None => table.routes.remove(destination),
            };
        }
    }
}

impl<W: World> Store<'_, W> {
    pub async fn lease_routes(&self) -> Result<Lease<RoutesState>, Error> {
        self.acquire(SHARED, ROUTES, 5 * SECOND, IfDamaged::Replace)
            .await
    }

    pub async fn routes_state(&self) -> Result<Option<RoutesState>, Error> {
        let slot = self
            .load_cached::<Slot<RoutesState>>(SHARED, ROUTES)
            .await?;
        Ok(slot.map(|slot| slot.state))
    }

    pub async fn routes_summary(&self) -> Result<Option<RoutesSummary>, Error> {
        Ok(self.routes_state().await?.map(|state| state.summary))
    }
}
