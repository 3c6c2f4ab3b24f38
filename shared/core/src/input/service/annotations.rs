//! The one table of annotations. It drives parsing, the messages and `docs/annotations.md`.

use crate::input::values::Form::{
    self, Boolean, Keyword, List, Number, Pairs, PortOrTrafficPort, Text,
};

pub const PREFIX: &str = "service.beta.kubernetes.io/aws-load-balancer-";

#[derive(Debug, PartialEq, Eq)]
pub struct Annotation {
    /// What follows [`PREFIX`], or a whole key.
    pub name: &'static str,
    /// The form of its value on each class. Absent where it does not apply.
    pub classic: Option<Form>,
    pub network: Option<Form>,
    pub default: &'static str,
    pub about: &'static str,
}

impl Annotation {
    pub fn key(&self) -> String {
        if self.name.contains('/') {
            self.name.into()
        } else {
            format!("{PREFIX}{}", self.name)
        }
    }

    /// Its name, without any part that stands for a port.
    pub(super) fn stem(&self) -> &'static str {
        self.name
            .strip_suffix(".PROTOCOL-PORT")
            .unwrap_or(self.name)
    }

    pub(super) fn form(&self, network: bool) -> Option<Form> {
        if network { self.network } else { self.classic }
    }

    /// Its path in a Service, for messages.
    pub fn field(&self) -> String {
        field(&self.key())
    }
}

pub fn field(key: &str) -> String {
    format!("metadata.annotations[{key}]")
}

macro_rules! table {
        ($all:ident: $($constant:ident $name:literal $classes:tt $default:literal $about:literal;)*) => {
        $(pub const $constant: Annotation = {
            let (classic, network) = table!(@ $classes);
            Annotation { name: $name, classic, network, default: $default, about: $about }
        };)*
        pub const $all: &[Annotation] = &[$($constant),*];
    };
    (@ (both: $form:expr)) => { (Some($form), Some($form)) };
    (@ (classic: $form:expr)) => { (Some($form), None) };
    (@ (network: $form:expr)) => { (None, Some($form)) };
    (@ (classic: $classic:expr, network: $network:expr)) => { (Some($classic), Some($network)) };
}

const PORTS: Form = List("*, or Service ports by number or name");
const ALPN_POLICIES: &[&str] = &[
    "HTTP1Only",
    "HTTP2Only",
    "HTTP2Optional",
    "HTTP2Preferred",
    "None",
];

