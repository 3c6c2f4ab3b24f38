//! What a cluster's life costs, and the most that it may. `make bench` prints this, and the tests
//! hold the same figures to their targets.

use std::collections::BTreeMap;

use elbow_core::base::Millis;
use elbow_core::plan::watch;

use crate::Sim;
use crate::Usage;
use crate::workloads::{self, Size};

pub const SMALL: Size = Size::sound(100, 20);
pub const LARGE: Size = Size::sound(1000, 200);
pub const TROUBLED: Size = Size {
    unrouted: 50,
    refused: 10,
    ..LARGE
};
pub const LARGEST: Size = Size {
    unrouted: 250,
    ..Size::sound(5000, 1000)
};

const DAYS: f64 = 730.0 / 24.0;
/// Listings and sweeps in a month, at one every ten minutes. Two listings a day are full ones.
const PERIODS: f64 = DAYS * 24.0 * 6.0;
const FULL_LISTINGS: f64 = DAYS * 2.0;
const WATCHES: f64 = DAYS * 24.0 * 60.0;
const HEARTBEATS: f64 = WATCHES * 60.0 / 50.0;
/// For each metric that an alarm looks at. Only `ContestedAlarm` is there for the watch's sake.
const ALARM: f64 = 0.10;

/// A month's heartbeats and watches, with their alarm.
fn vigil(watch: &Usage, heartbeat: &Usage) -> f64 {
    WATCHES * dollars(watch) + HEARTBEATS * dollars(heartbeat) + ALARM
}

/// USD in us-east-1, on arm64 with 256 MB. A message is sent, received and deleted.
pub fn dollars(usage: &Usage) -> f64 {
    let lambda = usage.invocations as f64 * 0.20 + usage.busy as f64 / 1000.0 * 0.25 * 13.3334;
    let table = usage.write_units as f64 * 0.625 + usage.read_units as f64 * 0.125;
    let messages =
        usage.events as f64 * 1.00 + (usage.deliveries + usage.results) as f64 * 3.0 * 0.40;
    (lambda + table + messages) / 1e6
}

/// What each step of [`workloads::life`] has used.
pub struct Life {
    size: Size,
    steps: BTreeMap<&'static str, Usage>,
}

impl Life {
    /// `watch` sees each step as it ends.
    pub fn of(size: Size, mut watch: impl FnMut(&str, &Usage)) -> Self {
        let mut steps = BTreeMap::new();
        workloads::life(size, |name, usage| {
            watch(name, &usage);
            steps.insert(name, usage);
        });
        Self { size, steps }
    }

    fn cost(&self, step: &str) -> f64 {
        dollars(&self.steps[step])
    }

    /// A month's listings and sweeps.
    pub fn upkeep(&self) -> f64 {
        (PERIODS - FULL_LISTINGS) * self.cost("a listing")
            + FULL_LISTINGS * self.cost("a full listing")
            + PERIODS * self.cost("a sweep")
    }

    pub fn vigil(&self) -> f64 {
        vigil(&self.steps["a watch"], &self.steps["a heartbeat"])
    }

    /// Each day a tenth of the nodes are replaced, and a tenth of the Services edited.
    pub fn churn(&self) -> f64 {
        let nodes = self.cost("one node joins") + self.cost("one node goes");
        let edits = self.cost("one Service is edited");
        DAYS / 10.0 * (self.size.nodes as f64 * nodes + self.size.services as f64 * edits)
    }

    fn most(&self, figure: impl Fn(&Usage) -> usize) -> f64 {
        self.steps.values().map(figure).max().unwrap_or(0) as f64
    }
}

#[derive(Debug)]
pub struct Target {
    pub what: String,
    pub found: f64,
    pub most: f64,
}

impl Target {
    pub fn new(what: impl Into<String>, found: f64, most: f64) -> Self {
        let what = what.into();
        Self { what, found, most }
    }

    fn count(what: impl Into<String>, found: usize, most: usize) -> Self {
        Self::new(what, found as f64, most as f64)
    }

    pub fn is_met(&self) -> bool {
        self.found <= self.most
    }
}

