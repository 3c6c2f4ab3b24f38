//! The API server's load balancer, from the documents that `kops get -o yaml` prints.

mod desired;
mod firewall;
mod manifest;
mod placement;
pub mod slips;

pub use self::manifest::{Cluster, InstanceGroup, Manifest};
use crate::base::message::Checked;
use crate::base::settings::Settings;
use crate::model::balancer::LoadBalancer;
use crate::model::desired::DesiredState;
use crate::model::targets::Selector;

impl Manifest {
    /// Parses the manifest, without regard to what is in AWS.
    pub fn desired(&self, settings: &Settings) -> Checked<LoadBalancer> {
        desired::parse(self, settings)
    }

    /// What it asks for, given the last manifest that was `accepted`.
    pub fn desired_state(
        &self,
        deleted: bool,
        accepted: Option<&Self>,
        settings: &Settings,
    ) -> DesiredState {
        let valid = |manifest: &Self| {
            let (desired, _) = manifest.desired(settings).ok()?;
            Some(Box::new(desired))
        };
        if deleted {
            return DesiredState::Remove {
                last: valid(accepted.unwrap_or(self)),
            };
        }
        DesiredState::Ensure {
            latest: self.desired(settings),
            fallback: accepted.and_then(valid),
            selector: Selector::ControlPlane,
        }
    }

    /// Whether clients use the load balancer's own DNS name, which must then be in the API server's
    /// certificate: the cluster uses gossip, private DNS or none.
    pub fn needs_name_in_certificate(&self) -> bool {
        self.cluster.metadata.name.ends_with(".k8s.local")
            || matches!(self.dns_type(), Some("Private" | "None"))
    }
}