table! {
    ALL:
    TYPE "type" (both: Keyword(&["nlb", "clb", "classic", "elb", "external", "nlb-ip"])) "Classic"
        "`nlb` makes a network load balancer. `external` and `nlb-ip` are for [pod targets](pod-targets.md), and otherwise leave the Service to another controller. A change needs [a new load balancer](replacing.md).";
    INTERNAL "internal" (both: Text("true or false")) "false"
        "Any text but a false boolean means internal, with a warning unless it is a true boolean or `0.0.0.0/0`. A change needs [a new load balancer](replacing.md).";
    SCHEME "scheme" (both: Keyword(&["internal", "internet-facing"])) "internet-facing"
        "Another way to say `internal`. If the two disagree, the result is never public.";
    SUBNETS "subnets" (both: List("subnet ids or Name tags")) "discovered"
        "At most one in each zone. List a name once for each subnet that has it.";
    EIP_ALLOCATIONS "eip-allocations" (network: List("allocation ids (eipalloc-...)")) "none"
        "For an internet-facing load balancer: one for each subnet, in the order of `subnets`, or else of the zones. For an external Service, discovered subnets are in the order of their ids.";
    PRIVATE_ADDRESSES "private-ipv4-addresses" (network: List("IPv4 addresses")) "none"
        "The same, for an internal one.";
    IP_ADDRESS_TYPE "ip-address-type" (network: Keyword(&["ipv4", "dualstack"])) "ipv4"
        "`dualstack` needs subnets with IPv6. With UDP, it also needs [IPv6 targets](pod-targets.md#ipv6).";
    SOURCE_RANGES "service.beta.kubernetes.io/load-balancer-source-ranges" (both: List("IPv4 or IPv6 CIDRs")) "everyone"
        "Used when `spec.loadBalancerSourceRanges` is empty.";
    PREFIX_LISTS "security-group-prefix-lists" (both: List("prefix list ids (pl-...)")) "none"
        "Their addresses may connect, as may the source ranges. Each takes its maximum size from the quota of rules, for each port.";
    TARGET_NODE_LABELS "target-node-labels" (both: Pairs) "all nodes"
        "A node must have every label. A key alone matches any value.";
    TAGS "additional-resource-tags" (both: Pairs) "none"
        "Kept on everything made for the Service. A tag dropped from here is removed; tags set by others stay.";
    SECURITY_GROUPS "security-groups" (both: List("security group ids")) "its own group"
        "Replace the load balancer's own group, and are never edited: their rules decide who connects. Source ranges are refused if those admit other clients. A network load balancer that was made without groups cannot get any.";
    EXTRA_SECURITY_GROUPS "extra-security-groups" (both: List("security group ids")) "none"
        "Attached as well, and never edited.";
    PROXY_PROTOCOL "proxy-protocol" (both: PORTS) "off"
        "Version 1 on a Classic load balancer, and version 2 on a network one.";
    PROXY_PER_TARGET_GROUP "proxy-protocol-per-target-group" (network: PORTS) "off"
        "Used when `proxy-protocol` is absent.";
    SSL_CERT "ssl-cert" (both: List("ACM or IAM certificate ARNs")) "none"
        "A Classic load balancer takes one. On a network one the first is the default, and the others are offered by SNI. UDP ports never get one.";
    SSL_PORTS "ssl-ports" (both: PORTS) "*"
        "The ports that get the certificate.";
    SSL_POLICY "ssl-negotiation-policy" (both: Text("the name of one of AWS's security policies")) "TLS 1.2 or later"
        "For every listener that has a certificate. A new one gets `ELBSecurityPolicy-TLS13-1-2-2021-06`, or on a Classic load balancer `ELBSecurityPolicy-TLS-1-2-2017-01`.";
    ALPN_POLICY "alpn-policy" (network: Keyword(ALPN_POLICIES)) "None"
        "For every TLS listener.";
    BACKEND_PROTOCOL "backend-protocol" (both: Keyword(&["tcp", "ssl", "tls", "http", "https"])) "tcp"
        "What the pods speak. `tls` means `ssl`. A network load balancer encrypts towards the nodes for `ssl` and `https`, and ignores every other value.";
    CROSS_ZONE "cross-zone-load-balancing-enabled" (both: Boolean) "false"
        "Spreads each zone's connections over the targets of all zones.";
    LOG_ENABLED "access-log-enabled" (both: Boolean) "false"
        "Needs a bucket. A network load balancer logs only its TLS listeners.";
    LOG_BUCKET "access-log-s3-bucket-name" (both: Text("the name of a bucket")) "none"
        "Its policy must let Elastic Load Balancing write.";
    LOG_PREFIX "access-log-s3-bucket-prefix" (both: Text("a key prefix")) "none"
        "Where in the bucket the logs go.";
    LOG_INTERVAL "access-log-emit-interval" (classic: Keyword(&["5", "60"])) "60"
        "Minutes.";
    DRAINING_ENABLED "connection-draining-enabled" (classic: Boolean) "true"
        "Lets open connections finish when a node leaves.";
    DRAINING_TIMEOUT "connection-draining-timeout" (classic: Number(1, 3600)) "300"
        "Seconds.";
    IDLE_TIMEOUT "connection-idle-timeout" (classic: Number(1, 4000), network: Number(1, 6000)) "60, or 350 on a network load balancer"
        "Seconds. A network load balancer takes only a value above 350, and only for its TCP listeners. An external Service ignores it.";
    ATTRIBUTES "attributes" (network: Pairs) "AWS's"
        "Any load balancer attribute. One that is dropped from here returns to its default.";
    TARGET_GROUP_ATTRIBUTES "target-group-attributes" (network: Pairs) "AWS's"
        "The same, for every target group.";
    LISTENER_ATTRIBUTES "listener-attributes.PROTOCOL-PORT" (network: Pairs) "AWS's"
        "The same, for one listener, such as `TCP-5432` or `TCP_UDP-53`. AWS has only `tcp.idle_timeout.seconds`, from 60 to 6000.";
    CHECK_PROTOCOL "healthcheck-protocol" (classic: Keyword(&["TCP", "SSL", "HTTP", "HTTPS"]), network: Keyword(&["TCP", "HTTP", "HTTPS"])) "see below"
        "The kind of health check.";
    CHECK_PORT "healthcheck-port" (both: PortOrTrafficPort) "see below"
        "On a Classic load balancer, `traffic-port` is the first node port.";
    CHECK_PATH "healthcheck-path" (both: Text("a path that starts with / and has no spaces")) "see below"
        "For HTTP and HTTPS checks.";
    CHECK_INTERVAL "healthcheck-interval" (both: Number(5, 300)) "see below"
        "Seconds.";
    CHECK_TIMEOUT "healthcheck-timeout" (classic: Number(2, 60), network: Number(2, 120)) "see below"
        "Seconds. Below the interval; on a network load balancer it may equal it.";
    CHECK_HEALTHY "healthcheck-healthy-threshold" (both: Number(2, 10)) "see below"
        "Successes in a row that bring a node back.";
    CHECK_UNHEALTHY "healthcheck-unhealthy-threshold" (both: Number(2, 10)) "see below"
        "Failures in a row that take a node out.";
    CHECK_CODES "healthcheck-success-codes" (network: List("HTTP codes from 200 to 599, or one range such as 200-299")) "200-399"
        "For HTTP and HTTPS checks.";
    REPLACE "elbow/replace" (both: Boolean) "false"
        "Lets an edit that needs [a new load balancer](replacing.md) have one. Adding it also puts right [an old default](defaults.md) that leaves node ports open. A network load balancer that has no security group is then replaced, and gets a new hostname.";
    REPLACE_KEEP "elbow/replace-keep-seconds" (both: Number(0, 31_536_000)) "86400, or 600 after a move to internal"
        "How long the old load balancer serves on, once the hostname has moved.";
}

