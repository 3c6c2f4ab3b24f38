//! Reads Classic load balancers. Each comes with all its instances, so that in a large cluster the
//! whole list would not fit in memory.

use std::collections::BTreeSet;

use elbow_core::cloud::classic::Observed;
use futures::future::try_join_all;

use super::Reader;
use crate::error::Error;
use crate::world::{Token, World};

/// The most that one call takes.
const NAMES_PER_CALL: usize = 20;
/// No control plane has more instances, so the API server's load balancer keeps its members.
const FEW_MEMBERS: usize = 100;

impl<W: World> Reader<'_, W> {
    /// All in the region. One that has many members comes without them, unless it `is_wanted`.
    pub async fn classic_balancers(
        &self,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<Vec<Observed>, Error> {
        let size = self.store.scale().await.classic_page();
        let page = async |token: Token| {
            let (mut page, next) = self.runtime.world.classic_page(size, token).await?;
            for found in &mut page {
                if found.members.len() > FEW_MEMBERS && !is_wanted(&found.name) {
                    found.members.clear();
                }
            }
            Ok((page, next))
        };
        self.runtime
            .read_all("the Classic load balancers", page)
            .await
    }

    /// Those of these that exist. One that does not fails a whole call, so only the `expected` ones
    /// share calls.
    pub async fn classic_by_name(
        &self,
        expected: &BTreeSet<String>,
        possible: &BTreeSet<String>,
    ) -> Result<Vec<Observed>, Error> {
        let scale = self.store.scale().await;
        let possible: Vec<_> = possible.difference(expected).cloned().collect();
        let expected: Vec<_> = expected.iter().cloned().collect();
        let mut found = Vec::new();
        for names in expected.chunks(scale.classic_page().min(NAMES_PER_CALL)) {
            match self.classic_named(names).await? {
                Some(all) => found.extend(all),
                None => found.extend(self.classic_each(names).await?),
            }
        }
        found.extend(self.classic_each(&possible).await?);
        Ok(found)
    }

    async fn classic_each(&self, names: &[String]) -> Result<Vec<Observed>, Error> {
        let calls = names.chunks(1).map(|name| self.classic_named(name));
        let found = try_join_all(calls).await?;
        Ok(found.into_iter().flatten().flatten().collect())
    }

    async fn classic_named(&self, names: &[String]) -> Result<Option<Vec<Observed>>, Error> {
        let request = async || self.runtime.world.classic_named(names).await;
        self.runtime
            .read_if_found("Classic load balancers", request)
            .await
    }
}
