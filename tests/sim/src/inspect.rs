//! Short ways for a test to look at what elbow made and said.

use elbow_core::base::Port;
use elbow_core::cloud::classic;
use elbow_core::cloud::network::{self, TargetGroup};
use elbow_core::event::report::{Kind, Outcome};
use elbow_core::model::history::Entry;

use crate::Sim;
use crate::cluster::Service;

impl Sim {
    pub fn classic(&self, service: &Service) -> classic::Observed {
        classic::Observed::clone(&self.aws().classic[&service.balancer()])
    }

    pub fn network(&self, service: &Service) -> network::Observed {
        self.aws()
            .network_named(&service.balancer())
            .expect("no network load balancer")
            .clone()
    }

    /// The one that the listener on `port` forwards to.
    pub fn target_group(&self, service: &Service, port: Port) -> TargetGroup {
        let listener = self
            .network(service)
            .listeners
            .into_iter()
            .find(|listener| listener.port == port);
        TargetGroup::clone(&self.aws().target_groups[&listener.unwrap().target_group.unwrap()])
    }

    /// The instances that the load balancer of this name has, in its first target group if it has those.
    pub fn members(&self, balancer: &str) -> Vec<String> {
        let aws = self.aws();
        let members = aws.classic.get(balancer).map_or_else(
            || {
                &aws.target_groups[aws.network_named(balancer).unwrap().listeners[0]
                    .target_group
                    .as_ref()
                    .unwrap()]
                .members
            },
            |found| &found.members,
        );
        members.iter().map(Into::into).collect()
    }

    /// What `elbow history` would show, without the times.
    pub fn history(&self) -> Vec<String> {
        let mut items = self.items();
        items.retain(|item| item.partition.starts_with("history/"));
        let entries = items
            .iter()
            .flat_map(|item| serde_json::from_str::<Vec<Entry>>(&item.body).unwrap());
        let line =
            |Entry {
                 act,
                 names,
                 cause,
                 who,
                 text,
                 ..
             }| format!("{act:?} {} ({cause}, {who}): {text}", names.join(" "));
        entries.map(line).collect()
    }

    /// Whether some result has asked the relay for a listing since the last one.
    pub fn wants_listing(&self) -> bool {
        let state = self.state();
        let listed = state
            .results
            .get(&(Kind::Snapshot, String::new()))
            .map(|result| result.time);
        state.listing_wanted_at > listed
    }

    /// The ingress rules that were added to one of the landscape's groups.
    pub fn added_rules(&self, group: &str) -> Vec<String> {
        let state = self.state();
        let [old, new] =
            [&state.judge.theirs, &state.aws].map(|aws| &aws.groups[&group.into()].ingress);
        new.keys()
            .filter(|rule| !old.contains_key(rule))
            .map(ToString::to_string)
            .collect()
    }

    /// Fails unless the latest result for an object has this outcome, and messages with all these words.
    #[track_caller]
    pub fn assert_result(&self, kind: Kind, name: &str, outcome: Outcome, words: &[&str]) {
        let result = self.result(kind, name);
        let text: String = result
            .messages
            .iter()
            .map(|message| format!("{message}\n"))
            .collect();
        let holds = result.outcome == outcome && words.iter().all(|word| text.contains(word));
        self.or_fail(holds.then_some(()).ok_or(format!(
            "expected {outcome:?} with {words:?}, not {result:#?}"
        )));
    }

    #[track_caller]
    pub fn assert_service(&self, name: &str, outcome: Outcome, words: &[&str]) {
        self.assert_result(Kind::Service, name, outcome, words);
    }
}