table! {
    EXTERNAL:
    TARGET_TYPE "nlb-target-type" (network: Keyword(&["ip", "instance"])) "instance"
        "`ip` makes the pods the targets, as the type `nlb-ip` does.";
    NAME "name" (network: Text("at most 32 letters, digits and inner hyphens")) "made up"
        "For a new load balancer. One that exists is never renamed.";
    MANAGE_RULES "manage-backend-security-group-rules" (network: Boolean) "see meaning"
        "Whether elbow lets the load balancer through its targets' security groups. The default is false with `security-groups`, and otherwise true.";
    NO_GROUPS "disable-nlb-sg" (network: Boolean) "false"
        "Makes a new load balancer without security groups.";
    PATH_MTU "enable-icmp-for-path-mtu-discovery" (network: Keyword(&["on", "off"])) "off"
        "Adds the ICMP rules to the load balancer's own security group.";
    TCP_UDP "enable-tcp-udp-listener" (network: Boolean) "true"
        "AWS has one listener for each port, so TCP and UDP on one port always share it. `false` then gets a warning.";
    IPV6_ADDRESSES "ipv6-addresses" (network: List("IPv6 addresses")) "AWS's choice"
        "For a dual-stack load balancer: at most one in each subnet. They cannot change in place.";
    SOURCE_NAT "enable-prefix-for-ipv6-source-nat" (network: Keyword(&["on", "off"])) "on with UDP, and otherwise off"
        "For a dual-stack load balancer. AWS allows it no UDP listener without this.";
    SOURCE_NAT_PREFIXES "source-nat-ipv6-prefixes" (network: List("IPv6 prefixes of length 80, or auto_assigned")) "auto_assigned"
        "At most one in each subnet.";
    PRIVATE_LINK "inbound-sg-rules-on-private-link-traffic" (network: Keyword(&["on", "off"])) "on"
        "`off` lets PrivateLink's clients in whatever the source ranges and security groups say.";
    CAPACITY "minimum-load-balancer-capacity" (network: Text("CapacityUnits= and a whole number")) "none"
        "Reserves capacity, which AWS bills, once the load balancer is active. Zero gives it up.";
    MULTI_CLUSTER "multi-cluster-target-group" (network: Boolean) "false"
        "`true` is refused, because elbow would deregister the other clusters' targets.";
}

