//! What befalls a cluster only on a bad day. Each begins once the stack has nothing left to do, though
//! edits may be refused and replacements under way. It lasts through a round of ordinary steps in bad weather, so that every write meanwhile is judged.

use elbow_core::base::settings::Mode;
use elbow_core::base::{DAY, MINUTE, SECOND};
use elbow_core::cloud::ec2::{InstanceState, Route};
use elbow_core::event::report::{Kind, Outcome, Report};
use elbow_engine::world::Item;

use super::Theme;
use super::{History, RANGES};
use crate::Weather;
use crate::cluster::{Api, Service};
use crate::verify::ensure;
use crate::{CLUSTER, Sim};

const SUFFERER: &str = "sufferer";

#[derive(Clone, Copy, Debug)]
pub enum Calamity {
    RejectedService,
    UnreadableService,
    TightQuota,
    DamagedCaches,
    LostTags,
    RebuiltCluster,
    LostTable,
    OldEvents,
    ObserveSpell,
    OldDefaults,
    WrongCluster,
    RestoredTable,
    ExternalServicesOff,
}

impl Calamity {
    const ALL: [Self; 13] = [
        Self::RejectedService,
        Self::UnreadableService,
        Self::TightQuota,
        Self::DamagedCaches,
        Self::LostTags,
        Self::RebuiltCluster,
        Self::LostTable,
        Self::OldEvents,
        Self::ObserveSpell,
        Self::OldDefaults,
        Self::WrongCluster,
        Self::RestoredTable,
        Self::ExternalServicesOff,
    ];
}

/// So many ranges, of which one has a client in it.
fn from_ranges(service: Service, second_octet: usize, count: usize) -> Service {
    let others = (1..count).map(|third| format!("10.{second_octet}.{third}.0/24"));
    Service {
        ranges: others.chain([RANGES[0].into()]).collect(),
        ..service
    }
}

impl History {
    pub(super) fn calamity(&mut self) -> Result<(), String> {
        self.rest()?;
        self.recover(false)?;
        (self.is_stricken, self.backup) = (true, None);
        let drawn = self.pick(&Calamity::ALL);
        match self.focus.calamity.unwrap_or(drawn) {
            Calamity::RejectedService => self.rejected_service(),
            Calamity::UnreadableService => self.unreadable_service(),
            Calamity::TightQuota => self.tight_quota(),
            Calamity::DamagedCaches => self.damaged_caches(),
            Calamity::LostTags => self.lost_tags(),
            Calamity::RebuiltCluster => self.rebuilt_cluster(),
            Calamity::LostTable => self.lost_table(),
            Calamity::OldEvents => self.old_events(),
            Calamity::ObserveSpell => self.observe_spell(),
            Calamity::OldDefaults => self.old_defaults(),
            Calamity::WrongCluster => self.wrong_cluster(),
            Calamity::RestoredTable => self.restored_table(),
            Calamity::ExternalServicesOff => self.external_services_off(),
        }?;
        self.is_stricken = false;
        // A history has room for one, which may be followed by any other step.
        self.themes.remove(&Theme::Calamities);
        *self.sim.weather() = self.storm();
        self.needs_sweep |= self.has(Theme::Losses);
        Ok(())
    }

    /// AWS rejects one Service's calls for good.
    fn rejected_service(&mut self) -> Result<(), String> {
        self.lift_limits();
        let sound = self.new_service(SUFFERER, Service::network);
        if self.rng.bool() {
            self.sim.apply(&sound).try_rest()?;
        }
        let rejected = match self.rng.u32(0..4) {
            0 => sound.with("ssl-cert", "arn:aws:acm:us-east-1:1:certificate/missing"),
            1 => sound
                .with("access-log-enabled", "true")
                .with("access-log-s3-bucket-name", "missing"),
            _ => from_ranges(sound, 9, 100),
        };
        self.sim.apply(&rejected.refused());
        self.stormy_round()?;
        self.check_isolation()?;
        self.sim.delete(SUFFERER);
        Ok(())
    }

