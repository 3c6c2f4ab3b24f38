//! The table, in DynamoDB or in memory.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};

use aws_config::SdkConfig;
use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::types::AttributeValue::{self, N, S};
use elbow_engine::world::{Item, Page, Reply, Table, Token};

use crate::{Aws, Faulty};

#[derive(Debug)]
pub(crate) enum Store {
    DynamoDb { client: Client, name: String },
    Memory(RefCell<BTreeMap<(String, String), Item>>),
}

impl Store {
    pub fn new(config: &SdkConfig, name: Option<String>) -> Self {
        name.map_or_else(
            || Self::Memory(RefCell::default()),
            |name| Self::DynamoDb {
                client: Client::new(config),
                name,
            },
        )
    }
}

type Attributes = HashMap<String, AttributeValue>;

fn primary_key(partition: &str, key: &str) -> Attributes {
    [
        ("pk".into(), S(partition.into())),
        ("sk".into(), S(key.into())),
    ]
    .into()
}

/// An item without a format reads as format 0, which the loop refuses.
fn item(mut attributes: Attributes) -> Item {
    let mut take = |name| match attributes.remove(name) {
        Some(S(text) | N(text)) => text,
        _ => String::new(),
    };
    Item {
        partition: take("pk"),
        key: take("sk"),
        format: take("format").parse().unwrap_or(0),
        revision: take("revision"),
        expires: take("expires").parse().ok(),
        body: take("body"),
    }
}

fn condition_held<T>(reply: Reply<T>) -> Reply<bool> {
    match reply {
        Err(fault) if fault.code == "ConditionalCheckFailedException" => Ok(false),
        reply => reply.map(|_| true),
    }
}

impl Table for Aws {
    async fn get(&self, partition: &str, key: &str) -> Reply<Option<Item>> {
        match &self.store {
            Store::Memory(items) => {
                Ok(items.borrow().get(&(partition.into(), key.into())).cloned())
            }
            Store::DynamoDb { client, name } => {
                let request = client
                    .get_item()
                    .table_name(name)
                    .set_key(Some(primary_key(partition, key)))
                    .consistent_read(true);
                Ok(Box::pin(request.send()).await.or_fault()?.item.map(item))
            }
        }
    }

    async fn query(&self, partition: &str, token: Token) -> Page<Item> {
        match &self.store {
            Store::Memory(items) => {
                let items = items.borrow();
                let found = items.values().filter(|item| item.partition == partition);
                Ok((found.cloned().collect(), None))
            }
            Store::DynamoDb { client, name } => {
                let request = (client.query().table_name(name).consistent_read(true))
                    .key_condition_expression("pk = :pk")
                    .expression_attribute_values(":pk", S(partition.into()))
                    .set_exclusive_start_key(token.map(|key| primary_key(partition, &key)));
                let page = Box::pin(request.send()).await.or_fault()?;
                Ok((
                    page.items.into_iter().flatten().map(item).collect(),
                    page.last_evaluated_key.map(|key| item(key).key),
                ))
            }
        }
    }

    async fn put(&self, new: &Item, expected: Option<&str>) -> Reply<bool> {
        let (client, name) = match &self.store {
            Store::DynamoDb { client, name } => (client, name),
            Store::Memory(items) => {
                let (mut items, key) =
                    (items.borrow_mut(), (new.partition.clone(), new.key.clone()));
                let matches = items.get(&key).map(|item| item.revision.as_str()) == expected;
                items.extend(matches.then(|| (key, new.clone())));
                return Ok(matches);
            }
        };
        let request = (client.put_item().table_name(name))
            .set_item(Some(primary_key(&new.partition, &new.key)))
            .item("format", N(new.format.to_string()))
            .item("revision", S(new.revision.clone()))
            .item("body", S(new.body.clone()))
            .expression_attribute_names("#revision", "revision")
            .expression_attribute_values(":new", S(new.revision.clone()));
        let request = match new.expires {
            Some(seconds) => request.item("expires", N(seconds.to_string())),
            None => request,
        };
        let request = match expected {
            // The item has lost that attribute.
            Some("") => {
                request.condition_expression("attribute_not_exists(#revision) OR #revision = :new")
            }
            Some(old) => request
                .condition_expression("#revision = :old OR #revision = :new")
                .expression_attribute_values(":old", S(old.into())),
            None => request.condition_expression("attribute_not_exists(pk) OR #revision = :new"),
        };
        condition_held(Box::pin(request.send()).await.or_fault())
    }

    async fn delete(&self, partition: &str, key: &str, revision: &str) -> Reply<bool> {
        let (client, name) = match &self.store {
            Store::DynamoDb { client, name } => (client, name),
            Store::Memory(items) => {
                let (mut items, key) = (items.borrow_mut(), (partition.into(), key.into()));
                items.retain(|other, item| *other != key || item.revision != revision);
                return Ok(!items.contains_key(&key));
            }
        };
        let request = (client.delete_item().table_name(name))
            .set_key(Some(primary_key(partition, key)))
            .condition_expression("attribute_not_exists(#revision) OR #revision = :old")
            .expression_attribute_names("#revision", "revision")
            .expression_attribute_values(":old", S(revision.into()));
        condition_held(Box::pin(request.send()).await.or_fault())
    }
}
