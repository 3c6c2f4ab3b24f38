//! Random histories: people edit, pods and nodes come and go, and everything that can fail does.
//!
//! There is one generator, in which any step can follow any other. Each history draws the kinds of step
//! that it has, so some have one feature in depth, and others have them all at once.

mod bindings;
mod calamities;
mod following;
mod ingresses;
mod machines;
mod meddling;
mod recovery;
mod services;
mod troubles;

use std::collections::BTreeSet;

use elbow_core::base::ids::InstanceId;
use elbow_core::base::{Millis, Port};
use fastrand::Rng;

pub use self::calamities::Calamity;
use crate::cluster::{Etcd, Service};
use crate::{MINUTE, Mishap, SECOND, Sim, Weather};

const SERVICES: usize = 3;
const RANGES: [&str; 3] = ["192.0.2.0/24", "198.51.100.0/24", "203.0.113.0/24"];
/// The account's quota of rules in a security group.
const RULES: usize = 150;

/// A family of steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Theme {
    /// Services of the AWS Load Balancer Controller's kind.
    External,
    /// Target groups that someone else owns.
    Bindings,
    Ingresses,
    Rollouts,
    Typos,
    Replacements,
    /// Services that are made again before elbow has cleaned up after them.
    Namesakes,
    Guardrails,
    /// Full quotas, and calls that AWS rejects.
    Quotas,
    /// Events are lost and AWS is changed by hand, so only a listing and a sweep can put it right.
    Losses,
    Calamities,
}

/// What a history is to be about, in place of what it would draw.
#[derive(Clone, Copy, Debug, Default)]
pub struct Focus {
    pub themes: &'static [Theme],
    pub calamity: Option<Calamity>,
}

/// What happened while the weather was bad.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub calls: usize,
    pub writes: usize,
    pub mishaps: usize,
    pub dead_letters: usize,
}

pub struct History {
    pub sim: Sim,
    rng: Rng,
    themes: BTreeSet<Theme>,
    focus: Focus,
    /// A calamity is under way.
    is_stricken: bool,
    /// Something has happened that elbow leaves to a listing or a sweep.
    needs_sweep: bool,
    /// The guardrails and quotas that are tight at present, by their settings' names.
    limits: BTreeSet<&'static str>,
    /// Since the last check, a quota, a rejection or a hand may have kept a listener or a rule from being there.
    is_hampered: bool,
    /// What AWS has depends on how it came about: it was adopted, replaced or made under other settings.
    has_a_past: bool,
    /// elbow has lost its record of something that is still there.
    may_have_orphans: bool,
    has_forgotten: bool,
    has_withdrawn_consent: bool,
    /// The instances that have been without the cluster's tag.
    untagged: Vec<InstanceId>,
    tally: Tally,
    nodes: usize,
    deleted_nodes: usize,
    node_ports: Port,
    services: usize,
    backup: Option<Etcd>,
    /// Each Service as it was before its last edit.
    undo: [Option<Service>; SERVICES],
}

impl History {
    pub fn new(seed: u64, focus: Option<Focus>) -> Self {
        use Theme::*;
        let mut rng = Rng::with_seed(seed);
        let mut themes = BTreeSet::from([
            External,
            Bindings,
            Ingresses,
            Rollouts,
            Typos,
            Replacements,
            Namesakes,
            Guardrails,
            Quotas,
            Losses,
            Calamities,
        ]);
        let odds = [0.25, 0.5, 0.5, 0.8][rng.usize(..4)];
        themes.retain(|theme| rng.f64() < if *theme == Calamities { 0.3 } else { odds });

        if let Some(focus) = focus {
            themes = focus
                .themes
                .iter()
                .copied()
                .chain(focus.calamity.map(|_| Calamities))
                .collect();
        }
        let groups = (rng.u32(0..3) > 0).to_string();
        let mut settings = vec![
            ("NLB_SECURITY_GROUPS", groups.as_str()),
            (
                "QUOTA_RULES_PER_GROUP",
                if rng.bool() { "150" } else { "300" },
            ),
        ];
        settings.extend(
            themes
                .contains(&External)
                .then_some(("EXTERNAL_SERVICES", "true")),
        );
        settings.extend(
            themes
                .contains(&Bindings)
                .then_some(("TARGET_GROUP_BINDINGS", "true")),
        );
        settings.extend(themes.contains(&Ingresses).then_some(("INGRESSES", "true")));
        settings.extend((rng.u32(0..4) == 0).then_some(("HEALTH_PROBE_MODE", "Shared")));
        let mut sim = Sim::empty(seed, &settings);
        sim.provision(|aws| (aws.limits.rules, aws.warm_up) = (RULES, 20 * SECOND));
        sim.install_relay();
        if rng.u32(0..4) == 0 {
            sim.start_trail();
        }

        sim.set_concurrency(rng.usize(2..=4));
        Self {
            sim,
            rng,
            themes,
            focus: focus.unwrap_or_default(),
            is_stricken: false,
            needs_sweep: false,
            limits: BTreeSet::new(),
            is_hampered: false,
            has_a_past: false,
            may_have_orphans: false,
            has_forgotten: false,
            has_withdrawn_consent: false,
            untagged: Vec::new(),
            tally: Tally::default(),
            nodes: 2,
            deleted_nodes: 0,
            node_ports: 30000,
            services: 0,
            backup: None,
            undo: Default::default(),
        }
    }

