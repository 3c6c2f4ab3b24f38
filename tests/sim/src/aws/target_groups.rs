//! Target groups.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use elbow_core::base::Port;
use elbow_core::base::ids::Arn;
use elbow_core::base::tags::Tags;
use elbow_core::cloud::network::{
    Attributes, CLOSE_DEREGISTERED, CLOSE_UNHEALTHY, CROSS_ZONE, HealthCheck, PRESERVE_CLIENT_IP,
    PROXY_PROTOCOL, Probe, Protocol, TargetGroup, TargetKind,
};
use elbow_core::cloud::target::BackendPool;
use elbow_engine::world::{Created, Reply};

use super::application::handlings;
use super::network::{ARN, attributes, set_attributes};
use super::{Account, check_name, check_tags, edit, require};
use crate::MINUTE;
use crate::{SECOND, VPC};

const DEFAULTS: [(&str, &str); 3] = [
    (PROXY_PROTOCOL, "false"),
    ("stickiness.enabled", "false"),
    ("deregistration_delay.timeout_seconds", "300"),
];

fn default_attributes(kind: TargetKind, protocol: Protocol) -> Attributes {
    let mut all = attributes(&DEFAULTS);
    all.insert(
        PRESERVE_CLIENT_IP.into(),
        (!kind.is_ip || protocol.has_udp()).to_string(),
    );
    all.insert(CLOSE_DEREGISTERED.into(), protocol.has_udp().to_string());
    all.insert(CLOSE_UNHEALTHY.into(), (!protocol.has_udp()).to_string());
    all
}

/// What the call leaves out stays as it was, or gets AWS's default.
fn health_check(new: &HealthCheck, old: &HealthCheck) -> Reply<HealthCheck> {
    let interval = new.interval.or(old.interval).unwrap_or(30);
    let default = if matches!(new.probe, Probe::Http(_)) {
        6
    } else {
        10
    };
    let timeout = new.timeout.or(old.timeout).unwrap_or(default);
    let times = (5..=300).contains(&interval) && (2..=interval.min(120)).contains(&timeout);
    let counts = (2..=10).contains(&new.healthy) && (2..=10).contains(&new.unhealthy);
    let http = new.probe != Probe::Tcp;
    require(
        times && counts && (http || new.success_codes.is_none()),
        "ValidationError",
    )?;
    let codes = new
        .success_codes
        .as_deref()
        .or(old.success_codes.as_deref())
        .unwrap_or("200-399");
    Ok(HealthCheck {
        interval: Some(interval),
        timeout: Some(timeout),
        success_codes: http.then(|| codes.into()),
        ..new.clone()
    })
}

impl Account {
    pub(super) fn create_target_group(
        &mut self,
        name: &str,
        kind: TargetKind,
        protocol: Protocol,
        port: Port,
        check: &HealthCheck,
        tags: &Tags,
    ) -> Reply<Created> {
        check_name(name)?;
        check_tags(tags)?;
        let health_check = health_check(check, &HealthCheck::default())?;
        if let Some(old) = self.target_groups.values().find(|old| old.name == name) {
            let same = (old.kind, old.protocol, old.port, &old.health_check)
                == (kind, protocol, port, &health_check);
            require(same, "DuplicateTargetGroupName")?;
            return Ok(Created {
                id: Some(old.arn.to_string()),
                hostname: None,
            });
        }
        let id = self.fresh(&format!("{ARN}:targetgroup/{name}/"));
        let group = TargetGroup {
            arn: id.as_str().into(),
            name: name.into(),
            vpc: VPC.into(),
            protocol,
            port,
            health_check,
            kind,
            attributes: default_attributes(kind, protocol),
            tags: tags.clone(),
            ..TargetGroup::default()
        };
        self.target_groups.insert(group.arn.clone(), group.into());
        Ok(Created {
            id: Some(id),
            hostname: None,
        })
    }

