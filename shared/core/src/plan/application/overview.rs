//! A load balancer's rules as the table has them, for a person who asks where a request goes.

use serde::Serialize;

use super::record::StackRecord;
use crate::base::Port;
use crate::base::settings::Settings;
use crate::cloud::http::{Conditions, Handling, Request};
use crate::input::ingress::Ingress;
use crate::model::application::{Application, Candidate, Destination, Source, StackId, merge};

#[derive(Clone, Debug, Serialize)]
pub struct Overview {
    /// The group's name, or else that of its only Ingress.
    pub name: String,
    pub members: Vec<String>,
    /// In the order in which each listener tries them. Its default action comes last.
    pub rules: Vec<Line>,
    #[serde(skip)]
    application: Application,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Line {
    pub port: Port,
    /// Absent for the default action.
    pub conditions: Option<String>,
    pub action: String,
    pub ingress: Option<String>,
}

impl Line {
    fn new(
        port: Port,
        conditions: Option<&Conditions>,
        source: Option<&Source>,
        handling: &Handling<Destination>,
    ) -> Self {
        Self {
            port,
            conditions: conditions.map(Conditions::to_string),
            action: handling.describe(Destination::to_string),
            ingress: source.map(Source::to_string),
        }
    }
}

impl Overview {
    pub fn of(
        settings: &Settings,
        stack: &StackId,
        record: &StackRecord,
        accepted: &[&Ingress],
    ) -> Self {
        let members = Vec::from_iter(
            accepted
                .iter()
                .filter_map(|ingress| ingress.member().ok())
                .map(|(member, _)| member),
        );
        let candidates = Vec::from_iter(members.iter().map(|member| Candidate {
            latest: None,
            accepted: Some(member),
        }));
        let application =
            merge(&candidates, &record.limits, settings.quotas.application).application;
        let mut rules = Vec::new();
        for (&port, listener) in &application.listeners {
            rules.extend(listener.rules.iter().map(|rule| {
                Line::new(
                    port,
                    Some(&rule.conditions),
                    Some(&rule.source),
                    &rule.handling,
                )
            }));
            rules.push(Line::new(
                port,
                None,
                listener.default.0.as_ref(),
                &listener.default.1,
            ));
        }
        Self {
            name: stack.to_string(),
            members: accepted.iter().map(|ingress| ingress.title()).collect(),
            rules,
            application,
        }
    }

    /// The rule that a request meets. Nothing, if nothing listens on that port.
    pub fn route(&self, port: Port, request: &Request) -> Option<Line> {
        let listener = self.application.listeners.get(&port)?;
        let conditions = listener
            .rules
            .iter()
            .map(|rule| &rule.conditions)
            .find(|conditions| conditions.are_met_by(request));
        let (source, handling) = listener.route(request);
        Some(Line::new(port, conditions, source, handling))
    }
}
