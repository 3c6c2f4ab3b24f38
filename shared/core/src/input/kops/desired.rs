//! Turns a kops manifest into the same desired load balancer as a Service.

use std::collections::{BTreeMap, BTreeSet};

use super::firewall::ACCESS;
use super::manifest::{BALANCER, Balancer, Manifest, field};
use super::{firewall, placement};
use crate::base::digest::Digest;
use crate::base::ids::is_plain;
use crate::base::message::{Checked, Findings, quoted};
use crate::base::settings::Settings;
use crate::base::tags::{MOST_USER_TAGS, Tags};
use crate::base::{Port, tags};
use crate::cloud::elb::Scheme;
use crate::cloud::network::{Front, Probe, Protocol};
use crate::cloud::{classic, network};
use crate::model::balancer::{
    Backend, Backends, Class, ClassicSpec, GroupKey, GroupUse, LoadBalancer, Source, SpecField,
    V2Listener, V2Spec,
};
use crate::model::convention::Convention;
use crate::model::kops::{API_PORT, ETCD_CILIUM_PORT, KOPS_CONTROLLER_PORT, PASS_THROUGH_PORT};
use crate::model::targets::Selector;

const API_VERSION: &str = "kops.k8s.io/v1alpha2";

impl Manifest {
    /// Refuses a manifest that describes another cluster than the stack's. Even a deletion must pass.
    pub fn check_cluster(&self, settings: &Settings) -> Checked<()> {
        let mut findings = Findings::default();
        let (name, ours) = (&self.cluster.metadata.name, &settings.cluster.name);
        if name != ours {
            let name = quoted(name);
            let text =
                format!("{name} is not this stack's cluster, {ours}; use that cluster's stack");
            findings.error("metadata.name", text);
        }
        let (vpc, ours) = (&self.cluster.spec.network_id, &settings.vpc);
        if !vpc.is_empty() && *vpc != *ours {
            let vpc = quoted(vpc);
            let text = format!("{vpc} is not this stack's VPC, {ours}; correct one of them");
            findings.error("spec.networkID", text);
        }
        for (index, group) in self.instance_groups.iter().enumerate() {
            if let Some(other) = &group.metadata.labels.cluster
                && other != name
            {
                let (group, other) = (quoted(&group.metadata.name), quoted(other));
                let text = format!("{group} belongs to the cluster {other}; leave it out");
                findings.error(format!("instanceGroups[{index}].metadata.labels"), text);
            }
        }
        findings.conclude(())
    }
}

pub(super) fn parse(manifest: &Manifest, settings: &Settings) -> Checked<LoadBalancer> {
    let mut findings = Findings(manifest.check_cluster(settings).err().unwrap_or_default());
    let version = &manifest.cluster.api_version;
    if !["", API_VERSION, "kops/v1alpha2"].contains(&version.as_str()) {
        let text = format!(
            "{} is not supported; use {API_VERSION}, as `kops get -o yaml` prints it",
            quoted(version)
        );
        findings.error("apiVersion", text);
    }
    let Some(balancer) = manifest.balancer() else {
        let text = "the cluster asks for no load balancer; add this field, or run `elbow delete` \
                    to remove one";
        findings.error(BALANCER, text);
        return Err(findings.0);
    };
    let (scheme, is_network) = scheme_and_class(&balancer, &mut findings);
    let log = balancer.access_log.as_ref();
    if log.is_some_and(|log| log.bucket.is_empty()) {
        let text = "is empty; name a bucket, or remove accessLog";
        findings.error(field("accessLog.bucket"), text);
    }
    let (placement, dual_stack) =
        placement::parse(manifest, &balancer, scheme, is_network, &mut findings);
    let class = if is_network {
        let spec = network(manifest, &balancer, dual_stack, settings, &mut findings);
        Class::Network(spec)
    } else {
        Class::Classic(classic(manifest, &balancer, &mut findings))
    };
    let firewall = firewall::parse(manifest, &balancer, is_network, &mut findings);
    let tags = labels(manifest, &mut findings);
    findings.conclude(LoadBalancer {
        convention: Convention::Kops,
        name: None,
        keeps_scheme: false,
        consent: manifest.consent.clone(),
        scheme,
        class,
        placement,
        firewall,
        selector: Selector::ControlPlane,
        tags,
        sources: sources(&balancer, dual_stack),
        tolerated_errors: Vec::new(),
        backends: Backends::default(),
        renews: false,
    })
}