/// For a cluster in which nothing happens.
pub fn at_rest(life: &Life) -> Vec<Target> {
    let listing = &life.steps["a listing"];
    let named = |what| format!("{}: {what}", life.size);
    vec![
        Target::count(
            named("a listing's events from the relay"),
            listing.relay_events,
            4,
        ),
        Target::count(named("a listing's write units"), listing.write_units, 50),
        Target::new(
            named("dollars a month for listings and sweeps"),
            life.upkeep(),
            7.0,
        ),
    ]
}

/// For the lives of [`SMALL`] and [`LARGE`].
pub fn in_proportion(small: &Life, large: &Life) -> Vec<Target> {
    let (joining, strangers) = ("one node joins", "a stranger's instance lives and dies");
    let reads =
        |life: &Life| life.steps[strangers].read_units + life.steps[strangers].network_calls();
    let mut targets = vec![
        Target::new(
            format!("{SMALL}: dollars a month for listings and sweeps"),
            small.upkeep(),
            1.0,
        ),
        Target::count(
            format!("{LARGE}: a node's joining, write units"),
            large.steps[joining].write_units,
            800,
        ),
        Target::count(
            "a stranger's instance: write units",
            large.steps[strangers].write_units,
            0,
        ),
        Target::count(
            "a stranger's instance: reads, against the small cluster's",
            reads(large),
            reads(small) + 2,
        ),
    ];
    let call = |life: &Life| life.steps["a stranger changes its load balancer"].clone();
    targets.extend([
        Target::new(
            format!("{SMALL}: dollars a month for watches and heartbeats"),
            small.vigil(),
            1.0,
        ),
        Target::count("a stranger's call: write units", call(large).write_units, 0),
        Target::count(
            "a stranger's call: reads, against the small cluster's",
            call(large).calls.len(),
            call(small).calls.len(),
        ),
    ]);
    for (name, usage) in &large.steps {
        let growth = usage.read_units as f64 / small.steps[name].read_units as f64;
        targets.push(Target::new(
            format!("growth of read units: {name}"),
            growth,
            12.0,
        ));
    }
    targets
}

/// How soon elbow knows of damage, and what that takes.
pub fn promptness() -> Vec<Target> {
    let seconds = |time: Millis| time as f64 / 1000.0;
    let repair = |(what, took)| {
        Target::new(
            format!("{what} is removed by hand: seconds from the event to the repair"),
            seconds(took),
            2.0,
        )
    };
    let mut targets = Vec::from_iter(workloads::repairs().into_iter().map(repair));

    let heartbeat = Sim::with_nodes(1, &[]).heartbeat().rest();
    // CloudWatch is allowed two minutes to take the figure in, and to raise the alarm.
    for (groups, most) in [(50, 180.0), (200, 360.0)] {
        let (took, watch) = workloads::outage(groups);
        let named = |what| format!("{groups} target groups: {what}");
        targets.extend([
            Target::new(
                named("seconds from an outage to its alarm's figure"),
                seconds(took),
                most,
            ),
            Target::count(
                named("a watch's calls to ELB"),
                watch.network_calls(),
                watch::ALLOWANCE,
            ),
            Target::count(named("a watch's throttled calls"), watch.throttles, 0),
        ]);
        let cost = Target::new(
            named("dollars a month for watches and heartbeats"),
            vigil(&watch, &heartbeat),
            1.0,
        );
        targets.extend((groups == 50).then_some(cost));
    }
    targets
}

/// For the life of [`LARGEST`].
pub fn within_limits(life: &Life) -> Vec<Target> {
    let named = |what| format!("{}: {what}", life.size);
    let seconds = life.most(|usage| usage.longest as usize) / 1000.0;
    vec![
        Target::new(named("the longest invocation, seconds"), seconds, 45.0),
        Target::new(
            named("the largest item, KB"),
            life.most(|usage| usage.largest_item) / 1024.0,
            200.0,
        ),
        Target::new(
            named("dead letters"),
            life.most(|usage| usage.dead_letters),
            0.0,
        ),
    ]
}
