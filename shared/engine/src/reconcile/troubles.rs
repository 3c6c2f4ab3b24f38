//! Objects that elbow cannot work on at all. Each gets a row in `elbow status`, and counts as stuck.

use elbow_core::base::message::Message;
use elbow_core::base::{Millis, ids};
use elbow_core::event::report::{Kind, Outcome, Report};
use elbow_core::event::{Fact, Version};
use elbow_core::input::binding::Binding;
use elbow_core::input::ingress::Ingress;
use elbow_core::input::kops::Manifest;
use elbow_core::input::node::Node;
use elbow_core::input::service::Service;
use elbow_core::input::subject::{API, Key};
use elbow_core::plan::drain::Notice;
use elbow_core::plan::listing::ClusterState;
use futures::try_join;

use super::Context;
use crate::error::Error;
use crate::store::BINDINGS;
use crate::store::INGRESSES;
use crate::store::States;
use crate::store::{DRAINING, NODES, Partition, Recorded, SERVICES, Unreadable};
use crate::world::World;

#[derive(Debug)]
pub(crate) struct Trouble {
    /// A load balancer's key, `node/UID` or `draining/INSTANCE`.
    pub key: String,
    pub message: Message,
    /// Whether the relay's next listing would put it right.
    pub wants_listing: bool,
}

impl Trouble {
    fn unreadable(key: String, item: &Unreadable, is_listed: bool) -> Self {
        Self {
            key,
            message: item.error.message(),
            wants_listing: is_listed && item.damaged,
        }
    }

    /// A result for an object that has never had one.
    pub fn report(&self, name: &str, now: Millis) -> Report {
        let (version, failed) = (Version::default(), Outcome::Failed);
        match Key::parse(&self.key) {
            Some(key) => Report::for_key(&key, name, version, now, failed),
            None => {
                let id = self.key.rsplit('/').next().unwrap_or_default();
                Report::new(Kind::Node, &id.into(), name, version, now, failed)
            }
        }
    }
}

/// Those of one kind of object from the cluster.
fn of_facts<'a, T: Recorded>(
    facts: &Partition<Fact<T>>,
    absent: impl IntoIterator<Item = &'a ids::Uid>,
    horizon: Option<Millis>,
) -> Vec<Trouble> {
    let key = |uid: &str| format!("{}/{uid}", T::PARTITION);
    let mut troubles: Vec<_> = facts
        .unreadable
        .iter()
        .map(|item| Trouble::unreadable(key(&item.key), item, true))
        .collect();
    for uid in absent {
        let stored = facts.items.iter().find(|stored| stored.key == uid.as_str());
        if stored.is_none_or(|stored| Some(stored.value.version.epoch) < horizon) {
            let text = "the cluster lists this object, but its event has never arrived; look in \
                        the relay's log, and in `elbow redrive --dry-run`";
            troubles.push(Trouble {
                key: key(uid.as_str()),
                message: Message::error("", text),
                wants_listing: false,
            });
        }
    }
    troubles
}

pub(crate) async fn find(
    cx: &Context<'_, impl World>,
    cluster: &ClusterState,
    states: &States,
) -> Result<Vec<Trouble>, Error> {
    let (ingresses, bindings, services, nodes, api, notices) = try_join!(
        cx.store.load_all::<Fact<Ingress>>(INGRESSES),
        cx.store.load_all::<Fact<Binding>>(BINDINGS),
        cx.store.load_all::<Fact<Service>>(SERVICES),
        cx.store.load_all::<Fact<Node>>(NODES),
        cx.store.load_all::<Fact<Manifest>>(API),
        cx.store.load_all::<Notice>(DRAINING),
    )?;
    let mut troubles = of_facts(&services, &cluster.absent.services, cluster.horizon);
    troubles.extend(of_facts(&nodes, &cluster.absent.nodes, cluster.horizon));
    troubles.extend(of_facts(
        &bindings,
        &cluster.absent.bindings,
        cluster.horizon,
    ));
    troubles.extend(of_facts(
        &ingresses,
        &cluster.absent.ingresses,
        cluster.horizon,
    ));
    for item in api.unreadable.iter().chain(&states.unreadable) {
        troubles.push(Trouble::unreadable(item.key.clone(), item, false));
    }
    for item in &notices.unreadable {
        let key = format!("{DRAINING}/{}", item.key);
        troubles.push(Trouble::unreadable(key, item, false));
    }
    for stored in services.items.iter().filter(|stored| !stored.value.deleted) {
        let key = format!("{SERVICES}/{}", stored.key);
        let trouble = |message| Trouble {
            key,
            message,
            wants_listing: false,
        };
        troubles.extend(stored.value.object.write_trouble().map(trouble));
    }
    Ok(troubles)
}
