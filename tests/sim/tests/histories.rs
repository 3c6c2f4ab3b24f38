//! Random histories. `ELBOW_HISTORIES` says how many, and `ELBOW_SEED` replays one with its trace.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;

use elbow_sim::Sabotage;
use elbow_sim::history::{History, Tally};

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok()?.parse().ok()
}

/// A soak takes long, so it tells of its progress and its failures as it goes.
fn play(seed: u64) -> Result<Tally, String> {
    if seed > 0 && seed.is_multiple_of(5000) {
        println!("{seed} histories so far");
    }
    let ended = History::new(seed, None).play();
    ended
        .map_err(|problem| format!("ELBOW_SEED={seed}: {:.150}", problem.replace('\n', " ")))
        .inspect_err(|failure| println!("{failure}"))
}

#[test]
fn every_history_keeps_the_promises() {
    if let Some(seed) = setting("ELBOW_SEED") {
        let mut history = History::new(seed, None);
        let ended = history.play();
        history.sim.or_fail(ended);
        return;
    }
    let (count, next) = (
        setting("ELBOW_HISTORIES").unwrap_or(1000),
        AtomicU64::new(0),
    );
    let work = || {
        let seeds =
            std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|&seed| seed < count);
        seeds.map(play).collect::<Vec<_>>()
    };
    let results: Vec<_> = thread::scope(|scope| {
        let threads = thread::available_parallelism().map_or(1, Into::into);
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
        workers
            .into_iter()
            .flat_map(|worker| worker.join().unwrap())
            .collect()
    });
    let sum = |part: fn(&Tally) -> usize| results.iter().flatten().map(part).sum::<usize>();
    let dead_letters = sum(|tally| tally.dead_letters);
    println!(
        "{count} histories: {} calls, {} writes, {} mishaps, {dead_letters} dead letters",
        sum(|tally| tally.calls),
        sum(|tally| tally.writes),
        sum(|tally| tally.mishaps),
    );
    let failures: Vec<_> = results
        .iter()
        .filter_map(|result| result.clone().err())
        .collect();
    assert!(
        failures.is_empty(),
        "{} histories failed:\n{}",
        failures.len(),
        failures.join("\n")
    );
    assert!(
        dead_letters * 20 <= results.len(),
        "dead letters should be rare, even in such weather"
    );
}

#[test]
fn a_seed_always_gives_the_same_history() {
    let play = || {
        let mut history = History::new(7, None);
        (history.play(), history.sim.now(), history.sim.items())
    };
    assert_eq!(play(), play());
}

#[test]
fn the_loss_of_any_safeguard_is_caught() {
    for sabotage in [
        Sabotage::Lease,
        Sabotage::VersionCheck,
        Sabotage::FingerprintClearing,
        Sabotage::FirstSighting,
        Sabotage::EventTime,
        Sabotage::Dormancy,
        Sabotage::ItemIsolation,
        Sabotage::UntaggedLookup,
    ] {
        let caught = (0..1000)
            .find_map(|seed| Some((seed, History::new(seed, Some(sabotage)).play().err()?)));
        let (seed, problem) = caught.unwrap_or_else(|| panic!("no history notices {sabotage:?}"));
        assert!(
            History::new(seed, None).play().is_ok(),
            "history {seed} fails even unsabotaged"
        );
        println!("{sabotage:?} is caught by history {seed}: {problem:.120}");
    }
}
