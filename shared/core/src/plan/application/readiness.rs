//! Which of the edits that are admitted go into the rules now.

use std::collections::BTreeSet;

use super::applicant::Applicant;
use super::context::{Context, Pace};
use super::roll::{Lineup, Roll};
use super::{firewall, target_groups};
use crate::model::application::{Application, Member};

/// An edit that is `admitted` goes into the rules once the load balancer is there, and its targets are too.
pub(super) fn in_force(context: Context<'_>, roll: &Roll<'_>, admitted: &Lineup) -> Lineup {
    let way_in = firewall::way_in(context, &admitted.application.options);
    let is_ready = |one: &Applicant<'_>, latest: &Member| {
        let is_prepared = || {
            let has_web_acl = matches!(admitted.application.options.web_acl, Some(Some(_)));
            context
                .balancer()
                .is_some_and(|found| !(has_web_acl && found.is_provisioning()))
                && latest.backends.iter().all(|backend| {
                    target_groups::is_ready(context, one, (latest, backend), way_in.as_ref())
                })
        };
        context.pace == Pace::Rehearsal || one.edit().is_none() || is_prepared()
    };
    // An edit was admitted with the limits that others bring, so it has to wait for those.
    let mut held = BTreeSet::new();
    loop {
        let lineup = roll.lineup(context, |one, latest| {
            is_ready(one, latest) && !held.contains(&one.source)
        });
        let mut edited = roll
            .members()
            .filter(|one| lineup.has_latest_of(one) && !held.contains(&one.source));
        match edited.find(|one| would_be_barer(one, &lineup.application, &admitted.application)) {
            Some(one) => held.insert(one.source.clone()),
            None => return lineup,
        };
    }
}

/// Whether its edit would open a port with other limits `now` than it was `admitted` with.
fn would_be_barer(applicant: &Applicant<'_>, now: &Application, admitted: &Application) -> bool {
    let limits = |application: &Application, port| {
        let clients = application
            .listeners
            .get(port)
            .map(|listener| listener.clients.clone());
        (
            clients,
            application.options.security_groups.clone(),
            application.options.web_acl.clone(),
        )
    };
    applicant.edit().is_some_and(|edit| {
        let is_as_it_was = |port| {
            applicant.accepted.as_ref().is_some_and(|old| {
                old.ports.contains_key(port)
                    && (&old.clients, &old.options) == (&edit.clients, &edit.options)
            })
        };
        edit.ports
            .keys()
            .any(|port| !is_as_it_was(port) && limits(now, port) != limits(admitted, port))
    })
}
