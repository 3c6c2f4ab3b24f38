//! DynamoDB: conditional writes, pages of 1 MB, the item limit, and the capacity that it bills.

use std::collections::BTreeMap;
use std::rc::Rc;

use elbow_engine::world::{Item, Page, Reply, Token};
use serde_json::Value;

use crate::Usage;
use crate::aws::fault;

const PAGE_BYTES: usize = 1 << 20;
const ITEM_BYTES: usize = 400 << 10;

/// Takes one of the loop's safeguards away, by making the table or AWS lie to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sabotage {
    /// No lease is stored, and anyone may write a key's state.
    Lease,
    /// While an event is being recorded, the stored fact looks older than any.
    VersionCheck,
    /// A stored fingerprint can be replaced, but not cleared.
    FingerprintClearing,
    /// Every object looks as if it had always been known, so newcomers dilute the brake.
    FirstSighting,
    /// A redriven event looks as if it had just been sent.
    EventTime,
    /// A load balancer that is being deleted still asks for its node rules.
    Dormancy,
    /// One damaged item fails the reading of its whole partition.
    ItemIsolation,
    /// An instance that has lost its tag cannot be found.
    UntaggedLookup,
    /// Both load balancers of a replacement go by the ports and clients of the one that is published.
    OwnSpec,
    /// The relay sends a Service's pods only while its latest annotations ask for pod targets.
    FollowedPods,
    /// Every registered target looks healthy.
    Handover,
    /// A shared rule that AWS would not add seems to have been added.
    SharedRule,
    /// A Service's namesakes cannot be seen.
    Namesakes,
    /// An instance with a notice is off the record of a Service's pods before they are deregistered.
    EarlyRecord,
    /// A binding cannot see the other bindings of its target group.
    Neighbours,
    /// Every lent target group seems to let the cluster in.
    Consent,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Table {
    pub items: BTreeMap<(String, String), Rc<Item>>,
    pub sabotage: Option<Sabotage>,
}

/// With an allowance for the attributes' names and the numbers.
fn size(item: &Item) -> usize {
    item.partition.len() + item.key.len() + item.revision.len() + item.body.len() + 40
}

fn tampered(item: &Item, change: impl FnOnce(&mut Value)) -> Item {
    let Ok(mut body) = serde_json::from_str(&item.body) else {
        return item.clone();
    };
    change(&mut body);
    Item {
        body: body.to_string(),
        ..item.clone()
    }
}

impl Table {
    /// `recording` says that the invocation has taken no lease yet.
    pub fn get(
        &self,
        partition: &str,
        key: &str,
        recording: bool,
        usage: &mut Usage,
    ) -> Option<Item> {
        let item = self.items.get(&(partition.into(), key.into()));
        usage.read_units += item.map_or(1, |item| size(item).div_ceil(4096));
        if self.sabotage == Some(Sabotage::VersionCheck) && recording && partition == "service" {
            return item.map(|item| tampered(item, |body| body["version"]["epoch"] = 0.into()));
        }
        item.map(|item| Item::clone(item))
    }

    pub fn query(
        &self,
        partition: &str,
        after: Token,
        most: usize,
        usage: &mut Usage,
    ) -> Page<Item> {
        let after = after.unwrap_or_default();
        let all = self
            .items
            .range((partition.to_owned(), after.clone())..)
            .map(|(_, item)| item);
        let (mut page, mut bytes, mut next) = (Vec::new(), 0, None);
        for item in all
            .take_while(|item| item.partition == partition)
            .filter(|item| item.key != after)
        {
            page.push(Item::clone(item));
            bytes += size(item);
            if bytes >= PAGE_BYTES || page.len() >= most {
                next = Some(item.key.clone());
                break;
            }
        }
        usage.read_units += bytes.div_ceil(4096).max(1);
        let is_damaged = |item: &Item| serde_json::from_str::<Value>(&item.body).is_err();
        if self.sabotage == Some(Sabotage::ItemIsolation) && page.iter().any(is_damaged) {
            return Err(fault("ValidationException"));
        }
        Ok((page, next))
    }

    pub fn delete(&mut self, partition: &str, key: &str, revision: &str) -> bool {
        let key = (partition.into(), key.into());
        let is_allowed = self
            .items
            .get(&key)
            .is_none_or(|item| item.revision == revision);
        self.items.retain(|own, _| !is_allowed || *own != key);
        is_allowed
    }

    pub fn put(&mut self, item: &Item, expected: Option<&str>, usage: &mut Usage) -> Reply<bool> {
        usage.write_units += size(item).div_ceil(1024);
        usage.largest_item = usage.largest_item.max(size(item));
        if size(item) > ITEM_BYTES {
            return Err(fault("ValidationException"));
        }
        let key = (item.partition.clone(), item.key.clone());
        let old = self.items.get(&key);
        let stored = old.map(|old| old.revision.as_str());
        let allowed = stored == expected || stored == Some(&item.revision);
        let (item, allowed) = match (self.sabotage, old) {
            (Some(Sabotage::Lease), _) if ["balancer", "turn"].contains(&&*item.partition) => (
                tampered(item, |body| body["leasedUntil"] = Value::Null),
                true,
            ),
            (Some(Sabotage::FingerprintClearing), Some(old)) if item.partition == "balancer" => {
                let old: Value = serde_json::from_str(&old.body).unwrap_or_default();
                let keep = |body: &mut Value| {
                    if body["state"]["fingerprint"].is_null() {
                        body["state"]["fingerprint"] = old["state"]["fingerprint"].clone();
                    }
                };
                (tampered(item, keep), allowed)
            }
            (Some(Sabotage::FirstSighting), _)
                if ["service", "node"].contains(&item.partition.as_str()) =>
            {
                (
                    tampered(item, |body| body["knownSince"] = 0.into()),
                    allowed,
                )
            }
            (Some(Sabotage::OwnSpec), _) if item.partition == "balancer" => {
                let share = |body: &mut Value| {
                    let memory = &mut body["state"]["memory"];
                    let published = memory["accepted"]["service"]["spec"].clone();
                    if let Some(spec) = memory
                        .pointer_mut("/other/memory/accepted/service/spec")
                        .filter(|_| published.is_object())
                    {
                        *spec = published;
                        memory["other"]["memory"]["narrowedTo"] = Value::Null;
                    }
                };
                (tampered(item, share), allowed)
            }
            (Some(Sabotage::EarlyRecord), _) if item.partition == "pods" => {
                let has_notice = |id: &Value| {
                    self.items
                        .contains_key(&("draining".into(), id.as_str().unwrap_or_default().into()))
                };
                let forget = |body: &mut Value| {
                    if let Some(Value::Array(hosts)) = body.pointer_mut("/state/memory/hosts") {
                        hosts.retain(|id| !has_notice(id));
                    }
                };
                (tampered(item, forget), allowed)
            }
            (Some(Sabotage::Dormancy), _) => {
                let body = item.body.replace(r#""dormant":true"#, r#""moving":true"#);
                (
                    tampered(
                        &Item {
                            body,
                            ..item.clone()
                        },
                        |_| {},
                    ),
                    allowed,
                )
            }
            _ => (item.clone(), allowed),
        };
        self.items.extend(allowed.then(|| (key, item.into())));
        Ok(allowed)
    }
}
