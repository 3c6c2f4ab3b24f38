//! What the relay and the stack say of themselves, so that a difference between them is noticed.

use serde::{Deserialize, Serialize};

use crate::base::is_default;
use crate::base::message::quoted;
use crate::base::settings::{Mode, Settings};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Component {
    pub version: String,
    /// `enforce` or `observe`.
    pub mode: String,
    pub load_balancer_class: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub external_services: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub target_group_bindings: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub ingresses: bool,
    /// The relay's Lease, as `namespace/name`.
    #[serde(skip_serializing_if = "is_default")]
    pub lease: Option<String>,
}

impl Component {
    /// This release, with these settings.
    pub fn running(mode: Mode, class: Option<&str>) -> Self {
        Self {
            version: env!("CARGO_PKG_VERSION").into(),
            mode: mode.to_string(),
            load_balancer_class: class.map(Into::into),
            external_services: false,
            target_group_bindings: false,
            ingresses: false,
            lease: None,
        }
    }

    pub fn of_stack(settings: &Settings) -> Self {
        Self {
            external_services: settings.external.enabled,
            target_group_bindings: settings.bindings,
            ingresses: settings.ingresses,
            ..Self::running(settings.mode, settings.load_balancer_class.as_deref())
        }
    }

    /// How this relay differs from the `stack`, and what comes of that.
    pub fn mismatch(&self, stack: &Self) -> Option<String> {
        let class = |component: &Self| {
            component
                .load_balancer_class
                .as_deref()
                .map_or("none".into(), quoted)
        };
        if self.mode != stack.mode {
            let effect = if self.mode == Mode::Observe.to_string() {
                "so Services get no hostname or finalizer, and new Nodes stay unschedulable"
            } else {
                "so it adds finalizers and Events for work that the stack does not do"
            };
            Some(format!(
                "the relay's mode is {} and the stack's is {}, {effect}",
                quoted(&self.mode),
                quoted(&stack.mode)
            ))
        } else if self.load_balancer_class != stack.load_balancer_class {
            Some(format!(
                "the relay's load balancer class is {} and the stack's is {}, so Services of that \
                 class are not served",
                class(self),
                class(stack)
            ))
        } else if self.external_services != stack.external_services {
            Some(format!(
                "the relay's externalServices is {} and the stack's ExternalServices is {}, so the AWS Load Balancer Controller's Services are not served",
                self.external_services, stack.external_services
            ))
        } else if self.target_group_bindings != stack.target_group_bindings {
            let cause = if stack.target_group_bindings {
                "the relay's targetGroupBindings is false, or it cannot list that kind"
            } else {
                "the stack's TargetGroupBindings is false, and the relay's is true"
            };
            Some(format!("{cause}, so TargetGroupBindings are not served"))
        } else if self.ingresses != stack.ingresses {
            let cause = if stack.ingresses {
                "the relay's ingresses is false, or it cannot list them"
            } else {
                "the stack's Ingresses is false, and the relay's is true"
            };
            Some(format!("{cause}, so Ingresses are not served"))
        } else {
            None
        }
    }
}
