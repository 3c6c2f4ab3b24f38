//! Whose conventions a load balancer follows.
//!
//! elbow takes over from three programs, and each must be able to take over from elbow again. Their
//! names and tags differ, and `names.rs` has those. All else that differs is in [`Behaviour`],
//! so that a planner asks what to do, and never whose load balancer it is.

use serde::Serialize;

use crate::base::Port;
use crate::base::settings::Settings;
use crate::model::kops::KOPS_CONTROLLER_PORT;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Convention {
    /// cloud-provider-aws's.
    Provider,
    /// The AWS Load Balancer Controller's. Its Services are called external.
    Controller,
    /// kops', for the API server's load balancer.
    Kops,
}

#[derive(Debug)]
pub struct Behaviour {
    /// The program whose conventions these are.
    pub program: &'static str,
    /// Its rules in the nodes' security groups are left to the one writer of those. If not, it writes
    /// its own, and keeps a list of them.
    pub declares_node_rules: bool,
    /// Those rules are joined with other load balancers' into one range of ports. An adopted one may
    /// go on relying on such a rule of the other program's.
    pub shares_node_rules: bool,
    /// A live load balancer gains a subnet when one appears in a new zone.
    pub adds_zones: bool,
    /// Discovery takes only the best kind of subnet that the VPC has, and so may leave zones out.
    /// Fixed addresses pair with those in the order of their ids, and not of their zones.
    pub discovers_one_kind: bool,
    /// A `Name` tag that fits more subnets than it is listed for means those with the lowest ids.
    pub takes_lowest_of_a_name: bool,
    /// The program puts even a lone certificate in a listener's list. It has to leave that when it is renewed.
    pub lists_default_certificate: bool,
    /// A Classic load balancer's policies are elbow's. If not, they are someone else's, and stay.
    pub sets_policies: bool,
    /// A live internal load balancer stays IPv4 only when its subnets gain IPv6.
    pub keeps_address_type: bool,
    /// The health check of this target port stays as it was adopted.
    pub keeps_check_of: Option<Port>,
    /// Another program takes targets out on purpose, so one that is draining is not put back.
    pub spares_draining_targets: bool,
    /// A replacement begins and ends by a person's command, and not by an annotation and a timer.
    pub is_replaced_by_command: bool,
    /// The cluster cannot do without it, so it loses a feature rather than be refused for one.
    pub is_essential: bool,
    pub advice: Advice,
}

/// What to tell people, in the terms of the object that they edit.
#[derive(Debug)]
pub struct Advice {
    pub allow_replacement: &'static str,
    /// The same, when a replacement is allowed already.
    pub allow_it_again: &'static str,
    pub after_replacement: &'static str,
    pub tls_policy: &'static str,
    /// Where to look when nothing answers a health check, unless that is the Service's pods.
    pub if_silent: Option<&'static str>,
    /// For a new network load balancer that gets no security group.
    pub if_groupless: Option<&'static str>,
}

const PROVIDER: Behaviour = Behaviour {
    program: "cloud-provider-aws",
    declares_node_rules: true,
    shares_node_rules: false,
    adds_zones: true,
    discovers_one_kind: false,
    takes_lowest_of_a_name: false,
    lists_default_certificate: false,
    sets_policies: true,
    keeps_address_type: false,
    keeps_check_of: None,
    spares_draining_targets: false,
    is_replaced_by_command: false,
    is_essential: false,
    advice: Advice {
        allow_replacement: "add the annotation elbow/replace: \"true\"",
        allow_it_again: "remove the annotation elbow/replace, wait for the result, and add it again",
        after_replacement: " and moves the hostname to it",
        tls_policy: "the annotation ssl-negotiation-policy",
        if_silent: None,
        if_groupless: None,
    },
};

const CONTROLLER: Behaviour = Behaviour {
    program: "the AWS Load Balancer Controller",
    shares_node_rules: true,
    adds_zones: false,
    discovers_one_kind: true,
    takes_lowest_of_a_name: true,
    lists_default_certificate: true,
    ..PROVIDER
};

const KOPS: Behaviour = Behaviour {
    program: "kops",
    declares_node_rules: false,
    sets_policies: false,
    keeps_address_type: true,
    // kops has checked this port in several ways, each to suit its own version of the controller.
    keeps_check_of: Some(KOPS_CONTROLLER_PORT),
    // `kops rolling-update` deregisters an instance some minutes before it stops it.
    spares_draining_targets: true,
    is_replaced_by_command: true,
    is_essential: true,
    advice: Advice {
        allow_replacement: "run `elbow apply --replace`",
        allow_it_again: "run `elbow apply`, and then `elbow apply --replace`",
        after_replacement: ", and put the new name in DNS and in the API server's certificate",
        tls_policy: "sslPolicy",
        if_silent: Some("look at the control plane's logs"),
        if_groupless: Some(
            "this network load balancer gets no security group, and `kops reconcile cluster` \
             replaces such a one, which changes the API's hostname; make it with \
             NlbSecurityGroups on, or never run that command",
        ),
    },
    ..PROVIDER
};

impl Convention {
    pub fn behaviour(self) -> &'static Behaviour {
        match self {
            Self::Provider => &PROVIDER,
            Self::Controller => &CONTROLLER,
            Self::Kops => &KOPS,
        }
    }

    /// Whether this stack keeps such load balancers.
    pub fn is_served(self, settings: &Settings) -> bool {
        self != Self::Controller || settings.external.enabled
    }
}
