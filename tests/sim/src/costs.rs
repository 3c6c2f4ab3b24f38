//! What a cluster's life costs, and the most that it may. `make bench` prints this, and the tests
//! hold the same figures to their targets.

use std::collections::BTreeMap;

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
