//! Prints what elbow does at sizes and rates that the local AWS is too slow for.

use std::collections::BTreeMap;
use std::time::Instant;

use elbow_sim::{Usage, workloads};

/// Listings and sweeps in a month, at one every ten minutes.
const PERIODS: f64 = 6.0 * 730.0;

/// USD in us-east-1, on arm64 with 256 MB. A message is sent, received and deleted.
fn dollars(usage: &Usage) -> f64 {
    let lambda = usage.invocations as f64 * 0.20 + usage.busy as f64 / 1000.0 * 0.25 * 13.3334;
    let table = usage.write_units as f64 * 0.625 + usage.read_units as f64 * 0.125;
    let messages =
        usage.events as f64 * 1.00 + (usage.deliveries + usage.results) as f64 * 3.0 * 0.40;
    (lambda + table + messages) / 1e6
}

fn verdict(met: bool) -> &'static str {
    if met { "met" } else { "MISSED" }
}

fn main() {
    println!(
        "On the strict model: 100 ms for a call to EC2 or ELB, 10 ms for any other, on a \
         simulated clock\n"
    );
    let calls = workloads::duplicates().network_calls();
    println!(
        "duplicate and stale events: {calls} calls (0: {})",
        verdict(calls == 0)
    );
    let sweep = workloads::sweep_of_20();
    let (calls, writes) = (sweep.network_calls(), sweep.writes.len());
    println!(
        "sweep of 20 Services: {calls} calls, {writes} writes (80 and 0: {})",
        verdict(calls <= 80 && writes == 0)
    );
    let (_, most) = workloads::burst_of_100();
    println!(
        "100 nodes in a second: at most {most} registrations for one pool (3: {})",
        verdict(most <= 3)
    );
    let writes = workloads::rollout_of_100();
    println!(
        "100 pods replaced in waves of 25: {writes} writes to their target group (20: {})",
        verdict(writes <= 20)
    );
    for creations in [0, 50] {
        let drain = workloads::spot_notice(creations);
        let ratio = drain.took as f64 / drain.floor as f64;
        println!(
            "Spot notice, 200 load balancers, {creations} creations: {:.1} s, {ratio:.2} x the \
             rate limits' floor, {} dead letters, at most {} receives (1.2 and 0: {})",
            drain.took as f64 / 1000.0,
            drain.dead_letters,
            drain.usage.most_receives,
            verdict(ratio <= 1.2 && drain.dead_letters == 0),
        );
    }
    for (nodes, services) in [(10, 5), (100, 20), (1000, 200)] {
        println!("\n{nodes} nodes, {services} Services");
        println!(
            "{:22}{:>7}{:>8}{:>8}{:>8}{:>10}{:>11}{:>9}{:>10}{:>7}",
            "",
            "calls",
            "RCU",
            "WCU",
            "events",
            "Lambda s",
            "longest s",
            "item KB",
            "event KB",
            "CPU s"
        );
        let mut costs = BTreeMap::new();
        workloads::life(nodes, services, |name, run| {
            let started = Instant::now();
            let usage = run();
            println!(
                "{name:22}{:7}{:8}{:8}{:8}{:10.1}{:11.1}{:9.1}{:10.1}{:7.2}",
                usage.network_calls(),
                usage.read_units,
                usage.write_units,
                usage.events,
                usage.busy as f64 / 1000.0,
                usage.longest as f64 / 1000.0,
                usage.largest_item as f64 / 1024.0,
                usage.largest_event as f64 / 1024.0,
                started.elapsed().as_secs_f64(),
            );
            costs.insert(name, dollars(&usage));
        });
        let cost = |name| costs.get(name).copied().unwrap_or_default();
        // Each day a tenth of the nodes are replaced, and a tenth of the Services edited.
        let churn = 3.0
            * (nodes as f64 * (cost("one node joins") + cost("one node goes"))
                + services as f64 * cost("one Service is edited"));
        println!(
            "a month: ${:.2} for listings and sweeps, ${churn:.2} for changes",
            PERIODS * (cost("listing") + cost("sweep"))
        );
    }
}