/// The AWS Load Balancer Controller's annotations, which a Service that is not external cannot use.
pub(super) const UNSUPPORTED: &[&str] = &[
    "name",
    "nlb-target-type",
    "ipv6-addresses",
    "enable-prefix-for-ipv6-source-nat",
    "source-nat-ipv6-prefixes",
    "manage-backend-security-group-rules",
    "disable-nlb-sg",
    "inbound-sg-rules-on-private-link-traffic",
    "enable-icmp-for-path-mtu-discovery",
    "enable-tcp-udp-listener",
    "quic-enabled-ports",
    "multi-cluster-target-group",
    "minimum-load-balancer-capacity",
];

impl Annotation {
    /// Whether a load balancer may be serving though this has a wrong value, because its controller let that pass.
    pub(super) fn is_lax_upstream(&self, network: bool) -> bool {
        let on_either = [&TYPE, &SCHEME, &PREFIX_LISTS, &SSL_PORTS, &TAGS];
        let on_classic = [&LOG_INTERVAL, &DRAINING_TIMEOUT];
        let on_network = [
            &IP_ADDRESS_TYPE,
            &PRIVATE_ADDRESSES,
            &ALPN_POLICY,
            &ATTRIBUTES,
            &PROXY_PROTOCOL,
            &PROXY_PER_TARGET_GROUP,
            &CHECK_TIMEOUT,
            &CHECK_CODES,
            &SECURITY_GROUPS,
            &IDLE_TIMEOUT,
            &LISTENER_ATTRIBUTES,
            &IPV6_ADDRESSES,
            &SOURCE_NAT,
            &SOURCE_NAT_PREFIXES,
            &PRIVATE_LINK,
            &CAPACITY,
        ];
        let on_class: &[&Self] = if network { &on_network } else { &on_classic };
        on_either.contains(&self) || on_class.contains(&self)
    }
}

/// The table in `docs/annotations.md`.
pub fn markdown() -> String {
    markdown_of(ALL)
}

pub fn markdown_of(annotations: &[Annotation]) -> String {
    let row = |annotation: &Annotation| {
        let Annotation { name, about, .. } = annotation;
        let (classes, value) = match (annotation.classic, annotation.network) {
            (Some(classic), Some(network)) if classic != network => {
                ("both", format!("Classic: {classic}. Network: {network}"))
            }
            (Some(form), Some(_)) => ("both", form.to_string()),
            (Some(form), None) => ("Classic", form.to_string()),
            (None, Some(form)) => ("Network", form.to_string()),
            (None, None) => ("Network", String::new()),
        };
        format!(
            "| `{name}` | {classes} | {} | {} | {about} |\n",
            value.replace('*', "`*`"),
            annotation.default.replace('*', "`*`")
        )
    };
    let header = "| Annotation | Class | Value | Default | Meaning |\n|---|---|---|---|---|\n";
    let rows: String = annotations.iter().map(row).collect();
    format!("{header}{rows}")
}
