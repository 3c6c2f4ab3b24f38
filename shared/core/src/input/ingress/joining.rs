//! Joins an Ingress with its class and its Services, so that one event says all that it asks for.

use std::collections::{BTreeMap, BTreeSet};

use super::actions::{self, Target};
use super::annotations::protects_in_nginx;
use super::annotations::{ACTIONS, DRY_RUN, GROUP_NAME, PREFIX};
use super::backends::EXTERNAL_NAME;
use super::class::OLD_CLASS_KEY;
use super::routes::USE_ANNOTATION;
use super::{Catalog, Claim, Ingress, Params, Spec, is_finalizer};
use crate::base::limits;
use crate::base::message::Message;
use crate::input::service::{self, Service};

/// What an Ingress or a binding reads of a Service. That must not have been trimmed yet.
pub fn as_backend(service: &Service) -> Service {
    let mut annotations = service.metadata.annotations.clone();
    annotations.retain(|key, _| key.starts_with(PREFIX));
    let metadata = service::Metadata {
        name: service.metadata.name.clone(),
        uid: service.metadata.uid.clone(),
        annotations,
        ..Default::default()
    };
    let spec = service::Spec {
        kind: Some(&service.spec.kind)
            .filter(|&kind| kind == EXTERNAL_NAME)
            .cloned()
            .unwrap_or_default(),
        ports: service.spec.ports.clone(),
        ip_families: service.spec.ip_families.clone(),
        ..Default::default()
    };
    Service {
        metadata,
        spec,
        ..Service::default()
    }
}

impl Ingress {
    /// Drops what elbow does not read, and whatever is over a limit.
    pub fn trimmed(mut self) -> Self {
        let is_read =
            |key: &str| key == OLD_CLASS_KEY || key.starts_with(PREFIX) || protects_in_nginx(key);
        self.metadata.annotations.retain(|key, _| is_read(key));
        self.metadata
            .annotations
            .iter_mut()
            .filter(|(key, _)| protects_in_nginx(key))
            .for_each(|(_, text)| text.clear());
        // It can be very long, and is only warned of.
        self.metadata
            .annotations
            .entry(format!("{PREFIX}{}", DRY_RUN.name))
            .and_modify(|plan| *plan = "...".into());
        self.metadata
            .finalizers
            .retain(|finalizer| is_finalizer(finalizer));
        self.metadata.finalizers.truncate(4);
        self.status.load_balancer.ingress.truncate(1);
        let (size, most) = (limits::size(&self), limits::INGRESS_BYTES);
        if size > most {
            let text = format!(
                "with its Services it has {size} bytes, and elbow takes at most {most}; split it into several Ingresses of one group"
            );
            self.metadata.annotations.retain(|key, text| {
                (key == OLD_CLASS_KEY || key.ends_with(GROUP_NAME.name)) && text.len() < 256
            });
            let spec = Spec {
                ingress_class_name: self.spec.ingress_class_name,
                ..Spec::default()
            };
            return Self {
                spec,
                params: Params::default(),
                services: Vec::new(),
                defect: Some(Message::error("", text)),
                ..self
            };
        }
        self
    }

    /// The Services of its namespace that its paths and their actions name.
    pub fn service_names(&self) -> BTreeSet<String> {
        let paths = self.spec.rules.iter().flat_map(|entry| &entry.http.paths);
        let backends = paths
            .map(|path| &path.backend)
            .chain(&self.spec.default_backend);
        let mut names = BTreeSet::new();
        for named in backends.filter_map(|backend| backend.service.as_ref()) {
            if named.port.name != USE_ANNOTATION {
                names.insert(named.name.clone());
            } else if let Some(text) = self
                .metadata
                .annotations
                .get(&format!("{PREFIX}{}{}", ACTIONS.name, named.name))
                && let Ok(reply) = actions::parse(text.trim())
            {
                names.extend(reply.groups().filter_map(|target| match target {
                    Target::Service(name, _) => Some(name.clone()),
                    Target::Group(_) => None,
                }));
            }
        }
        names
    }

    /// `labels` are those of its namespace, and `find` gives [`as_backend`] of a Service there.
    pub fn joined(
        mut self,
        catalog: &Catalog,
        labels: &BTreeMap<String, String>,
        find: impl Fn(&str) -> Option<Service>,
    ) -> Self {
        match catalog.claim(&self, labels) {
            Claim::Ours(params) => self.params = *params,
            Claim::Elsewhere => self.is_elsewhere = true,
            Claim::Unclear(reason) => {
                // Without a finalizer it has never been served. It may be another controller's, unless its class says otherwise.
                self.is_elsewhere = !catalog.names_own_class(&self) && !self.has_finalizer();
                self.defect = Some(reason);
            }
        }
        if !self.is_elsewhere {
            self.services = self
                .service_names()
                .iter()
                .filter_map(|name| find(name))
                .collect();
        }
        self.trimmed()
    }
}
