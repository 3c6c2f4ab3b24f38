//! A network load balancer's subnets and addresses, and what its address type allows.

use elbow_core::base::ids::{Arn, SubnetId};
use elbow_core::cloud::elb::Address;
use elbow_core::cloud::network::Addressing;
use elbow_engine::world::Reply;

use super::{Account, exists, require};
use crate::MINUTE;

impl Account {
    pub(super) fn set_subnets(&mut self, arn: &Arn, addressing: &Addressing) -> Reply<()> {
        let old =
            std::mem::replace(&mut self.balancer(arn)?.addressing, addressing.clone()).subnets;
        let new = &addressing.subnets;
        let joining = || new.keys().filter(|&id| !old.contains_key(id));
        self.check_room(joining())?;
        // A swap within a zone takes two calls, and an address stays with its subnet.
        self.check_subnets(old.keys().chain(joining()))?;
        let place = |id: &SubnetId| format!("{arn} in {}", self.subnets[id].zone);
        require(
            joining().all(|id| !self.lingers(&place(id))),
            "InvalidConfigurationRequest",
        )?;
        let left: Vec<_> = old
            .keys()
            .filter(|&id| !new.contains_key(id))
            .map(place)
            .collect();
        self.linger(left, 3 * MINUTE);
        let fits = |old: &Address, new: &Address| {
            (&old.allocation, old.private) == (&new.allocation, new.private)
                && (old.ipv6.is_none() || old.ipv6 == new.ipv6 || !addressing.dual_stack)
        };
        let kept =
            |(id, address): (&SubnetId, &Address)| old.get(id).is_none_or(|old| fits(old, address));
        require(new.iter().all(kept), "InvalidConfigurationRequest")?;
        self.check_placement(arn)
    }

    pub(super) fn check_placement(&self, arn: &Arn) -> Reply<()> {
        let found = &self.network[arn].addressing;
        let is_possible = |address: &Address| {
            (found.dual_stack || address.ipv6.is_none())
                && (found.source_nat || address.source_nat_prefix.is_none())
        };
        require(
            (found.dual_stack || !found.source_nat) && found.subnets.values().all(is_possible),
            "ValidationError",
        )?;
        self.check_subnets(found.subnets.keys())?;
        require(
            !found.dual_stack || found.subnets.keys().all(|id| self.subnets[id].has_ipv6),
            "ValidationError",
        )?;
        let addresses = || {
            self.network
                .values()
                .flat_map(|found| found.addressing.subnets.values())
        };
        found
            .subnets
            .values()
            .filter_map(|address| address.allocation.as_ref())
            .try_for_each(|id| {
                exists(id, "AllocationIdNotFound")?;
                require(
                    addresses()
                        .filter(|other| other.allocation.as_ref() == Some(id))
                        .count()
                        == 1,
                    "ResourceInUse",
                )
            })
    }

    /// IPv6 targets need a dual-stack load balancer, and there UDP needs both them and source NAT.
    pub(super) fn check_families(&self) -> Reply<()> {
        for found in self.network.values() {
            let Addressing {
                dual_stack,
                source_nat,
                ..
            } = found.addressing;
            for listener in &found.listeners {
                let group = listener
                    .target_group
                    .as_ref()
                    .and_then(|arn| self.target_groups.get(arn));
                let is_v6 = group.is_some_and(|group| group.kind.is_v6);
                let is_dual_stack_udp = dual_stack && listener.front.protocol.has_udp();
                require(
                    (dual_stack || !is_v6) && (!is_dual_stack_udp || (is_v6 && source_nat)),
                    "InvalidConfigurationRequest",
                )?;
            }
        }
        Ok(())
    }
}