/// The scheme, and whether it is a Network load balancer.
fn scheme_and_class(balancer: &Balancer, findings: &mut Findings) -> (Scheme, bool) {
    let mut choice = |name: &str, value: &str, [default, other]: [&str; 2]| {
        if !["", default, other].contains(&value) {
            let text = format!("{} is not valid; use {default} or {other}", quoted(value));
            findings.error(field(name), text);
        }
        value == other
    };
    let is_internal = choice("type", &balancer.kind, ["Public", "Internal"]);
    let is_network = choice("class", &balancer.class, ["Classic", "Network"]);
    if !is_internal {
        return (Scheme::InternetFacing, is_network);
    }
    if is_network && balancer.use_for_internal_api {
        let text = "true is not possible on an Internal Network load balancer, which cannot \
                    hairpin; remove it";
        findings.error(field("useForInternalApi"), text);
    }
    (Scheme::Internal, is_network)
}

fn sources(balancer: &Balancer, dual_stack: bool) -> BTreeMap<SpecField, Source> {
    let source = |field: String, digest| Source { field, digest };
    let own = |name, value: &String| source(field(name), Digest::of(value));
    let subnets = source(field("subnets"), Digest::of(&balancer.subnets));
    let certificate = own("sslCertificate", &balancer.ssl_certificate);
    let address_type = source("spec.subnets".into(), Digest::of(&dual_stack));
    BTreeMap::from([
        (SpecField::Class, own("class", &balancer.class)),
        (SpecField::Scheme, own("type", &balancer.kind)),
        (SpecField::Subnets, subnets),
        (SpecField::Groups, source(BALANCER.into(), Digest::of(&()))),
        (SpecField::Clients, source(ACCESS.into(), Digest::of(&()))),
        (SpecField::Protocols, certificate),
        (SpecField::AddressType, address_type),
    ])
}

fn classic(manifest: &Manifest, balancer: &Balancer, findings: &mut Findings) -> ClassicSpec {
    let certificate = Some(balancer.ssl_certificate.as_str()).filter(|arn| !arn.is_empty());
    let no_dns = manifest.dns_type().filter(|&kind| kind == "None");
    let network_only = [
        (field("sslCertificate"), certificate),
        (field("sslPolicy"), balancer.ssl_policy.as_deref()),
        ("spec.topology.dns.type".into(), no_dns),
    ];
    for (field, value) in network_only {
        if let Some(value) = value {
            let text = format!("{} needs {BALANCER}.class: Network", quoted(value));
            findings.error(field, text);
        }
    }
    let seconds = balancer.idle_timeout_seconds.unwrap_or(300);
    let idle_timeout = u32::try_from(seconds).unwrap_or(0);
    if !(1..=4000).contains(&idle_timeout) {
        let text = format!("{seconds} is not valid; use 1 to 4000");
        findings.error(field("idleTimeoutSeconds"), text);
    }
    let access_log = balancer.access_log.as_ref().map(|log| {
        if ![0, 5, 60].contains(&log.interval) {
            let text = format!("{} is not valid; use 5 or 60", log.interval);
            findings.error(field("accessLog.interval"), text);
        }
        let interval = if log.interval == 5 {
            5
        } else {
            classic::Attributes::LOG_INTERVAL
        };
        classic::AccessLog {
            bucket: log.bucket.clone(),
            prefix: log.bucket_prefix.clone(),
            interval,
        }
    });
    let tcp = classic::Protocol::Tcp;
    ClassicSpec {
        listeners: vec![classic::Listener {
            port: API_PORT,
            protocol: tcp,
            instance_port: API_PORT,
            instance_protocol: tcp,
            certificate: None,
        }],
        proxy_ports: BTreeSet::new(),
        tls_policy: None,
        drains_by_default: false,
        health_check: classic::HealthCheck {
            target: format!("SSL:{API_PORT}"),
            interval: 10,
            timeout: 5,
            healthy: 2,
            unhealthy: 2,
        },
        attributes: classic::Attributes {
            cross_zone: balancer.cross_zone_load_balancing,
            idle_timeout,
            draining: Some(classic::Draining {
                timeout: classic::Attributes::DRAINING_TIMEOUT,
            }),
            access_log,
        },
    }
}

