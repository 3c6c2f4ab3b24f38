//! Guardrails that a cluster satisfies, with room for what its teams will do next.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;

use super::limited_ports;
use crate::base::guardrails::{Guardrails, Patterns, PortRange, USUAL_NODE_PORTS};
use crate::base::settings::Settings;
use crate::cloud::rules::Peer;
use crate::model::exposure::Exposure;

/// A renewed or imported certificate has a new ARN. To use one, a tenant would still need its DNS name.
const ANY_CERTIFICATE: &str = "arn:*:acm:*:certificate/*";
const ANY_IAM_CERTIFICATE: &str = "arn:*:iam::*:server-certificate/*";

/// A replacement takes a second load balancer for a while, and so does each new Service.
const FEWEST_SPARE: usize = 5;

/// What one Service, binding or Ingress opens up.
#[derive(Clone, Debug)]
pub struct InUse {
    /// `namespace/name`.
    pub name: String,
    pub exposure: Exposure,
    /// A binding's load balancer is not elbow's, so it is not counted, and its ranges matter whatever its scheme.
    pub is_binding: bool,
}

impl InUse {
    fn in_its_namespace(&self, name: &str) -> String {
        let namespace = self.name.split('/').next().unwrap_or_default();
        format!("{namespace}/{name}")
    }
}

fn patterns(names: impl IntoIterator<Item = String>) -> Patterns {
    Patterns(Vec::from_iter(BTreeSet::from_iter(names)))
}

pub fn suggest(settings: &Settings, all: &[InUse]) -> Guardrails {
    let exposures = || all.iter().map(|one| &one.exposure);
    let public = all
        .iter()
        .filter(|one| one.exposure.is_public && !one.is_binding);
    let ports = exposures().flat_map(|exposure| limited_ports(settings, exposure));
    let widen = |range: PortRange, port| PortRange {
        lowest: range.lowest.min(port),
        highest: range.highest.max(port),
    };
    let resources = exposures()
        .flat_map(|exposure| exposure.resources.clone())
        .filter(|id| !id.contains(":acm:"))
        .map(|id| {
            if id.contains(":server-certificate/") {
                ANY_IAM_CERTIFICATE.into()
            } else {
                id
            }
        });
    let groups = all
        .iter()
        .filter_map(|one| Some(one.in_its_namespace(one.exposure.group.as_ref()?)));
    let count = balancer_count(all);
    Guardrails {
        public_services: Some(patterns(public.map(|one| one.in_its_namespace("*")))),
        source_ranges: source_ranges(all),
        resources: Some(patterns(resources.chain([ANY_CERTIFICATE.into()]))),
        node_ports: Some(ports.fold(USUAL_NODE_PORTS, widen)),
        bars_control_plane: exposures().all(|exposure| exposure.control_plane.is_empty()),
        max_load_balancers: Some(count + FEWEST_SPARE.max(count / 2)),
        protected_services: patterns(all.iter().map(|one| one.name.clone())),
        ingress_groups: Some(patterns(groups)),
        ingress_hosts: hosts(all),
    }
}

/// The members of a group count once.
fn balancer_count(all: &[InUse]) -> usize {
    let groups = all
        .iter()
        .filter(|one| !one.is_binding)
        .map(|one| one.exposure.group.as_ref());
    groups.clone().filter(Option::is_none).count() + BTreeSet::from_iter(groups.flatten()).len()
}

/// While nothing is public, `PublicServices` says all that has to be said.
fn source_ranges(all: &[InUse]) -> Option<Vec<IpNet>> {
    let bounded = all
        .iter()
        .filter(|one| one.exposure.is_public || one.is_binding);
    let ranges = bounded
        .flat_map(|one| &one.exposure.clients)
        .filter_map(|client| match client {
            Peer::Cidr(range) => Some(*range),
            Peer::Group(_) | Peer::PrefixList(_) => None,
        });
    Some(IpNet::aggregate(&ranges.collect())).filter(|ranges| !ranges.is_empty())
}

