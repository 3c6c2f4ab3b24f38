//! Everything that the plan for one load balancer depends on, and which part of AWS is whose.

use std::collections::BTreeMap;
use std::collections::BTreeSet;

use super::asked::Asked;
use super::record::StackRecord;
use crate::base::ids::Uid;
use crate::base::settings::Settings;
use crate::base::tags::{INGRESS_PART, Tags};
use crate::base::{Millis, SECOND};
use crate::cloud::application::Observed;
use crate::cloud::certificate::Certificate;
use crate::cloud::ec2::{SecurityGroup, Vpc};
use crate::cloud::elb::Scheme;
use crate::cloud::network::TargetGroup;
use crate::event::Version;
use crate::input::ingress::Ingress;
use crate::model::application::Application;
use crate::model::application::{Backend, Member, StackId};
use crate::model::names::{OWN_GROUP, with_other_end};
use crate::plan::nodes::ResolvedNodes;
use crate::plan::pods::PodState;
use crate::plan::state::BalancerState;
use crate::plan::triage::Occasion;

/// An Ingress whose home this load balancer is.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    /// Its latest version.
    pub ingress: &'a Ingress,
    pub version: Version,
    pub is_removal: bool,
    pub state: &'a BalancerState,
    pub pods: Option<&'a PodState>,
    /// Set if it is being looked at. Any other stays as it was last accepted.
    pub look: Option<Look>,
}

#[derive(Clone, Copy)]
pub struct Look {
    pub occasion: Occasion,
    /// AWS is read although nothing has changed.
    pub is_recheck: bool,
    pub asked: Asked,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// Only what is safe now.
    Stepwise,
    /// All that it would come to. That is only ever shown.
    Rehearsal,
}

/// What AWS has. Details are filled in as far as [`Interest`] asks for them.
#[derive(Debug, Default)]
pub struct Surroundings {
    pub balancers: Vec<Observed>,
    pub target_groups: Vec<TargetGroup>,
    pub certificates: Vec<Certificate>,
}

#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub settings: &'a Settings,
    pub stack: &'a StackId,
    pub entries: &'a [Entry<'a>],
    pub record: &'a StackRecord,
    pub aws: &'a Surroundings,
    pub vpc: &'a Vpc,
    pub nodes: &'a ResolvedNodes<'a>,
    /// The same for each member that has an approval of its own.
    pub approved: &'a BTreeMap<Uid, ResolvedNodes<'a>>,
    /// When the entries were last known to be all that the cluster has, or else zero.
    pub listed_at: Millis,
    pub pace: Pace,
    pub now: Millis,
}

impl<'a> Entry<'a> {
    pub fn uid(&self) -> &'a Uid {
        &self.ingress.metadata.uid
    }

    pub(super) fn accepted(&self) -> Option<&'a Ingress> {
        self.state.memory.accepted.as_deref()?.ingress()
    }

    /// The version that was last accepted, if its Services have changed since.
    pub(super) fn refreshed(&self) -> Option<Ingress> {
        self.accepted()
            .filter(|_| self.look.is_some())?
            .with_services_of(self.ingress)
    }

    /// How the tags of its target groups begin. One member's can be the beginning of another's.
    pub(super) fn part_prefix(&self) -> String {
        format!("{}-", self.ingress.source())
    }
}

/// What has to be read, besides the listings. Each detail takes a call.
#[derive(Debug, Default)]
pub struct Interest {
    /// Target groups that may be the members' though no rule leads to them.
    pub target_groups: BTreeSet<String>,
    /// Those whose pods have a writer of their own, and of which nothing else is asked.
    pub without_details: BTreeSet<String>,
    prefixes: Vec<String>,
    recorded: BTreeSet<String>,
    pub certificates: bool,
    pub web_acl: bool,
    pub listener_attributes: bool,
    pub prefix_lists: bool,
}