    pub(super) fn set_health_check(&mut self, arn: &Arn, new: &HealthCheck) -> Reply<()> {
        let group = edit(&mut self.target_groups, arn, "TargetGroupNotFound")?;
        health_check(new, &group.health_check).map(|check| group.health_check = check)
    }

    pub(super) fn set_target_group_attributes(&mut self, arn: &Arn, new: &Attributes) -> Reply<()> {
        let group = edit(&mut self.target_groups, arn, "TargetGroupNotFound")?;
        set_attributes(&mut group.attributes, new)?;
        let hides_clients = group.attributes[PRESERVE_CLIENT_IP] == "false";
        let is_for_tcp = hides_clients || group.attributes[CLOSE_UNHEALTHY] == "true";
        require(
            !(group.protocol.has_udp() && is_for_tcp),
            "InvalidConfigurationRequest",
        )
    }

    pub(super) fn delete_target_group(&mut self, arn: &Arn) -> Reply<()> {
        let unused = self
            .target_groups
            .remove(arn)
            .is_none_or(|group| group.balancers.is_empty());
        require(unused && !self.lingers(arn.as_str()), "ResourceInUse")
    }

    /// Works out again which load balancer uses each group.
    pub(super) fn relink(&mut self) -> Reply<()> {
        let mut users = BTreeMap::<&Arn, BTreeSet<&Arn>>::new();
        for found in self.network.values() {
            for group in found
                .listeners
                .iter()
                .filter_map(|listener| listener.target_group.as_ref())
            {
                users.entry(group).or_default().insert(&found.arn);
            }
        }
        for found in self.application.values() {
            for group in found
                .listeners
                .iter()
                .flat_map(handlings)
                .flat_map(|handling| handling.reply.groups())
            {
                users.entry(group).or_default().insert(&found.arn);
            }
        }
        let (mut freed, mut attached, mut left) = (Vec::new(), Vec::new(), Vec::new());
        for (arn, group) in &mut self.target_groups {
            let now: Vec<_> = users.remove(arn).into_iter().flatten().cloned().collect();
            require(now.len() <= 1, "TargetGroupAssociationLimit")?;
            if now != group.balancers {
                if now.is_empty() {
                    &mut freed
                } else {
                    &mut attached
                }
                .push(arn.clone());
                left.extend(
                    group
                        .balancers
                        .iter()
                        .map(|balancer| format!("{balancer} {arn}")),
                );
                Rc::make_mut(group).balancers = now;
            }
        }
        self.linger(left, 5 * MINUTE);
        self.linger(freed, 2 * SECOND);
        for arn in attached {
            self.begin_checks(BackendPool::Group(arn), None);
        }
        Ok(())
    }

    /// Whether requests that a rule has sent to a group may still be under way.
    pub(crate) fn is_busy(&self, group: &Arn) -> bool {
        self.application
            .keys()
            .any(|balancer| self.lingers(&format!("{balancer} {group}")))
    }

    /// An instance counts once for each group that it is in.
    pub(super) fn count_targets(&self, balancer: &Arn) -> Reply<()> {
        if self.application.contains_key(balancer) {
            let groups = self
                .target_groups
                .values()
                .filter(|group| group.balancers.contains(balancer));
            return require(
                groups.map(|group| group.members.len()).sum::<usize>() <= 1000,
                "TooManyTargets",
            );
        }
        let cross_zone = self.network[balancer].attributes[CROSS_ZONE] == "true";
        let groups = self
            .target_groups
            .values()
            .filter(|group| group.balancers.contains(balancer));
        let mut by_zone = BTreeMap::<&str, usize>::new();
        for id in groups.flat_map(|group| &group.members) {
            *by_zone
                .entry(if cross_zone {
                    ""
                } else {
                    &self.instances[id].zone
                })
                .or_default() += 1;
        }
        let fits = by_zone
            .values()
            .all(|&count| count <= self.limits.zone_targets);
        require(
            fits && by_zone.values().sum::<usize>() <= self.limits.network_targets,
            "TooManyTargets",
        )
    }
}
