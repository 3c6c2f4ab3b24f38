//! Each function's queue, with the template's settings.

use std::collections::BTreeMap;
use std::rc::Rc;

use elbow_core::base::Millis;
use elbow_core::event::Function;

use crate::SECOND;

const BATCH: usize = 10;
const MOST_RECEIVES: u32 = 50;
const VISIBILITY_TIMEOUT: Millis = 180 * SECOND;

#[derive(Clone, Debug)]
pub(crate) struct Message {
    pub body: Rc<str>,
    pub receives: u32,
}

/// Orders a queue: when a message is next visible, and its id.
pub(crate) type Receipt = (Millis, u64);

#[derive(Clone, Debug, Default)]
pub(crate) struct Queues {
    waiting: BTreeMap<Function, BTreeMap<Receipt, Message>>,
    pub dead_letters: Vec<(Function, Rc<str>)>,
    sent: u64,
}

impl Queues {
    pub fn send(&mut self, function: Function, message: Message, visible_at: Millis) -> Receipt {
        self.sent += 1;
        self.waiting
            .entry(function)
            .or_default()
            .insert((visible_at, self.sent), message);
        (visible_at, self.sent)
    }

    pub fn next_visible(&self, function: Function) -> Option<Millis> {
        self.waiting
            .get(&function)?
            .keys()
            .next()
            .map(|&(time, _)| time)
    }

    /// What it returns stays in the queue, hidden, until it is [`Self::take`]n.
    pub fn receive(&mut self, function: Function, now: Millis) -> Vec<(Receipt, Message)> {
        let mut batch = Vec::new();
        while batch.len() < BATCH && self.next_visible(function).is_some_and(|time| time <= now) {
            let (_, mut message) = self
                .waiting
                .get_mut(&function)
                .unwrap()
                .pop_first()
                .unwrap();
            message.receives += 1;
            if message.receives > MOST_RECEIVES {
                self.dead_letters.push((function, message.body));
            } else {
                batch.push((
                    self.send(function, message.clone(), now + VISIBILITY_TIMEOUT),
                    message,
                ));
            }
        }
        batch
    }

    pub fn redrive(&mut self, now: Millis) {
        for (function, body) in std::mem::take(&mut self.dead_letters) {
            self.send(function, Message { body, receives: 0 }, now);
        }
    }

    pub fn take(&mut self, function: Function, receipt: Receipt) -> Message {
        self.waiting
            .get_mut(&function)
            .unwrap()
            .remove(&receipt)
            .unwrap()
    }
}
