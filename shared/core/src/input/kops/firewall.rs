//! Who may reach the API server, and the security groups that a manifest names for that.

use std::collections::BTreeSet;

use ipnet::IpNet;

use super::manifest::{Balancer, InstanceGroup, Manifest, field};
use crate::base::ids::{GroupId, looks_like};
use crate::base::limits;
use crate::base::message::{Findings, quoted};
use crate::cloud::rules::Peer;
use crate::model::balancer::Firewall;
use crate::model::kops::{ControlPlane, Group};

pub(super) const ACCESS: &str = "spec.kubernetesApiAccess";

fn group_id(field: String, text: &str, findings: &mut Findings) -> GroupId {
    if !looks_like("sg-", text) {
        let id = quoted(text);
        let problem = format!("{id} is not a security group id; use one like sg-0123abcd");
        findings.error(field, problem);
    }
    text.into()
}

fn cidr(field: String, text: &str, findings: &mut Findings) -> Option<IpNet> {
    let problem = match text.parse::<IpNet>() {
        Ok(net) if net == net.trunc() => return Some(net),
        Ok(net) => format!(
            "has host bits set; write {}, or use a full-length prefix",
            net.trunc()
        ),
        Err(_) => "is not a CIDR; write it like 192.0.2.0/24".into(),
    };
    findings.error(field, format!("{} {problem}", quoted(text)));
    None
}

pub(super) fn parse(
    manifest: &Manifest,
    balancer: &Balancer,
    is_network: bool,
    findings: &mut Findings,
) -> Firewall {
    let clients = clients(manifest, findings);
    let mut extra = Vec::new();
    for (index, text) in balancer.additional_security_groups.iter().enumerate() {
        let field = field(&format!("additionalSecurityGroups[{index}]"));
        let id = group_id(field.clone(), text, findings);
        if extra.contains(&id) {
            findings.error(
                field,
                format!("{} is listed twice; remove one", quoted(text)),
            );
        }
        extra.push(id);
    }
    let given = balancer
        .security_group_override
        .iter()
        .map(|id| group_id(field("securityGroupOverride"), id, findings))
        .collect();

    let control_plane = Some(control_plane(manifest, is_network, findings));
    Firewall {
        clients,
        given,
        extra,
        control_plane,
        ..Firewall::default()
    }
}

fn clients(manifest: &Manifest, findings: &mut Findings) -> BTreeSet<Peer> {
    let access = &manifest.cluster.spec.kubernetes_api_access;
    let most = limits::SOURCE_RANGES;
    let entries = access.iter().enumerate().take(most);
    let clients: BTreeSet<_> = entries
        .filter_map(|(index, text)| {
            let list = looks_like("pl-", text).then(|| Peer::PrefixList(text.clone()));
            list.or_else(|| cidr(format!("{ACCESS}[{index}]"), text, findings).map(Peer::Cidr))
        })
        .collect();
    let count = access.len();
    if count == 0 {
        let text = "is empty, so no client outside the cluster is let in; list their CIDRs";
        findings.warn(ACCESS, text);
    } else if count > most {
        let text = format!("there are {count} entries, and elbow takes at most {most}; merge some");
        findings.error(ACCESS, text);
    }
    clients
}

fn control_plane(manifest: &Manifest, is_network: bool, findings: &mut Findings) -> ControlPlane {
    let (cluster, spec) = (&manifest.cluster.metadata.name, &manifest.cluster.spec);
    let mut groups_of = |role: fn(&InstanceGroup) -> bool, default: &str| -> BTreeSet<Group> {
        let mut groups = BTreeSet::new();
        let all = manifest.instance_groups.iter().enumerate();
        for (index, group) in all.filter(|(_, group)| role(group)) {
            let field = format!("instanceGroups[{index}].spec.securityGroupOverride");
            groups.insert(match &group.spec.security_group_override {
                Some(id) => Group::Id(group_id(field, id, findings)),
                None => Group::Named(format!("{default}.{cluster}")),
            });
        }
        groups
    };
    let groups = groups_of(InstanceGroup::is_control_plane, "masters");
    let node_groups = match manifest.dns_type() {
        Some("None") => groups_of(|group| group.spec.role == "Node", "nodes"),
        _ => BTreeSet::new(),
    };
    if groups.is_empty() {
        let text = "no InstanceGroup has the role Master or ControlPlane; pass all that `kops \
                    get all -o yaml` prints";
        findings.error("instanceGroups", text);
    }
    let mut network_cidrs = BTreeSet::new();
    if is_network {
        let field = "spec.networkCIDR".into();
        network_cidrs.extend(cidr(field, &spec.network_cidr, findings));
        for (index, text) in spec.additional_network_cidrs.iter().enumerate() {
            let field = format!("spec.additionalNetworkCIDRs[{index}]");
            network_cidrs.extend(cidr(field, text, findings));
        }
    }
    ControlPlane {
        groups,
        node_groups,
        network_cidrs,
    }
}
