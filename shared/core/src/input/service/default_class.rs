//! The class that the stack gives a new Service that has none, as the AWS Load Balancer Controller's
//! webhook did.
//!
//! Kubernetes lets nobody add a class later, so it is only in the table that the Service has one.

use super::{EXTERNAL_CLASS, Service, annotations};
use crate::base::settings::Settings;

/// What is known of a Service, besides what it says of itself.
#[derive(Clone, Copy, Debug, Default)]
pub struct Past<'a> {
    /// The version of it that is on record.
    pub recorded: Option<&'a Service>,
    /// elbow may have made or adopted a load balancer for it.
    pub is_engaged: bool,
}

impl Service {
    /// Whether it has no class, and asks neither for a Classic load balancer nor to be external.
    pub fn takes_default_class(&self) -> bool {
        self.spec.load_balancer_class.is_none()
            && matches!(
                self.keyword(&annotations::TYPE).as_deref(),
                None | Some("" | "nlb")
            )
    }

    /// Gives it the external class if it is new, or has been given that before. No change of the setting
    /// alters a Service that has a load balancer.
    pub fn with_default_class(mut self, past: Past<'_>, settings: &Settings) -> Self {
        let is_new = !past.is_engaged && !self.has_ingress() && self.is_load_balancer();
        let was_given = match past.recorded {
            Some(recorded) => {
                recorded.spec.load_balancer_class.as_deref() == Some(EXTERNAL_CLASS) && !is_new
            }
            // The table has been lost. Only an external load balancer has a name that is not made of the UID.
            None => {
                settings.external.is_default
                    && self.has_ingress()
                    && !self.shows_name_of_its_uid(settings)
            }
        };
        let gets_it = settings.external.enabled && settings.external.is_default && is_new;
        if self.takes_default_class() && (was_given || gets_it) {
            self.spec.load_balancer_class = Some(EXTERNAL_CLASS.into());
        }
        self
    }

    fn shows_name_of_its_uid(&self, settings: &Settings) -> bool {
        let name = self.owner().balancer_name(&settings.cluster);
        // A replacement's name differs in its first letter.
        let digits = name.get(1..).unwrap_or_default();
        self.hostname()
            .is_none_or(|hostname| hostname.contains(digits))
    }
}
