//! The controllers that a cluster runs now, and their flags.

use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    CloudController,
    KubeController,
    /// The AWS Load Balancer Controller.
    BalancerController,
    Proxy,
    ApiServer,
}

const NAMES: [(&str, Kind); 6] = [
    ("cloud-controller-manager", Kind::CloudController),
    ("kube-controller-manager", Kind::KubeController),
    ("aws-load-balancer-controller", Kind::BalancerController),
    ("aws-alb-ingress-controller", Kind::BalancerController),
    ("kube-proxy", Kind::Proxy),
    ("kube-apiserver", Kind::ApiServer),
];

#[derive(Clone, Debug)]
pub struct Program {
    pub(super) kind: Kind,
    flags: BTreeMap<String, String>,
}

impl Program {
    /// From a container's image, and its command with the arguments. Nothing, if it is of no interest.
    pub fn new(image: &str, words: &[String]) -> Option<Self> {
        // A shell can have the whole command in one argument.
        let mut words = words
            .iter()
            .flat_map(|word| word.split_whitespace())
            .peekable();
        let commands = words.clone().take_while(|word| !word.starts_with("--"));
        let named = |word: &str| {
            NAMES.into_iter().find(|(name, _)| {
                word.rsplit('/')
                    .next()
                    .is_some_and(|last| last.contains(name))
            })
        };
        let (_, kind) = [image].into_iter().chain(commands).find_map(named)?;

        let mut flags = BTreeMap::new();
        while let Some(word) = words.next() {
            if let Some(flag) = word.strip_prefix("--") {
                let (name, value) = flag.split_once('=').unwrap_or_else(|| {
                    (
                        flag,
                        words
                            .next_if(|next| !next.starts_with('-'))
                            .unwrap_or("true"),
                    )
                });
                flags.insert(name.into(), value.into());
            }
        }
        Some(Self { kind, flags })
    }

    pub(super) fn flag(&self, name: &str) -> Option<&str> {
        self.flags
            .get(name)
            .map(String::as_str)
            .filter(|value| !value.is_empty())
    }
}

/// The URLs at which kube-proxy reaches the API server.
pub fn api_servers(programs: &[Program]) -> Vec<String> {
    let proxies = programs
        .iter()
        .filter(|program| program.kind == Kind::Proxy);
    proxies
        .filter_map(|proxy| Some(proxy.flag("master")?.to_owned()))
        .collect()
}
