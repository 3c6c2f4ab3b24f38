//! One story for each kind of change, from a cluster at rest.

use std::rc::Rc;

use elbow_core::cloud::classic::Listener;
use elbow_core::cloud::ec2::{Instance, InstanceState};
use elbow_core::cloud::network::PROXY_PROTOCOL;

use crate::aws::instance;
use crate::cluster::{Api, CERTIFICATE, Node, Service};
use crate::{SECOND, Sim};

pub struct Story {
    pub name: String,
    /// At rest, just before the story.
    pub before: Sim,
    pub play: Box<dyn Fn(&mut Sim)>,
}

type Play = fn(&mut Sim) -> &mut Sim;
type Edit = fn(Service) -> Service;

const OTHER: &str = "arn:aws:acm:us-east-1:123456789012:certificate/two";

/// Each is played forwards, and then backwards.
const EDITS: [(&str, Edit); 12] = [
    ("a port is added", |web| web.port(8080, 30082)),
    ("a node port changes", |web| web.port(80, 30090)),
    ("TLS goes on", |web| {
        web.with("ssl-ports", "80,443")
            .with("backend-protocol", "ssl")
    }),
    ("the certificate changes", |web| {
        web.with("ssl-cert", OTHER)
            .with("ssl-negotiation-policy", "Strict")
    }),
    ("PROXY goes on", |web| web.with("proxy-protocol", "443")),
    ("source ranges change", |web| {
        web.only_from(&["198.51.100.0/24", "203.0.113.0/24"])
    }),
    ("the traffic policy changes", |web| web.local(32000)),
    ("subnets change", |web| {
        web.with("subnets", "subnet-1b,subnet-1c")
    }),
    ("tags change", |web| {
        web.with("additional-resource-tags", "team=a")
    }),
    ("attributes change", |web| {
        web.with("cross-zone-load-balancing-enabled", "true")
    }),
    ("the selector changes", |web| {
        web.with("target-node-labels", "pool=odd")
    }),
    ("it becomes ClusterIP", |web| web.cluster_ip()),
];

const CLASSIC_EDITS: [(&str, Edit); 1] = [("its group is replaced", |web| {
    web.only_from(&[]).with("security-groups", "sg-user")
})];

const NETWORK_EDITS: [(&str, Edit); 3] = [
    ("UDP joins a port", |web| web.udp(80, 30080)),
    ("a certificate is added", |web| {
        web.with("ssl-cert", &format!("{CERTIFICATE},{OTHER}"))
    }),
    ("it becomes dual-stack", |web| {
        web.only_from(&[]).with("ip-address-type", "dualstack")
    }),
];

const NODE_STORIES: [(&str, Play); 8] = [
    ("a node joins", |sim| sim.join(3)),
    ("a node joins in another group", |sim| {
        sim.join_in(3, "sg-spare-nodes")
    }),
    ("a node is tainted", |sim| {
        sim.register(&Node {
            leaving: true,
            ..Node::new(2)
        })
    }),
    ("a node goes", |sim| sim.terminate("i-2").delete_node(2)),
    ("an instance stops", |sim| {
        sim.set_state("i-2", InstanceState::Halted)
    }),
    ("a lifecycle hook waits", |sim| {
        sim.lifecycle_action("i-2", "drain")
    }),
    (
        "a pod range moves to an instance with two interfaces",
        |sim| {
            let heir = Instance {
                interface: Some("eni-1".into()),
                ..instance("i-3", 'a', "sg-nodes")
            };
            sim.launch(heir)
                .register(&Node {
                    pod_cidrs: Node::new(2).pod_cidrs,
                    ..Node::new(3)
                })
                .delete_node(2)
        },
    ),
    ("a snapshot lacks a Service and a node", |sim| {
        let mut backup = sim.cluster.etcd.clone();
        backup.services.remove("network");
        backup.nodes.remove("node-2");
        sim.restore(&backup)
    }),
];

const API_STORIES: [(&str, Play); 7] = [
    ("access narrows", |sim| {
        sim.edit_api(|api| api.access = vec!["198.51.100.0/24".into()])
    }),
    ("labels and attributes change", |sim| {
        sim.edit_api(|api| (api.team, api.cross_zone) = (None, true))
    }),
    ("a label changes", |sim| {
        sim.edit_api(|api| api.team = Some("b"))
    }),
    ("zones change", |sim| sim.edit_api(|api| api.zones = "bc")),
    ("an instance is replaced", |sim| {
        sim.launch_control_plane("i-cp2").terminate("i-cp1")
    }),
    ("a Spot notice comes", |sim| sim.spot_notice("i-cp1")),
    ("it is deleted", |sim| sim.delete_api()),
];

fn web(service: Service) -> Service {
    let service = service
        .port(80, 30080)
        .port(443, 30443)
        .only_from(&["192.0.2.0/24", "198.51.100.0/24"]);
    service
        .with("ssl-cert", CERTIFICATE)
        .with("ssl-ports", "443")
        .with("subnets", "subnet-1a,subnet-1b")
}

