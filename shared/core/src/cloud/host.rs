//! The network interfaces on which pods have their addresses.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::base::ids::{GroupId, InterfaceId};
use crate::cloud::ec2::Instance;

/// An instance, with the interfaces that are attached to it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Host {
    pub instance: Instance,
    pub interfaces: Vec<Interface>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Interface {
    pub id: InterfaceId,
    pub groups: Vec<GroupId>,
    /// The addresses on which the machine itself answers.
    pub own: Vec<IpAddr>,
    /// Secondary addresses and delegated prefixes.
    pub delegated: Vec<IpNet>,
}

impl Interface {
    pub fn has(&self, address: IpAddr) -> bool {
        self.own.contains(&address) || self.delegated.iter().any(|net| net.contains(&address))
    }
}

/// A pod's own interface. It is not attached to an instance, but hangs off one that is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Branch {
    pub trunk: InterfaceId,
    pub interface: Interface,
}
