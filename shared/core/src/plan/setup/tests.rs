use serde_json::json;

use super::*;
use crate::cloud::ec2::{Route, RouteTable};

fn program(image: &str, command: &str) -> Program {
    Program::new(image, &[command.into()]).unwrap()
}

/// One node of the control plane, whose pods' range an untagged table routes.
fn survey() -> Survey {
    let node = json!({
        "metadata": {"name": "a", "labels": {"node-role.kubernetes.io/control-plane": ""}},
        "spec": {"providerID": "aws:///us-west-2-lax-1a/i-0123456789abcdef0", "podCIDR": "10.244.1.0/24"},
    });
    let instance = Instance {
        id: "i-0123456789abcdef0".into(),
        tags: [("kubernetes.io/cluster/prod".into(), "owned".into())].into(),
        ..Instance::default()
    };
    let routes = [(
        "10.244.1.0/24".parse().unwrap(),
        Route::Instance(instance.id.clone()),
    )]
    .into();
    Survey {
        nodes: vec![serde_json::from_value(node).unwrap()],
        machines: vec![Machine {
            instance,
            vpc: "vpc-1".into(),
            profile: Some("masters".into()),
            ..Machine::default()
        }],
        vpc: Vpc {
            route_tables: vec![RouteTable {
                id: "rtb-1".into(),
                routes,
                ..RouteTable::default()
            }],
            ..Vpc::default()
        },
        programs: vec![
            program(
                "registry.k8s.io/kube-controller-manager:v1",
                "kube-controller-manager --cluster-cidr 10.244.0.0/16 --leader-elect",
            ),
            program(
                "eks/aws-load-balancer-controller:v2",
                "--cluster-name=old --default-target-type=ip --ingress-class=alb",
            ),
        ],
        ..Survey::default()
    }
}

/// The values, and the flags of the questions that were asked. Each gets an empty answer.
fn chosen(survey: &Survey) -> Result<(BTreeMap<&'static str, String>, Vec<&'static str>), String> {
    let mut asked = Vec::new();
    let choices = survey.choices(Answers::default(), &mut |question| {
        asked.push(question.flag);
        question
            .complaint
            .as_ref()
            .map_or(Ok(String::new()), |_| Err(question.flag.into()))
    })?;
    Ok((
        choices
            .into_iter()
            .map(|choice| (choice.parameter, choice.value))
            .collect(),
        asked,
    ))
}

#[test]
fn only_what_cannot_be_found_is_asked() {
    let (values, asked) = chosen(&survey()).unwrap();
    assert_eq!(asked, ["--relay-role", "--alarm-topic"]);
    let found = [
        "ClusterName",
        "VpcId",
        "PodCidrs",
        "RouteTableIds",
        "ExternalClusterName",
        "AttachRelayPolicyTo",
        "AlarmTopicArn",
    ]
    .map(|name| values[name].as_str());
    assert_eq!(
        found,
        [
            "prod",
            "vpc-1",
            "10.244.0.0/16",
            "rtb-1",
            "old",
            "masters",
            ""
        ]
    );
    assert_eq!(region(&survey().nodes).as_deref(), Some("us-west-2"));
    assert!(
        survey().warnings(&[])[0]
            .text
            .contains("--default-target-type")
    );
}

#[test]
fn a_pod_range_is_never_guessed() {
    assert_eq!(
        chosen(&Survey {
            programs: Vec::new(),
            ..survey()
        }),
        Err("--pod-cidrs".into())
    );

    let mut unrouted = Survey {
        vpc: Vpc::default(),
        ..survey()
    };
    assert!(chosen(&unrouted).unwrap().1.contains(&"--pod-cidrs"));
    unrouted.programs.push(program(
        "provider-aws/cloud-controller-manager:v1",
        "--configure-cloud-routes=false",
    ));
    let (values, asked) = chosen(&unrouted).unwrap();
    assert_eq!((values["PodCidrs"].as_str(), asked.len()), ("none", 2));
}

#[test]
fn an_answer_that_would_fail_the_deployment_is_asked_for_again() {
    let mut typed = ["a role", "Y", "arn:aws:sns:eu-west-1:1:alarms", "no"].into_iter();
    let choices = survey()
        .choices(Answers::default(), &mut |_| {
            Ok(typed.next().unwrap().into())
        })
        .unwrap();
    assert_eq!(
        Vec::from_iter(
            choices
                .iter()
                .rev()
                .take(2)
                .map(|choice| choice.value.as_str())
        ),
        ["", "masters"]
    );

    let given = Answers {
        pod_cidrs: Some("10.99.0.0/16".into()),
        ..Answers::default()
    };
    assert!(
        survey()
            .choices(given, &mut |_| Ok(String::new()))
            .unwrap_err()
            .contains("10.244.1.0/24")
    );
}

#[test]
fn a_cluster_that_is_not_in_this_account_is_refused() {
    assert!(
        chosen(&Survey {
            machines: Vec::new(),
            ..survey()
        })
        .unwrap_err()
        .contains("--region")
    );
}

#[test]
fn a_relay_with_the_control_planes_role_stays_there() {
    let (selector, replicas) = relay_placement(&survey().nodes, true);
    assert_eq!(
        (Vec::from_iter(selector.into_keys()), replicas),
        (vec!["node-role.kubernetes.io/control-plane"], 1)
    );
    assert!(relay_placement(&survey().nodes, false).0.is_empty());
}

#[test]
fn the_api_servers_node_ports_are_allowed() {
    let mut survey = survey();
    survey.programs.push(program(
        "registry.k8s.io/kube-apiserver:v1",
        "kube-apiserver --service-node-port-range=20000-31000",
    ));
    assert_eq!(
        survey
            .with_node_ports("30000-32767".parse().unwrap())
            .to_string(),
        "20000-32767"
    );
}

#[test]
fn a_doubtful_answer_gets_a_warning() {
    let warns_of = |parameter, value, words| {
        survey()
            .warnings(&[Choice::new(parameter, value, "")])
            .iter()
            .any(|warning| warning.text.contains(words))
    };
    for (parameter, right, wrong, words) in [
        ("PodCidrs", "10.244.0.0/16", "none", "routes 10.244.1.0/24"),
        (
            "AttachRelayPolicyTo",
            "masters",
            "workers",
            "the profile masters",
        ),
    ] {
        assert!(
            warns_of(parameter, wrong, words) && !warns_of(parameter, right, words),
            "{parameter}"
        );
    }
}
