//! Random histories. `ELBOW_HISTORIES` says how many, and `ELBOW_SEED` replays one with its trace.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;

use elbow_sim::Sabotage;
use elbow_sim::history::{Calamity, Focus, History, Tally, Theme};

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok()?.parse().ok()
}

fn untraced(seed: u64, focus: Option<Focus>, sabotage: Option<Sabotage>) -> Result<Tally, String> {
    let mut history = History::new(seed, focus);
    history.sim.sabotage(sabotage);
    history.sim.untraced();
    catch_unwind(AssertUnwindSafe(|| history.play())).unwrap_or_else(|_| Err("a panic".into()))
}

/// A soak takes long, so it tells of its progress and its failures as it goes.
fn play(seed: u64) -> Result<Tally, String> {
    if seed > 0 && seed.is_multiple_of(5000) {
        println!("{seed} histories so far");
    }
    let ended = untraced(seed, None, None);
    ended
        .map_err(|problem| format!("ELBOW_SEED={seed}: {:.260}", problem.replace('\n', " ")))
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
        setting("ELBOW_HISTORIES").unwrap_or(500),
        AtomicU64::new(setting("ELBOW_FIRST_SEED").unwrap_or(0)),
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

/// Each safeguard is looked for in the kind of history that needs it, which saves playing many others.
#[test]
fn the_loss_of_any_safeguard_is_caught() {
    use Calamity::*;
    use Theme::*;
    let about = |themes| Focus {
        themes,
        ..Focus::default()
    };
    let meeting = |calamity| Focus {
        calamity: Some(calamity),
        ..Focus::default()
    };

    let all = [
        (Sabotage::Lease, about(&[Replacements])),
        (Sabotage::VersionCheck, about(&[])),
        (Sabotage::FingerprintClearing, about(&[])),
        (Sabotage::FirstSighting, meeting(RebuiltCluster)),
        (Sabotage::EventTime, meeting(OldEvents)),
        (
            Sabotage::Dormancy,
            Focus {
                themes: &[External],
                ..meeting(TightQuota)
            },
        ),
        (Sabotage::ItemIsolation, meeting(UnreadableService)),
        (Sabotage::UntaggedLookup, meeting(LostTags)),
        (Sabotage::OwnSpec, about(&[Replacements])),
        (
            Sabotage::FollowedPods,
            about(&[External, Rollouts, Replacements]),
        ),
        (Sabotage::Handover, about(&[External, Rollouts])),
        (Sabotage::SharedRule, about(&[External, Quotas])),
        (Sabotage::Namesakes, about(&[External, Namesakes])),
        (Sabotage::EarlyRecord, about(&[External, Quotas])),
        (Sabotage::Neighbours, about(&[Bindings])),
        (Sabotage::Consent, about(&[Bindings])),
    ];
    let mut unnoticed = Vec::new();
    for (sabotage, focus) in all {
        let focus = Some(focus);
        let caught =
            (0..1000).find_map(|seed| Some((seed, untraced(seed, focus, Some(sabotage)).err()?)));
        let Some((seed, problem)) = caught else {
            unnoticed.push(sabotage);
            continue;
        };
        assert!(
            untraced(seed, focus, None).is_ok(),
            "history {seed} fails even without {sabotage:?}"
        );
        println!("{sabotage:?} is caught by history {seed}: {problem:.120}");
    }
    assert!(unnoticed.is_empty(), "no history notices {unnoticed:?}");
}