    /// One Service's item is damaged, or is of a later release.
    fn unreadable_service(&mut self) -> Result<(), String> {
        self.lift_limits();
        let class = self.pick(&[Service::classic, Service::network]);
        let sufferer = self.new_service(SUFFERER, class);
        self.sim.apply(&sufferer).try_rest()?;
        let key = format!("service/{}", sufferer.uid);
        let (partition, key) = self.pick(&[("balancer", key.as_str()), ("service", &sufferer.uid)]);
        let sound = self.sim.item(partition, key).unwrap();
        let from_the_future = Item {
            format: 2,
            ..sound.clone()
        };
        let is_damaged = partition == "service" || self.rng.bool();
        if is_damaged {
            self.sim.damage(partition, key);
        } else {
            self.sim.put_item(from_the_future.clone());
        }
        self.stormy_round()?;
        self.check_isolation()?;
        if !is_damaged {
            ensure(
                self.sim.item(partition, key) == Some(from_the_future),
                || format!("{key} was overwritten"),
            )?;
            self.sim.put_item(sound);
        }
        self.sim.delete(SUFFERER);
        Ok(())
    }

    /// The others converge, and the sufferer is told and counts as stuck unless it is well or refused.
    fn check_isolation(&mut self) -> Result<(), String> {
        self.recover(true)?;
        self.mend_all(Some(SUFFERER))?;
        self.sim.try_converge_beside(Some(SUFFERER))?;
        // A watch that has stopped would count as stuck too.
        self.sim.run_for(16 * MINUTE).watch().try_rest()?;
        let swept = self.sim.sweep().try_rest()?;
        let result = self.sim.result(Kind::Service, SUFFERER);
        if self.sim.check_paths(None).is_ok() || result.outcome == Outcome::Refused {
            return Ok(());
        }
        let is_told = result.messages.iter().any(|message| message.is_error());
        ensure(is_told && swept.metrics.get("StuckKeys") > Some(&0), || {
            format!("the sufferer's trouble passes in silence: {result:?}")
        })
    }

    /// The rules of each of two Services fit the nodes' groups, and those of both do not.
    fn tight_quota(&mut self) -> Result<(), String> {
        self.mend_all(None)?;
        *self.sim.weather() = Weather {
            dropped: 0.0,
            ..self.storm()
        };
        for (name, second_octet) in [("ledger", 7), ("payroll", 8)] {
            let service = self.new_service(name, Service::network);
            self.sim.apply(&from_ranges(service, second_octet, 40));
        }
        self.rest()?;
        let (first, second) = self.pick(&[("ledger", "payroll"), ("payroll", "ledger")]);
        self.recover(false)?;
        self.sim.delete(first).try_converge_beside(Some(second))?;
        self.sim.delete(second);
        Ok(())
    }

    fn damaged_caches(&mut self) -> Result<(), String> {
        let is_cache = |item: &Item| {
            !["service", "binding", "ingress", "balancer", "api"].contains(&item.partition.as_str())
                && !item.partition.starts_with("history")
        };
        let caches = self.sim.items().into_iter().filter(is_cache);
        for item in self.rng.choose_multiple(caches, 4) {
            self.sim.damage(&item.partition, &item.key);
        }
        self.stormy_round()?;
        self.recover(true)?;
        // No listing brings back the record of a Node that is gone. That one expires, or a person forgets it.
        let is_readable =
            |item: &Item| serde_json::from_str::<serde_json::Value>(&item.body).is_ok();
        let kept = self
            .sim
            .items()
            .into_iter()
            .filter(|item| item.partition != "node" || is_readable(item));
        self.sim.replace_items(kept);
        self.recover(true)
    }

    fn lost_tags(&mut self) -> Result<(), String> {
        let all = self.rng.bool();
        let mut untagged: Vec<_> = self.sim.fit_instances().into_keys().collect();
        untagged.retain(|_| all || self.rng.bool());
        self.untagged.clone_from(&untagged);
        for id in &untagged {
            self.sim.set_tagged(id.as_str(), false);
        }
        self.stormy_round()?;
        self.recover(true)?;
        for (node, _) in self.sim.cluster.etcd.nodes.values() {
            let (range, route) = (
                node.pod_cidrs[0].parse().unwrap(),
                Route::Instance(node.instance.clone()),
            );
            let is_routed = self
                .sim
                .aws()
                .tables
                .values()
                .all(|table| table.routes.get(&range) == Some(&route));
            let outcome = self.sim.state().results[&(Kind::Route, node.uid.clone())].outcome;
            ensure(!is_routed || outcome == Outcome::Ready, || {
                format!("{} is routed, but {outcome:?}", node.name)
            })?;
        }
        for id in &untagged {
            self.sim.set_tagged(id.as_str(), true);
        }
        self.recover(true)
    }

