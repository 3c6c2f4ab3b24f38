//! How much is read and planned at once, so that a large cluster fits in a function's memory.
//!
//! Nearly every load balancer has every Node as a target, and AWS names them all in each answer. So
//! the size of a batch is its load balancers times the Nodes.

#[derive(Clone, Copy, Debug, Default)]
pub struct Scale {
    pub nodes: usize,
}

impl Scale {
    fn share(self, targets: usize, least: usize, most: usize) -> usize {
        (targets / self.nodes.max(1)).clamp(least, most)
    }

    /// Load balancers that are read whole. While one is leased, a Spot notice cannot reach it.
    pub fn specs_at_once(self) -> usize {
        self.share(100_000, 10, 50)
    }

    /// Load balancers whose targets are changed.
    pub fn targets_at_once(self) -> usize {
        self.share(500_000, 50, 250)
    }

    /// Classic load balancers in one page.
    pub fn classic_page(self) -> usize {
        self.share(50_000, 10, 400)
    }

    /// Answers about targets' health that are awaited together.
    pub fn health_reads_at_once(self) -> usize {
        self.share(16_000, 2, 16)
    }

    /// Whether asking for each Classic load balancer by name is cheaper than listing them all.
    pub fn is_crowded(self) -> bool {
        self.nodes > 1500
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn batches_shrink_as_the_cluster_grows() {
        let sizes = |nodes| {
            let scale = Scale { nodes };
            (
                scale.specs_at_once(),
                scale.targets_at_once(),
                scale.classic_page(),
            )
        };
        assert_eq!([sizes(0), sizes(100)], [(50, 250, 400); 2]);
        assert_eq!([sizes(1000), sizes(5000)], [(50, 250, 50), (20, 100, 10)]);
    }
}
