//! Whole load balancers are tested on the strict model. This is the order of one listener's calls.

use fastrand::Rng;

use super::rules::{Room, Target, WantedRule, changes};
use crate::base::ids::Arn;
use crate::base::pending::CreatedIds;
use crate::cloud::action::Action;
use crate::cloud::application::{Change, Rule};
use crate::cloud::http::{Conditions, Handling, Part, Reply, Request};
use crate::model::application::Source;
use crate::plan::balancer::Phase;

const PATTERNS: [&str; 7] = ["/*", "/a*", "/a/*", "/a/b", "/b*", "/b/c", "/c"];
const PATHS: [&str; 8] = ["/", "/a", "/a/b", "/a/x", "/b", "/b/c", "/c", "/d"];

fn to(group: &str) -> Handling<Arn> {
    Reply::to(group.into()).into()
}

fn wanted(path: &str, group: &str) -> WantedRule {
    let mut conditions = Conditions::default();
    conditions.add(Part::Path, [path.into()]);
    WantedRule {
        source: Source {
            namespace: "shop".into(),
            name: "web".into(),
        },
        conditions,
        handling: to(group),
        tags: Default::default(),
    }
}

#[derive(Clone)]
struct Listener {
    rules: Vec<Rule>,
    default: Handling<Arn>,
}

impl Listener {
    /// Numbered without gaps, as the AWS Load Balancer Controller does.
    fn of(rules: &[WantedRule], default: &str) -> Self {
        let rule = |(priority, rule): (u16, &WantedRule)| Rule {
            arn: format!("rule-{priority}").as_str().into(),
            priority,
            conditions: rule.conditions.clone(),
            handling: Some(rule.handling.clone()),
        };
        Self {
            rules: (1..).zip(rules).map(rule).collect(),
            default: to(default),
        }
    }

    fn route(&self, path: &str) -> Handling<Arn> {
        let request = Request {
            path: path.into(),
            ..Request::default()
        };
        self.rules
            .iter()
            .find(|rule| rule.conditions.are_met_by(&request))
            .map_or(self.default.clone(), |rule| rule.handling.clone().unwrap())
    }

    fn apply(&mut self, action: &Action, created: &mut CreatedIds) {
        let Ok(Action::Application(change)) = action.clone().with_ids(created) else {
            panic!("{action}")
        };
        match change {
            Change::CreateRule {
                priority,
                conditions,
                handling,
                ..
            } => {
                let arn = format!("new-{priority}");
                created.record(&action.creates().unwrap(), arn.clone());
                self.rules.push(Rule {
                    arn: arn.as_str().into(),
                    priority,
                    conditions,
                    handling: Some(handling),
                });
            }
            Change::ModifyRule {
                rule,
                conditions,
                handling,
                ..
            } => {
                let rule = self.rules.iter_mut().find(|live| live.arn == rule).unwrap();
                (rule.conditions, rule.handling) = (conditions, Some(handling));
            }
            Change::SetPriorities { priorities, .. } => {
                for (arn, priority) in priorities {
                    self.rules
                        .iter_mut()
                        .find(|live| live.arn == arn)
                        .unwrap()
                        .priority = priority;
                }
            }
            Change::DeleteRule { rule, .. } => self.rules.retain(|live| live.arn != rule),
            Change::SetDefault { default, .. } => self.default = default,
            other => panic!("{other}"),
        }
        self.rules.sort_by_key(|rule| rule.priority);
        assert!(
            self.rules
                .is_sorted_by(|one, next| one.priority < next.priority),
            "a priority is taken twice"
        );
    }

    /// Takes the steps of each stage in any order, and checks every request after every call.
    fn change_to(
        &mut self,
        rules: &[WantedRule],
        default: &str,
        room: Room,
        rng: &mut Rng,
    ) -> Vec<&'static str> {
        let (before, after) = (self.clone(), Self::of(rules, default));
        let target = Target {
            listener: "listener".into(),
            port: 80,
            live: &before.rules,
            wanted: rules,
            default: Some(to(default)).filter(|new| *new != before.default),
        };
        let (writes, mut created, mut calls) = (
            changes(&target, |_| false, room, |_, tags| tags.clone()).writes,
            CreatedIds::default(),
            Vec::new(),
        );
        for steps in writes.stages(Phase::Switch) {
            let mut steps = Vec::from_iter(steps);
            rng.shuffle(&mut steps);
            for action in steps.into_iter().flat_map(|step| step.actions()) {
                self.apply(action, &mut created);
                calls.push(action.call());
                for path in PATHS {
                    assert!(
                        [before.route(path), after.route(path)].contains(&self.route(path)),
                        "{path} after {action}, from {:?} to {rules:?}",
                        before.rules
                    );
                }
            }
        }
        let contents = |listener: &Self| {
            Vec::from_iter(
                listener
                    .rules
                    .iter()
                    .map(|rule| (rule.conditions.clone(), rule.handling.clone())),
            )
        };
        assert_eq!(
            (contents(self), &self.default),
            (contents(&after), &after.default)
        );
        calls
    }
}

#[test]
fn no_request_is_misrouted_between_any_two_calls() {
    for seed in 0..4000 {
        let rng = &mut Rng::with_seed(seed);
        let mut rules = || {
            Vec::from_iter((0..rng.usize(..6)).map(|_| {
                wanted(
                    rng.choice(PATTERNS).unwrap(),
                    rng.choice(["x", "y", "z"]).unwrap(),
                )
            }))
        };
        let (old, new) = (rules(), rules());
        let (default, room) = (
            rng.choice(["none", "none", "other"]).unwrap(),
            rng.choice([Room::Ample, Room::Tight]).unwrap(),
        );
        Listener::of(&old, "none").change_to(&new, default, room, rng);
    }
}

#[test]
fn a_new_path_takes_one_rule_and_one_renumbering_at_most() {
    let rng = &mut Rng::with_seed(0);
    let mut rules = Vec::from_iter((0..90).map(|number| wanted(&format!("/{number}"), "x")));
    let mut listener = Listener::of(&rules, "none");

    rules.insert(40, wanted("/new", "y"));
    assert_eq!(
        listener.change_to(&rules, "none", Room::Ample, rng),
        ["elbv2:SetRulePriorities", "elbv2:CreateRule"]
    );
    rules.insert(41, wanted("/newer", "y"));
    assert_eq!(
        listener.change_to(&rules, "none", Room::Ample, rng),
        ["elbv2:CreateRule"]
    );
    assert!(
        listener
            .change_to(&rules, "none", Room::Ample, rng)
            .is_empty()
    );
}

#[test]
fn at_a_full_quota_a_path_is_changed_in_place() {
    let mut listener = Listener::of(
        &[wanted("/c", "x"), wanted("/a/b", "x"), wanted("/b*", "y")],
        "none",
    );
    let rules = [wanted("/a*", "x"), wanted("/b*", "y")];
    assert_eq!(
        listener.change_to(&rules, "none", Room::Tight, &mut Rng::with_seed(0)),
        ["elbv2:DeleteRule", "elbv2:ModifyRule"]
    );
}