    /// Every object comes back under another UID, soon after an approval of something else.
    fn rebuilt_cluster(&mut self) -> Result<(), String> {
        let old = self.live_services();
        let mut reborn: Vec<_> = old
            .iter()
            .map(|old| {
                let Service { uid, ports, .. } = self.new_service(&old.name, Service::classic);
                Service {
                    uid,
                    ports,
                    local: None,
                    ..old.clone()
                }
            })
            .collect();
        self.has_a_past = true;
        self.sim.approve().try_rest()?;
        // An external one passes to its namesake, which may then do with it as it likes.
        let wanted = old
            .iter()
            .filter(|old| old.promise().is_some())
            .map(|old| self.sim.status(&old.uid));
        let shown = wanted
            .filter(|status| !status.is_deleting)
            .filter_map(|status| status.hostname);
        let held = shown
            .filter(|hostname| !hostname.starts_with("k8s-"))
            .collect();
        self.sim.state().judge.held = held;
        self.sim
            .rebuild(|old| {
                reborn.remove(reborn.iter().position(|new| new.name == old.name).unwrap())
            })
            .run_for(5 * SECOND)
            .resend_all("Removal Approved");
        self.stormy_round()?;
        *self.sim.weather() = Weather::default();
        self.sim.relist();
        self.rest()?;
        self.sim.give_up(&old);
        self.sim.state().judge.held.clear();
        self.recover(true)
    }

    /// The table is replaced. What only it knew of, such as a part of an unfinished change, is an orphan.
    fn forget(&mut self, table: Vec<Item>) {
        let is_unfinished = |result: &Report| {
            result.kind == Kind::Service
                && (result.replacement.is_some()
                    || ![Outcome::Ready, Outcome::Deleted].contains(&result.outcome))
        };
        self.may_have_orphans |= !table.is_empty()
            || self.has(Theme::Namesakes)
            || self.has(Theme::Losses)
            || self.sim.state().results.values().any(is_unfinished);
        self.has_forgotten = true;
        self.sim.state().judge.ingresses.is_meddled_with |= !table.is_empty();
        self.sim.replace_items(table).state().sent.clear();
    }

    /// The table goes back to a backup from before a round, and the relay's next digest finds that out.
    fn restored_table(&mut self) -> Result<(), String> {
        let (table, done) = (self.sim.items(), self.sim.state().judge.specs.done.clone());
        let api = self.sim.cluster.api.clone();
        self.stormy_round()?;
        self.recover(false)?;
        self.sim.trace(format_args!("the table is restored"));
        self.forget(table);
        self.sim.state().judge.specs.done = done;
        // Nothing tells an old record from a current one, so until the listing elbow acts on the past. The
        // manual says to restore in observe mode, which is another calamity. This one has only to heal.
        self.sim.state().judge.asleep = true;
        self.apply_api_again(api);
        self.sim.digest().try_rest()?;
        // The backup may have none of today's objects, and then the snapshot is held.
        self.sim.approve().try_rest()?;
        self.needs_sweep = true;
        self.recover(false)?;
        self.sim.state().judge.asleep = false;
        Ok(())
    }

    /// The relay knows nothing of the API server's load balancer, so a person has to repeat what they have
    /// done since it was `earlier`.
    fn apply_api_again(&mut self, earlier: Option<Api>) {
        match (self.sim.cluster.api.clone(), earlier) {
            (Some(api), _) => _ = self.sim.apply_api(&api),
            (None, Some(deleted)) => {
                self.sim.cluster.api = Some(deleted);
                self.sim.delete_api();
            }
            (None, None) => {}
        }
    }

