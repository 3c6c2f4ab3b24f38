//! People change elbow's things by hand. CloudTrail tells of that, and the watch sees what comes of it.

use std::rc::Rc;

use elbow_core::cloud::action::{Action, PodTargets};
use elbow_core::cloud::ec2::Route;
use elbow_core::cloud::rules::Direction;
use elbow_core::cloud::target::{BackendPool, Health};
use elbow_core::cloud::{classic, network};
use elbow_core::event::report::Kind;
use elbow_core::model::health::Flow;

use super::History;
use crate::aws::Account;
use crate::verify::ensure;
use crate::{MINUTE, Weather};

fn deletions(aws: &Account) -> Vec<Action> {
    let ours = aws
        .balancers()
        .filter(|balancer| balancer.owner().is_some());
    ours.map(|balancer| balancer.found.deletion()).collect()
}

/// Each takes a listener, some targets, some rules or a route away. `theirs` has what is not elbow's.
fn damages(aws: &Account, theirs: &Account) -> Vec<Action> {
    let mut actions = Vec::new();
    for balancer in aws
        .balancers()
        .filter(|balancer| balancer.owner().is_some())
    {
        if let Some(found) = balancer.found.classic() {
            actions.extend(found.listeners.keys().map(|&port| Action::Classic {
                name: found.name.clone(),
                change: classic::Change::DeleteListeners(vec![port]),
            }));
        }
        for listener in balancer
            .found
            .v2()
            .into_iter()
            .flat_map(|found| &found.listeners)
        {
            let (listener, port) = (listener.arn.clone(), listener.port);
            actions.push(Action::Network(network::Change::DeleteListener {
                listener,
                port,
            }));
        }
        // kops takes the API server's targets out on purpose, and elbow lets it.
        let leg = balancer
            .legs()
            .into_iter()
            .find(|_| balancer.owner() != Some("api"));
        actions.extend(leg.and_then(|leg| deregistration(aws, leg.pool)));
    }

    for group in aws.groups.values() {
        let mut rules = group.ingress.clone();
        rules.retain(|rule, _| {
            theirs
                .groups
                .get(&group.id)
                .is_none_or(|old| !old.ingress.contains_key(rule))
        });
        let (group, direction) = (group.id.clone(), Direction::Ingress);
        actions.extend((!rules.is_empty()).then_some(Action::Revoke {
            group,
            direction,
            rules,
        }));
    }

    for table in aws.tables.values().map(Rc::as_ref) {
        let ours = table
            .routes
            .iter()
            .find(|(_, route)| matches!(route, Route::Instance(id) if id.as_str() != "i-vpn"));
        actions.extend(ours.map(|(&destination, _)| Action::DeleteRoute {
            table: table.id.clone(),
            destination,
        }));
    }
    actions
}

/// Of a pool's first target.
pub(super) fn deregistration(aws: &Account, pool: BackendPool) -> Option<Action> {
    let members = match &pool {
        BackendPool::Classic(name) => &aws.classic[name].members,
        BackendPool::Group(arn) if aws.target_groups[arn].kind.is_ip => {
            let pod = aws.pod_targets(arn).into_iter().next()?;
            let pods = [(pod, Some(aws.zone_of(pod.ip()).into()))].into();
            return Some(Action::DeregisterPods(PodTargets {
                group: arn.clone(),
                pods,
            }));
        }
        BackendPool::Group(arn) | BackendPool::Shared(arn, _) => &aws.target_groups[arn].members,
    };
    let instances = [members.first()?.clone()].into();
    Some(Action::Deregister { pool, instances })
}

impl History {
    fn damages(&self) -> Vec<Action> {
        let state = self.sim.state();
        let mut actions = damages(&state.aws, &state.judge.theirs);
        drop(state);
        actions.extend(self.bound_target_removals());
        actions.extend(self.ingress_damages());
        actions
    }

    /// In the middle of anything else. Its event can be lost like any other.
    pub(super) fn meddle(&mut self) {
        let mut actions = self.damages();
        actions.extend(deletions(&self.sim.aws()));
        if let Some(action) = self.rng.choice(actions) {
            (self.is_hampered, self.needs_sweep) = (true, true);
            self.may_have_orphans |= self.has_forgotten;
            let role = self.pick(&["console", "terraform"]);
            self.sim.call_as(role, &action);
        }
    }

    /// In a cluster at rest, a change whose event is late or repeated is repaired and attributed without a sweep.
    pub(super) fn check_repair(&mut self) -> Result<(), String> {
        let actions = self.damages();
        let Some(action) = self.rng.choice(actions) else {
            return Ok(());
        };
        let role = self.pick(&["console", "script"]);
        let paths = self.sim.aws().shape();
        self.sim.run_for(30 * MINUTE).take_drift_notices();

        *self.sim.weather() = Weather {
            dropped: 0.0,
            ..self.storm()
        };
        self.sim.call_as(role, &action).try_rest()?;
        *self.sim.weather() = Weather::default();
        self.sim.redrive().try_converge_beside(None)?;
        self.sim.check_bindings()?;
        self.sim.check_ingresses()?;

        // What nothing needs any more, such as an orphan, is not put back.
        let is_attributed = self
            .sim
            .take_drift_notices()
            .iter()
            .any(|notice| notice.contains(role));
        ensure(is_attributed || self.sim.aws().shape() != paths, || {
            format!("nobody was told who did this: {action}")
        })
    }

    /// After two watches, each Service's health is what AWS's checks say.
    pub(super) fn check_watch(&mut self) -> Result<(), String> {
        for _ in 0..2 {
            let usage = self.sim.run_for(7 * MINUTE).watch().try_rest()?;
            ensure(usage.writes.is_empty(), || "a watch wrote".into())?;
        }

        for service in self
            .live_services()
            .iter()
            .filter(|service| service.promise().is_some())
        {
            let (result, now, aws) = (
                self.sim.result(Kind::Service, &service.name),
                self.sim.now(),
                self.sim.aws().clone(),
            );
            let legs = aws
                .balancer_at(result.hostname.as_deref().unwrap())
                .unwrap()
                .legs();
            let is_served = |pool| {
                aws.health(pool, now)
                    .unwrap()
                    .values()
                    .any(|health| *health == Health::Healthy)
            };
            let expected = if legs.iter().all(|leg| is_served(&leg.pool)) {
                Flow::Healthy
            } else {
                Flow::Unhealthy
            };

            let found = result.health.as_ref().map(|health| health.state);
            ensure(found == Some(expected), || {
                format!(
                    "{} is {expected:?}, and is said to be {:?}",
                    service.name, result.health
                )
            })?;
        }
        Ok(())
    }
}
