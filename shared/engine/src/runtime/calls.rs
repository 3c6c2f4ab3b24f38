//! Makes calls: a bounded number at once, again when that can help, and never too late.

use elbow_core::base::{Millis, SECOND};

use super::Runtime;
use crate::error::Error;
use crate::world::{ApiError, Page, Reply, Token, World};

/// How hard a call is tried before the whole message is deferred instead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RetryPolicy {
    /// Its bucket refills once in five seconds, which is too long to sleep for.
    Once,
    /// Rides out a burst, so that what has been read need not be read again.
    Briefly,
    /// Traffic suffers until it is through.
    UntilClosing,
    /// A port is down until it is through, so it may use the time kept for winding down.
    UntilDeadline,
}

impl<W: World> Runtime<'_, W> {
    /// Calls EC2, ELB or Auto Scaling. `lagging` picks out the faults that a moment will cure.
    pub async fn call<T>(
        &self,
        doing: impl Fn() -> String,
        policy: RetryPolicy,
        lagging: impl Fn(&ApiError) -> bool,
        request: impl AsyncFn() -> Reply<T>,
    ) -> Result<T, Error> {
        // The permit is held while sleeping, so that throttling slows the whole invocation.
        let _permit = if policy == RetryPolicy::UntilDeadline {
            None
        } else {
            self.cloud_gate.acquire().await.ok()
        };
        let (most_throttles, limit) = match policy {
            RetryPolicy::Once => (0, self.closing_time),
            RetryPolicy::Briefly => (12, self.closing_time),
            RetryPolicy::UntilClosing => (u32::MAX, self.closing_time),
            RetryPolicy::UntilDeadline => (u32::MAX, self.deadline.saturating_sub(2 * SECOND)),
        };
        let (mut throttles, mut others) = (0, 0);
        while self.now() < limit {
            let fault = match request().await {
                Ok(answer) => return Ok(answer),
                Err(fault) => fault,
            };
            let again = if fault.is_throttling() {
                self.count("Throttles", 1);
                throttles += 1;
                throttles <= most_throttles
            } else {
                others += 1;
                others <= 3 && (fault.uncertain || lagging(&fault))
            };
            if !again {
                return Err(Error::Call {
                    doing: doing(),
                    fault,
                });
            }
            // The last few calls of a drain would otherwise sleep while the limit has room for them.
            let is_among_the_last = self.cloud_gate.available_permits() > 0;
            let is_hurried = policy == RetryPolicy::UntilClosing && is_among_the_last;
            let most = if is_hurried { 2 } else { u32::MAX };
            self.pause(throttles.min(most) + others).await;
        }
        Err(Error::OutOfTime)
    }

    async fn pause(&self, failures: u32) {
        let span: Millis = 125 << failures.min(4);
        self.world.sleep(self.jitter(span)).await;
    }

    pub async fn read<T>(
        &self,
        what: &str,
        request: impl AsyncFn() -> Reply<T>,
    ) -> Result<T, Error> {
        let counted = async || {
            self.count("Reads", 1);
            request().await
        };
        let doing = || format!("read {what}");
        self.call(doing, RetryPolicy::Briefly, |_| false, counted)
            .await
    }

    /// Nothing, if AWS does not find what the request names.
    pub async fn read_if_found<T>(
        &self,
        what: &str,
        request: impl AsyncFn() -> Reply<T>,
    ) -> Result<Option<T>, Error> {
        match self.read(what, request).await {
            Err(Error::Call { fault, .. }) if fault.is_not_found() => Ok(None),
            found => found.map(Some),
        }
    }

    /// Reads every page. Any of them may be empty.
    pub async fn read_all<T>(
        &self,
        what: &str,
        request: impl AsyncFn(Token) -> Page<T>,
    ) -> Result<Vec<T>, Error> {
        all_pages(async |token: Token| self.read(what, async || request(token.clone()).await).await)
            .await
    }

    /// Calls DynamoDB or EventBridge. This goes on while winding down: it is how leases are freed.
    pub async fn housekeep<T>(
        &self,
        doing: &'static str,
        request: impl AsyncFn() -> Reply<T>,
    ) -> Result<T, Error> {
        let _permit = self.table_gate.acquire().await;
        let mut failures = 0;
        loop {
            match request().await {
                Err(fault) if (fault.uncertain || fault.is_throttling()) && failures < 3 => {
                    failures += 1
                }
                reply => return reply.map_err(|fault| Error::Housekeeping { doing, fault }),
            }
            self.pause(failures).await;
        }
    }
}

pub(crate) async fn all_pages<T>(
    page: impl AsyncFn(Token) -> Result<(Vec<T>, Token), Error>,
) -> Result<Vec<T>, Error> {
    let (mut all, mut token) = (Vec::new(), None);
    loop {
        let (items, next) = page(token).await?;
        all.extend(items);
        token = next.filter(|next| !next.is_empty());
        if token.is_none() {
            return Ok(all);
        }
    }
}
