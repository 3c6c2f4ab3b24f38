//! What the command line asks of the loop.

use std::collections::BTreeMap;

use elbow_core::base::Millis;
use elbow_core::base::message::Message;
use elbow_core::cloud::action::Action;
use elbow_core::cloud::ec2::{Instances, Vpc};
use elbow_core::cloud::observed::ObservedBalancers;
use elbow_core::cloud::target::InstanceIds;
use elbow_core::event::report::{Outcome, Report};
use elbow_core::event::{Fact, Version};
use elbow_core::input::kops::Manifest;
use elbow_core::input::node::Node;
use elbow_core::input::service::Service;
use elbow_core::model::managed::Origin;
use elbow_core::plan::nodes::{KnownNodes, RemovalGuard};
use elbow_core::plan::orphans::Orphan;
use futures::try_join;
use serde::Serialize;

use crate::apply::Run;
use crate::balancers::{Ask, Cleanup, Key, Preview, State, Subject};
use crate::store::{API, BALANCERS, Slot};
use crate::world::World;
use crate::{Engine, Error, RoutesSummary};

const TEARDOWN: &str = "elbow teardown";

/// What the table says, without a call to EC2 or ELB.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub balancers: Vec<BalancerStatus>,
    pub routes: Option<RoutesSummary>,
    pub nodes: usize,
    pub draining: InstanceIds,
    pub relay_heard_at: Option<Millis>,
    /// Whether the list of Nodes and Services is known to be whole.
    pub snapshot_complete: bool,
    /// Since when snapshots have named objects that are not recorded.
    pub snapshot_incomplete_since: Option<Millis>,
    /// The mass removals that wait for approval.
    pub held: Vec<String>,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct BalancerStatus {
    pub name: String,
    pub key: String,
    pub origin: Option<Origin>,
    /// Absent until the first reconcile has ended.
    pub result: Option<Report>,
    /// Whether that result answers the latest version of the object.
    pub current: bool,
    pub targets: Option<InstanceIds>,
    pub target_groups: Vec<String>,
    pub security_groups: Vec<String>,
    pub checked_at: Option<Millis>,
    pub failing_since: Option<Millis>,
    pub in_progress: bool,
}

#[derive(Debug, Default)]
pub struct RoutesPreview {
    pub actions: Vec<Action>,
    pub messages: Vec<Message>,
}

/// The VPC and every load balancer in the region, the latter without their details.
#[derive(Debug)]
pub struct Inventory {
    pub vpc: Vpc,
    pub instances: Instances,
    pub balancers: ObservedBalancers,
}

/// What is left to remove of a cluster that is gone.
#[derive(Debug)]
pub struct Teardown {
    pub balancers: Vec<Preview>,
    pub orphans: Vec<Orphan>,
    pub routes: RoutesPreview,
}

