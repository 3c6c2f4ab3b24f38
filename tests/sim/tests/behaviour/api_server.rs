use elbow_core::cloud::rules::{Peer, Rule, Traffic};
use elbow_core::event::report::Kind::ApiLoadBalancer;
use elbow_core::event::report::Outcome::{Ready, Refused};
use elbow_sim::Sim;
use elbow_sim::aws::by_hand;
use elbow_sim::cluster::Api;

fn serving(api: &Api, settings: &[(&str, &str)]) -> Sim {
    let mut sim = Sim::empty(0, settings);
    sim.launch_control_plane("i-cp1").apply_api(api).converge();
    sim
}

#[test]
fn it_follows_the_control_plane_without_any_word_from_the_cluster() {
    let mut sim = serving(&Api::new("Classic"), &[]);
    sim.terminate("i-cp1").converge();
    assert!(sim.members(&Api::balancer()).is_empty());
    sim.launch_control_plane("i-cp2").converge();
    assert_eq!(sim.members(&Api::balancer()), ["i-cp2"]);
}

#[test]
fn an_nlb_made_without_groups_stays_without() {
    let old = serving(&Api::new("Network"), &[]).aws().clone();
    let mut sim = Sim::empty(0, &[("NLB_SECURITY_GROUPS", "true")]);
    sim.launch_control_plane("i-cp1")
        .tamper(|aws| *aws = old)
        .apply_api(&Api::new("Network"));
    assert!(sim.rest().writes.is_empty());
    sim.assert_result(ApiLoadBalancer, "api", Ready, &[]);
}

#[test]
fn the_pass_through_listener_is_open_to_the_same_clients() {
    for groups in ["false", "true"] {
        let sim = serving(
            &Api {
                certificate: true,
                ..Api::new("Network")
            },
            &[("NLB_SECURITY_GROUPS", groups)],
        );
        // Two clients, on 443 and 8443.
        assert_eq!(sim.aws().paths(&Api::balancer()).len(), 4);
    }
}

#[test]
fn a_change_of_class_or_type_is_refused_and_the_old_one_goes_on_serving() {
    for api in [
        Api::new("Network"),
        Api {
            kind: "Internal",
            ..Api::new("Classic")
        },
    ] {
        let mut sim = serving(&Api::new("Classic"), &[]);
        assert!(
            sim.apply_api(&Api {
                refused: true,
                ..api
            })
            .rest()
            .writes
            .is_empty()
        );
        sim.assert_result(
            ApiLoadBalancer,
            "api",
            Refused,
            &["AWS cannot change", "elbow apply --replace"],
        );
        sim.launch_control_plane("i-cp2").rest();
        assert_eq!(sim.members(&Api::balancer()), ["i-cp1", "i-cp2"]);
    }
}

#[test]
fn deletion_takes_kops_own_rule_for_the_pass_through_port_along() {
    let mut sim = serving(
        &Api {
            certificate: true,
            ..Api::new("Network")
        },
        &[("NLB_SECURITY_GROUPS", "true")],
    );
    let own = sim.aws().network_named(&Api::balancer()).unwrap().groups[0].clone();
    let rule = Rule::new(Traffic::Tcp(8443), &Peer::Group(own));
    sim.tamper(|aws| {
        _ = by_hand(&mut aws.groups, "sg-masters")
            .ingress
            .insert(rule, String::new())
    });
    sim.delete_api().converge();
}
