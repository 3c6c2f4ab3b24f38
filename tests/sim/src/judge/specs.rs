//! The versions of its object that each load balancer may be going by.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use elbow_core::base::Millis;
use elbow_core::event::Version;
use elbow_core::event::report::{Kind, Outcome, Report};

use super::Judge;
use crate::aws::{Account, Balancer, CLIENTS, Identity};
use crate::cluster::Promise;

/// The version that a result answers.
pub(crate) fn version_of(report: &Report) -> Version {
    Version {
        epoch: report.epoch,
        resource_version: report.resource_version.parse().unwrap(),
    }
}

#[derive(Clone, Debug)]
struct Sent {
    uid: String,
    version: Version,
    /// Absent if it asks for no load balancer.
    promise: Option<Promise>,
    /// The guardrails have forbidden public load balancers the last client, ever since it was sent.
    is_barred: bool,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Specs {
    /// By the object's name, in the order in which they were sent.
    sent: BTreeMap<String, Vec<Sent>>,
    pub done: Done,
    /// Since when every function has had that guardrail.
    barred_since: Option<Millis>,
    now: Millis,
}

/// How many of an object's versions are over and done with: those before the last that elbow reported as
/// carried out.
#[derive(Clone, Debug, Default)]
pub(crate) struct Done {
    by_uid: BTreeMap<String, usize>,
    /// A load balancer that is not published goes by an older version than its object does.
    by_hostname: BTreeMap<String, usize>,
    /// Each UID with the hostnames that it has been given.
    served: BTreeSet<(String, String)>,
}

/// The versions since the last that one load balancer is known to have been given.
pub(crate) struct Window<'a> {
    pub promises: Vec<&'a Promise>,
    /// One of them asks for no load balancer.
    pub may_go: bool,
    identity: Identity,
    recent: Vec<&'a Sent>,
    all: &'a [Sent],
}

impl Window<'_> {
    /// Whether a spec of the load balancer's own lets this client in. One that needs another load
    /// balancer, or that is past a guardrail, gives no right to that.
    pub fn admits(&self, client: IpAddr) -> bool {
        let has_client = |sent: &Sent| {
            sent.promise
                .as_ref()
                .is_some_and(|promise| promise.fits(self.identity) && promise.admits(client))
        };
        let is_forbidden =
            self.identity.is_internal == Some(false) && Some(&client) == CLIENTS.last();
        self.recent.iter().any(|sent| has_client(sent))
            && (!is_forbidden
                || self
                    .all
                    .iter()
                    .any(|sent| has_client(sent) && !sent.is_barred))
    }

    /// Whether the versions differ in something.
    pub fn varies<T: PartialEq>(&self, part: impl Fn(&Promise) -> T) -> bool {
        self.promises
            .windows(2)
            .any(|pair| part(pair[0]) != part(pair[1]))
    }
}

impl Specs {
    /// `AllowedSourceRanges` is set from `since` on, or is taken away.
    pub fn bar(&mut self, since: Option<Millis>) {
        self.barred_since = since;
        if since.is_none() {
            self.sent
                .values_mut()
                .flatten()
                .for_each(|sent| sent.is_barred = false);
        }
    }

    /// Whether elbow has ever built this load balancer from a version of this object.
    pub fn has_served(&self, uid: &str, hostname: &str) -> bool {
        self.done.served.contains(&(uid.into(), hostname.into()))
    }

    /// Notes where each load balancer starts that has not been seen before.
    pub(super) fn meet(&mut self, aws: &Account) {
        for balancer in aws.balancers() {
            if !self
                .done
                .by_hostname
                .contains_key(balancer.found.hostname())
            {
                let floor = self.floor_of_owner(balancer);
                self.done
                    .by_hostname
                    .insert(balancer.found.hostname().into(), floor);
            }
        }
    }

    fn floor_of_owner(&self, balancer: Balancer<'_>) -> usize {
        let sent = balancer.owner().and_then(|name| self.sent.get(name));
        let own = || {
            sent.into_iter()
                .flatten()
                .filter(|sent| balancer.is_for(&sent.uid))
        };
        let floor = |sent: &Sent| self.done.by_uid.get(&sent.uid).copied();
        // A restored etcd can bring back a Service whose namesake has been served meanwhile.
        let floors = [
            own().rev().find_map(floor),
            own().rfind(|sent| sent.promise.is_some()).and_then(floor),
        ];
        floors.into_iter().flatten().min().unwrap_or(0)
    }

    pub fn window(&self, balancer: Balancer<'_>) -> Option<Window<'_>> {
        let all = self.sent.get(balancer.owner()?)?;
        let floor = self
            .done
            .by_hostname
            .get(balancer.found.hostname())
            .copied();
        let recent = all
            .iter()
            .skip(floor.unwrap_or_else(|| self.floor_of_owner(balancer)));
        let recent = Vec::from_iter(recent.filter(|sent| balancer.is_for(&sent.uid)));
        let promises = Vec::from_iter(recent.iter().filter_map(|sent| sent.promise.as_ref()));
        // The end of a Service is not the end of a load balancer that its namesake has by then.
        let heir = recent
            .iter()
            .find(|sent| sent.promise.is_some())
            .map(|sent| &sent.uid);
        let is_end = |sent: &&Sent| {
            let first_of = |uid: &String| all.iter().position(|sent| sent.uid == *uid);
            sent.promise.is_none() && heir.is_none_or(|heir| first_of(&sent.uid) >= first_of(heir))
        };
        let may_go = recent.iter().any(is_end);
        (!recent.is_empty()).then(|| Window {
            promises,
            may_go,
            identity: balancer.identity(),
            recent,
            all,
        })
    }
}

impl Judge {
    pub fn expect(&mut self, name: &str, uid: &str, version: Version, promise: Option<Promise>) {
        let specs = &mut self.specs;
        let is_barred = name != "api" && specs.barred_since.is_some_and(|since| since < specs.now);
        let all = specs.sent.entry(name.into()).or_default();
        let is_resent = all.iter().any(|sent| {
            (sent.uid.as_str(), sent.version) == (uid, version) && sent.promise == promise
        });
        if !is_resent {
            all.push(Sent {
                uid: uid.into(),
                version,
                promise,
                is_barred,
            });
        }
    }

    pub fn hear(&mut self, report: &Report) {
        let Specs {
            sent, done, now, ..
        } = &mut self.specs;
        *now = report.time.max(*now);
        let is_balancers = matches!(report.kind, Kind::Service | Kind::ApiLoadBalancer);
        if !is_balancers || !matches!(report.outcome, Outcome::Ready | Outcome::Deleted) {
            return;
        }
        let (uid, version) = (report.uid.as_str(), version_of(report));
        let all = sent
            .get(report.name.trim_start_matches("default/"))
            .map_or(&[][..], Vec::as_slice);
        let Some(floor) = all
            .iter()
            .rposition(|sent| sent.uid == uid && sent.version <= version)
        else {
            return;
        };
        done.served.extend(
            report
                .hostname
                .clone()
                .map(|hostname| (uid.into(), hostname)),
        );
        let of_balancer = report
            .hostname
            .clone()
            .map(|hostname| done.by_hostname.entry(hostname).or_default());
        for known in of_balancer
            .into_iter()
            .chain([done.by_uid.entry(uid.into()).or_default()])
        {
            *known = floor.max(*known);
        }
        if report.kind == Kind::ApiLoadBalancer {
            self.in_use.extend(report.hostname.clone());
        }
    }
}