    /// For a round, the stack leaves external Services alone. What they have then lost is not deleted.
    fn external_services_off(&mut self) -> Result<(), String> {
        if !self.has(Theme::External) {
            return Ok(());
        }
        self.may_have_orphans = true;
        self.sim.redeploy(&[("EXTERNAL_SERVICES", "false")]);
        self.stormy_round()?;
        self.sim.redeploy(&[("EXTERNAL_SERVICES", "true")]);
        self.recover(true)
    }

    fn lost_table(&mut self) -> Result<(), String> {
        self.sim.trace(format_args!("the table is lost"));
        self.forget(Vec::new());
        if let Some(api) = self.sim.cluster.api.clone() {
            self.sim.apply_api(&api).try_rest()?;
        }
        self.stormy_round()?;
        self.recover(true)
    }

    /// The load balancers are another controller's, from before the safe defaults.
    fn old_defaults(&mut self) -> Result<(), String> {
        self.mend_all(None)?;
        self.sim.with_old_defaults();
        self.forget(Vec::new());
        if let Some(api) = self.sim.cluster.api.clone() {
            self.sim.apply_api(&api);
        }
        self.sim.relist();
        let adoption = self.sim.try_rest()?;
        // Rules for address ranges take more room than those for groups, so they may have to change.
        let written = adoption.written();
        ensure(written.iter().all(|call| call.starts_with("ec2:")), || {
            format!("adoption wrote: {written:?}")
        })?;
        self.stormy_round()?;
        self.recover(true)
    }

    /// For a round, the stack has another cluster's name.
    fn wrong_cluster(&mut self) -> Result<(), String> {
        // With no Node and nothing built, another name would count as a correction.
        if self.sim.cluster.etcd.nodes.is_empty() {
            return Ok(());
        }
        let deploy = |sim: &mut Sim, name: &str| _ = sim.redeploy(&[("CLUSTER_NAME", name)]);
        let writes = self.tally.writes;
        deploy(&mut self.sim, "staging.example.com");
        self.stormy_round()?;
        ensure(self.tally.writes == writes, || {
            "the stack wrote under another cluster's name".into()
        })?;
        deploy(&mut self.sim, CLUSTER);
        // A person whose `elbow apply` or `elbow delete` has failed runs it again.
        self.sim.resend_all("API Load Balancer Changed");
        self.recover(true)?;
        self.recover(true)
    }

    /// Dead letters come back, among them a notice for an instance that has been started again since.
    fn old_events(&mut self) -> Result<(), String> {
        let restarted = self
            .rng
            .choice(self.sim.fit_instances().into_keys().collect::<Vec<_>>());
        if let Some(id) = restarted.as_ref().map(|id| id.as_str()) {
            let is_spot = self.rng.bool();
            self.sim.unheard(|sim| {
                if is_spot {
                    sim.spot_notice(id)
                } else {
                    sim.lifecycle_action(id, "pool")
                }
            });
            self.sim.set_state(id, InstanceState::Halted).try_rest()?;
            self.sim.set_state(id, InstanceState::Running).try_rest()?;
        }
        let wait = self.pick(&[MINUTE, 30 * MINUTE, 7 * DAY]);
        self.sim
            .run_for(wait)
            .resend_all("Spot Instance")
            .resend_all("Lifecycle Action");
        let sent = self.sim.state().sent.clone();
        for (function, body) in self.rng.choose_multiple(sent, 10) {
            self.sim.state().resend(function, &body);
        }
        self.stormy_round()?;
        self.recover(false)
    }

    /// Another controller is in charge for a round, which leaves elbow's table as it was.
    fn observe_spell(&mut self) -> Result<(), String> {
        let (table, api) = (self.sim.items(), self.sim.cluster.api.clone());
        self.stormy_round()?;
        self.recover(true)?;
        self.forget(table);
        self.sim.set_mode(Mode::Observe);
        self.apply_api_again(api);
        let before = self.sim.aws().shape();
        self.recover(true)?;
        ensure(self.sim.aws().shape() == before, || {
            "AWS was changed in observe mode".into()
        })?;

        self.sim.set_mode(Mode::Enforce);
        if let Some(api) = self.sim.cluster.api.clone() {
            self.sim.apply_api(&api).try_rest()?;
        }
        self.stormy_round()?;
        self.recover(true)
    }
}