    /// Fails with the first promise that is broken.
    pub fn play(&mut self) -> Result<Tally, String> {
        self.sim
            .trace(format_args!("the themes are {:?}", self.themes));
        if self.has(Theme::Bindings) {
            self.lend_groups();
        }
        self.has_a_past |= self.has(Theme::Ingresses);
        self.sim
            .join(1)
            .join(2)
            .launch_control_plane("i-cp1")
            .relist();
        // Most faults need something that serves.
        if self.rng.u32(0..4) > 0 {
            self.create_service(0);
            if self.has(Theme::Bindings) {
                self.create_binding("first");
            }
            if self.has(Theme::Ingresses) {
                self.create_ingress("front");
            }
            self.rest()?;
            self.sim.run_for(MINUTE).state().judge.clear_doubts();
            self.sim.settle_ingresses();
        }
        for _ in 0..self.rng.usize(1..=2) {
            self.stormy_round()?;
        }
        self.recover(false)?;
        self.check_following()?;
        self.mend_and_check()?;
        match self.rng.u32(0..4) {
            0 => self.check_digest()?,
            1 => self.check_for_leaks()?,
            2 => self.check_repair()?,
            _ => self.check_watch()?,
        }
        Ok(self.tally)
    }

    fn has(&self, theme: Theme) -> bool {
        self.themes.contains(&theme)
    }

    /// Some steps in bad weather, and then rest.
    fn stormy_round(&mut self) -> Result<(), String> {
        *self.sim.weather() = self.storm();
        self.needs_sweep |= self.has(Theme::Losses);
        for _ in 0..self.rng.usize(2..=7) {
            self.step()?;
            let longest = self.pick(&[0, SECOND / 2, 3 * SECOND, 20 * SECOND, 90 * SECOND]);
            self.sim.run_for(self.rng.u64(0..=longest));
        }
        self.rest()
    }

    fn rest(&mut self) -> Result<(), String> {
        self.end_notices()?;
        self.sim.weather().refusals.clear();
        self.sim.resume_relay();
        let usage = self.sim.try_rest()?;
        self.tally.calls += usage.calls.len();
        self.tally.writes += usage.writes.len();
        self.tally.mishaps += usage.mishaps;
        Ok(())
    }

    fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.rng.usize(..items.len())]
    }

    fn storm(&mut self) -> Weather {
        let mut odds = |most| self.pick(&[0.0, most / 4.0, most]);
        let mishaps = vec![
            (Mishap::CrashBefore, odds(0.004)),
            (Mishap::CrashAfter, odds(0.004)),
            (Mishap::LostReply, odds(0.02)),
            (Mishap::Stall, odds(0.02)),
            (Mishap::ServerError, odds(0.05)),
            (Mishap::Throttle, odds(0.2)),
        ];
        let (duplicated, delayed, dropped) = (odds(0.4), odds(0.6), odds(0.2));
        Weather {
            latency: 20..=self.pick(&[100, 1000]),
            lag: self.pick(&[0, SECOND, 3 * SECOND]),
            page: self.pick(&[3, 400]),
            mishaps,

            duplicated,
            delayed,
            dropped: if self.has(Theme::Losses) {
                dropped
            } else {
                0.0
            },
            ..Weather::default()
        }
    }

    fn step(&mut self) -> Result<(), String> {
        if self.has(Theme::Ingresses) && self.rng.u32(0..3) == 0 {
            self.change_ingress();
            return Ok(());
        }
        match self
            .rng
            .u32(0..if self.has(Theme::Bindings) { 49 } else { 37 })
        {
            0..=4 => self.change_node(),
            5 => self.change_api(),
            6 if self.rng.bool() => _ = self.sim.digest(),
            6 => _ = self.sim.relist(),
            7 => _ = self.sim.sweep(),
            33 => _ = self.sim.watch(),
            8..=12 if self.has(Theme::Rollouts) => self.change_workload(),
            13..=16 if self.has(Theme::Replacements) => self.change_identity(),
            17 | 18 if self.has(Theme::Guardrails) => self.change_guardrail(),
            19 | 20 if self.has(Theme::Quotas) => self.change_quota(),
            21 | 22 if self.has(Theme::Losses) => self.meddle(),
            23 if self.has(Theme::Losses) && !self.is_stricken => self.back_up_or_restore(),
            24 if self.has(Theme::Losses) => _ = self.sim.restart_relay(),
            25 | 26 if self.has(Theme::Namesakes) => self.recreate_service(),
            27 | 28 if self.has(Theme::Typos) => self.make_or_mend_typo(),
            29..=32 if self.has(Theme::Calamities) && !self.is_stricken => return self.calamity(),
            37.. => self.change_binding(),
            _ => self.change_service(),
        }
        Ok(())
    }

    /// From now on some target may be waiting for a successor.
    fn deselect(&mut self) {
        let now: Millis = self.sim.now();
        self.sim.state().judge.deselected_at.get_or_insert(now);
    }
}