impl Interest {
    pub fn new(settings: &Settings, stack: &StackId, entries: &[Entry<'_>]) -> Self {
        let mut interest = Self::default();
        for entry in entries {
            let refreshed = entry.refreshed();
            let versions = [
                entry.look.map(|_| entry.ingress),
                entry.accepted(),
                refreshed.as_ref(),
            ];
            let members = versions.map(|version| Some(version?.member().ok()?.0));
            let names = |backend: &Backend| group_names(settings, stack, backend);
            // A group that only an earlier version has is about to drain.
            if let [Some(latest), ..] = &members
                && entry.look.is_some_and(|look| !look.is_recheck)
            {
                interest.without_details.extend(
                    latest
                        .backends
                        .iter()
                        .filter(|backend| backend.kind.is_ip)
                        .flat_map(names),
                );
            }
            members
                .iter()
                .flatten()
                .for_each(|member| interest.add(member, names));
            let recorded = &entry.state.memory.target_groups;
            interest.target_groups.extend(recorded.iter().cloned());
            if entry.look.is_some() {
                interest.prefixes.push(entry.part_prefix());
                interest.recorded.extend(recorded.iter().cloned());
            }
        }
        for entry in entries
            .iter()
            .filter(|entry| entry.is_removal || !entry.state.memory.left_groups.is_empty())
        {
            interest
                .without_details
                .retain(|name| !entry.state.memory.target_groups.contains(name));
        }
        interest
    }

    fn add(&mut self, member: &Member, names: impl Fn(&Backend) -> [String; 2]) {
        self.certificates |= member.https_ports().next().is_some();
        self.web_acl |= member.options.web_acl.is_some();
        self.listener_attributes |= !member.listener_attributes.is_empty();
        self.prefix_lists |= member
            .clients
            .iter()
            .flatten()
            .any(|client| client.is_prefix_list());
        self.target_groups.extend(
            member
                .lent_groups()
                .map(|group| lent_name(group).to_owned()),
        );

        for backend in &member.backends {
            self.target_groups.extend(names(backend));
            if !backend.attributes.is_empty() {
                self.without_details
                    .retain(|name| !names(backend).contains(name));
            }
        }
    }

    /// Whether the attributes and the targets of one of the load balancer's groups are needed.
    pub fn needs_details(&self, group: &TargetGroup) -> bool {
        let is_tagged = group
            .tags
            .get(INGRESS_PART)
            .is_some_and(|part| self.prefixes.iter().any(|prefix| part.starts_with(prefix)));
        (is_tagged || self.recorded.contains(&group.name))
            && !self.without_details.contains(&group.name)
    }
}

/// The usual name, and a spare one. The usual one leaves out the address family.
fn group_names(settings: &Settings, stack: &StackId, backend: &Backend) -> [String; 2] {
    let usual = stack.target_group_name(settings.external_cluster(), backend);
    let spare = with_other_end(&usual, "spare");
    [usual, spare]
}

/// Of a target group that is given by its name or by its ARN.
pub(super) fn lent_name(group: &str) -> &str {
    group
        .split_once(":targetgroup/")
        .and_then(|(_, rest)| rest.split('/').next())
        .unwrap_or(group)
}

impl Surroundings {
    /// There can be two after another controller has stopped half-way. The one that is on record goes first.
    pub fn balancer_of(
        &self,
        settings: &Settings,
        stack: &StackId,
        record: &StackRecord,
    ) -> Option<&Observed> {
        let own = self.balancers.iter().filter(|found| {
            found.vpc == settings.vpc && stack.is_on(settings.external_cluster(), &found.tags)
        });
        own.min_by_key(|found| (Some(&found.name) != record.name.as_ref(), &found.name))
    }
}

impl<'a> Context<'a> {
    pub(super) fn cluster(self) -> &'a str {
        self.settings.external_cluster()
    }

    pub(super) fn nodes_for(self, entry: &Entry<'_>) -> &'a ResolvedNodes<'a> {
        self.approved.get(entry.uid()).unwrap_or(self.nodes)
    }

    pub(super) fn owns(self, tags: &Tags) -> bool {
        self.stack.is_on(self.cluster(), tags)
    }

