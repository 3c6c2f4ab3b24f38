//! Every story ends as a clean run would, whichever write it dies at or loses the reply to. No sweep
//! helps it there: only the return of its own messages.

use elbow_sim::cluster::Service;
use elbow_sim::stories::{self, Story};
use elbow_sim::{Mishap, SECOND, Sim};

fn survive_everything(stories: Vec<Story>) {
    let mut runs = 0;
    for Story { name, before, play } in &stories {
        let start = |trap| {
            let mut sim = before.clone();
            (sim.weather().trap, sim.weather().lag) = (trap, SECOND);
            play(&mut sim);
            sim
        };
        let mut undisturbed = start(None);
        let usage = undisturbed
            .try_converge()
            .map_err(|problem| format!("{name}: {problem}"));
        let usage = undisturbed.or_fail(usage);
        assert!(!usage.writes.is_empty(), "{name} changes nothing");
        // A read whose reply is lost is only made again, which the random histories show.
        for (call, _) in usage
            .calls
            .iter()
            .enumerate()
            .filter(|(_, made)| !made.is_read())
        {
            for mishap in [Mishap::CrashBefore, Mishap::CrashAfter, Mishap::LostReply] {
                let mut sim = start(Some((call, mishap)));
                let ended = sim
                    .try_converge()
                    .map_err(|problem| format!("{name}, {mishap:?} at call {call}: {problem}"));
                assert_eq!(sim.or_fail(ended).mishaps, 1);
                runs += 1;
            }
        }
    }
    println!("{} stories, {runs} runs", stories.len());
}

#[test]
fn classic_load_balancers() {
    survive_everything(stories::classic());
}

#[test]
fn network_load_balancers() {
    survive_everything(stories::network(false));
}

#[test]
fn network_load_balancers_with_groups() {
    survive_everything(stories::network(true));
}

#[test]
fn nodes_and_routes() {
    survive_everything(stories::nodes());
}

#[test]
fn the_api_load_balancer() {
    survive_everything(stories::api());
}

/// The spec is then the last one that was carried out in full, and AWS is not.
#[test]
fn an_edit_that_dies_half_way_and_is_undone_leaves_no_trace() {
    for service in [Service::classic("web"), Service::network("web")].map(|web| web.port(80, 30080))
    {
        let edited = service.clone().port(443, 30443);
        let mut before = Sim::with_nodes(2, &[]);
        before.apply(&service).converge();
        for call in 0..before.clone().apply(&edited).rest().calls.len() {
            let mut sim = before.clone();
            sim.weather().trap = Some((call, Mishap::CrashAfter));
            sim.apply(&edited)
                .run_for(20 * SECOND)
                .apply(&service)
                .converge();
        }
    }
}
