//! Small states for the planners' golden tests.
//!
//! A test changes a [`Story`] and compares the printed plan. The story then carries that plan out,
//! and fails unless a second plan is empty. `SNAPSHOTS=overwrite make quick` rewrites the plans.

mod aws;

use std::fmt::Display;

use serde_json::{Value, from_value, json};

use crate::base::Millis;
use crate::base::settings::Settings;
use crate::cloud::action::Action;
use crate::cloud::target::BackendPool;
use crate::input::kops::Manifest;
use crate::input::node::Node;
use crate::input::service::Service;
use crate::input::service::annotations::PREFIX;
use crate::input::subject::Subject;
use crate::model::targets::{Selector, Targets};
use crate::plan::balancer::{Context, Plan, Verdict};
use crate::plan::dry_run::DryRun;
use crate::plan::node_rules::BorrowedGroups;
use crate::plan::nodes::{KnownNodes, RemovalGuard, ResolvedNodes};
use crate::plan::record::BalancerRecord;
use crate::plan::routes;

pub use self::aws::Aws;

pub const CERTIFICATE: &str = "arn:aws:acm:r:1:certificate/c";

pub fn settings() -> Settings {
    let variable = |name: &str| match name {
        "ELBOW_CLUSTER_NAME" => Some("prod".into()),
        "ELBOW_VPC_ID" => Some("vpc-1".into()),
        "ELBOW_POD_CIDRS" => Some("10.244.0.0/16".into()),
        _ => None,
    };
    Settings::read(variable).unwrap()
}

/// `shop/web`, with port 80 on node port 30080. An annotation without a `/` gets the usual prefix.
pub fn service(annotations: &[(&str, &str)]) -> Service {
    let annotation = |&(name, text): &(&str, &str)| {
        let prefix = if name.contains('/') { "" } else { PREFIX };
        (format!("{prefix}{name}"), text.to_owned())
    };
    let annotations = Value::from_iter(annotations.iter().map(annotation));
    let metadata =
        json!({"namespace": "shop", "name": "web", "uid": "1", "annotations": annotations});
    let spec =
        json!({"type": "LoadBalancer", "ports": [{"name": "http", "port": 80, "nodePort": 30080}]});
    from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
}

/// A kops cluster whose public API load balancer admits `client`.
pub fn manifest(class: &str, client: &str) -> Manifest {
    let spec = json!({
        "api": {"loadBalancer": {"class": class, "type": "Public"}},
        "kubernetesApiAccess": [client],
        "networkCIDR": "10.0.0.0/16",
        "subnets": [{"name": "a", "zone": "r-1a", "type": "Public", "id": "subnet-a"}],
    });
    let cluster = json!({"metadata": {"name": "prod"}, "spec": spec});
    from_value(json!({"cluster": cluster, "instanceGroups": [{"spec": {"role": "Master"}}]}))
        .unwrap()
}

/// Node `N` is on the instance `i-N`, and has the pod range `10.244.N.0/24`.
pub fn known_nodes(numbers: &[u8]) -> KnownNodes {
    let node = |number: &u8| -> Node {
        let metadata = json!({"name": format!("node-{number}"), "uid": number.to_string()});
        let instance = format!("aws:///r-1a/i-{number}");
        let spec = json!({"providerID": instance, "podCIDR": format!("10.244.{number}.0/24")});
        from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
    };
    KnownNodes {
        nodes: numbers.iter().map(node).collect(),
        removals: RemovalGuard::Braked,
        ..KnownNodes::default()
    }
}

/// Every Node, for one Classic load balancer.
pub fn targets() -> Targets {
    Targets {
        selector: Selector::Nodes(Default::default()),
        pools: [BackendPool::Classic("a1".into())].into(),
        capacity: 100,
        zone_capacity: 100,
        zones: ["r-1a".into()].into(),
        drain_seconds: 0,
        adopted: false,
    }
}

pub fn lines(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| format!("{item}\n")).collect()
}

/// One load balancer, or the routes, through several plans.
pub struct Story {
    pub settings: Settings,
    pub aws: Aws,
    pub known: KnownNodes,
    pub memory: BalancerRecord,
    pub now: Millis,
}

