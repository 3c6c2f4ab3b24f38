use serde_json::{Value, from_value, json};
use snapbox::{assert_data_eq, str};

use super::*;
use crate::base::guardrails::Patterns;
use crate::cloud::ec2::{Route, SecurityGroup};
use crate::cloud::target::{Health, Target};
use crate::event::{Fact, Version};
use crate::plan::dry_run::DryRun;
use crate::plan::neighbours::Neighbour;
use crate::plan::node_rules::BorrowedGroups;
use crate::plan::testing::{Story, lines};

const ARN: &str = "arn:aws:elasticloadbalancing:r:1:targetgroup/web/1";

/// `shop/web`, for the group `web` and the node port 30080.
fn binding(edits: Value) -> Binding {
    let mut spec = json!({"targetGroupName": "web", "serviceRef": {"name": "web", "port": 80}});
    spec.as_object_mut()
        .unwrap()
        .extend(edits.as_object().unwrap().clone());
    let metadata = json!({"namespace": "shop", "name": "web", "uid": "1"});
    from_value(json!({"metadata": metadata, "spec": spec, "servicePorts": [{"port": 80, "nodePort": 30080}]})).unwrap()
}

fn from(sources: Value) -> Binding {
    binding(
        json!({"networking": {"ingress": [{"from": sources, "ports": [{"port": 22}, {"protocol": "TCP"}]}]}}),
    )
}

/// Two Nodes, and a group of instances that lets `shop` in.
struct Lent {
    story: Story,
    group: TargetGroup,
    neighbours: Neighbours,
}

impl Lent {
    fn with(targets: &[(&str, u16)]) -> Self {
        let mut story = Story::with_nodes(&[1, 2]);
        let theirs = SecurityGroup {
            id: "sg-0a".into(),
            ..SecurityGroup::default()
        };
        story.aws.vpc.groups.insert(theirs.id.clone(), theirs);
        story.aws.vpc.route_tables[0]
            .routes
            .insert("10.0.0.0/16".parse().unwrap(), Route::Local);
        let group = TargetGroup {
            arn: ARN.into(),
            name: "web".into(),
            vpc: "vpc-1".into(),
            balancers: vec!["theirs".into()],
            tags: [("elbow/cluster/prod".into(), "wiki shop".into())].into(),
            health: targets
                .iter()
                .map(|&(id, port)| (Target::NodePort(id.into(), port), Health::Healthy))
                .collect(),
            ..TargetGroup::default()
        };
        Self {
            story,
            group,
            neighbours: Neighbours::of("web", &[], true),
        }
    }

    fn plan(&mut self, binding: &Binding, is_removal: bool) -> String {
        let Story {
            settings,
            aws,
            known,
            memory,
            now,
        } = &self.story;
        let context = Context {
            settings,
            binding,
            memory,
            groups: std::slice::from_ref(&self.group),
            neighbours: &self.neighbours,
            pods: &PodsMemory::default(),
            set: None,
            vpc: &aws.vpc,
            nodes: &ResolvedNodes::new(known, &aws.instances),
            now: *now,
        };
        let (verdict, plan) = plan(context, is_removal);
        let dry_run = DryRun::new(settings, &aws.vpc.groups, &aws.instances, &aws.balancers);
        let actions = dry_run
            .beside(memory.ingresses(&[]).into_iter(), BorrowedGroups::default())
            .play(&plan);

        self.story.memory = plan.memory.settled;
        format!(
            "{verdict:?}\n{}{}",
            lines(actions),
            lines(&plan.status.messages)
        )
    }
}

