//! The paths and names of the first release, so that programs written against it keep compiling.
//! Nothing in this crate uses them.

pub mod action {
    pub use crate::cloud::action::{Action, Hop, Resource, Step};
    pub use crate::cloud::effect::Effect;
}

pub mod api_server {
    pub use crate::input::kops::{Cluster, InstanceGroup, Manifest};
    pub use crate::model::kops::{ControlPlane, Group};
}

pub mod balancer {
    pub use crate::cloud::elb::Scheme;
    pub use crate::cloud::observed::ObservedBalancers as Observed;
    pub use crate::model::balancer::{Class, Firewall, LoadBalancer, Source, SpecField as Aspect};
    pub use crate::model::desired::DesiredState as Wish;
    pub use crate::model::managed::{Grant, ManagedState as Memory, Origin};
    pub use crate::model::owner::Owner;
    pub use crate::plan::balancer::{Context, Phase, Plan, Stage, Verdict, retarget};
}

pub mod classic {
    pub use crate::cloud::classic::{
        AccessLog, Attributes, Change, Draining, HealthCheck, Listener, Observed as Found, Policy,
        Protocol,
    };
    pub use crate::model::balancer::ClassicSpec as Spec;
}

pub mod digest {
    pub use crate::base::digest::Digest;
}

pub mod ids {
    pub use super::Assigned;
    pub use crate::base::ids::{Arn, GroupId, InstanceId, InterfaceId, SubnetId, TableId, Uid};
    pub use crate::base::pending::CreatedIds as Births;
}

pub mod limits {
    pub use crate::base::limits::{
        ANNOTATION_BYTES, EPOCH_LEAD, EVENT_BYTES, MESSAGES, OBJECT_BYTES, PORTS, SNAPSHOT_PART,
        SNAPSHOT_PARTS, SOURCE_RANGES,
    };
}

pub mod message {
    pub use crate::base::message::{Checked, Message, Severity, listed, printable, quoted};
}

pub mod network {
    pub use crate::cloud::network::{
        Attributes, CROSS_ZONE, Change, Front, HealthCheck, LOG_BUCKET, LOG_ENABLED, LOG_PREFIX,
        MOST_LISTENERS, Observed as Found, ObservedListener as FoundListener, PRESERVE_CLIENT_IP,
        PROXY_PROTOCOL, Probe, Protocol, TargetGroup,
    };
    pub use crate::model::balancer::{Backend, NetworkListener as Listener, NetworkSpec as Spec};
}

pub mod node {
    pub use crate::input::node::{Eligibility, Machine, Metadata, Node, Spec, Taint};
}

pub mod node_rules {
    pub use crate::model::node_ingress::{NodeIngress as Access, Purpose, described};
    pub use crate::plan::node_rules::{
        BorrowedGroups as Borrowed, Plan, groups_of, is_borrowed, plan,
    };
}

pub mod orphans {
    pub use crate::plan::orphans::{Orphan, find, is_service_balancer};
}

pub mod report {
    pub use crate::event::report::{Kind, Outcome, Report};
}

pub mod routes {
    pub use crate::plan::routes::{NodePlan, Plan, cluster_tables, plan};
}

pub mod rules {
    pub use crate::cloud::rules::{Direction, Peer, Rule, Rules, Traffic, quota_used};
}

pub mod service {
    pub use crate::input::service::{
        Claim, FINALIZER, Ingress, LoadBalancerStatus, Metadata, Service, ServicePort, Spec, Status,
    };

    pub mod annotations {
        pub use crate::input::service::annotations::*;
        pub use crate::input::service::unknown_keys::concerns_us;
        pub use crate::input::values::Form;
    }
}

pub mod settings {
    pub use crate::base::settings::{InvalidSettings, Mode, Quotas, Settings};
}

pub mod subnets {
    pub use crate::cloud::elb::Address;
    pub use crate::model::balancer::{Placement, Reference};
    pub use crate::plan::balancer::subnets::{ADDRESSES_NEEDED, is_eligible, role_tag};
}

pub mod tags {
    pub use crate::base::tags::{Cluster, SERVICE_NAME, Tags, literal_filter};
}

pub mod targets {
    pub use crate::cloud::target::{BackendPool as Pool, InstanceIds as Members};
    pub use crate::model::targets::{Selector, Targets};
    pub use crate::plan::nodes::{
        KnownNodes as Roster, RemovalGuard as Removals, ResolvedNodes as Fleet,
    };
    pub use crate::plan::targets::Membership;
}

pub mod vpc {
    pub use crate::cloud::ec2::{
        Groups, Instance, InstanceState, Instances, Route, RouteTable, SecurityGroup, Subnet, Vpc,
    };
    pub use crate::plan::node_rules::anticipate;
}

pub use crate::base::{Millis, Port};

/// An id that AWS assigns, which a plan may have to mention before the resource exists.
pub trait Assigned: Sized + std::fmt::Display + for<'a> From<&'a str> {
    fn unborn(name: &str) -> Self {
        Self::from(&format!("(new {name})"))
    }

    fn is_unborn(&self) -> bool {
        self.to_string().starts_with("(new ")
    }
}

/// Methods that have been renamed.
mod methods {
    use super::Assigned;
    use crate::base::ids::{Arn, GroupId};
    use crate::base::pending::CreatedIds;
    use crate::base::settings::Settings;
    use crate::cloud::action::Action;
    use crate::input::kops::Manifest;
    use crate::input::service::Service;
    use crate::model::desired::DesiredState;
    use crate::model::node_ingress::NodeIngress;

    impl Assigned for GroupId {
        fn unborn(name: &str) -> Self {
            Self::pending(name)
        }
    }

    impl Assigned for Arn {
        fn unborn(name: &str) -> Self {
            Self::pending(name)
        }
    }

    #[doc(hidden)]
    impl CreatedIds {
        pub fn resolve<T: Assigned>(&self, id: &mut T) {
            if let Some(assigned) = self.by_label(&id.to_string()) {
                *id = T::from(assigned);
            }
        }
    }

    #[doc(hidden)]
    impl Action {
        pub fn births(&self) -> Option<String> {
            self.creates()
        }

        pub fn resolved(self, created: &CreatedIds) -> Self {
            created.filled(self)
        }
    }

    #[doc(hidden)]
    impl NodeIngress {
        pub fn born(self) -> Self {
            self.without_pending()
        }
    }

    #[doc(hidden)]
    impl Service {
        pub fn wish(
            &self,
            deleted: bool,
            accepted: Option<&Self>,
            settings: &Settings,
        ) -> DesiredState {
            self.desired_state(deleted, accepted, settings)
        }
    }

    #[doc(hidden)]
    impl Manifest {
        pub fn wish(
            &self,
            deleted: bool,
            accepted: Option<&Self>,
            settings: &Settings,
        ) -> DesiredState {
            self.desired_state(deleted, accepted, settings)
        }
    }
}
