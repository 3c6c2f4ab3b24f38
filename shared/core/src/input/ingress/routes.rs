//! An Ingress's paths and its default backend, as routes and the target groups that those lead to.

use std::cmp::Reverse;

use super::actions::{self, Target};
use super::annotations::{ACTIONS, CONDITIONS};
use super::reader::Reader;
use super::{BackendRef, Ingress, PathEntry, PathType, backends, conditions};
use crate::base::message::{Findings, quoted};
use crate::cloud::http::{Conditions, Handling, Part, Pattern, Reply};
use crate::input::service::Service;
use crate::model::application::{Backend, BackendKey, Destination, Route};

/// In place of a port, this says that the name is that of an action.
pub(super) const USE_ANNOTATION: &str = "use-annotation";

pub(super) struct Router<'a> {
    pub ingress: &'a Ingress,
    pub reader: &'a Reader,
    pub findings: &'a mut Findings,
    /// Those that its routes have named so far.
    pub backends: Vec<Backend>,
}

impl<'a> Router<'a> {
    /// Paths are sorted only within one entry of `spec.rules`, as the AWS Load Balancer Controller does.
    pub fn routes(&mut self) -> Vec<Route> {
        let mut routes = Vec::new();
        for (number, entry) in self.ingress.spec.rules.iter().enumerate() {
            let mut paths = Vec::from_iter(entry.http.paths.iter().enumerate());
            paths.sort_by_key(|(_, path)| {
                (
                    path.path_type,
                    Reverse((path.path_type == PathType::Prefix).then_some(path.path.len())),
                )
            });
            for (index, path) in paths {
                routes.extend(self.route(
                    format!("spec.rules[{number}].http.paths[{index}]"),
                    &entry.host,
                    path,
                ));
            }
        }

        let paths = || {
            self.ingress
                .spec
                .rules
                .iter()
                .flat_map(|entry| &entry.http.paths)
        };
        for (name, entry) in self.reader.family(&CONDITIONS) {
            if !paths().any(|path| {
                path.backend
                    .service
                    .as_ref()
                    .is_some_and(|service| service.name == name)
            }) {
                self.findings.warn(&entry.field, "has no effect, because no path has a backend of that name; correct the name, or remove it");
            }
        }
        routes
    }

    fn route(&mut self, field: String, host: &str, path: &PathEntry) -> Option<Route> {
        let handling = self.handling(&format!("{field}.backend"), &path.backend);
        let mut conditions = Conditions::default();
        conditions.add(Part::Host, (!host.is_empty()).then(|| host.into()));
        conditions.add(
            Part::Path,
            self.checked(&format!("{field}.path"), patterns(path))?,
        );
        if let Some(entry) = self
            .reader
            .family(&CONDITIONS)
            .get(path.backend.service.as_ref()?.name.as_str())
        {
            self.checked(&entry.field, conditions::add(&entry.text, &mut conditions))?;
        }
        // AWS wants at least one.
        conditions.add(Part::Path, conditions.0.is_empty().then(|| "/*".into()));

        let pieces = self.checked(&field, conditions.split())?;
        Some(Route {
            field,
            conditions,
            pieces,
            handling: handling?,
        })
    }

    fn checked<T>(&mut self, field: &str, result: Result<T, String>) -> Option<T> {
        result.map_err(|text| self.findings.error(field, text)).ok()
    }

    pub fn handling(&mut self, field: &str, backend: &BackendRef) -> Option<Handling<Destination>> {
        let named = backend
            .service
            .as_ref()
            .ok_or("names no Service, and a load balancer can reach nothing else; name one".into());
        let named = self.checked(field, named)?;
        let reply = match (
            named.port.name.as_str(),
            self.reader.family(&ACTIONS).get(named.name.as_str()),
        ) {
            (USE_ANNOTATION, Some(entry)) => {
                self.checked(&entry.field, actions::parse(&entry.text))?
            }
            (USE_ANNOTATION, None) => self.unavailable(field, "action", &named.name),
            ("", _) => Reply::to(Target::Service(
                named.name.clone(),
                named.port.number.to_string(),
            )),
            (port, _) => Reply::to(Target::Service(named.name.clone(), port.into())),
        };

        let mut logins = Vec::new();
        for target in reply.groups() {
            let reader = self
                .service_of(target)
                .map(|service| self.reader.with(service, self.findings));
            logins.push(backends::login(
                reader.as_ref().unwrap_or(self.reader),
                self.findings,
            ));
        }
        logins.dedup();
        if logins.len() > 1 {
            self.findings.error(field, "its Services ask for different logins, and a rule has only one; put the login on the Ingress");
        }
        let login = logins
            .pop()
            .unwrap_or_else(|| backends::login(self.reader, self.findings));
        Some(Handling {
            login: login.map(Box::new),
            reply: self.resolve(field, reply)?,
        })
    }

