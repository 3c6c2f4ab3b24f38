//! What happens to nodes, and to the API server's load balancer.

use elbow_core::cloud::ec2::InstanceState;

use super::{History, RANGES, Theme};
use crate::cluster::{Api, Node};
use crate::{MINUTE, SECOND};

impl History {
    pub(super) fn change_node(&mut self) {
        let number = self.rng.usize(1..=self.nodes);
        let (
            Node {
                name, instance: id, ..
            },
            choice,
        ) = (Node::new(number), self.rng.u32(0..8));
        let node = self
            .sim
            .cluster
            .etcd
            .nodes
            .get(&name)
            .map(|(node, _)| node.clone());
        let state = self.sim.aws().instances[&id].state;
        match (choice, node, state) {
            (0, Some(_), _) => {
                self.deleted_nodes += 1;
                self.deselect();
                self.sim.delete_node(number)
            }
            (1, Some(node), _) => {
                self.deselect();
                self.sim.register(&Node {
                    leaving: !node.leaving,
                    ..node
                })
            }
            (2, _, InstanceState::Running) => self.sim.terminate(id.as_str()),
            (3, _, InstanceState::Running) => {
                if self.has(Theme::Quotas) && self.rng.bool() {
                    self.sim
                        .weather()
                        .refusals
                        .insert("elbv2:DeregisterTargets", "Throttling");
                }
                self.sim.spot_notice(id.as_str())
            }
            (4, _, InstanceState::Running) if !self.sim.cluster.noticed.contains(&id) => {
                self.sim.set_state(id.as_str(), InstanceState::Halted)
            }
            (_, _, InstanceState::Halted) => {
                self.sim.set_state(id.as_str(), InstanceState::Running)
            }
            _ => {
                self.nodes += 1;
                let group = self.pick(&["sg-nodes", "sg-spare-nodes"]);
                self.sim.join_in(self.nodes, group)
            }
        };
    }

    pub(super) fn change_api(&mut self) {
        // A change of class is refused unless the deletion before it is known to be done.
        let class = if self.has(Theme::Losses) {
            "Network"
        } else {
            "Classic"
        };
        let Some(mut api) = self.sim.cluster.api.clone() else {
            self.sim.apply_api(&Api::new(class));
            return;
        };
        match self.rng.u32(0..6) {
            0 => {
                self.sim.delete_api();
                return;
            }
            1 => {
                _ = self
                    .sim
                    .launch_control_plane(&format!("i-cp{}", self.rng.u32(2..)))
            }
            2 => api.certificate = !api.certificate && class == "Network",
            3 => api.zones = self.pick(&["ab", "bc"]),
            _ => {
                api.access = RANGES
                    .into_iter()
                    .filter(|_| self.rng.bool())
                    .map(Into::into)
                    .collect()
            }
        }
        self.sim.apply_api(&api);
    }

    /// A notice expires, so its instance has to go before the wait is long. By then it must be out of
    /// every load balancer, unless the notice may have been lost.
    pub(super) fn end_notices(&mut self) -> Result<(), String> {
        let can_know = !self.has(Theme::Losses) && !self.is_stricken;
        if can_know && !self.sim.cluster.noticed.is_empty() {
            self.sim.run_for(80 * SECOND);
            let storm = std::mem::take(&mut *self.sim.weather());
            self.sim.run_for(6 * MINUTE);
            self.check_drained()?;
            *self.sim.weather() = storm;
        }
        for id in std::mem::take(&mut self.sim.cluster.noticed) {
            self.sim.terminate(id.as_str());
        }
        Ok(())
    }
}