impl<W: World> Engine<'_, W> {
    /// Every Service and manifest that is recorded, tombstones included.
    pub async fn subjects(&self) -> Result<Vec<Fact<Subject>>, Error> {
        let (services, api) = try_join!(self.facts::<Service>(), self.facts::<Manifest>())?;
        let mut all: Vec<_> =
            api.into_iter().map(Subject::fact).chain(services.into_iter().map(Subject::fact)).collect();
        all.sort_by_cached_key(|fact| (matches!(fact.object, Subject::Service(_)), fact.object.name()));
        Ok(all)
    }

    pub async fn status(&self) -> Result<Status, Error> {
        let (subjects, states, routes, cluster, roster) = try_join!(
            self.subjects(),
            self.balancer_states(),
            self.routes_summary(),
            self.cluster(),
            self.roster()
        )?;
        let members =
            self.member_sets(states.slots.values().filter_map(|slot| slot.state.members.as_ref())).await?;
        let mut held: Vec<_> = cluster.hold.iter().map(|hold| hold.reason.clone()).collect();
        held.extend(
            routes
                .iter()
                .filter(|routes| routes.held)
                .map(|_| "pod routes that lost their Nodes at once".into()),
        );
        let (blank, mut balancers) = (State::default(), Vec::new());
        for fact in subjects {
            let (key, name) = (fact.object.key(), fact.object.name());
            let slot = states.get(&key);
            let state = slot.map_or(&blank, |slot| &slot.state);
            held.extend(state.held.then(|| format!("targets of {name} that lost their Nodes at once")));
            let result = state.last_report();
            let answers = |report: &Report| {
                (report.epoch, report.resource_version.parse())
                    == (fact.version.epoch, Ok(fact.version.resource_version))
            };
            balancers.push(BalancerStatus {
                name,
                key: key.to_string(),
                origin: state.memory.origin,
                current: result.as_ref().is_some_and(answers),
                result,
                targets: state.members.as_ref().and_then(|digest| members.get(digest)).cloned(),
                target_groups: state.memory.target_groups.iter().cloned().collect(),
                security_groups: state.memory.security_groups.iter().cloned().collect(),
                checked_at: Some(state.checked_at).filter(|&time| time > 0),
                failing_since: state.failing_since,
                in_progress: slot.is_some_and(|slot| slot.is_leased(self.now())),
            });
        }
        for trouble in self.troubles(&cluster).await? {
            let key = Key::parse(&trouble.key);
            let last = key.as_ref().and_then(|key| states.get(key)?.state.last_report());
            if balancers.iter().all(|balancer| balancer.key != trouble.key) {
                let name = last.as_ref().map_or(&trouble.key, |report| &report.name).clone();
                balancers.push(BalancerStatus {
                    name,
                    key: trouble.key.clone(),
                    ..BalancerStatus::default()
                });
            }
            for row in balancers.iter_mut().filter(|balancer| balancer.key == trouble.key) {
                let blank = || trouble.report(&row.name, self.now());
                let result = Report { outcome: Outcome::Failed, ..last.clone().unwrap_or_else(blank) };
                let messages = [result.messages.clone(), vec![trouble.message.clone()]].concat();
                (row.result, row.current) = (Some(result.with_messages(messages)), true);
            }
        }
        let (relay_heard_at, snapshot_complete) = (cluster.heard_at, cluster.horizon.is_some());
        Ok(Status {
            balancers,
            routes,
            nodes: roster.nodes.len(),
            draining: roster.draining,
            relay_heard_at,
            snapshot_complete,
            snapshot_incomplete_since: cluster.incomplete_since,
            held,
        })
    }

    /// The last result for the API server's load balancer.
    pub async fn api_result(&self) -> Result<Option<Report>, Error> {
        Ok(self
            .load::<Slot<State>>(BALANCERS, API)
            .await?
            .and_then(|stored| stored.value.state.last_report()))
    }

    pub async fn preview_routes(&self, roster: &KnownNodes) -> Result<RoutesPreview, Error> {
        if self.settings.pod_cidrs.is_empty() {
            return Ok(RoutesPreview::default());
        }
        let plan = match self.preview_route_plan(roster).await? {
            Ok(plan) => plan,
            Err(problem) => return Ok(RoutesPreview { actions: Vec::new(), messages: vec![problem] }),
        };
        let problems = roster.nodes.iter().flat_map(|node| {
            let problems = plan.nodes.get(&node.metadata.uid).into_iter().flat_map(|plan| &plan.problems);
            problems
                .map(|problem| Message { field: format!("node {}", node.metadata.name), ..problem.clone() })
        });
        Ok(RoutesPreview {
            messages: problems.chain(plan.warnings.clone()).collect(),
            actions: plan.actions().cloned().collect(),
        })
    }

    pub async fn inventory(&self) -> Result<Inventory, Error> {
        let (vpc, instances, balancers) = try_join!(self.vpc(true), self.instances(), self.listing())?;
        Ok(Inventory { vpc, instances, balancers })
    }

    /// The recorded load balancers that may still have something in AWS, as tombstones.
    async fn doomed(&self) -> Result<Vec<Fact<Subject>>, Error> {
        let (mut subjects, states) = try_join!(self.subjects(), self.balancer_states())?;
        subjects.retain(|fact| {
            states.get(&fact.object.key()).is_none_or(|slot| slot.state.cleanup != Some(Cleanup::Verified))
        });
        Ok(subjects.into_iter().map(|fact| Fact { deleted: true, ..fact }).collect())
    }

    pub async fn preview_teardown(&self) -> Result<Teardown, Error> {
        let nobody = KnownNodes { removals: RemovalGuard::Approved, ..KnownNodes::default() };
        let balancers = self.preview(&self.doomed().await?, &nobody).await?;
        Ok(Teardown {
            balancers,
            orphans: self.orphans().await?,
            routes: self.preview_routes(&nobody).await?,
        })
    }

    /// Makes one attempt at removing everything. An error that is not a rejection calls for another.
    pub async fn tear_down(&self) -> Result<(), Error> {
        // With tombstones in the table, a stack that is still deployed puts nothing back.
        let (services, nodes, api) =
            try_join!(self.facts::<Service>(), self.facts::<Node>(), self.facts::<Manifest>())?;
        let epochs = services
            .iter()
            .map(|fact| fact.version)
            .chain(nodes.iter().map(|fact| fact.version))
            .chain(api.iter().map(|fact| fact.version));
        let version = Version {
            epoch: epochs.map(|version| version.epoch + 1).fold(self.now(), Millis::max),
            resource_version: 0,
        };
        try_join!(self.bury(&services, version), self.bury(&nodes, version), self.bury(&api, version))?;

        let ask = Ask { cause: TEARDOWN, full: true, since: Some(self.now()), ..Ask::default() };
        let asks: BTreeMap<_, _> =
            self.doomed().await?.iter().map(|fact| (fact.object.key(), ask.clone())).collect();
        let mut results: Vec<_> = self.reconcile(asks).await.into_values().collect();
        let routes = self
            .preview_routes(&KnownNodes { removals: RemovalGuard::Approved, ..KnownNodes::default() })
            .await?;
        let run = Run::new("teardown", TEARDOWN);
        // One that will not go keeps no other from going.
        for removal in routes.actions {
            results.push(self.run_chain(&run, &[removal]).await);
        }
        for orphan in self.orphans().await? {
            results.push(self.run_chain(&run, &[orphan.removal]).await);
        }
        results.into_iter().collect()
    }
}
