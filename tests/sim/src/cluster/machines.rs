//! What EC2 and Auto Scaling do to instances, and the events that they send about it.

use elbow_core::base::ids::InstanceId;
use elbow_core::cloud::ec2::{Instance, InstanceState};
use elbow_core::event::{INSTANCE_STATE, SPOT_WARNING, TERMINATE_HOOK};
use serde_json::json;

use super::Node;
use crate::Sim;
use crate::aws::{by_hand, cluster_tag, instance};

pub(crate) const CONTROL_PLANE_TAG: &str = "k8s.io/role/control-plane";

impl Sim {
    /// An instance is pending for longer than reads lag.
    pub fn launch(&mut self, instance: Instance) -> &mut Self {
        let (pending, lag) = (
            Instance {
                state: InstanceState::Pending,
                ..instance.clone()
            },
            self.weather().lag,
        );
        self.provision(|aws| {
            _ = aws
                .instances
                .insert(instance.id.clone(), pending.clone().into())
        });
        self.run_for(lag)
            .set_state(instance.id.as_str(), instance.state)
    }

    /// An instance starts, in one of three zones, and its Node registers.
    pub fn join(&mut self, number: usize) -> &mut Self {
        self.join_in(number, "sg-nodes")
    }

    pub fn join_in(&mut self, number: usize, group: &str) -> &mut Self {
        let (node, boot) = (Node::new(number), self.weather().lag);
        if self.has_relay() {
            let prefix = format!("10.0.{}.0/24", 100 + number).parse().unwrap();
            self.tamper(|aws| {
                _ = aws
                    .pods
                    .delegated
                    .insert(node.instance.clone(), vec![prefix])
            });
        }
        self.launch(instance(node.instance.as_str(), node.zone(), group));
        self.run_for(boot).register(&node)
    }

    pub fn launch_control_plane(&mut self, id: &str) -> &mut Self {
        let mut instance = instance(id, 'a', "sg-masters");
        instance.tags.insert(CONTROL_PLANE_TAG.into(), "1".into());
        self.launch(instance)
    }

    pub fn set_state(&mut self, id: &str, state: InstanceState) -> &mut Self {
        self.trace(format_args!("{id} is {state:?}"));
        self.provision(|aws| aws.set_state(&id.into(), state));
        self.doubt(id);
        self.cluster
            .noticed
            .retain(|noticed| noticed.as_str() != id || state != InstanceState::Running);
        let state = match state {
            InstanceState::Pending => "pending",
            InstanceState::Running => "running",
            InstanceState::Halted => "stopping",
            InstanceState::Terminated => "terminated",
        };
        self.publish(INSTANCE_STATE, &json!({"instance-id": id, "state": state}));
        self
    }

    /// Takes the cluster's tag from an instance, or gives it back. EC2 sends no event for that.
    pub fn set_tagged(&mut self, id: &str, tagged: bool) -> &mut Self {
        self.trace(format_args!("{id} is tagged: {tagged}"));
        self.tamper(|aws| {
            let tags = &mut by_hand(&mut aws.instances, id).tags;
            tags.retain(|key, _| !cluster_tag().contains_key(key));
            tags.extend(cluster_tag().into_iter().filter(|_| tagged));
        })
    }

    pub fn terminate(&mut self, id: &str) -> &mut Self {
        self.set_state(id, InstanceState::Terminated)
    }

    pub fn spot_notice(&mut self, id: &str) -> &mut Self {
        self.notice(id).publish(
            SPOT_WARNING,
            &json!({"instance-id": id, "instance-action": "terminate"}),
        );
        self
    }

    pub fn lifecycle_action(&mut self, id: &str, hook: &str) -> &mut Self {
        let detail = json!({
            "EC2InstanceId": id,
            "AutoScalingGroupName": "nodes",
            "LifecycleHookName": hook,
            "LifecycleActionToken": "token",
        });
        self.notice(id).publish(TERMINATE_HOOK, &detail);
        self
    }

    fn notice(&mut self, id: &str) -> &mut Self {
        self.trace(format_args!("notice for {id}"));
        self.cluster.noticed.insert(id.into());
        self.doubt(id);
        self
    }

    /// From now on elbow may take the instance and its pods out of service.
    fn doubt(&self, id: &str) {
        let judge = &mut self.state().judge;
        judge.steady.remove(&InstanceId::from(id));
        judge.doubted_instances.insert(id.into());
        let pods = self
            .cluster
            .workloads
            .values()
            .flat_map(|workload| &workload.pods);
        for pod in pods.filter(|pod| Node::new(pod.node).instance.as_str() == id) {
            judge.doubt_pod(pod.address);
        }
    }
}
