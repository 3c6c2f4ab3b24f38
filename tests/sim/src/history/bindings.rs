//! What people do to their TargetGroupBindings, and what the owners of the target groups do.

use elbow_core::cloud::action::{Action, PodTargets};
use elbow_core::cloud::target::{BackendPool, Target};
use elbow_core::event::report::{Kind, Outcome};

use super::History;
use crate::aws::LENDER;
use crate::cluster::Binding;
use crate::verify::ensure;

const OPEN: [&str; 2] = ["lent-pods", "lent-nodes"];
/// One has no tag, and one is for another namespace.
const CLOSED: [(&str, Option<&str>); 2] = [
    ("lent-secret-pods", None),
    ("lent-payments-pods", Some("payments default-2")),
];
const NAMESPACES: Option<&str> = Some("shop default");

impl History {
    pub(super) fn lend_groups(&mut self) {
        self.has_a_past = true;
        for (name, namespaces) in OPEN
            .map(|name| (name, NAMESPACES))
            .into_iter()
            .chain(CLOSED)
        {
            self.sim.provision(|aws| aws.lend(name, namespaces));
        }
        self.sim.state().judge.bindings.closed = CLOSED.map(|(name, _)| name).into();
    }

    pub(super) fn change_binding(&mut self) {
        let (name, group) = (
            self.pick(&["first", "first", "second", "third"]),
            self.pick(&OPEN),
        );
        let old = self
            .sim
            .cluster
            .etcd
            .bindings
            .get(name)
            .map(|(binding, _)| binding.clone());
        match (self.rng.u32(0..12), old) {
            (0, _) => self.share(group),
            (1, _) => {
                let namespaces = self.pick(&[NAMESPACES, None, Some("shop")]);
                self.sim
                    .trace(format_args!("{group} is for {namespaces:?}"));
                (self.needs_sweep, self.has_withdrawn_consent) = (true, true);
                self.sim.provision(|aws| aws.consent(group, namespaces));
            }
            (2, _) => {
                self.sim.trace(format_args!("{group} is made again"));
                self.needs_sweep = true;
                self.sim.provision(|aws| aws.lend(group, NAMESPACES));
            }
            (_, None) => self.create_binding(name),
            (3 | 4, Some(_)) => _ = self.sim.unbind(name),
            (_, Some(old)) => {
                let new = self.edited_binding(old);
                self.sim.bind(&new);
            }
        }
    }

    pub(super) fn create_binding(&mut self, name: &str) {
        let group = self.pick(&[
            OPEN[0],
            OPEN[0],
            OPEN[0],
            OPEN[1],
            OPEN[1],
            OPEN[1],
            CLOSED[0].0,
            CLOSED[1].0,
        ]);
        self.services += 1;
        let new = Binding {
            uid: format!("binding-{}", self.services),
            arn: self
                .rng
                .bool()
                .then(|| self.sim.aws().lent(group).arn.to_string()),
            ..Binding::new(name, group, self.pick(&["web-0", "web-0", "web-1"]))
        };
        self.sim.bind(&new);
    }

    /// Its target group stays, because the definition of the kind allows no other.
    fn edited_binding(&mut self, old: Binding) -> Binding {
        self.deselect();
        match self.rng.u32(0..4) {
            0 => Binding {
                service: self.pick(&["web-0", "web-1"]).into(),
                ..old
            },
            1 => Binding {
                port: self.pick(&[80, 80, 443]),
                ..old
            },
            2 if old.group == OPEN[1] => Binding {
                pool: self.pick(&[None, Some("odd"), Some("even")]),
                ..old
            },
            _ => Binding {
                sources: self
                    .pick(&[&[LENDER][..], &[], &[LENDER, "0.0.0.0/0"]])
                    .into(),
                ..old
            },
        }
    }

    /// ECS, or a second cluster, adds a target of its own.
    fn share(&mut self, group: &str) {
        let target = match self.sim.aws().lent(group).kind.is_ip {
            true => Target::Ip {
                address: [10, 0, 50, self.rng.u8(1..4)].into(),
                port: 8080,
                zone: None,
            },
            false => Target::NodePort("i-vpn".into(), self.rng.u16(30001..30004)),
        };
        self.sim
            .trace(format_args!("someone else registers {target} with {group}"));
        self.sim
            .state()
            .judge
            .bindings
            .foreign
            .insert(target.clone());
        self.sim
            .tamper(|aws| aws.place_by_hand(group, &target, true));
    }

