//! Security groups, routes and instances.

use std::rc::Rc;

use elbow_core::base::ids::{GroupId, InstanceId, TableId};
use elbow_core::base::tags::Tags;
use elbow_core::cloud::action::Hop;
use elbow_core::cloud::ec2::{Instance, InstanceState, Route, SecurityGroup};
use elbow_core::cloud::rules::{Direction, Peer, Rule, Rules, Traffic};
use elbow_engine::world::{Created, Reply};
use ipnet::IpNet;

use super::{Account, check_tags, edit, find, require};

fn is_v6(net: &IpNet) -> bool {
    matches!(net, IpNet::V6(_))
}

impl Account {
    pub(super) fn create_group(
        &mut self,
        name: &str,
        description: &str,
        tags: &Tags,
    ) -> Reply<Created> {
        check_tags(tags)?;
        require(
            !name.starts_with("sg-") && description.len() <= 255,
            "InvalidParameterValue",
        )?;
        let taken = self
            .groups
            .values()
            .any(|group| group.name.eq_ignore_ascii_case(name));
        require(!taken, "InvalidGroup.Duplicate")?;
        let id = self.fresh(&format!("sg-{name}"));
        let group = SecurityGroup {
            id: id.as_str().into(),
            name: name.into(),
            description: description.into(),
            tags: tags.clone(),
            ingress: Rules::new(),
            egress: [(Rule::new(Traffic::All, &Peer::anywhere_v4()), String::new())].into(),
        };
        self.groups.insert(group.id.clone(), group.into());
        Ok(Created {
            id: Some(id),
            hostname: None,
        })
    }

    pub(super) fn delete_group(&mut self, id: &GroupId) -> Reply<()> {
        require(self.groups.remove(id).is_some(), "InvalidGroup.NotFound")?;
        let mut rules = self
            .groups
            .values()
            .flat_map(|group| group.ingress.keys().chain(group.egress.keys()));
        let in_use = rules.any(|rule| rule.source_group() == Some(id))
            || self
                .instances
                .values()
                .any(|instance| instance.groups.contains(id))
            || self
                .classic
                .values()
                .any(|balancer| balancer.groups.contains(id))
            || self
                .network
                .values()
                .any(|balancer| balancer.groups.contains(id))
            || self
                .application
                .values()
                .any(|balancer| balancer.groups.contains(id))
            || self.lingers(id.as_str());
        require(!in_use, "DependencyViolation")
    }

    fn rules(&mut self, group: &GroupId, direction: Direction) -> Reply<&mut Rules> {
        let group = edit(&mut self.groups, group, "InvalidGroup.NotFound")?;
        Ok(if direction == Direction::Ingress {
            &mut group.ingress
        } else {
            &mut group.egress
        })
    }

    pub(super) fn authorize(
        &mut self,
        group: &GroupId,
        direction: Direction,
        new: &Rules,
    ) -> Reply<()> {
        require(!new.is_empty(), "MissingParameter")?;
        for source in new.keys().filter_map(Rule::source_group) {
            find(&self.groups, source, "InvalidGroup.NotFound")?;
        }
        let (quota, lists) = (self.limits.rules, self.prefix_lists.clone());
        let rules = self.rules(group, direction)?;
        for (rule, description) in new {
            let mut rule = rule.clone();
            if let Peer::Cidr(net) = &mut rule.peer {
                *net = net.trunc();
            }
            require(
                rules.insert(rule, description.clone()).is_none(),
                "InvalidPermission.Duplicate",
            )?;
        }
        let fits = |v6: bool| {
            let counts = |rule: &&Rule| rule.source_group().is_some() || rule.peer.is_v6() == v6;
            let weight = |rule: &Rule| {
                if let Peer::PrefixList(id) = &rule.peer {
                    lists[id].0
                } else {
                    1
                }
            };
            rules.keys().filter(counts).map(weight).sum::<usize>() <= quota
        };
        require(
            fits(false) && fits(true),
            "RulesPerSecurityGroupLimitExceeded",
        )
    }

    pub(super) fn revoke(
        &mut self,
        group: &GroupId,
        direction: Direction,
        old: &Rules,
    ) -> Reply<()> {
        require(!old.is_empty(), "MissingParameter")?;
        let rules = self.rules(group, direction)?;
        require(
            old.keys().all(|rule| rules.remove(rule).is_some()),
            "InvalidPermission.NotFound",
        )
    }

    pub(super) fn relabel(&mut self, group: &GroupId, new: &Rules) -> Reply<()> {
        let rules = self.rules(group, Direction::Ingress)?;
        let existed =
            |(rule, text): (&Rule, &String)| rules.insert(rule.clone(), text.clone()).is_some();
        require(new.iter().all(existed), "InvalidPermission.NotFound")
    }

    pub(super) fn hop(&mut self, hop: &Hop) -> Reply<&mut Instance> {
        let instance = edit(
            &mut self.instances,
            &hop.instance,
            "InvalidInstanceID.NotFound",
        )?;
        require(
            instance.state != InstanceState::Terminated,
            "IncorrectInstanceState",
        )?;
        // An instance with several interfaces cannot be named.
        require(instance.interface == hop.interface, "InvalidInstanceID")?;
        Ok(instance)
    }

    pub(super) fn route(
        &mut self,
        table: &TableId,
        net: &IpNet,
        hop: &Hop,
        replace: bool,
    ) -> Reply<()> {
        require(self.hop(hop)?.is_running(), "IncorrectInstanceState")?;
        let routes = &mut edit(&mut self.tables, table, "InvalidRouteTableID.NotFound")?.routes;
        match routes.insert(net.trunc(), Route::Instance(hop.instance.clone())) {
            Some(Route::Local) => require(false, "InvalidParameterValue"),
            Some(_) => require(replace, "RouteAlreadyExists"),
            None => require(!replace, "InvalidRoute.NotFound"),
        }?;
        let used = routes
            .keys()
            .filter(|other| is_v6(other) == is_v6(net))
            .count();
        require(used <= self.limits.routes, "RouteLimitExceeded")
    }

    pub(super) fn delete_route(&mut self, table: &TableId, net: &IpNet) -> Reply<()> {
        let routes = &mut edit(&mut self.tables, table, "InvalidRouteTableID.NotFound")?.routes;
        require(routes.remove(net).is_some(), "InvalidRoute.NotFound")
    }

    /// Routes to an instance are blackholes while it is not running, and forget one that is gone.
    pub fn set_state(&mut self, id: &InstanceId, state: InstanceState) {
        let instance = edit(&mut self.instances, id, "").expect("no such instance");
        instance.state = state;
        if state == InstanceState::Running {
            instance.started_at = self.now / crate::SECOND * crate::SECOND;
        }
        let new = match state {
            InstanceState::Running => Route::Instance(id.clone()),
            InstanceState::Pending | InstanceState::Halted => Route::Blackhole(Some(id.clone())),
            InstanceState::Terminated => {
                instance.groups.clear();
                Route::Blackhole(None)
            }
        };
        for route in self
            .tables
            .values_mut()
            .flat_map(|table| Rc::make_mut(table).routes.values_mut())
        {
            if matches!(route, Route::Instance(target) | Route::Blackhole(Some(target)) if target == id)
            {
                *route = new.clone();
            }
        }
    }
}
