//! The one table of settings.
//!
//! A row gives a parameter of the template, a variable of the functions, a property of the CDK
//! construct and a line of `docs/deploying.md`. After changing one, run `make stack`.

use std::marker::PhantomData;

use crate::base::function::Function::{
    self, ApiLoadBalancer, IngressChanged, InstanceLaunched, RouteNeeded, ServiceChanged,
};
use crate::base::settings::forms::{self, Form, Syntax};

#[derive(Debug)]
pub struct Row {
    pub parameter: &'static str,
    pub variable: &'static str,
    pub syntax: Syntax,
    pub expected: &'static str,
    /// Absent if a deployment has to give a value, because any default would harm some cluster.
    pub default: Option<&'static str>,
    readers: &'static [Function],
    /// In Markdown, with links that start from `docs/`.
    pub meaning: &'static str,
}

impl Row {
    /// The sweep reads every setting, so that it has the cluster listed again when any one changes.
    pub fn is_read_by(&self, function: Function) -> bool {
        function == Function::Sweep || self.readers.contains(&function)
    }
}

/// A row, with the type of its value.
pub struct Setting<F>(pub Row, PhantomData<F>);

macro_rules! table {
    ($($constant:ident $parameter:literal $form:ident $default:tt $readers:ident $meaning:literal;)*) => {
        $(pub const $constant: Setting<forms::$form> = Setting(
            Row {
                parameter: $parameter,
                variable: concat!("ELBOW_", stringify!($constant)),
                syntax: forms::$form::SYNTAX,
                expected: forms::$form::EXPECTED,
                default: table!(@ $default),
                readers: $readers,
                meaning: $meaning,
            },
            PhantomData,
        );)*
        pub const ALL: &[Row] = &[$($constant.0),*];
    };
    (@ required) => { None };
    (@ $default:literal) => { Some($default) };
}

// Which functions read a setting. The model of AWS gives each function only these, so its tests
// fail if one is missing.
const EVERY: &[Function] = &Function::ALL;
const SERVICES: &[Function] = &[ServiceChanged];
const BALANCERS: &[Function] = &[ServiceChanged, ApiLoadBalancer];
const TARGETS: &[Function] = &[ServiceChanged, IngressChanged, InstanceLaunched];
const RULES: &[Function] = &[
    ServiceChanged,
    IngressChanged,
    InstanceLaunched,
    ApiLoadBalancer,
];
const PODS: &[Function] = &[
    ServiceChanged,
    IngressChanged,
    InstanceLaunched,
    RouteNeeded,
];
const INGRESS: &[Function] = &[IngressChanged];
const CLUSTER_FACING: &[Function] = &[ServiceChanged, IngressChanged];
const MAKERS: &[Function] = &[ServiceChanged, IngressChanged, ApiLoadBalancer];
const DRAINS: &[Function] = &[InstanceLaunched];
const ROUTES: &[Function] = &[RouteNeeded];
const TABLES: &[Function] = &[ServiceChanged, RouteNeeded];