fn check_network_fields(balancer: &Balancer, findings: &mut Findings) {
    let arn = &balancer.ssl_certificate;
    let is_arn = arn.starts_with("arn:") && arn.bytes().all(|b| b.is_ascii_graphic());
    if !arn.is_empty() && !is_arn {
        let text = format!("{} is not valid; use a certificate's ARN", quoted(arn));
        findings.error(field("sslCertificate"), text);
    }
    if let Some(policy) = &balancer.ssl_policy
        && (arn.is_empty() || !is_plain(policy, 100))
    {
        let fix = if arn.is_empty() {
            "needs sslCertificate"
        } else {
            "is not the name of a security policy"
        };
        let text = format!("{} {fix}; correct or remove it", quoted(policy));
        findings.error(field("sslPolicy"), text);
    }
    let (log, idle) = (balancer.access_log.as_ref(), balancer.idle_timeout_seconds);
    let has_interval = log.is_some_and(|log| log.interval != 0);
    let classic_only = [
        ("idleTimeoutSeconds", idle.is_some()),
        ("accessLog.interval", has_interval),
    ];
    for (name, _) in classic_only.into_iter().filter(|&(_, set)| set) {
        let text = "has no effect on a Network load balancer; remove it";
        findings.warn(field(name), text);
    }
}

fn network(
    manifest: &Manifest,
    balancer: &Balancer,
    dual_stack: bool,
    settings: &Settings,
    findings: &mut Findings,
) -> V2Spec {
    check_network_fields(balancer, findings);
    let certificate = Some(&balancer.ssl_certificate).filter(|arn| !arn.is_empty());
    let no_dns = manifest.dns_type() == Some("None");
    let mut paths = vec![(API_PORT, Front::default(), API_PORT)];
    if let Some(arn) = certificate {
        let tls = Front {
            protocol: Protocol::Tls,
            certificate: Some(arn.clone()),
            policy: balancer.ssl_policy.clone(),
            alpn: None,
        };
        paths = vec![
            (API_PORT, tls, API_PORT),
            (PASS_THROUGH_PORT, Front::default(), API_PORT),
        ];
    }
    let has_etcd = no_dns && manifest.cluster.spec.networking.cilium.etcd_managed;
    let further = [
        no_dns.then_some(KOPS_CONTROLLER_PORT),
        has_etcd.then_some(ETCD_CILIUM_PORT),
    ];
    for port in further.into_iter().flatten() {
        paths.push((port, Front::default(), port));
    }
    let (listeners, groups) = paths.into_iter().map(path).unzip();
    let log = balancer
        .access_log
        .as_ref()
        .map(|log| (log.bucket.as_str(), log.bucket_prefix.as_str()));
    // Without a group, `kubernetesApiAccess` would not bind IPv6 clients.
    let wants_groups = settings.nlb_security_groups
        || dual_stack
        || balancer.security_group_override.is_some()
        || !balancer.additional_security_groups.is_empty();
    V2Spec {
        groups,
        listeners,
        dual_stack,
        security_groups: GroupUse::wanted_if(wants_groups),
        attributes: network::standard_attributes(balancer.cross_zone_load_balancing || no_dns, log),
        ..V2Spec::default()
    }
}

/// A listener, and its target group for a port of the control plane.
fn path((port, front, target_port): (Port, Front, Port)) -> (V2Listener, Backend) {
    let group = Backend {
        key: GroupKey(port),
        kind: Default::default(),
        protocol: front.protocol,
        port: target_port,
        // Recent kops checks /healthz of its controller, but older controllers lack it. TCP suits all.
        health_check: network::HealthCheck {
            probe: Probe::Tcp,
            healthy: 2,
            unhealthy: 2,
            ..Default::default()
        },
        proxy_protocol: false,
        attributes: BTreeMap::new(),
        port_name: None,
        is_masqueraded: false,
        takes_either_family: false,
    };
    let listener = V2Listener {
        port,
        front,
        extra_certificates: BTreeSet::new(),
        default: group.key,
        attributes: BTreeMap::new(),
    };
    (listener, group)
}

fn labels(manifest: &Manifest, findings: &mut Findings) -> Tags {
    let labels = &manifest.cluster.spec.cloud_labels;
    for (key, value) in labels {
        let reserved =
            key == "Name" || key.starts_with("k8s.io/role/") || key.starts_with("kops.k8s.io/");
        let objection =
            reserved.then(|| format!("the key {} is kops' own; remove it", quoted(key)));
        if let Some(objection) = objection.or_else(|| tags::objection(key, value)) {
            findings.error("spec.cloudLabels", objection);
        }
    }
    if labels.len() > MOST_USER_TAGS {
        let text = format!(
            "there are {} labels, and AWS leaves room for {MOST_USER_TAGS}; use fewer",
            labels.len()
        );
        findings.error("spec.cloudLabels", text);
    }
    labels.clone()
}