#[test]
fn a_group_takes_only_the_namespaces_that_its_tag_lists() {
    let mut lent = Lent::with(&[]);
    lent.group.tags = [("elbow/cluster/prod".into(), "wiki shop-2".into())].into();
    assert_data_eq!(
        lent.plan(&binding(json!({})), false),
        str![[r#"
Refused
spec.targetGroupName: the target group web does not let the namespace shop fill it; its owner can allow that with: aws elbv2 add-tags --resource-arns arn:aws:elasticloadbalancing:r:1:targetgroup/web/1 --tags 'Key=elbow/cluster/prod,Value=shop shop-2 wiki'

"#]]
    );

    lent.group.tags = [("elbow/cluster/staging".into(), "shop".into())].into();
    assert_data_eq!(
        lent.plan(&binding(json!({})), false),
        str![[r#"
Refused
spec.targetGroupName: the target group web does not let the namespace shop fill it; its owner can allow that with: aws elbv2 add-tags --resource-arns arn:aws:elasticloadbalancing:r:1:targetgroup/web/1 --tags 'Key=elbow/cluster/prod,Value=shop'

"#]]
    );
}

#[test]
fn a_group_has_to_be_what_the_binding_says() {
    let other_account = json!({"targetGroupARN": ARN.replace(":1:", ":2:")});
    let said = [
        other_account,
        json!({"targetType": "ip", "vpcID": "vpc-2"}),
        json!({"targetGroupName": "wiki"}),
    ];
    assert_data_eq!(
        said.map(|edits| Lent::with(&[]).plan(&binding(edits), false))
            .concat(),
        str![[r#"
Refused
spec.targetGroupARN: "arn:aws:elasticloadbalancing:r:2:targetgroup/web/1" is in another account or region than the stack; use a target group in the stack's
Refused
spec.targetType: the target group web has the targetType instance; say so, or leave this out
spec.vpcID: the target group web has the vpcID vpc-1; say so, or leave this out
Refused
spec.targetGroupName: the stack's account and region have no target group named wiki; make it, and elbow goes on by itself

"#]]
    );
}

#[test]
fn networking_opens_only_its_own_port_and_only_to_the_vpc() {
    let sources = json!([{"securityGroup": {"groupID": "sg-0a"}}, {"ipBlock": {"cidr": "10.0.1.0/24"}}, {"ipBlock": {"cidr": "192.0.2.0/24"}}]);
    assert_data_eq!(
        Lent::with(&[]).plan(&from(sources), false),
        str![[r#"
Refused
allow into sg-nodes: tcp 30080 10.0.1.0/24, tcp 30080 sg-0a
register with web on port 30080: i-1, i-2
spec.networking.ingress[0].from[2]: 192.0.2.0/24 is neither inside vpc-1 nor in the stack's AllowedSourceRanges, so it gets no rule; name the load balancer's security group, or have the range added to that parameter

"#]]
    );

    let mut lent = Lent::with(&[("i-1", 30080), ("i-2", 30080)]);
    lent.story.settings.guardrails.source_ranges = Some(vec!["192.0.2.0/23".parse().unwrap()]);
    assert_data_eq!(
        lent.plan(&from(json!([{"ipBlock": {"cidr": "192.0.2.0/24"}}])), false),
        str![[r#"
Accepted
allow into sg-nodes: tcp 30080 192.0.2.0/24

"#]]
    );
}

#[test]
fn only_the_clusters_own_instances_leave() {
    let mut lent = Lent::with(&[
        ("i-1", 30080),
        ("i-2", 30080),
        ("i-ecs", 30080),
        ("i-ecs", 49153),
    ]);
    assert_data_eq!(
        lent.plan(&binding(json!({})), false),
        str![[r#"
Accepted

"#]]
    );
    assert_data_eq!(
        lent.plan(&binding(json!({})), true),
        str![[r#"
Removed
deregister from web on port 30080: i-1, i-2

"#]]
    );
}

#[test]
fn what_another_binding_wants_stays() {
    let mut lent = Lent::with(&[("i-1", 30080), ("i-2", 30080)]);
    let fact = Fact {
        object: binding(json!({})),
        deleted: false,
        version: Version::default(),
    };
    let neighbour = Neighbour {
        fact,
        state: Default::default(),
        set: None,
        registered: None,
    };
    lent.neighbours = Neighbours::of("web", &[neighbour], true);

    let none = binding(json!({"nodeSelector": {"matchLabels": {"pool": "none"}}}));
    assert!(!lent.plan(&none, false).contains("deregister"));
    lent.story.now += 10 * crate::base::MINUTE;
    assert!(!lent.plan(&none, true).contains("deregister"));
}

#[test]
fn without_its_service_a_binding_keeps_the_targets_that_are_healthy() {
    let mut lent = Lent::with(&[("i-1", 30080), ("i-2", 30080)]);
    lent.plan(&binding(json!({})), false);
    let stranded = Binding {
        service_ports: None,
        ..binding(json!({}))
    };
    assert_data_eq!(
        lent.plan(&stranded, false),
        str![[r#"
Accepted
spec.serviceRef.name: there is no Service shop/web; make it, or correct the name. Until then, targets stay only for as long as they pass their checks

"#]]
    );

    let failing = Health::Unhealthy {
        code: String::new(),
        description: String::new(),
    };
    lent.group
        .health
        .values_mut()
        .for_each(|health| *health = failing.clone());
    assert_data_eq!(
        lent.plan(&stranded, false),
        str![[r#"
Accepted
deregister from web on port 30080: i-1, i-2
spec.serviceRef.name: there is no Service shop/web; make it, or correct the name. Until then, targets stay only for as long as they pass their checks

"#]]
    );
}

#[test]
fn a_node_port_that_has_passed_to_another_namespace_is_left_at_once() {
    let mut lent = Lent::with(&[("i-1", 30080), ("i-2", 30080)]);
    lent.plan(&binding(json!({})), false);
    let stranded = Binding {
        service_ports: None,
        taken_node_ports: [30080].into(),
        ..binding(json!({}))
    };
    assert!(
        lent.plan(&stranded, false)
            .contains("deregister from web on port 30080: i-1, i-2")
    );
}

#[test]
fn a_tcp_group_gets_no_udp_rule() {
    let rule =
        json!({"from": [{"securityGroup": {"groupID": "sg-0a"}}], "ports": [{"protocol": "UDP"}]});
    let plan = Lent::with(&[]).plan(&binding(json!({"networking": {"ingress": [rule]}})), false);
    assert_eq!(
        plan,
        "Accepted\nregister with web on port 30080: i-1, i-2\n"
    );
}

#[test]
fn an_edit_is_no_way_out_of_protection() {
    let mut lent = Lent::with(&[("i-1", 30080)]);
    lent.story.settings.guardrails.protected_services = Patterns(vec!["shop/front".into()]);
    let of = |service| binding(json!({"serviceRef": {"name": service, "port": 80}}));
    lent.plan(&of("front"), false);
    lent.plan(&of("other"), false);
    assert!(
        lent.plan(&of("other"), true)
            .contains("waits for `elbow approve`")
    );
}

#[test]
fn a_slip_in_the_ports_is_named_and_takes_no_rule_away() {
    let mut lent = Lent::with(&[("i-1", 30080), ("i-2", 30080)]);
    let on = |port: u16| {
        let rule =
            json!({"from": [{"securityGroup": {"groupID": "sg-0a"}}], "ports": [{"port": port}]});
        binding(json!({"networking": {"ingress": [rule]}}))
    };
    let mut needs = |port| {
        (
            lent.plan(&on(port), false),
            lent.story.memory.node_ingress.clone().unwrap().needs,
        )
    };

    let ((_, before), (plan, after)) = (needs(30080), needs(80));
    assert!(plan.contains("admits nothing to TCP port 30080"));
    assert_eq!((after.len(), after), (1, before));
}