/// Hosts need bounds only where namespaces share a group. Each then gets its hosts, and their siblings
/// if no other namespace has any of those.
fn hosts(all: &[InUse]) -> Option<Patterns> {
    let mut namespaces = BTreeMap::<_, BTreeSet<_>>::new();
    for (one, group) in all
        .iter()
        .filter_map(|one| Some((one, one.exposure.group.as_ref()?)))
    {
        namespaces
            .entry(group)
            .or_default()
            .insert(one.in_its_namespace(""));
    }
    let is_anothers = |one: &InUse, parent: &str| {
        let mut others = all
            .iter()
            .filter(|other| other.in_its_namespace("") != one.in_its_namespace(""));
        others.any(|other| {
            other
                .exposure
                .hosts
                .iter()
                .any(|host| host.ends_with(&format!(".{parent}")))
        })
    };
    let with_siblings = |one: &InUse, host: &String| match host.split_once('.') {
        Some((_, parent)) if parent.contains('.') && !is_anothers(one, parent) => {
            format!("*.{parent}")
        }
        _ => host.clone(),
    };
    let hosts = all.iter().flat_map(|one| {
        one.exposure
            .hosts
            .iter()
            .map(|host| one.in_its_namespace(&with_siblings(one, host)))
    });
    namespaces
        .values()
        .any(|sharing| sharing.len() > 1)
        .then(|| patterns(hosts))
}

/// Each parameter of the stack, with its value.
pub fn parameters(guardrails: &Guardrails) -> [(&'static str, String); 9] {
    fn list(items: &[impl ToString]) -> String {
        match items {
            [] => "none".into(),
            items => Vec::from_iter(items.iter().map(ToString::to_string)).join(","),
        }
    }
    let names = |patterns: &Option<Patterns>, all: &str| {
        patterns
            .as_ref()
            .map_or(all.into(), |patterns| list(&patterns.0))
    };
    let any = || "any".to_owned();
    [
        ("PublicServices", names(&guardrails.public_services, "*")),
        (
            "AllowedSourceRanges",
            guardrails.source_ranges.as_deref().map_or_else(any, list),
        ),
        ("AllowedResources", names(&guardrails.resources, "any")),
        (
            "NodePortRange",
            guardrails
                .node_ports
                .map_or_else(any, |range| range.to_string()),
        ),
        (
            "ControlPlaneTargets",
            (!guardrails.bars_control_plane).to_string(),
        ),
        (
            "MaxLoadBalancers",
            guardrails
                .max_load_balancers
                .map(|most| most.to_string())
                .unwrap_or_default(),
        ),
        ("ProtectedServices", list(&guardrails.protected_services.0)),
        ("IngressGroups", names(&guardrails.ingress_groups, "*")),
        ("IngressHosts", names(&guardrails.ingress_hosts, "*")),
    ]
}

/// Lambda allows a function 4,096 bytes of variables, and the other settings can take the rest.
pub const ROOM: usize = 1800;

/// Loosens the longest list, again and again, until all of them fit the [`ROOM`]. Returns the
/// parameters that it has loosened.
pub fn fit(guardrails: &mut Guardrails) -> BTreeSet<&'static str> {
    let mut loosened = BTreeSet::new();
    loop {
        let sizes = parameters(guardrails).map(|(name, value)| (name, value.len()));
        // To protect more Services opens nothing, so that goes first.
        let urgency = |&(name, size): &(&str, usize)| {
            (name == "ProtectedServices" && size > "none".len(), size)
        };
        let is_too_long = sizes.iter().map(|(_, size)| size).sum::<usize>() > ROOM;
        let Some((name, _)) = sizes
            .into_iter()
            .max_by_key(urgency)
            .filter(|_| is_too_long)
        else {
            return loosened;
        };
        let loosen =
            |patterns: &mut Option<Patterns>| *patterns = patterns.as_ref().and_then(by_namespace);
        match name {
            "ProtectedServices" => {
                let protected = &mut guardrails.protected_services;
                *protected = by_namespace(protected).unwrap_or(Patterns(vec!["*".into()]));
            }
            "PublicServices" => loosen(&mut guardrails.public_services),
            "IngressGroups" => loosen(&mut guardrails.ingress_groups),
            "IngressHosts" => loosen(&mut guardrails.ingress_hosts),
            "AllowedResources" => {
                guardrails.resources = guardrails.resources.as_ref().and_then(by_kind)
            }
            _ => guardrails.source_ranges = None,
        }
        loosened.insert(name);
    }
}

/// Every name in the namespaces of these, unless they say that already.
fn by_namespace(names: &Patterns) -> Option<Patterns> {
    let namespaces = names.0.iter().filter_map(|name| name.split_once('/'));
    Some(patterns(
        namespaces.map(|(namespace, _)| format!("{namespace}/*")),
    ))
    .filter(|wider| wider != names)
}