    fn service_of(&self, target: &Target) -> Option<&'a Service> {
        let Target::Service(name, _) = target else {
            return None;
        };
        self.ingress.service(name)
    }

    /// Objects are applied in any order, so one that is missing is no reason to refuse the rest.
    fn unavailable<G>(&mut self, field: &str, kind: &str, name: &str) -> Reply<G> {
        self.findings.warn(
            field,
            format!(
                "there is no {kind} {}, so requests get a 503; add it, or correct the name",
                quoted(name)
            ),
        );
        does_not_exist(kind)
    }

    fn resolve(&mut self, field: &str, reply: Reply<Target>) -> Option<Reply<Destination>> {
        let (mut groups, sticky_seconds) = match reply {
            Reply::Forward {
                groups,
                sticky_seconds,
            } => (groups, sticky_seconds),
            Reply::Redirect(redirect) => return Some(Reply::Redirect(redirect)),
            Reply::Fixed {
                status,
                content_type,
                body,
            } => {
                return Some(Reply::Fixed {
                    status,
                    content_type,
                    body,
                });
            }
        };
        let is_dead = |(target, _): &(Target, Option<u16>)| matches!(target, Target::Service(name, port) if self.ingress.dead_ends.contains(&(name.clone(), port.clone())));
        if groups.iter().any(is_dead) {
            groups.retain(|group| !is_dead(group));
            if groups.iter().all(|(_, weight)| *weight == Some(0)) {
                return Some(does_not_exist("Service"));
            }
        }
        // A canary's Service is often deleted once it has no share.
        let is_retired = |(target, weight): &(Target, Option<u16>)| {
            matches!(target, Target::Service(..))
                && *weight == Some(0)
                && self.service_of(target).is_none()
        };
        if !groups.iter().all(is_retired) {
            groups.retain(|group| !is_retired(group));
        }
        if let [(target @ Target::Service(name, _), _)] = groups.as_slice()
            && self.service_of(target).is_none()
        {
            return Some(self.unavailable(field, "Service", name));
        }

        let resolved = groups.iter().map(|(target, weight)| {
            let destination = self.destination(target);
            Some((self.checked(field, destination)?, *weight))
        });
        Some(Reply::Forward {
            groups: resolved.collect::<Option<_>>()?,
            sticky_seconds,
        })
    }

    fn destination(&mut self, target: &Target) -> Result<Destination, String> {
        let (name, port) = match target {
            Target::Service(name, port) => (name, port),
            Target::Group(group) => return Ok(Destination::Lent(group.clone())),
        };
        let service = self.service_of(target).ok_or(format!(
            "there is no Service {} to share its requests; make it, or correct the name",
            quoted(name)
        ))?;
        let key = BackendKey {
            source: self.ingress.source(),
            service: name.clone(),
            port: port.clone(),
        };
        if self.backends.iter().all(|backend| backend.key != key) {
            let reader = self.reader.with(service, self.findings);
            self.backends.push(backends::read(
                key.clone(),
                service,
                &reader,
                self.findings,
            )?);
        }
        Ok(Destination::Own(key))
    }
}

fn does_not_exist<G>(kind: &str) -> Reply<G> {
    Reply::plain(
        503,
        Some(&format!("Backend {} does not exist", kind.to_lowercase())),
    )
}

fn patterns(entry: &PathEntry) -> Result<Vec<Pattern>, String> {
    let (path, stem) = (entry.path.as_str(), entry.path.trim_end_matches('/'));
    Ok(match entry.path_type {
        _ if path.is_empty() => Vec::new(),
        PathType::ImplementationSpecific => vec![path.into()],
        _ if path.contains(['*', '?']) => {
            return Err(format!(
                "{} has a wildcard, which only the pathType ImplementationSpecific allows; use that, or Prefix without it",
                quoted(path)
            ));
        }
        PathType::Exact => vec![path.into()],
        PathType::Prefix if stem.is_empty() => vec!["/*".into()],
        PathType::Prefix => vec![stem.into(), format!("{stem}/*").into()],
    })
}
