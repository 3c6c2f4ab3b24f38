//! Safe defaults, and the live load balancers that go on without them.
//!
//! Other controllers, and elbow 0.1, left some things open or broken unless a Service said otherwise.
//! Putting that right on a load balancer that serves could cut its clients off. So a safe default
//! applies from the moment that a load balancer has it, and until then `elbow doctor` names the edit.

use super::builder::PlanBuilder;
use crate::base::Port;
use crate::model::balancer::SpecField;
use crate::model::old_default::OldDefault;

/// A Classic load balancer has no TLS 1.3.
pub(super) const CLASSIC_TLS_POLICY: &str = "ELBSecurityPolicy-TLS-1-2-2017-01";

/// Whether this names one of AWS's policies that take TLS 1.0 or 1.1. Nothing is known of any other.
pub(super) fn accepts_old_tls(policy: &str) -> bool {
    let halves = policy.split_once("ELBSecurityPolicy-");
    halves.is_some_and(|(_, name)| !name.contains("-1-2-") && !name.contains("-1-3-"))
}

impl PlanBuilder<'_> {
    /// Whether a safe default is in force: the load balancer is new, `has_it`, or has had it. From
    /// then on its loss is drift, and is repaired.
    pub fn takes_default(&mut self, name: &str, has_it: bool) -> bool {
        let applies = self.is_new || has_it || self.context.memory.settings.contains(name);
        self.manages(name, applies)
    }

    pub fn keeps_old_default(&mut self, finding: impl Into<String>, fix: impl Into<String>) {
        let (finding, fix) = (finding.into(), fix.into());
        let kept = OldDefault { finding, fix };
        self.plan.status.old_defaults.insert(kept);
    }

    /// Notes an old default that `elbow/replace` puts right, with what comes of adding that.
    pub fn keeps_old_access(&mut self, finding: impl Into<String>, outcome: &str) {
        // Consent that was there already asks for nothing. See `LoadBalancer::renews`.
        let edit = if self.desired.consent.replace {
            self.behaviour.advice.allow_it_again
        } else {
            self.behaviour.advice.allow_replacement
        };
        let (finding, fix) = (finding.into(), format!("{edit}, which {outcome}"));
        // A command that changes nothing must not seem to have worked.
        if self.desired.consent.replace && self.behaviour.is_replaced_by_command {
            self.warn(SpecField::Groups, format!("it still {finding}; {fix}"));
        }
        self.keeps_old_default(finding, fix);
    }

    /// Whether a listener with TLS is to be given the `default` policy, where the spec names none.
    /// `is_old` says whether it accepts old TLS now, and is absent if it has no TLS yet.
    pub fn needs_default_tls(&mut self, port: Port, is_old: Option<bool>, default: &str) -> bool {
        let was_named = self.manages(TLS_POLICY, false);
        let has_it = was_named || is_old != Some(true);
        if self.takes_default(&format!("tls-1.2:{port}"), has_it) {
            // A stricter policy that someone has set by hand stays.
            return was_named || is_old != Some(false);
        }
        let setting = self.behaviour.advice.tls_policy;
        self.keeps_old_default(
            format!("accepts TLS 1.0 or 1.1 on port {port}"),
            format!("set {setting} to {default}"),
        );
        false
    }
}

/// In `BalancerRecord::settings` while the spec names a TLS policy.
pub(super) const TLS_POLICY: &str = "tls-policy";
