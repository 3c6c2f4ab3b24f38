//! One stack, as a test drives it.

use std::cell::{Ref, RefMut};
use std::fmt;

use elbow_core::base::Millis;

use elbow_core::base::settings::Mode;
use elbow_core::event::Topic;
use elbow_core::event::report::{Kind, Report};
use elbow_engine::world::Item;
use serde_json::Value;

use crate::aws::Account;
use crate::cluster::{Cluster, Relay};
use crate::deployment::Deployment;
use crate::lambda::Lambda;
use crate::state::State;
use crate::{CLUSTER, MINUTE, Sabotage, Usage, VPC, Weather};

/// Every message is done or dead by then.
const PATIENCE: Millis = 1000 * MINUTE;

pub struct Sim {
    pub cluster: Cluster,
    pub(crate) lambda: Lambda,
    /// Most stories have none.
    pub(crate) relay: Option<Box<Relay>>,
}

impl Clone for Sim {
    fn clone(&self) -> Self {
        assert!(self.relay.is_none());
        Self {
            cluster: self.cluster.clone(),
            lambda: self.lambda.clone(),
            relay: None,
        }
    }
}

impl Sim {
    /// A VPC without instances, and a stack that has had no event. `settings` lack `ELBOW_`.
    pub fn empty(seed: u64, settings: &[(&str, &str)]) -> Self {
        let defaults = [
            ("CLUSTER_NAME", CLUSTER),
            ("VPC_ID", VPC),
            ("POD_CIDRS", "100.96.0.0/11,fd00:10::/48"),
        ];
        let deployment = Deployment::default().with(&[&defaults, settings].concat());
        Self {
            cluster: Cluster::default(),
            relay: None,
            lambda: Lambda::new(State::new(seed, Account::landscape()), deployment),
        }
    }

    /// A cluster at rest, with the nodes 1 to `nodes` and the control-plane instance `i-cp1`.
    pub fn with_nodes(nodes: usize, settings: &[(&str, &str)]) -> Self {
        let mut sim = Self::empty(0, settings);
        for number in 1..=nodes {
            sim.join(number);
        }
        sim.launch_control_plane("i-cp1").relist().rest();
        sim
    }