    /// Each takes one of the bindings' targets away.
    pub(super) fn bound_target_removals(&self) -> Vec<Action> {
        let aws = self.sim.aws().clone();
        let removal = |(binding, target): (Binding, Target)| {
            let group = aws.lent(binding.group).arn.clone();
            let is_there = aws.lent_targets(binding.group).contains(&target)
                && aws.lets_in(binding.group, binding.namespace);
            let action = match target {
                Target::NodePort(id, port) => Action::Deregister {
                    pool: BackendPool::Shared(group, port),
                    instances: [id].into(),
                },
                pod => Action::DeregisterPods(PodTargets {
                    group,
                    pods: [(pod.socket()?, Some(aws.zone_of(pod.socket()?.ip()).into()))].into(),
                }),
            };
            is_there.then_some(action)
        };
        self.sim
            .bound_targets()
            .into_iter()
            .filter_map(removal)
            .collect()
    }

    fn is_served(&self, binding: &Binding) -> bool {
        self.sim.aws().lets_in(binding.group, binding.namespace)
            && !binding.sources.contains(&"0.0.0.0/0")
    }

    /// Such a binding may hold the gates of the Service's pods.
    pub(super) fn has_unserved_binding(&self, service: &str) -> bool {
        let mut bindings = self
            .sim
            .cluster
            .etcd
            .bindings
            .values()
            .map(|(binding, _)| binding);
        bindings.any(|binding| {
            !self.is_served(binding)
                || (binding.service == service && self.sim.status(&binding.uid).is_deleting)
        })
    }

    /// Whatever else is refused or held, a binding has its targets, and one that is not let in is told so.
    pub(super) fn check_bound_targets(&self) -> Result<(), String> {
        for binding in self.sim.live_bindings() {
            let outcome = self
                .sim
                .state()
                .results
                .get(&(Kind::Binding, binding.uid.clone()))
                .map(|result| result.outcome);
            if !self.is_served(&binding) {
                ensure(
                    outcome.is_some_and(|outcome| outcome != Outcome::Ready),
                    || format!("{binding:?} is {outcome:?}"),
                )?;
            } else if !self.has_tight_quota() {
                let (wanted, found) = (
                    self.sim.targets_bound_by(&binding),
                    self.sim.aws().lent_targets(binding.group),
                );
                ensure(wanted.is_subset(&found), || {
                    format!("{} lacks {:?}", binding.name, &wanted - &found)
                })?;
            }
        }
        Ok(())
    }

    /// The owners consent again, and people delete the bindings that have nothing to serve. Says whether there were any.
    pub(super) fn mend_bindings(&mut self) -> bool {
        let closed = Vec::from_iter(
            self.sim
                .aws()
                .lent_groups()
                .map(|group| group.name.clone())
                .filter(|name| {
                    OPEN.contains(&name.as_str()) && !self.sim.aws().lets_in(name, "default")
                }),
        );
        for group in &closed {
            self.sim.provision(|aws| aws.consent(group, NAMESPACES));
        }

        let mut is_mending = !closed.is_empty();
        for binding in self.sim.live_bindings() {
            if !OPEN.contains(&binding.group) || self.sim.backend_of(&binding).is_none() {
                self.sim.unbind(&binding.name);
            } else if binding.sources != [LENDER] {
                self.sim.bind(&Binding {
                    sources: vec![LENDER],
                    ..binding
                });
            } else {
                continue;
            }
            is_mending = true;
        }
        is_mending
    }

    /// elbow cannot take a target out of a group that has stopped letting it in, or one of a binding that it has
    /// never heard of. Nor does it take out an instance without the cluster's tag. The group's owner does.
    pub(super) fn clear_abandoned_targets(&mut self) {
        for (group, target) in self.sim.surplus_targets() {
            let was_untagged =
                matches!(&target, Target::NodePort(id, _) if self.untagged.contains(id));
            if was_untagged || self.has_withdrawn_consent || self.has_forgotten {
                self.sim
                    .tamper(|aws| aws.place_by_hand(&group, &target, false));
            }
        }
    }
}
