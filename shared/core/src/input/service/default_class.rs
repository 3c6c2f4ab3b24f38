//! The class that the stack gives a new Service that has none, as the AWS Load Balancer Controller's
//! webhook did.
//!
//! Kubernetes lets nobody add a class later, so it is only in the table that the Service has one.

use super::{EXTERNAL_CLASS, Service, annotations};
use crate::base::settings::Settings;

/// What is known of a Service, besides what it says of itself.
#[derive(Clone, Copy, Debug, Default)]
pub struct Past<'a> {
    /// The version of it that is on record, and those that its load balancers were built from.
    pub versions: &'a [&'a Service],
    /// elbow may have made or adopted a load balancer for it.
    pub is_engaged: bool,
}

impl Service {
    /// Whether it has no class, and does not ask for a Classic load balancer.
    pub fn takes_default_class(&self) -> bool {
        self.spec.load_balancer_class.is_none()
            && !matches!(
                self.keyword(&annotations::TYPE).as_deref(),
                Some("clb" | "classic" | "elb")
            )
    }

    /// Gives it the external class if it is new, or has been given that before. No change of the setting
    /// alters a Service that has a load balancer.
    pub fn with_default_class(mut self, past: Past<'_>, settings: &Settings) -> Self {
        let is_default = settings.external.enabled && settings.external.is_default;
        let had_it = past
            .versions
            .iter()
            .any(|earlier| earlier.spec.load_balancer_class.as_deref() == Some(EXTERNAL_CLASS));
        let gets_it = match (past.is_engaged, self.has_ingress()) {
            (true, _) => had_it,
            (false, false) => is_default && self.is_load_balancer(),
            // Another controller has served it, or the table has been lost. Only an external load balancer has a
            // name that is not made of the UID.
            (false, true) => (is_default || had_it) && !self.shows_name_of_its_uid(settings),
        };
        if gets_it && self.takes_default_class() {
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
