//! The one table of an Ingress's annotations. Each is applied, refused or warned about.

use self::Treatment::{Applied, Ignored, Refused};
use crate::input::values::Form::{self, Boolean, Keyword, List, Number, Pairs, Text};

pub const PREFIX: &str = "alb.ingress.kubernetes.io/";

#[derive(Debug, PartialEq, Eq)]
pub struct Annotation {
    /// What follows [`PREFIX`]. One that ends in a dot goes on with a name of the user's.
    pub name: &'static str,
    /// A backend's Service can have it too, and then has the last word.
    pub is_for_backends: bool,
    pub treatment: Treatment,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Treatment {
    Applied(Form),
    /// It would protect or change a request, so to ignore it would be wrong. With the way forward.
    Refused(&'static str),
    /// With what comes of that.
    Ignored(&'static str),
}

/// Whether a key is one by which ingress-nginx keeps clients out. An Ingress that has moved from there may still
/// count on it.
pub(super) fn protects_in_nginx(key: &str) -> bool {
    let name = key
        .strip_prefix("nginx.ingress.kubernetes.io/")
        .unwrap_or_default();
    ["auth-url", "auth-type", "auth-tls-secret"].contains(&name)
        || name.ends_with("list-source-range")
}

macro_rules! table {
    ($($scope:ident $constant:ident $name:literal $treatment:expr;)*) => {
        $(pub const $constant: Annotation = Annotation { name: $name, is_for_backends: table!(@ $scope), treatment: $treatment };)*
        pub const ALL: &[Annotation] = &[$($constant),*];
    };
    (@ ingress) => { false };
    (@ backend) => { true };
}

const JSON: Treatment = Applied(Text("JSON"));
const PROTOCOLS: Treatment = Applied(Keyword(&["HTTP", "HTTPS"]));
const NO_OIDC: Treatment = Refused(
    "elbow does not serve OIDC, because its secret would have to leave the cluster; use Cognito, or a proxy in the cluster",
);
const NO_WAF_CLASSIC: Treatment = Refused("elbow does not serve WAF Classic; use wafv2-acl-arn");
const NO_CERTIFICATES: Treatment =
    Refused("elbow makes no certificates; make one in ACM, and name it in certificate-arn");
const NO_POOL: Treatment = Refused("elbow does not take addresses from a pool; remove this");
const NO_NLB: Treatment =
    Refused("elbow puts no network load balancer in front; make one elsewhere");
const FOR_NLB: Treatment =
    Ignored("it is for a network load balancer in front, which elbow does not make");

table! {
    ingress GROUP_NAME "group.name" Applied(Text("up to 63 small letters, digits, hyphens and dots"));
    ingress GROUP_ORDER "group.order" Applied(Text("a whole number from -1000 to 1000"));
    ingress NAME "load-balancer-name" Applied(Text("up to 32 letters, digits and inner hyphens"));
    ingress SCHEME "scheme" Applied(Keyword(&["internal", "internet-facing"]));
    ingress ADDRESS_TYPE "ip-address-type" Applied(Keyword(&["ipv4", "dualstack", "dualstack-without-public-ipv4"]));
    ingress SUBNETS "subnets" Applied(List("subnet ids or Name tags"));
    ingress SECURITY_GROUPS "security-groups" Applied(List("security group ids or Name tags"));
    ingress TARGET_RULES "manage-backend-security-group-rules" Applied(Boolean);
    ingress RANGES "inbound-cidrs" Applied(List("IPv4 or IPv6 CIDRs"));
    ingress PREFIX_LISTS "security-group-prefix-lists" Applied(List("prefix list ids (pl-...)"));
    ingress ATTRIBUTES "load-balancer-attributes" Applied(Pairs);
    ingress LISTENER_ATTRIBUTES "listener-attributes." Applied(Pairs);
    ingress WEB_ACL "wafv2-acl-arn" Applied(Text("a web ACL's ARN, or none"));
    ingress PORTS "listen-ports" Applied(Text("JSON such as [{\"HTTP\": 80}, {\"HTTPS\": 443}]"));
    ingress HTTPS_REDIRECT "ssl-redirect" Applied(Number(1, 65535));
    ingress CERTIFICATES "certificate-arn" Applied(List("ACM or IAM certificate ARNs"));
    ingress TLS_POLICY "ssl-policy" Applied(Text("the name of one of AWS's security policies"));
    ingress ACTIONS "actions." JSON;
    ingress CONDITIONS "conditions." JSON;

    backend TAGS "tags" Applied(Pairs);
    backend TARGET_TYPE "target-type" Applied(Keyword(&["instance", "ip"]));
    backend NODE_LABELS "target-node-labels" Applied(Pairs);
    backend PROTOCOL "backend-protocol" PROTOCOLS;
    backend VERSION "backend-protocol-version" Applied(Keyword(&["HTTP1", "HTTP2", "GRPC"]));
    backend GROUP_ATTRIBUTES "target-group-attributes" Applied(Pairs);
    backend CHECK_PATH "healthcheck-path" Applied(Text("a path that starts with /"));
    backend CHECK_PORT "healthcheck-port" Applied(Text("traffic-port, a port number, or the name of one of the Service's ports"));
    backend CHECK_PROTOCOL "healthcheck-protocol" PROTOCOLS;
    backend CHECK_INTERVAL "healthcheck-interval-seconds" Applied(Number(5, 300));
    backend CHECK_TIMEOUT "healthcheck-timeout-seconds" Applied(Number(2, 120));
    backend HEALTHY "healthy-threshold-count" Applied(Number(2, 10));
    backend UNHEALTHY "unhealthy-threshold-count" Applied(Number(2, 10));
    backend SUCCESS_CODES "success-codes" Applied(Text("codes from 200 to 499, or for gRPC from 0 to 99, such as 200,300-399"));
    backend AUTH_TYPE "auth-type" Applied(Keyword(&["none", "cognito", "oidc"]));
    backend COGNITO "auth-idp-cognito" JSON;
    backend IF_UNAUTHENTICATED "auth-on-unauthenticated-request" Applied(Keyword(&["authenticate", "allow", "deny"]));
    backend AUTH_SCOPE "auth-scope" Applied(Text("scopes, separated by spaces"));
    backend AUTH_COOKIE "auth-session-cookie" Applied(Text("a cookie's name"));
    backend AUTH_TIMEOUT "auth-session-timeout" Applied(Number(1, 604_800));

    backend OIDC "auth-idp-oidc" NO_OIDC;
    ingress JWT "jwt-validation" Refused("elbow does not have tokens validated; do that in the cluster");
    ingress MUTUAL_TLS "mutual-authentication" Refused("elbow does not serve mutual TLS; end TLS in the cluster, behind a Service");
    ingress TRANSFORMS "transforms." Refused("elbow has no request rewritten; do that in the cluster");
    ingress REGEX_PATHS "use-regex-path-match" Refused("elbow cannot tell whose requests a regular expression takes; use * and ?");
    ingress WEB_ACL_NAME "wafv2-acl-name" Refused("elbow finds no web ACL by its name; use wafv2-acl-arn");
    ingress WAF_CLASSIC "waf-acl-id" NO_WAF_CLASSIC;
    ingress OLD_WAF_CLASSIC "web-acl-id" NO_WAF_CLASSIC;
    ingress SHIELD "shield-advanced-protection" Refused("elbow makes no Shield protection; make one elsewhere, and remove this");
    backend MULTI_CLUSTER "multi-cluster-target-group" Refused("elbow would deregister the other clusters' targets; forward to a target group that was made elsewhere");
    backend CONTROL_PORT "target-control-port." Refused("elbow does not serve the target optimizer; remove this");
    ingress IPAM_POOL "ipam-ipv4-pool-id" NO_POOL;
    ingress OWNED_POOL "customer-owned-ipv4-pool" NO_POOL;
    ingress NEW_CERTIFICATE "create-acm-cert" NO_CERTIFICATES;
    ingress AUTHORITY "acm-pca-arn" NO_CERTIFICATES;
    ingress NLB "enable-frontend-nlb" NO_NLB;

    ingress CAPACITY "minimum-load-balancer-capacity" Ignored("a reservation stays as it is");
    ingress DRY_RUN "dry-run-plan" Ignored("another controller has left it here");
    ingress NLB_SCHEME "frontend-nlb-scheme" FOR_NLB;
    ingress NLB_SUBNETS "frontend-nlb-subnets" FOR_NLB;
    ingress NLB_GROUPS "frontend-nlb-security-groups" FOR_NLB;
    ingress NLB_ADDRESSES "frontend-nlb-eip-allocations" FOR_NLB;
    ingress NLB_PORTS "frontend-nlb-listener-port-mapping" FOR_NLB;
    ingress NLB_ATTRIBUTES "frontend-nlb-attributes" FOR_NLB;
    ingress NLB_TAGS "frontend-nlb-tags" FOR_NLB;
    ingress NLB_CHECK_PORT "frontend-nlb-healthcheck-port" FOR_NLB;
    ingress NLB_CHECK_PROTOCOL "frontend-nlb-healthcheck-protocol" FOR_NLB;
    ingress NLB_CHECK_PATH "frontend-nlb-healthcheck-path" FOR_NLB;
    ingress NLB_CHECK_INTERVAL "frontend-nlb-healthcheck-interval-seconds" FOR_NLB;
    ingress NLB_CHECK_TIMEOUT "frontend-nlb-healthcheck-timeout-seconds" FOR_NLB;
    ingress NLB_HEALTHY "frontend-nlb-healthcheck-healthy-threshold-count" FOR_NLB;
    ingress NLB_UNHEALTHY "frontend-nlb-healthcheck-unhealthy-threshold-count" FOR_NLB;
    ingress NLB_SUCCESS_CODES "frontend-nlb-healthcheck-success-codes" FOR_NLB;
}

/// The fields of an IngressClassParams that stand for an annotation.
pub(super) const OF_PARAMS: [(&str, &Annotation); 15] = [
    ("group", &GROUP_NAME),
    ("scheme", &SCHEME),
    ("loadBalancerName", &NAME),
    ("ipAddressType", &ADDRESS_TYPE),
    ("inboundCIDRs", &RANGES),
    ("PrefixListsIDs", &PREFIX_LISTS),
    ("prefixListsIDs", &PREFIX_LISTS),
    ("certificateArn", &CERTIFICATES),
    ("sslPolicy", &TLS_POLICY),
    ("sslRedirectPort", &HTTPS_REDIRECT),
    ("targetType", &TARGET_TYPE),
    ("wafv2AclArn", &WEB_ACL),
    ("wafv2AclName", &WEB_ACL_NAME),
    ("minimumLoadBalancerCapacity", &CAPACITY),
    ("ipamConfiguration", &IPAM_POOL),
];

/// A slip in the name of one of these would leave something open.
pub(super) const RESTRICTING: [&Annotation; 9] = [
    &AUTH_TYPE,
    &RANGES,
    &PREFIX_LISTS,
    &SECURITY_GROUPS,
    &WEB_ACL,
    &HTTPS_REDIRECT,
    &CONDITIONS,
    &JWT,
    &MUTUAL_TLS,
];

impl Annotation {
    pub(super) fn is_called(&self, name: &str) -> bool {
        name == self.name || (self.name.ends_with('.') && name.starts_with(self.name))
    }
}
