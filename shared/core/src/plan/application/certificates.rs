//! The certificates of an HTTPS listener: those that members name, and those that ACM has for their hosts.

use std::collections::BTreeSet;

use super::applicant::Applicant;
use super::context::Context;
use crate::base::message::{Message, quoted};
use crate::cloud::application::Listener;
use crate::cloud::certificate::Certificate;
use crate::model::application::Application;
use crate::model::application::{Aspect, Member, Tls};

/// Whether the load balancer has it now.
fn is_attached(context: Context<'_>, arn: &str) -> bool {
    context
        .balancer()
        .iter()
        .flat_map(|found| &found.listeners)
        .flat_map(Listener::certificates)
        .any(|own| own == arn)
}

/// Only ACM is asked, so one of IAM's is taken on trust.
fn is_usable(context: Context<'_>, arn: &str) -> bool {
    !arn.contains(":acm:")
        || context
            .aws
            .certificates
            .iter()
            .any(|issued| issued.arn == arn)
        || is_attached(context, arn)
}

/// Those for a host that are attached already, and the public one that lasts longest. Any more would only let one member
/// change what the others' clients are shown.
fn for_host<'a>(context: Context<'a>, host: &str) -> Vec<&'a Certificate> {
    let is_allowed = |one: &Certificate| {
        context
            .settings
            .guardrails
            .resources
            .as_ref()
            .is_none_or(|allowed| allowed.cover(&one.arn))
    };
    let matching = Vec::from_iter(
        context
            .aws
            .certificates
            .iter()
            .filter(|one| one.is_for(host)),
    );
    let best = matching.iter().copied().max_by_key(|one| {
        (
            is_allowed(one) || is_attached(context, &one.arn),
            one.is_public,
            one.expires,
            is_attached(context, &one.arn),
            std::cmp::Reverse(&one.arn),
        )
    });
    matching
        .into_iter()
        .filter(|one| Some(*one) == best || is_attached(context, &one.arn))
        .collect()
}

fn hosts_to_certify(member: &Member) -> impl Iterator<Item = &String> {
    member
        .hosts
        .iter()
        .filter(|_| member.certificates.is_empty() && member.https_ports().next().is_some())
}

pub(super) fn discovered_for(context: Context<'_>, member: &Member) -> BTreeSet<String> {
    hosts_to_certify(member)
        .flat_map(|host| for_host(context, host))
        .map(|one| one.arn.clone())
        .collect()
}

pub(super) fn objections(context: Context<'_>, member: &Member) -> Vec<Message> {
    let unusable = member
        .certificates
        .iter()
        .filter(|arn| member.https_ports().next().is_some() && !is_usable(context, arn));
    let unusable = unusable.map(|arn| {
        format!(
            "ACM has no issued certificate {} in the stack's region; name one that it has",
            quoted(arn)
        )
    });
    let uncertified = hosts_to_certify(member).filter(|host| for_host(context, host).is_empty());
    let uncertified = uncertified.map(|host| {
        format!(
            "ACM has no issued certificate for the host {}; have one issued, or name one here",
            quoted(host)
        )
    });
    unusable
        .chain(uncertified)
        .map(|text| Message::error(member.field(Aspect::Certificates), text))
        .collect()
}

/// Whether an edit could bring certificates that its member has not had.
pub(super) fn are_new(applicant: &Applicant<'_>, edit: &Member) -> bool {
    applicant.accepted.as_ref().is_none_or(|old| {
        (&old.certificates, &old.hosts, &old.ports)
            != (&edit.certificates, &edit.hosts, &edit.ports)
    })
}

pub(super) fn lack_of_room(context: Context<'_>, application: &Application) -> Option<String> {
    let further = |tls: &Tls| {
        of_listener(context, tls, None, false)
            .len()
            .saturating_sub(1)
    };
    let count: usize = application
        .listeners
        .values()
        .flat_map(|listener| &listener.tls)
        .map(further)
        .sum();
    let quota = context.settings.quotas.application.certificates;
    (count > quota).then(|| format!("the load balancer would have {count} further certificates, and its quota is {quota}; use fewer, or raise the quota and QuotaApplicationCertificates"))
}

/// The default comes first. `keeps_live` says that the listener serves more than is known.
pub(super) fn of_listener(
    context: Context<'_>,
    tls: &Tls,
    live: Option<&Listener>,
    mut keeps_live: bool,
) -> Vec<String> {
    let (mut discovered, mut one_each) = (BTreeSet::new(), BTreeSet::new());
    for host in &tls.hosts {
        let found = for_host(context, host);
        // Its certificate has expired, and that is still better than another host's.
        keeps_live |= found.is_empty();
        one_each.extend(
            found
                .iter()
                .max_by_key(|one| (one.is_public, one.expires))
                .map(|one| one.arn.clone()),
        );
        discovered.extend(found.into_iter().map(|one| one.arn.clone()));
    }
    // Without room for both, a certificate gives way to its successor.
    if discovered.len() + tls.certificates.len()
        > context.settings.quotas.application.certificates + 1
    {
        discovered = one_each;
    }
    let named = Vec::from_iter(
        tls.certificates
            .iter()
            .filter(|arn| is_usable(context, arn)),
    );
    let live_default = live.and_then(|live| live.front.certificate.as_ref());
    let is_default_kept =
        |arn: &&String| keeps_live && !tls.certificates.contains(arn) || discovered.contains(*arn);
    let kept = live
        .into_iter()
        .flat_map(Listener::certificates)
        .filter(|_| keeps_live);
    let mut seen = BTreeSet::new();
    let all = live_default
        .filter(is_default_kept)
        .into_iter()
        .chain(named)
        .chain(&discovered)
        .chain(kept);
    all.filter(|&arn| seen.insert(arn)).cloned().collect()
}
