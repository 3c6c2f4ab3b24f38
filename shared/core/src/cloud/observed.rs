//! Load balancers of both classes, as they were read from AWS.

use crate::base::ids::{GroupId, SubnetId};
use crate::base::tags::Tags;
use crate::cloud::action::Action;
use crate::cloud::application;
use crate::cloud::elb::{Kind, Scheme};
use crate::cloud::{classic, network};

/// What AWS has that may belong to one owner. Tags are always filled in; the other details are
/// read only for what the tags show to be the owner's.
#[derive(Clone, Debug, Default)]
pub struct ObservedBalancers {
    pub classic: Vec<classic::Observed>,
    pub network: Vec<network::Observed>,
    pub target_groups: Vec<network::TargetGroup>,
    /// Read only where Ingresses are served.
    pub application: Vec<application::Observed>,
}

impl ObservedBalancers {
    pub fn all(&self) -> impl Iterator<Item = Found<'_>> {
        let classic = self.classic.iter().map(Found::Classic);
        classic.chain(self.network.iter().map(Found::V2))
    }
}

/// One load balancer that AWS has.
#[derive(Clone, Copy, Debug)]
pub enum Found<'a> {
    Classic(&'a classic::Observed),
    V2(&'a network::Observed),
}

/// A field that both classes have.
macro_rules! either {
    ($found:expr, $field:ident) => {
        match $found {
            Found::Classic(found) => &found.$field,
            Found::V2(found) => &found.$field,
        }
    };
}

impl<'a> Found<'a> {
    pub fn name(self) -> &'a str {
        either!(self, name)
    }

    pub fn hostname(self) -> &'a str {
        either!(self, hostname)
    }

    pub fn vpc(self) -> &'a str {
        either!(self, vpc)
    }

    pub fn scheme(self) -> Scheme {
        *either!(self, scheme)
    }

    pub fn groups(self) -> &'a [GroupId] {
        either!(self, groups)
    }

    pub fn tags(self) -> &'a Tags {
        either!(self, tags)
    }

    pub fn kind(self) -> Kind {
        match self {
            Self::Classic(_) => Kind::Classic,
            Self::V2(_) => Kind::Network,
        }
    }

    pub fn classic(self) -> Option<&'a classic::Observed> {
        let Self::Classic(found) = self else {
            return None;
        };
        Some(found)
    }

    pub fn v2(self) -> Option<&'a network::Observed> {
        let Self::V2(found) = self else { return None };
        Some(found)
    }

    pub fn subnets(self) -> Vec<&'a SubnetId> {
        match self {
            Self::Classic(found) => found.subnets.iter().collect(),
            Self::V2(found) => found.addressing.subnets.keys().collect(),
        }
    }

    pub fn deletion(self) -> Action {
        match self {
            Self::Classic(found) => Action::Classic {
                name: found.name.clone(),
                change: classic::Change::Delete,
            },
            Self::V2(found) => Action::Network(network::Change::Delete(found.arn.clone())),
        }
    }
}