impl Story {
    pub fn with_nodes(numbers: &[u8]) -> Self {
        let settings = settings();
        let aws = Aws::with_instances(numbers, &settings);
        Self {
            settings,
            aws,
            known: known_nodes(numbers),
            memory: BalancerRecord::default(),
            now: 0,
        }
    }

    /// Two Nodes, and a load balancer that matches `subject`.
    pub fn serving(subject: impl Into<Subject>) -> Self {
        let mut story = Self::with_nodes(&[1, 2]);
        story.apply(subject);
        story
    }

    /// The same, made while network load balancers got no security group.
    pub fn without_groups(subject: impl Into<Subject>) -> Self {
        let mut story = Self::with_nodes(&[1, 2]);
        story.settings.nlb_security_groups = false;
        story.apply(subject);
        story.settings.nlb_security_groups = true;
        story
    }

    /// As if a release without safe defaults had made all that AWS has.
    pub fn upgrade(&mut self) -> &mut Self {
        self.memory.settings.clear();
        self
    }

    /// What `elbow doctor` would say of the load balancer.
    pub fn old_defaults(&self, subject: impl Into<Subject>) -> String {
        let (_, plan, _) = self.plan(&subject.into(), false);
        let all = plan.status.old_defaults.iter();
        lines(all.map(|old| format!("{}: {}", old.finding, old.fix)))
    }

    /// As if another controller had made all that AWS has.
    pub fn forget(&mut self) -> &mut Self {
        self.memory = BalancerRecord::default();
        self
    }

    #[track_caller]
    pub fn apply(&mut self, subject: impl Into<Subject>) -> String {
        self.converge(&subject.into(), false)
    }

    #[track_caller]
    pub fn delete(&mut self, subject: impl Into<Subject>) -> String {
        self.converge(&subject.into(), true)
    }

    #[track_caller]
    fn converge(&mut self, subject: &Subject, deleted: bool) -> String {
        let (_, plan, actions) = self.plan(subject, deleted);
        self.memory = plan.memory.settled.resolved(&self.aws.run(&actions));

        let again = lines(self.plan(subject, deleted).2);
        assert_eq!(again, "", "the second plan is not empty");
        let status = &plan.status;
        let messages = status.messages.iter().chain(&status.target_messages);
        let messages = messages.map(|message| format!("{:?}: {}", message.severity, message.text));
        lines(actions) + &lines(messages)
    }

    pub fn plan(&self, subject: &Subject, deleted: bool) -> (Verdict, Plan, Vec<Action>) {
        let (settings, aws, memory) = (&self.settings, &self.aws, &self.memory);
        let owner = &subject.owner().unwrap();
        let context = Context {
            settings,
            subject,
            now: self.now,
            owner,
            ownership: memory.ownership(settings, owner),
            memory,
            observed: &aws.balancers,
            vpc: &aws.vpc,
            nodes: &ResolvedNodes::new(&self.known, &aws.instances),
        };
        let desired = subject
            .intent(deleted, memory.accepted.as_deref(), settings)
            .into_balancer()
            .unwrap();
        let (verdict, plan) = desired.plan(context);
        let dry_run = DryRun::new(settings, &aws.vpc.groups, &aws.instances, &aws.balancers);
        let actions = dry_run
            .beside(memory.ingresses(&[]).into_iter(), BorrowedGroups::default())
            .play(&plan);
        (verdict, plan, actions)
    }

    #[track_caller]
    pub fn route(&mut self) -> String {
        let plan = self.plan_routes();
        let actions: Vec<_> = plan.actions().cloned().collect();
        self.aws.run(&actions);
        let again = lines(self.plan_routes().actions());
        assert_eq!(again, "", "the second plan is not empty");
        let problems = plan.nodes.values().flat_map(|node| &node.problems);
        lines(actions) + &lines(problems.chain(&plan.warnings))
    }

    fn plan_routes(&self) -> routes::Plan {
        let nodes = ResolvedNodes::new(&self.known, &self.aws.instances);
        routes::plan(&self.settings, &self.aws.vpc.route_tables, &nodes, false).unwrap()
    }
}
