//! The cluster is not trusted. Every event here has the relay's source.

use elbow_core::base::tags::SERVICE_NAME;
use elbow_core::event::report::Kind;
use elbow_core::event::report::Outcome::{Deleted, Ready, Refused};
use elbow_sim::aws::{cluster_tag, instance};
use elbow_sim::cluster::{Node, Service};
use elbow_sim::{CLUSTER, Sim};

use crate::{classic, network, serving};

#[test]
fn a_pod_range_outside_the_clusters_gets_no_route() {
    for cidr in [
        "0.0.0.0/0",
        "::/0",
        "10.0.26.0/24",
        "100.64.0.0/10",
        "nonsense",
    ] {
        let mut sim = Sim::with_nodes(0, &[]);
        sim.launch(instance("i-1", 'a', "sg-nodes"))
            .register(&Node {
                pod_cidrs: vec![cidr.into()],
                ..Node::new(1)
            });
        assert!(sim.rest().writes.is_empty());
        sim.assert_result(
            Kind::Route,
            "node-1",
            Refused,
            &[cidr, "not a range inside"],
        );
    }
}

#[test]
fn an_instance_that_is_not_the_clusters_gets_neither_traffic_nor_a_route() {
    let mut sim = serving(&classic());
    assert!(
        sim.register(&Node {
            instance: "i-vpn".into(),
            ..Node::new(3)
        })
        .rest()
        .writes
        .is_empty()
    );
    sim.assert_service("web", Ready, &["left out", "node-3"]);
}

#[test]
fn a_subnet_or_group_that_is_not_in_the_vpc_is_refused() {
    for key in ["subnets", "security-groups", "extra-security-groups"] {
        let (mut sim, id) = (
            Sim::with_nodes(1, &[]),
            if key == "subnets" {
                "subnet-ff"
            } else {
                "sg-elsewhere"
            },
        );
        assert!(sim.apply(&classic().with(key, id)).rest().writes.is_empty());
        sim.assert_service("web", Refused, &[key, id, "vpc-1"]);
    }
}

#[test]
fn an_annotation_cannot_set_an_ownership_tag() {
    let api = format!("Name=api.{CLUSTER}");
    for tag in [
        "kubernetes.io/cluster/other=owned",
        "KubernetesCluster=x",
        "kubernetes.io/service-name=a/b",
        &api,
    ] {
        let mut sim = Sim::with_nodes(1, &[]);
        assert!(
            sim.apply(&network().with("additional-resource-tags", tag))
                .rest()
                .writes
                .is_empty()
        );
        sim.assert_service("web", Refused, &["additional-resource-tags"]);
    }
}

#[test]
fn a_uid_that_names_someone_elses_load_balancer_neither_edits_nor_deletes_it() {
    let named = |service: &str| [(SERVICE_NAME.to_owned(), service.to_owned())];
    for tags in [
        named("default/web").into(),
        cluster_tag()
            .into_iter()
            .chain(named("default/victim"))
            .collect(),
    ] {
        let mut sim = Sim::with_nodes(1, &[]);
        sim.provision(|aws| aws.add_classic(&classic().balancer(), "sg-user", Clone::clone(&tags)));
        assert!(sim.apply(&classic()).rest().writes.is_empty());
        sim.assert_service("web", Refused, &["elbow leaves it alone"]);
        assert!(sim.delete("web").rest().writes.is_empty());
        sim.assert_service("web", Deleted, &[]);
    }
}

#[test]
fn a_second_uid_with_the_same_load_balancer_name_cannot_harm_the_first() {
    for service in [classic(), network()] {
        let mut sim = serving(&service);
        let twin = Service {
            name: "twin".into(),
            uid: format!("{}-0", service.uid),
            ..service.clone()
        };
        let before = sim.aws().shape();
        sim.unchecked();
        sim.apply(&twin).rest();
        sim.delete("twin").rest();
        assert_eq!(sim.aws().shape(), before);
    }
}

#[test]
fn what_is_over_a_limit_is_refused_without_a_call() {
    let ports = Service {
        ports: (1..=201).map(|port| ("TCP", port, 30000 + port)).collect(),
        ..classic()
    };
    let ranges = Service {
        ranges: vec!["192.0.2.0/24".into(); 1001],
        ..classic()
    };
    let text = classic().with("additional-resource-tags", &"x".repeat(40_000));
    for (service, limit) in [
        (ports, "at most 200"),
        (ranges, "at most 1000"),
        (text, "at most 32768"),
    ] {
        let mut sim = Sim::with_nodes(1, &[]);
        assert_eq!(sim.apply(&service).rest().network_calls(), 0);
        sim.assert_service("web", Refused, &[limit]);
    }
}