    pub(crate) fn state(&self) -> RefMut<'_, State> {
        self.lambda.state.borrow_mut()
    }

    pub(crate) fn trace(&self, text: fmt::Arguments<'_>) {
        self.state().trace(text);
    }

    /// Puts an event on the bus.
    pub fn publish(&self, topic: Topic, detail: &Value) {
        self.state().publish(topic, &detail.to_string());
    }

    pub fn now(&self) -> Millis {
        self.lambda.state.borrow().now
    }

    pub fn aws(&self) -> Ref<'_, Account> {
        Ref::map(self.lambda.state.borrow(), |state| &state.aws)
    }

    pub fn weather(&self) -> RefMut<'_, Weather> {
        RefMut::map(self.state(), |state| &mut state.weather)
    }

    /// Keeps no account of what happens, which takes time.
    pub fn untraced(&self) {
        self.state().trace = None;
    }

    /// Has a copy meet other luck than the original.
    pub fn reseed(&mut self, seed: u64) {
        self.state().rng.seed(seed);
    }

    pub fn set_concurrency(&mut self, invocations: usize) {
        self.lambda.concurrency = invocations;
    }

    /// Deploys the stack again in another mode.
    pub fn set_mode(&mut self, mode: Mode) -> &mut Self {
        self.redeploy(&[("MODE", &mode.to_string())])
    }

    /// Deploys the stack again with these settings changed. An empty one goes back to its default.
    pub fn redeploy(&mut self, settings: &[(&str, &str)]) -> &mut Self {
        self.trace(format_args!(
            "the stack is deployed again with {settings:?}"
        ));
        self.lambda.deployment = self.lambda.deployment.with(settings);
        self
    }

    pub fn sabotage(&self, sabotage: Option<Sabotage>) {
        self.state().table.sabotage = sabotage;
    }

    /// Stops checking each write, which at a large size would take longer than elbow does.
    pub fn unchecked(&self) {
        self.state().judge.asleep = true;
    }

    /// From now on every write must leave these hostnames with all the paths that they have.
    pub fn watch_hostnames<'a>(&self, hostnames: impl IntoIterator<Item = &'a String>) {
        let paths = |hostname: &String| {
            (
                hostname.clone(),
                self.aws().paths_to(hostname).into_keys().collect(),
            )
        };
        let published = hostnames.into_iter().map(paths).collect();
        self.state().judge.published = published;
    }

    /// Changes what is not elbow's. It must then stay so.
    pub fn provision(&mut self, change: impl Fn(&mut Account)) -> &mut Self {
        change(&mut self.state().judge.theirs);
        self.tamper(change)
    }

    /// Changes what is elbow's, behind its back.
    pub fn tamper(&mut self, change: impl FnOnce(&mut Account)) -> &mut Self {
        {
            let state = &mut *self.state();
            let before = state.judge.is_watching_traffic().then(|| state.aws.clone());
            change(state.change());
            if let Some(before) = before {
                state.judge.note_disturbance(&before, &state.aws);
            }
        }
        self
    }

    pub fn items(&self) -> Vec<Item> {
        self.state()
            .table
            .items
            .values()
            .map(|item| Item::clone(item))
            .collect()
    }

    pub fn replace_items(&mut self, items: impl IntoIterator<Item = Item>) -> &mut Self {
        let keyed = items
            .into_iter()
            .map(|item| ((item.partition.clone(), item.key.clone()), item.into()));
        self.state().table.items = keyed.collect();
        self
    }

    pub fn item(&self, partition: &str, key: &str) -> Option<Item> {
        self.state()
            .table
            .items
            .get(&(partition.into(), key.into()))
            .map(|item| Item::clone(item))
    }

    /// Writes an item behind elbow's back.
    pub fn put_item(&mut self, item: Item) -> &mut Self {
        self.state()
            .table
            .items
            .insert((item.partition.clone(), item.key.clone()), item.into());
        self
    }

    /// Cuts an item's body short, if there is such an item.
    pub fn damage(&mut self, partition: &str, key: &str) -> &mut Self {
        self.trace(format_args!("damage {partition}/{key}"));
        match self.item(partition, key) {
            Some(item) => self.put_item(Item {
                body: "{\"".into(),
                ..item
            }),
            None => self,
        }
    }

    /// Delivers again every earlier message that has this text in it.
    pub fn resend_all(&mut self, text: &str) -> &mut Self {
        let sent = self.state().sent.clone();
        for (function, body) in sent.iter().filter(|(_, body)| body.contains(text)) {
            self.state().resend(*function, body);
        }
        self
    }

    /// Runs `tell`, but the events that it sends are lost on their way.
    pub fn unheard(&mut self, tell: impl FnOnce(&mut Self) -> &mut Self) -> &mut Self {
        let dropped = std::mem::replace(&mut self.weather().dropped, 1.0);
        tell(self).weather().dropped = dropped;
        self
    }

    pub fn dead_letters(&self) -> usize {
        self.state().queues.dead_letters.len()
    }

    /// `elbow redrive`.
    pub fn redrive(&mut self) -> &mut Self {
        let now = self.now();
        self.state().queues.redrive(now);
        self
    }

    /// The latest result for an object.
    pub fn result(&self, kind: Kind, name: &str) -> Report {
        let state = self.state();
        let live = self
            .cluster
            .etcd
            .services
            .get(name)
            .map(|(service, _)| service.uid.as_str());
        let is_it = |report: &&Report| {
            (report.kind, report.name.trim_start_matches("default/")) == (kind, name)
                && live.is_none_or(|uid| report.uid.as_str() == uid)
        };
        state
            .results
            .values()
            .find(is_it)
            .expect("no result")
            .clone()
    }

    pub fn forget_results_of_deleted_services(&self) {
        let services = &self.cluster.etcd.services;
        let is_live = |uid: &String| services.values().any(|(service, _)| service.uid == *uid);
        let results = &mut self.state().results;
        results.retain(|(kind, uid), _| *kind != Kind::Service || is_live(uid));
    }

    pub fn run_for(&mut self, span: Millis) -> &mut Self {
        let until = self.now() + span;
        self.run(until);
        self.state().now = until;
        self
    }

    /// Says whether there is nothing left to do.
    fn run(&mut self, limit: Millis) -> bool {
        if self.has_relay() {
            self.run_with_relay(limit)
        } else {
            self.lambda.run(limit)
        }
    }

    /// Runs until no message is left, and gives what was done since the last rest, or the first
    /// promise that was broken on the way.
    pub fn try_rest(&mut self) -> Result<Usage, String> {
        self.rouse_relay();
        if !self.run(self.now() + PATIENCE) {
            return Err("the stack never comes to rest".into());
        }
        // Reads catch up meanwhile.
        self.run_for(MINUTE / 4);
        // That may have brought a resend, or the end of a wait.
        if self.has_relay() && !self.run(self.now() + PATIENCE) {
            return Err("the relay never comes to rest".into());
        }
        let (steady, pods) = (self.fit_instances(), self.selected_pods());
        let bound = self.bound_targets();
        let let_in = self
            .live_bindings()
            .into_iter()
            .filter(|binding| self.aws().lets_in(binding.group, binding.namespace));
        let admitted = Vec::from_iter(let_in.map(|binding| binding.uid));
        let mut state = self.state();
        state.judge.rest(steady, pods);
        state.judge.bindings.steady = bound;
        state.judge.bindings.admitted.extend(admitted);
        state.usage.dead_letters = state.queues.dead_letters.len();
        state
            .judge
            .broken
            .clone()
            .map_or_else(|| Ok(std::mem::take(&mut state.usage)), Err)
    }

    #[track_caller]
    pub fn rest(&mut self) -> Usage {
        let rested = self.try_rest();
        self.or_fail(rested)
    }

    /// Fails the test with all that has happened.
    #[track_caller]
    pub fn or_fail<T>(&self, result: Result<T, String>) -> T {
        match result {
            Ok(value) => value,
            Err(problem) => panic!(
                "{}\n\n{problem}",
                self.state().trace.as_deref().unwrap_or_default().join("\n")
            ),
        }
    }
}