/// Every Elastic IP and subnet in place of some, unless these say that already. Neither lets a client in.
fn by_kind(ids: &Patterns) -> Option<Patterns> {
    let widen = |id: &String| match id.split_once('-') {
        Some((kind @ ("eipalloc" | "subnet"), _)) => format!("{kind}-*"),
        _ => id.clone(),
    };
    Some(patterns(ids.0.iter().map(widen))).filter(|wider| wider != ids)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::guardrails::violations;
    use crate::plan::testing::settings;

    fn public(name: &str, certificate: &str) -> InUse {
        let resources = [format!("arn:aws:acm:us-east-1:1:certificate/{certificate}")].into();
        let exposure = Exposure {
            is_public: true,
            clients: [Peer::anywhere_v4()].into(),
            resources,
            ..Exposure::default()
        };
        InUse {
            name: name.into(),
            exposure,
            is_binding: false,
        }
    }

    fn member(name: &str, group: &str, host: &str) -> InUse {
        let exposure = Exposure {
            group: Some(group.into()),
            hosts: [host.into()].into(),
            ..Exposure::default()
        };
        InUse {
            name: name.into(),
            exposure,
            is_binding: false,
        }
    }

    fn allows(guardrails: &Guardrails, one: &InUse) -> bool {
        let settings = Settings {
            guardrails: guardrails.clone(),
            ..settings()
        };
        violations(&settings, &one.name, &one.exposure).is_empty()
    }

    #[test]
    fn there_is_room_for_the_next_service_and_a_renewed_certificate() {
        let guardrails = suggest(&settings(), &[public("shop/web", "old")]);
        assert!(allows(&guardrails, &public("shop/api", "new")));
        assert!(!allows(&guardrails, &public("batch/api", "new")));
        assert_eq!(guardrails.max_load_balancers, Some(6));
        assert_eq!(suggest(&settings(), &[]).max_load_balancers, Some(5));
    }

    #[test]
    fn namespaces_that_share_a_group_keep_to_their_domains() {
        let members = [
            member("shop/web", "edge", "www.shop.example"),
            member("blog/web", "edge", "www.blog.example"),
        ];
        let guardrails = suggest(&settings(), &members);
        assert!(allows(
            &guardrails,
            &member("shop/api", "edge", "api.shop.example")
        ));
        assert!(!allows(
            &guardrails,
            &member("shop/api", "edge", "api.blog.example")
        ));
        assert!(!allows(
            &guardrails,
            &member("shop/api", "other", "api.shop.example")
        ));
        assert_eq!(guardrails.max_load_balancers, Some(6));
        assert_eq!(suggest(&settings(), &members[..1]).ingress_hosts, None);

        let neighbours = [
            member("shop/web", "edge", "shop.example.com"),
            member("blog/web", "edge", "blog.example.com"),
        ];
        assert!(!allows(
            &suggest(&settings(), &neighbours),
            &member("shop/api", "edge", "blog.example.com")
        ));
    }

    #[test]
    fn lists_are_loosened_only_as_far_as_lambda_needs() {
        let fitted = |count: usize, namespaces: usize| {
            let all = (0..count).flat_map(|number| {
                let name = format!("team-{}/storefront-gateway-{number}", number % namespaces);
                [
                    public(&name, "a"),
                    member(
                        &name,
                        "edge",
                        &format!("www.site-{}.example", number % namespaces),
                    ),
                ]
            });
            let all = Vec::from_iter(all);
            let mut guardrails = suggest(&settings(), &all);
            let loosened = Vec::from_iter(fit(&mut guardrails));
            assert!(all.iter().all(|one| allows(&guardrails, one)));
            assert!(
                parameters(&guardrails)
                    .iter()
                    .map(|(_, value)| value.len())
                    .sum::<usize>()
                    <= ROOM
            );
            loosened
        };
        assert!(fitted(40, 2).is_empty());
        assert_eq!(fitted(200, 2), ["ProtectedServices"]);
        assert_eq!(
            fitted(400, 400),
            [
                "IngressGroups",
                "IngressHosts",
                "ProtectedServices",
                "PublicServices"
            ]
        );
    }

    #[test]
    fn many_addresses_leave_other_resources_bounded_and_an_iam_certificate_can_be_renewed() {
        let with = |id: String| InUse {
            exposure: Exposure {
                resources: [id].into(),
                ..Exposure::default()
            },
            ..public("shop/web", "")
        };
        let certificate = |year| with(format!("arn:aws:iam::1:server-certificate/web-{year}"));
        let addresses = (0..90).map(|number| with(format!("eipalloc-{number:017}")));
        let mut guardrails = suggest(
            &settings(),
            &Vec::from_iter(addresses.chain([certificate(1)])),
        );
        fit(&mut guardrails);
        assert!(
            allows(&guardrails, &with("eipalloc-1".into())) && allows(&guardrails, &certificate(2))
        );
        assert!(!allows(&guardrails, &with("sg-1".into())));
    }
}
