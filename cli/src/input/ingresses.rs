//! Ingresses in manifests, with what they refer to. A chart seldom has their class, so that can be left out.

use std::collections::BTreeMap;

use elbow_core::base::message::Message;
use elbow_core::input::ingress::{Catalog, Ingress};
use elbow_core::input::service::Service;
use serde_json::Value;

use super::{Inputs, Origin, slips};

const VERSION: &str = "networking.k8s.io/v1";

type Pairs = BTreeMap<String, String>;

#[derive(Debug)]
pub struct IngressFile {
    pub ingress: Ingress,
    /// They matter only to a stack that serves Ingresses.
    pub slips: Vec<Message>,
    pub origin: Origin,
}

#[derive(Debug, Default)]
pub struct IngressFiles {
    pub files: Vec<IngressFile>,
    catalog: Catalog,
    /// The labels of each namespace.
    labels: BTreeMap<String, Pairs>,
    /// What an Ingress reads of each Service, by `namespace/name`.
    pub(super) backends: BTreeMap<String, Service>,
}

impl IngressFiles {
    /// The Service has got its node ports and its UID since it was read.
    pub fn as_backend(&self, service: &Service) -> Service {
        let mut backend = self
            .backends
            .get(&service.qualified_name())
            .cloned()
            .unwrap_or_default();
        backend.metadata.uid = service.metadata.uid.clone();
        for (port, completed) in backend.spec.ports.iter_mut().zip(&service.spec.ports) {
            port.node_port = completed.node_port;
        }
        backend
    }

    pub fn has_class_of(&self, file: &IngressFile) -> bool {
        self.catalog.has_class_of(&file.ingress)
    }

    /// `find` gives [`Self::as_backend`] of a Service in its namespace.
    pub fn join(&self, file: &IngressFile, find: impl Fn(&str) -> Option<Service>) -> Ingress {
        let labels = self.labels.get(&file.ingress.metadata.namespace);
        let catalog = self.catalog.clone().with_class_assumed_for(&file.ingress);
        file.ingress
            .clone()
            .joined(&catalog, labels.unwrap_or(&Pairs::new()), find)
    }
}

impl Inputs {
    pub(super) fn take_ingress(
        &mut self,
        mut value: Value,
        (kind, version): (&str, &str),
        namespace: String,
        origin: Origin,
    ) {
        self.quote_annotations(&mut value, &origin);
        let mut slips = slips::of_ingress(&value);
        if (kind, version) != ("Ingress", VERSION) {
            let fix = format!(
                "an Ingress has `apiVersion: {VERSION}` and `kind: Ingress`, in just those letters"
            );
            slips.push(Message::error("apiVersion", fix));
        }
        if let Some(mut ingress) = self.decode::<Ingress>(value, &origin) {
            ingress.metadata.namespace = namespace;
            let ingress = Ingress {
                metadata: ingress.metadata,
                spec: ingress.spec,
                status: ingress.status,
                ..Ingress::default()
            };
            self.ingresses.files.push(IngressFile {
                ingress,
                slips,
                origin,
            });
        }
    }

    pub(super) fn take_class(&mut self, value: Value, origin: &Origin) {
        let class = self.decode(value, origin);
        self.ingresses.catalog.classes.extend(class);
    }

    pub(super) fn take_class_params(&mut self, value: Value, origin: &Origin) {
        let params = self.decode(value, origin);
        self.ingresses.catalog.params.extend(params);
    }

    pub(super) fn take_namespace(&mut self, value: &Value, name: String) {
        let labels = value
            .pointer("/metadata/labels")
            .and_then(Value::as_object)
            .into_iter()
            .flatten();
        let labels =
            labels.filter_map(|(key, text)| Some((key.clone(), text.as_str()?.to_owned())));
        // The API server adds this one.
        let own = ("kubernetes.io/metadata.name".to_owned(), name.clone());
        self.ingresses
            .labels
            .insert(name, labels.chain([own]).collect());
    }
}