table! {
    CLUSTER_NAME "ClusterName" ClusterName required EVERY
        "The NAME in the cluster's `kubernetes.io/cluster/NAME` tags: up to 100 letters, digits, dots, hyphens and underscores";
    VPC_ID "VpcId" Vpc required EVERY
        "The cluster's VPC";
    POD_CIDRS "PodCidrs" PodRanges required PODS
        "Comma-separated IPv4 and IPv6 ranges, without spaces, that hold every Node's pod CIDRs and do not overlap the VPC. `none` turns routes off. A Node whose range is outside them gets no route and `NetworkUnavailable`; but only a warning if that range is routed already, or is of a second address family that is not listed here";
    MODE "Mode" Modes required EVERY
        "Use `observe` while another controller is at work. It only reports what `enforce` would change, and has no permission to change it";
    NLB_SECURITY_GROUPS "NlbSecurityGroups" Flag "true" BALANCERS
        "Give each new Network Load Balancer [a security group](annotations.md#security-groups), which is all that the nodes then admit. With `false`, node ports are open to its clients' addresses. AWS cannot add a group later";
    LOAD_BALANCER_CLASS "LoadBalancerClass" AnyText "" SERVICES
        "A `spec.loadBalancerClass` to serve, besides Services that have none";
    EXTERNAL_SERVICES "ExternalServices" Flag "false" TARGETS
        "Also serve the AWS Load Balancer Controller's Services, with [pods as targets](pod-targets.md)";
    EXTERNAL_BY_DEFAULT "ExternalByDefault" Flag "false" SERVICES
        "With `ExternalServices`, treat each new Service [that has no class](pod-targets.md#services-without-a-class) as external, as that controller's webhook did";
    EXTERNAL_CLUSTER_NAME "ExternalClusterName" OtherClusterName "" TARGETS
        "That controller's `--cluster-name`, which goes into its names and tags. Empty means `ClusterName`";
    SHARED_BACKEND_GROUP "SharedBackendGroup" GroupUses "external" CLUSTER_FACING
        "Which new Network Load Balancers get [the shared backend group](pod-targets.md#the-shared-backend-group): `external`, `all` or `none`";
    TARGET_GROUP_BINDINGS "TargetGroupBindings" Flag "false" TARGETS
        "Also serve [TargetGroupBindings](bindings.md), which fill target groups that were made elsewhere";
    INGRESSES "Ingresses" Flag "false" TARGETS
        "Also serve [Ingresses](ingress.md), on Application Load Balancers";
    LEGACY_CLUSTER_TAG "LegacyClusterTag" TagUses "auto" MAKERS
        "Whether new resources also get kops' tag, `KubernetesCluster`. With `auto`, they do if the cluster's instances have it";
    DISABLE_SECURITY_GROUP_INGRESS "DisableSecurityGroupIngress" Flag "false" TARGETS
        "Write no rules for Services in the nodes' security groups";
    ELB_SECURITY_GROUP "ElbSecurityGroup" Group "" BALANCERS
        "One existing group for every Service's Classic load balancer. It is never edited, so a Service's source ranges are refused if it admits other addresses";
    HEALTH_PROBE_MODE "HealthProbeMode" ProbeModes "ServiceNodePort" SERVICES
        "`Shared` [checks one port](annotations.md#health-checks) for all Services, in place of each one's node port";
    SHARED_HEALTH_PROBE_PORT "SharedHealthProbePort" Port "10256" SERVICES
        "The port that is checked when `HealthProbeMode` is `Shared`";
    SHARED_HEALTH_PROBE_PATH "SharedHealthProbePath" Path "/healthz" SERVICES
        "The path that is checked when `HealthProbeMode` is `Shared`";
    ROUTE_TABLE_IDS "RouteTableIds" RouteTables "" TABLES
        "Comma-separated tables for pod routes, in place of all that have the cluster's tag";
    UPSTREAM_CLUSTER_NAME "UpstreamClusterName" AnyText "kubernetes" SERVICES
        "cloud-provider-aws's `--cluster-name`, which goes into the name of a Network Load Balancer's group";
    LIFECYCLE_HOOK "LifecycleHook" AnyText "" DRAINS
        "The name of the Auto Scaling terminate hook that elbow [completes after draining](operations.md#draining)";
    DRAIN_DEADLINE_SECONDS "DrainDeadlineSeconds" TwoHours "300" DRAINS
        "How long to wait for draining before completing that hook anyway; at most 7200";
    SETTLE_SECONDS "SettleSeconds" HalfAMinute "3" EVERY
        "How long AWS's reads are [taken to lag](architecture.md#reads-that-lag) its writes; at most 30";

    QUOTA_RULES_PER_GROUP "QuotaRulesPerGroup" Count "60" RULES
        "The account's quota of inbound rules in a security group";
    QUOTA_ROUTES_PER_TABLE "QuotaRoutesPerTable" Count "500" ROUTES
        "The account's quota of routes in a route table";
    QUOTA_CLASSIC_LISTENERS "QuotaClassicListeners" Count "100" BALANCERS
        "The account's quota of listeners on a Classic load balancer";
    QUOTA_CLASSIC_INSTANCES "QuotaClassicInstances" Count "1000" BALANCERS
        "The account's quota of instances on a Classic load balancer";
    QUOTA_NETWORK_TARGETS "QuotaNetworkTargets" Count "3000" BALANCERS
        "The account's quota of targets on a Network Load Balancer. An instance counts once for each target group";
    QUOTA_NETWORK_TARGETS_PER_ZONE "QuotaNetworkTargetsPerZone" Count "500" BALANCERS
        "The account's quota of such targets in one zone, and in all zones together when cross-zone balancing is on";
    QUOTA_TARGETS_PER_GROUP "QuotaTargetsPerGroup" Count "1000" MAKERS
        "The account's quota of targets in one target group";

    QUOTA_APPLICATION_RULES "QuotaApplicationRules" Count "100" INGRESS
        "The account's quota of rules on an Application Load Balancer";
    QUOTA_APPLICATION_CERTIFICATES "QuotaApplicationCertificates" Count "25" INGRESS
        "The account's quota of certificates on one, besides each listener's default";
    QUOTA_APPLICATION_TARGETS "QuotaApplicationTargets" Count "1000" INGRESS
        "The account's quota of targets on one. An instance counts once for each target group";
    PUBLIC_SERVICES "PublicServices" AllowedServices "*" CLUSTER_FACING
        "A [guardrail](guardrails.md): the Services and Ingresses that may be internet-facing, as `namespace/name` with `*` as a wildcard, or `none`";
    ALLOWED_SOURCE_RANGES "AllowedSourceRanges" AllowedRanges "" CLUSTER_FACING
        "A guardrail: CIDRs that must hold an internet-facing Service's clients, or `none`. Empty allows any";
    ALLOWED_RESOURCES "AllowedResources" AllowedResources "" CLUSTER_FACING
        "A guardrail: the ids, ARNs and buckets that a Service may name, with `*` as a wildcard, or `none`. Empty allows any";
    INGRESS_GROUPS "IngressGroups" AllowedServices "*" INGRESS
        "A guardrail: the groups that each namespace's Ingresses may join, as `namespace/group` with `*` as a wildcard, or `none`";
    INGRESS_HOSTS "IngressHosts" AllowedServices "*" INGRESS
        "A guardrail: the hosts that each namespace's Ingresses may serve, as `namespace/host` with `*` as a wildcard, or `none`";
    NODE_PORT_RANGE "NodePortRange" Ports "" TARGETS
        "A guardrail: the ports of a node that a Service may reach, such as `30000-32767`. Empty allows any";
    CONTROL_PLANE_TARGETS "ControlPlaneTargets" Flag "true" TARGETS
        "A guardrail: whether an instance of the control plane, by its tag or its Node's role label, may be a Service's target";
    MAX_LOAD_BALANCERS "MaxLoadBalancers" Limit "" CLUSTER_FACING
        "A guardrail: how many load balancers the Services and Ingresses may have. Empty sets no limit";
    PROTECTED_SERVICES "ProtectedServices" Services "" CLUSTER_FACING
        "A guardrail: the Services, bindings and Ingresses whose load balancers are deleted or emptied only after `elbow approve`";
}