/// Someone edits listeners, health checks and attributes in the console. Then the sweep comes.
fn meddle(sim: &mut Sim) {
    sim.tamper(|aws| {
        for found in aws
            .classic
            .values_mut()
            .filter(|found| found.name != "theirs")
            .map(Rc::make_mut)
        {
            let (_, listener) = found.listeners.pop_last().unwrap();
            found.listeners.insert(
                9999,
                Listener {
                    port: 9999,
                    ..listener
                },
            );
            found.health_check.interval = 99;
        }
        for group in aws
            .target_groups
            .values_mut()
            .filter(|group| group.name != "theirs")
            .map(Rc::make_mut)
        {
            group
                .attributes
                .insert(PROXY_PROTOCOL.into(), "true".into());
            group.health_check.healthy = 9;
            group.members.pop_first();
        }
    });
    sim.run_for(5 * SECOND).sweep();
}

#[derive(Default)]
struct Book(Vec<Story>);

impl Book {
    /// Returns the cluster at rest afterwards.
    fn add(&mut self, name: String, before: &Sim, play: impl Fn(&mut Sim) + 'static) -> Sim {
        let mut after = before.clone();
        play(&mut after);
        after.rest();
        self.0.push(Story {
            name,
            before: before.clone(),
            play: Box::new(play),
        });
        after
    }
}

fn cluster(groups: bool) -> Sim {
    Sim::with_nodes(
        2,
        &[
            ("NLB_SECURITY_GROUPS", &groups.to_string()),
            ("LIFECYCLE_HOOK", "drain"),
        ],
    )
}

fn service_stories(
    kind: &str,
    service: Service,
    groups: bool,
    more: &[(&str, Edit)],
) -> Vec<Story> {
    let (mut book, service) = (Book::default(), web(service));
    let apply = |service: &Service| {
        let service = service.clone();
        move |sim: &mut Sim| _ = sim.apply(&service)
    };
    let live = book.add(
        format!("{kind}: it is created"),
        &cluster(groups),
        apply(&service),
    );
    for (name, edit) in EDITS.iter().chain(more) {
        let edited = book.add(
            format!("{kind}: {name}"),
            &live,
            apply(&edit(service.clone())),
        );
        book.add(format!("{kind}: {name}, undone"), &edited, apply(&service));
    }
    if groups {
        book.add(
            format!("{kind}: a group is added"),
            &live,
            apply(&service.with("extra-security-groups", "sg-theirs")),
        );
    }
    book.add(
        format!("{kind}: changes by hand are repaired"),
        &live,
        meddle,
    );
    book.add(format!("{kind}: it is deleted"), &live, |sim| {
        _ = sim.delete("web")
    });
    book.0
}

pub fn classic() -> Vec<Story> {
    service_stories("Classic", Service::classic("web"), false, &CLASSIC_EDITS)
}

/// Without a group, source ranges cannot hold for a dual-stack load balancer.
pub fn network(groups: bool) -> Vec<Story> {
    let kind = if groups { "NLB with groups" } else { "NLB" };
    service_stories(kind, Service::network("web"), groups, &NETWORK_EDITS)
}

pub fn nodes() -> Vec<Story> {
    let (mut book, mut live) = (Book::default(), cluster(false));
    live.apply(&Service::classic("classic").port(80, 30080))
        .apply(&Service::network("network").port(80, 30081));
    live.rest();
    for (name, play) in NODE_STORIES {
        book.add(name.into(), &live, move |sim| _ = play(sim));
    }
    let mut spread = live.clone();
    spread.join_in(3, "sg-spare-nodes").rest();
    book.add("the last node of a group goes".into(), &spread, |sim| {
        _ = sim.delete_node(3)
    });
    book.0
}

pub fn api() -> Vec<Story> {
    let mut book = Book::default();
    for (class, groups) in [("Classic", false), ("Network", false), ("Network", true)] {
        let kind = format!("API {class}{}", if groups { " with groups" } else { "" });
        let api = Api {
            team: Some("a"),
            ..Api::new(class)
        };
        let live = book.add(
            format!("{kind}: it is created"),
            &cluster(groups),
            move |sim| _ = sim.apply_api(&api),
        );
        for (name, play) in API_STORIES {
            book.add(format!("{kind}: {name}"), &live, move |sim| _ = play(sim));
        }
        book.add(
            format!("{kind}: changes by hand are repaired"),
            &live,
            meddle,
        );
        if class == "Classic" || groups {
            let add_group =
                |sim: &mut Sim| _ = sim.edit_api(|api| api.extra_groups.push("sg-theirs"));
            book.add(format!("{kind}: a group is added"), &live, add_group);
        }
        if class == "Network" {
            if groups {
                book.add(format!("{kind}: IPv6 is added"), &live, |sim| {
                    _ = sim.edit_api(|api| api.ipv6 = true)
                });
            }
            let tls = |on| move |sim: &mut Sim| _ = sim.edit_api(|api| api.certificate = on);
            let edited = book.add(format!("{kind}: TLS goes on"), &live, tls(true));
            book.add(format!("{kind}: TLS goes off"), &edited, tls(false));
        }
    }
    book.0
}

pub fn all() -> Vec<Story> {
    [classic(), network(false), network(true), nodes(), api()]
        .into_iter()
        .flatten()
        .collect()
}