    /// The tags of a new resource.
    pub(super) fn tags(self, part: impl ToString, of_users: &Tags) -> Tags {
        let mut tags = of_users.clone();
        tags.extend(self.stack.tags(self.cluster(), part));
        self.with_kops_tag(tags)
    }

    pub(super) fn with_kops_tag(self, tags: Tags) -> Tags {
        self.settings.cluster.with_kops_tag(
            tags,
            self.nodes.instances.values().map(|instance| &instance.tags),
        )
    }

    pub(super) fn balancer(self) -> Option<&'a Observed> {
        self.aws.balancer_of(self.settings, self.stack, self.record)
    }

    /// What its members have been served with, even if the load balancer has been deleted since.
    pub(super) fn past(self) -> Option<&'a StackRecord> {
        Some(self.record).filter(|_| self.entries.iter().any(|entry| entry.accepted().is_some()))
    }

    pub(super) fn live_scheme(self) -> Option<Scheme> {
        self.balancer()
            .map(|found| found.scheme)
            .or(self.past().and_then(|record| record.scheme))
    }

    pub(super) fn scheme(self, application: &Application) -> Scheme {
        self.live_scheme().unwrap_or(application.scheme())
    }

    pub(super) fn own_security_group(self) -> Option<&'a SecurityGroup> {
        self.vpc.groups.values().find(|group| {
            self.owns(&group.tags)
                && group
                    .tags
                    .get(INGRESS_PART)
                    .is_some_and(|part| part == OWN_GROUP)
        })
    }

    pub(super) fn own_target_groups(self) -> impl Iterator<Item = &'a TargetGroup> {
        self.aws
            .target_groups
            .iter()
            .filter(move |group| group.vpc == self.settings.vpc && self.owns(&group.tags))
    }

    pub(super) fn named_group(self, name: &str) -> Option<&'a TargetGroup> {
        self.aws
            .target_groups
            .iter()
            .find(|group| group.name == name)
    }

    /// A group keeps its name when its Service is made again, and older releases of that controller gave others.
    pub(super) fn group_of(self, backend: &Backend) -> Option<&'a TargetGroup> {
        let (names, part) = (
            group_names(self.settings, self.stack, backend),
            backend.key.to_string(),
        );
        let is_meant = |group: &&TargetGroup| {
            let has_stem = || {
                group.name.rsplit_once('-').is_some_and(|(stem, _)| {
                    names
                        .iter()
                        .any(|name| name.rsplit_once('-').is_some_and(|(own, _)| own == stem))
                })
            };
            names.contains(&group.name)
                || (group.tags.get(INGRESS_PART) == Some(&part) && has_stem())
        };
        let fits = |group: &&TargetGroup| {
            (group.kind, group.protocol, group.version)
                == (backend.kind, backend.protocol, backend.version)
                && (group.kind.is_ip || group.port == backend.group_port())
        };
        let candidates = self
            .aws
            .target_groups
            .iter()
            .filter(fits)
            .filter(is_meant)
            .filter(|group| group.vpc == self.settings.vpc && self.owns(&group.tags));
        candidates.min_by_key(|group| (!self.is_in_use(group), !names.contains(&group.name)))
    }

    /// Nothing, if both of its names are taken.
    pub(super) fn name_for_new(self, backend: &Backend) -> Option<String> {
        let [usual, spare] = group_names(self.settings, self.stack, backend);
        match self.named_group(&usual) {
            None => Some(usual),
            Some(taken) => {
                (self.owns(&taken.tags) && self.named_group(&spare).is_none()).then_some(spare)
            }
        }
    }

    pub(super) fn is_in_use(self, group: &TargetGroup) -> bool {
        self.balancer()
            .is_some_and(|found| group.balancers.contains(&found.arn))
    }

    /// The longer something has been waited for, the less often it is asked about.
    pub(super) fn next_look(self, waiting_since: Millis) -> Millis {
        self.now + (self.now.saturating_sub(waiting_since) / 2).clamp(SECOND, 20 * SECOND)
    }
}
