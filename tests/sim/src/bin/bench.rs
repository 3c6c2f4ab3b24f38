//! Prints what elbow does at sizes and rates that the local AWS is too slow for.
//!
//! `--largest` adds 5,000 Nodes, which takes several minutes.

use elbow_sim::Usage;
use elbow_sim::costs::{self, Life, Target};
use elbow_sim::workloads::{self, Size};

fn heading(title: &dyn std::fmt::Display) {
    println!(
        "\n{title}\n{:38}{:>7}{:>8}{:>8}{:>8}{:>10}{:>11}{:>9}{:>10}{:>12}",
        "",
        "calls",
        "RCU",
        "WCU",
        "events",
        "Lambda s",
        "longest s",
        "item KB",
        "event KB",
        "$ for 1,000"
    );
}

fn row(name: &str, usage: &Usage) {
    println!(
        "{name:38}{:7}{:8}{:8}{:8}{:10.1}{:11.1}{:9.1}{:10.1}{:12.3}",
        usage.network_calls(),
        usage.read_units,
        usage.write_units,
        usage.events,
        usage.busy as f64 / 1000.0,
        usage.longest as f64 / 1000.0,
        usage.largest_item as f64 / 1024.0,
        usage.largest_event as f64 / 1024.0,
        costs::dollars(usage) * 1000.0,
    );
}

fn live(size: Size) -> Life {
    heading(&size);
    let life = Life::of(size, row);
    let (upkeep, vigil, churn) = (life.upkeep(), life.vigil(), life.churn());
    println!(
        "a month: ${upkeep:.2} for listings and sweeps, ${vigil:.2} for watches and heartbeats, ${churn:.2} for changes"
    );
    life
}

fn budgets() -> Vec<Target> {
    let count = |what: &str, found: usize, most| Target::new(what, found as f64, most);
    let sweep = workloads::sweep_of_20();
    let mut targets = vec![
        count(
            "duplicate and stale events: calls",
            workloads::duplicates().network_calls(),
            0.0,
        ),
        count("a sweep of 20 Services: calls", sweep.network_calls(), 80.0),
        count("a sweep of 20 Services: writes", sweep.writes.len(), 0.0),
        count(
            "100 nodes in a second: registrations for one pool",
            workloads::burst_of_100().1,
            3.0,
        ),
        count(
            "100 pods replaced in waves of 25: writes",
            workloads::rollout_of_100(),
            20.0,
        ),
    ];
    let drains = [
        ("alone", workloads::spot_notice(0)),
        ("beside 50 creations", workloads::spot_notice(50)),
        ("during a sweep", workloads::spot_notice_during_a_sweep()),
    ];
    for (beside, drain) in drains {
        let what = format!("a Spot drain of 200 load balancers {beside}");
        let (took, floor) = (drain.took as f64 / 1000.0, drain.floor as f64 / 1000.0);
        targets.push(Target::new(format!("{what}: seconds"), took, floor * 1.2));
        targets.push(count(
            &format!("{what}: dead letters"),
            drain.usage.dead_letters,
            0.0,
        ));
    }
    targets
}

fn main() {
    println!(
        "On the strict model: 100 ms for a call to EC2 or ELB, 10 ms for any other, on a \
         simulated clock"
    );
    let mut targets = budgets();
    targets.extend(costs::promptness());
    live(Size::sound(10, 5));
    let [small, large, troubled] = [costs::SMALL, costs::LARGE, costs::TROUBLED].map(live);
    targets.extend([&large, &troubled].into_iter().flat_map(costs::at_rest));
    targets.extend(costs::in_proportion(&small, &large));

    heading(&"20 Services with 50 pods each as targets");
    workloads::life_of_pods(|name, usage| row(name, &usage));
    if std::env::args().any(|argument| argument == "--largest") {
        targets.extend(costs::within_limits(&live(costs::LARGEST)));
    }

    println!("\n{:>9}{:>9}", "found", "at most");
    for target in &targets {
        let verdict = if target.is_met() { "met" } else { "MISSED" };
        let Target { what, found, most } = target;
        println!("{found:9.2}{most:9.2}  {verdict:6}  {what}");
    }
}
