//! CloudTrail: each change in EC2 or ELB comes back as an event, as late and as often as the weather has it.

use elbow_core::cloud::action::{Action, Resource};
use elbow_core::cloud::application;
use elbow_core::cloud::network::Change;
use elbow_core::cloud::rules::{Peer, Rule};
use elbow_core::cloud::target::{BackendPool, Target};
use elbow_core::event::{EC2_CALL, ELB_CALL, trail};
use serde_json::{Value, json};

use crate::Sim;
use crate::aws::targets_in;
use crate::state::State;

/// Stands for the roles of all the stack's functions.
pub(crate) const OWN_ROLE: &str = "elbow";

impl Sim {
    /// From now on elbow's own calls come back as events too.
    pub fn start_trail(&mut self) -> &mut Self {
        self.state().logs_own_calls = true;
        self
    }

    /// Someone with this role makes a call.
    pub fn call_as(&mut self, role: &str, action: &Action) -> &mut Self {
        self.trace(format_args!("{role}, by hand: {action}"));
        self.tamper(|aws| _ = aws.write(action).unwrap());
        self.state().judge.ingresses.is_meddled_with = true;
        self.state().log_call(role, action);
        self
    }

    /// What the Events about changes by hand have said, to any object, since this was last asked.
    pub fn take_drift_notices(&mut self) -> Vec<String> {
        std::mem::take(&mut self.state().drift_notices)
    }
}

impl State {
    pub(crate) fn log_call(&mut self, role: &str, action: &Action) {
        let (service, name) = action.call().split_once(':').unwrap();
        let topic = match service {
            "elb" | "elbv2" => ELB_CALL,
            "ec2" if trail::EC2_CALLS.contains(&name) => EC2_CALL,
            _ => return,
        };

        let identity = json!({
            "principalId": format!("{role}:session"),
            "arn": format!("arn:aws:sts::1:assumed-role/{role}/session"),
            "sessionContext": {"sessionIssuer": {"arn": format!("arn:aws:iam::1:role/{role}")}},
            "invokedBy": role.ends_with(".amazonaws.com").then_some(role),
        });
        // The console names rules by their ids, which say nothing of them.
        let parameters = parameters(action, role != "console");
        let id = self.rng.u64(..).to_string();
        let detail = json!({"eventID": id, "eventName": name, "userIdentity": identity, "requestParameters": parameters});
        self.publish(topic, &detail.to_string());
    }
}

fn parameters(action: &Action, spells_out_rules: bool) -> Value {
    let of_pool = |pool: &BackendPool| match pool {
        BackendPool::Classic(name) => json!({"loadBalancerName": name}),
        BackendPool::Group(arn) | BackendPool::Shared(arn, _) => json!({"targetGroupArn": arn}),
    };
    if let Some((group, targets)) = targets_in(action) {
        let entry = |target: &Target| {
            let text = target.to_string();
            let (id, port) = text.rsplit_once(':').unwrap();
            json!({"id": id.trim_matches(['[', ']']), "port": port.parse::<u16>().unwrap()})
        };
        return json!({"targetGroupArn": group, "targets": Vec::from_iter(targets.iter().map(entry))});
    }

    match action {
        Action::Authorize { group, rules, .. }
        | Action::Revoke { group, rules, .. }
        | Action::Relabel { group, rules } => {
            let items = rules.keys().filter(|_| spells_out_rules).map(permission);
            json!({"groupId": group, "ipPermissions": {"items": Vec::from_iter(items)}})
        }
        Action::DeleteGroup(group) => json!({"groupId": group}),
        Action::Tag { resource, .. } | Action::Untag { resource, .. } => match resource {
            Resource::Classic(name) => json!({"loadBalancerNames": [name]}),
            Resource::Network(arn) => json!({"resourceArns": [arn]}),
            Resource::Group(_) => Value::Null,
        },
        Action::Register { pool, .. } | Action::Deregister { pool, .. } => of_pool(pool),

        Action::Classic { name, .. } => json!({"loadBalancerName": name}),
        Action::Network(change) => of_change(change),
        Action::Application(change) => of_http_change(change),
        Action::CreateRoute {
            table, destination, ..
        }
        | Action::ReplaceRoute {
            table, destination, ..
        }
        | Action::DeleteRoute { table, destination } => {
            json!({"routeTableId": table, "destinationCidrBlock": destination})
        }
        Action::RegisterPods(_)
        | Action::DeregisterPods(_)
        | Action::CreateGroup { .. }
        | Action::StopCheckingSource(_)
        | Action::CompleteHook(_) => Value::Null,
    }
}

fn of_change(change: &Change) -> Value {
    match change {
        Change::Create { name, .. } | Change::CreateTargetGroup { name, .. } => {
            json!({"name": name})
        }
        Change::Delete(arn)
        | Change::SetSubnets(arn, _)
        | Change::SetGroups { balancer: arn, .. }
        | Change::SetDualStack(arn, _)
        | Change::SetAttributes(arn, _)
        | Change::SetCapacity(arn, _)
        | Change::CreateListener { balancer: arn, .. } => json!({"loadBalancerArn": arn}),
        Change::SetHealthCheck(arn, _)
        | Change::SetTargetGroupAttributes(arn, _)
        | Change::DeleteTargetGroup(arn) => json!({"targetGroupArn": arn}),
        Change::ModifyListener { listener, .. }
        | Change::SetListenerAttributes { listener, .. }
        | Change::DeleteListener { listener, .. }
        | Change::AddCertificates { listener, .. }
        | Change::RemoveCertificates { listener, .. } => json!({"listenerArn": listener}),
    }
}

fn of_http_change(change: &application::Change) -> Value {
    use application::Change::*;
    match change {
        Create { name, .. } | CreateTargetGroup { name, .. } => json!({"name": name}),
        Delete(arn)
        | SetSubnets(arn, _)
        | SetGroups(arn, _)
        | SetAddressType(arn, _)
        | SetWebAcl(arn, _)
        | CreateListener { balancer: arn, .. } => json!({"loadBalancerArn": arn}),
        SetHealthCheck(arn, ..) => json!({"targetGroupArn": arn}),
        SetFront { listener, .. } | SetDefault { listener, .. } | CreateRule { listener, .. } => {
            json!({"listenerArn": listener})
        }
        ModifyRule { rule, .. } | DeleteRule { rule, .. } => json!({"ruleArn": rule}),
        SetPriorities { priorities, .. } => {
            let pairs = priorities
                .iter()
                .map(|(rule, priority)| json!({"ruleArn": rule, "priority": priority}));
            json!({"rulePriorities": Vec::from_iter(pairs)})
        }
    }
}

fn permission(rule: &Rule) -> Value {
    let (protocol, ports) = rule.traffic.to_wire();
    let (list, entry) = match &rule.peer {
        Peer::Cidr(range) => ("ipRanges", json!({"cidrIp": range})),
        Peer::Group(group) => ("groups", json!({"groupId": group})),
        Peer::PrefixList(list) => ("prefixListIds", json!({"prefixListId": list})),
    };
    let (from, to) = ports.unzip();
    json!({"ipProtocol": protocol, "fromPort": from, "toPort": to, list: {"items": [entry]}})
}
