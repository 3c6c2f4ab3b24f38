//! The tightest guardrails that some load balancers satisfy.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;

use super::limited_ports;
use crate::base::guardrails::{Guardrails, Patterns, PortRange, USUAL_NODE_PORTS};
use crate::base::settings::Settings;
use crate::cloud::rules::Peer;
use crate::model::exposure::Exposure;

/// `services` has each one's load balancer by the Service's name, and `bindings` what each of those opens.
pub fn tightest(
    settings: &Settings,
    services: &BTreeMap<String, Exposure>,
    bindings: &BTreeMap<String, Exposure>,
) -> Guardrails {
    let public = || services.iter().filter(|(_, exposure)| exposure.is_public);
    let ranges = public()
        .chain(bindings)
        .flat_map(|(_, exposure)| &exposure.clients)
        .filter_map(|client| match client {
            Peer::Cidr(range) => Some(*range),
            Peer::Group(_) | Peer::PrefixList(_) => None,
        });
    let all = || services.values().chain(bindings.values());
    let resources = BTreeSet::from_iter(all().flat_map(|exposure| exposure.resources.clone()));
    let ports = all().flat_map(|exposure| limited_ports(settings, exposure));
    let widen = |range: PortRange, port| PortRange {
        lowest: range.lowest.min(port),
        highest: range.highest.max(port),
    };
    Guardrails {
        public_services: Some(Patterns(public().map(|(name, _)| name.clone()).collect())),
        source_ranges: Some(IpNet::aggregate(&ranges.collect())),
        resources: Some(Patterns(resources.into_iter().collect())),
        node_ports: Some(ports.fold(USUAL_NODE_PORTS, widen)),
        bars_control_plane: all().all(|exposure| exposure.control_plane.is_empty()),
        max_load_balancers: Some(services.len()),
        protected_services: Patterns(Vec::from_iter(BTreeSet::from_iter(
            services.keys().chain(bindings.keys()).cloned(),
        ))),
    }
}

/// Lambda allows a function 4,096 bytes of variables, and the other settings can take 1,800 of those.
pub const ROOM: usize = 2200;

/// Loosens the longest list, again and again, until all of them fit the [`ROOM`]. Returns the
/// parameters that it has loosened.
pub fn fit(guardrails: &mut Guardrails) -> BTreeSet<&'static str> {
    fn size(items: Option<&Vec<impl ToString>>) -> usize {
        items
            .into_iter()
            .flatten()
            .map(|item| item.to_string().len() + 1)
            .sum()
    }
    fn names(patterns: &Option<Patterns>) -> usize {
        size(patterns.as_ref().map(|patterns| &patterns.0))
    }

    let mut loosened = BTreeSet::new();
    loop {
        let Guardrails {
            public_services,
            source_ranges,
            resources,
            protected_services,
            ..
        } = guardrails;
        let sizes @ [protected, public, allowed, _] = [
            size(Some(&protected_services.0)),
            names(public_services),
            names(resources),
            size(source_ranges.as_ref()),
        ];
        if sizes.iter().sum::<usize>() <= ROOM {
            return loosened;
        }
        // To protect more Services opens nothing, so that goes first.
        let longest = sizes.into_iter().max().unwrap_or(0);
        loosened.insert(if protected > "*,".len() {
            *protected_services =
                by_namespace(protected_services).unwrap_or(Patterns(vec!["*".into()]));
            "ProtectedServices"
        } else if public == longest {
            *public_services = public_services.as_ref().and_then(by_namespace);
            "PublicServices"
        } else if allowed == longest {
            *resources = None;
            "AllowedResources"
        } else {
            *source_ranges = None;
            "AllowedSourceRanges"
        });
    }
}

/// Every Service in the namespaces of these, unless they say that already.
fn by_namespace(services: &Patterns) -> Option<Patterns> {
    let namespaces = services.0.iter().filter_map(|name| name.split_once('/'));
    let wider = Vec::from_iter(BTreeSet::from_iter(
        namespaces.map(|(namespace, _)| format!("{namespace}/*")),
    ));
    (wider != services.0).then_some(Patterns(wider))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::testing::settings;

    fn fitted(count: usize, namespaces: usize) -> (Guardrails, Vec<&'static str>) {
        let public = Exposure {
            is_public: true,
            ..Exposure::default()
        };
        let service = |number| {
            (
                format!("team-{}/storefront-gateway-{number}", number % namespaces),
                public.clone(),
            )
        };
        let mut guardrails = tightest(
            &settings(),
            &(0..count).map(service).collect(),
            &BTreeMap::new(),
        );
        let loosened = Vec::from_iter(fit(&mut guardrails));
        (guardrails, loosened)
    }

    #[test]
    fn lists_are_loosened_only_as_far_as_lambda_needs() {
        assert!(fitted(10, 2).1.is_empty());
        assert_eq!(fitted(54, 2).1, ["ProtectedServices"]);
        let namespaces = Patterns(vec!["team-0/*".into(), "team-1/*".into()]);
        assert_eq!(fitted(200, 2).0.public_services, Some(namespaces));
        assert_eq!(fitted(400, 400).0.public_services, None);
    }
}
