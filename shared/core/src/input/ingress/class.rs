//! Which Ingresses are elbow's, and what their class lays down for them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Ingress;
use crate::base::message::{Findings, Message, listed, quoted};
use crate::base::nullable;
use crate::input::selector::LabelSelector;
use crate::input::values;
use crate::model::targets::Selector;

const CONTROLLER: &str = "ingress.k8s.aws/alb";
pub(super) const OLD_CLASS_KEY: &str = "kubernetes.io/ingress.class";
const OLD_CLASS: &str = "alb";
const NO_DEFAULT: &str =
    "is not set, and the default class is no longer elbow's; name a class, or delete the Ingress";
const DEFAULT_KEY: &str = "ingressclass.kubernetes.io/is-default-class";

/// The cluster's IngressClasses and IngressClassParams.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Catalog {
    pub classes: Vec<Named<ClassSpec>>,
    pub params: Vec<Named<Params>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, bound = "T: Default + Deserialize<'de>")]
pub struct Named<T> {
    metadata: super::Metadata,
    #[serde(deserialize_with = "nullable")]
    spec: T,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ClassSpec {
    controller: String,
    parameters: Option<ParamsRef>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ParamsRef {
    api_group: String,
    kind: String,
    name: String,
}

/// The spec of an IngressClassParams. Whatever it sets beats an annotation.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Params {
    namespace_selector: Option<LabelSelector>,
    pub(super) subnets: Option<SubnetChoice>,
    pub(super) tags: Vec<Pair>,
    pub(super) load_balancer_attributes: Vec<Pair>,
    pub(super) listeners: Vec<ListenerParams>,
    /// Each of these stands for an annotation, or else is not served.
    #[serde(flatten)]
    pub(super) others: BTreeMap<String, serde_json::Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct SubnetChoice {
    pub ids: Vec<String>,
    pub tags: BTreeMap<String, Vec<String>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Pair {
    pub key: String,
    pub value: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ListenerParams {
    pub port: crate::base::Port,
    pub protocol: String,
    pub listener_attributes: Vec<Pair>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Claim {
    Ours(Box<Params>),
    Elsewhere,
    /// Whose it is cannot be told, or its class does not take it. Whatever it has stays as it is.
    Unclear(Message),
}

impl<T> Named<T> {
    pub fn name(&self) -> &str {
        &self.metadata.name
    }
}

impl Catalog {
    /// `labels` are those of its namespace.
    pub fn claim(&self, ingress: &Ingress, labels: &BTreeMap<String, String>) -> Claim {
        match ingress.metadata.annotations.get(OLD_CLASS_KEY) {
            // Many charts write both, and that must not be a way round what the class lays down.
            Some(class)
                if class.trim() == OLD_CLASS
                    && ingress.spec.ingress_class_name.is_some()
                    && self.has_class_of(ingress)
                    && self.names_own_class(ingress) => {}
            Some(class) if class.trim() == OLD_CLASS => return Claim::Ours(Box::default()),
            // The AWS Load Balancer Controller may have been told to serve this name.
            Some(class) if class.contains(OLD_CLASS) && ingress.has_finalizer() => {
                let text = format!(
                    "is {}, and elbow serves only {OLD_CLASS}; write that, or use spec.ingressClassName",
                    quoted(class)
                );
                return Claim::Unclear(Message::error(
                    format!("metadata.annotations[{OLD_CLASS_KEY}]"),
                    text,
                ));
            }
            Some(_) => return Claim::Elsewhere,
            None => {}
        }
        let params = self.class_of(ingress).and_then(|class| {
            let ours = class.filter(|class| class.spec.controller == CONTROLLER);
            ours.map(|class| self.params_of(class, labels)).transpose()
        });
        match params {
            Ok(Some(params)) => Claim::Ours(params.into()),
            Ok(None) => Claim::Elsewhere,
            Err(text) => Claim::Unclear(Message::error("spec.ingressClassName", text)),
        }
    }

    /// Whether it has the class that an Ingress goes by.
    pub fn has_class_of(&self, ingress: &Ingress) -> bool {
        self.class_of(ingress).is_ok_and(|class| class.is_some())
    }

    /// For manifests that come without their class. It is taken to be elbow's if it has the usual name, or if the
    /// Ingress has elbow's annotations.
    #[must_use]
    pub fn with_class_assumed_for(mut self, ingress: &Ingress) -> Self {
        let named = ingress.spec.ingress_class_name.as_deref();
        let has_annotations = ingress
            .metadata
            .annotations
            .keys()
            .any(|key| key.starts_with(super::annotations::PREFIX));
        if !self.has_class_of(ingress) && (named == Some(OLD_CLASS) || has_annotations) {
            let metadata = super::Metadata {
                name: named.unwrap_or_default().into(),
                annotations: BTreeMap::from_iter(
                    named.is_none().then(|| (DEFAULT_KEY.into(), "true".into())),
                ),
                ..Default::default()
            };
            self.classes.push(Named {
                metadata,
                spec: ClassSpec {
                    controller: CONTROLLER.into(),
                    parameters: None,
                },
            });
        }
        self
    }

    /// Whether an Ingress names a class of elbow's, or else the usual name for one.
    pub(super) fn names_own_class(&self, ingress: &Ingress) -> bool {
        ingress.spec.ingress_class_name.as_deref() == Some(OLD_CLASS)
            || self
                .class_of(ingress)
                .is_ok_and(|class| class.is_some_and(|class| class.spec.controller == CONTROLLER))
    }

    fn class_of(&self, ingress: &Ingress) -> Result<Option<&Named<ClassSpec>>, String> {
        if let Some(name) = &ingress.spec.ingress_class_name {
            let class = self
                .classes
                .iter()
                .find(|class| class.metadata.name == *name);
            return class.map(Some).ok_or(format!(
                "there is no IngressClass {}; make it, or correct the name",
                quoted(name)
            ));
        }

        let is_default = |class: &&Named<ClassSpec>| {
            class
                .metadata
                .annotations
                .get(DEFAULT_KEY)
                .and_then(|text| values::boolean(text))
                == Some(true)
        };
        match Vec::from_iter(self.classes.iter().filter(is_default)).as_slice() {
            all @ [_, _, ..] if all.iter().any(|class| class.spec.controller == CONTROLLER) => {
                Err(format!(
                    "is not set, and the IngressClasses {} are all marked as the default; name one",
                    listed(all.iter().map(|class| &class.metadata.name))
                ))
            }
            // A default that changes, or that `helm uninstall` deletes, must not take the rules with it.
            all if ingress.has_finalizer()
                && all.iter().all(|class| class.spec.controller != CONTROLLER) =>
            {
                Err(NO_DEFAULT.into())
            }
            all => Ok(all.first().copied()),
        }
    }

    fn params_of(
        &self,
        class: &Named<ClassSpec>,
        labels: &BTreeMap<String, String>,
    ) -> Result<Params, String> {
        let (Some(wanted), name) = (&class.spec.parameters, &class.metadata.name) else {
            return Ok(Params::default());
        };
        let is_right_kind = (wanted.api_group.as_str(), wanted.kind.as_str())
            == ("elbv2.k8s.aws", "IngressClassParams");
        let Some(params) = self
            .params
            .iter()
            .find(|params| is_right_kind && params.metadata.name == wanted.name)
        else {
            return Err(format!(
                "the IngressClass {name} refers to the {} {}, and there is no such IngressClassParams; make it, or correct the class",
                wanted.kind,
                quoted(&wanted.name)
            ));
        };

        let (mut params, mut findings) = (params.spec.clone(), Findings::default());
        let terms = params
            .namespace_selector
            .take()
            .unwrap_or_default()
            .requirements("namespaceSelector", &mut findings);
        match findings.0.first() {
            Some(slip) => Err(format!(
                "the IngressClassParams {} has a slip in {slip}",
                wanted.name
            )),
            None if Selector::Matching(terms).selects(labels) => Ok(params),
            None => Err(format!(
                "the IngressClass {name} is not for this namespace; use another class, or have the namespace labelled for it"
            )),
        }
    }
}
