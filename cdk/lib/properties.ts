// Written by `make stack`.

/** The stack's parameters: `fooBar` is `FooBar`. What is comma-separated there is an array here. */
export interface ElbowParameters {
  /** The NAME in the cluster's `kubernetes.io/cluster/NAME` tags: up to 100 letters, digits, dots, hyphens and underscores. */
  readonly clusterName: string;
  /** The cluster's VPC. */
  readonly vpcId: string;
  /** Comma-separated IPv4 and IPv6 ranges, without spaces, that hold every Node's pod CIDRs and do not overlap the VPC. `none` turns routes off. A Node whose range is outside them gets no route and `NetworkUnavailable`; but only a warning if that range is routed already, or is of a second address family that is not listed here. */
  readonly podCidrs: readonly string[] | "none";
  /** Use `observe` while another controller is at work. It only reports what `enforce` would change, and has no permission to change it. */
  readonly mode: "enforce" | "observe";
  /** Give each new Network Load Balancer a security group, which is all that the nodes then admit. With `false`, node ports are open to its clients' addresses. AWS cannot add a group later. Default: `true`. */
  readonly nlbSecurityGroups?: boolean;
  /** A `spec.loadBalancerClass` to serve, besides Services that have none. Default: empty. */
  readonly loadBalancerClass?: string;
  /** Also serve the AWS Load Balancer Controller's Services, with pods as targets. Default: `false`. */
  readonly externalServices?: boolean;
  /** With `ExternalServices`, treat each new Service that has no class as external, as that controller's webhook did. Default: `false`. */
  readonly externalByDefault?: boolean;
  /** That controller's `--cluster-name`, which goes into its names and tags. Empty means `ClusterName`. Default: empty. */
  readonly externalClusterName?: string;
  /** Which new Network Load Balancers get the shared backend group: `external`, `all` or `none`. Default: `external`. */
  readonly sharedBackendGroup?: "external" | "all" | "none";
  /** Also serve TargetGroupBindings, which fill target groups that were made elsewhere. Default: `false`. */
  readonly targetGroupBindings?: boolean;
  /** Also serve Ingresses, on Application Load Balancers. Default: `false`. */
  readonly ingresses?: boolean;
  /** Whether new resources also get kops' tag, `KubernetesCluster`. With `auto`, they do if the cluster's instances have it. Default: `auto`. */
  readonly legacyClusterTag?: "auto" | boolean;
  /** Write no rules for Services in the nodes' security groups. Default: `false`. */
  readonly disableSecurityGroupIngress?: boolean;
  /** One existing group for every Service's Classic load balancer. It is never edited, so a Service's source ranges are refused if it admits other addresses. Default: empty. */
  readonly elbSecurityGroup?: string;
  /** `Shared` checks one port for all Services, in place of each one's node port. Default: `ServiceNodePort`. */
  readonly healthProbeMode?: "ServiceNodePort" | "Shared";
  /** The port that is checked when `HealthProbeMode` is `Shared`. Default: `10256`. */
  readonly sharedHealthProbePort?: number;
  /** The path that is checked when `HealthProbeMode` is `Shared`. Default: `/healthz`. */
  readonly sharedHealthProbePath?: string;
  /** Comma-separated tables for pod routes, in place of all that have the cluster's tag. Default: empty. */
  readonly routeTableIds?: readonly string[];
  /** cloud-provider-aws's `--cluster-name`, which goes into the name of a Network Load Balancer's group. Default: `kubernetes`. */
  readonly upstreamClusterName?: string;
  /** The name of the Auto Scaling terminate hook that elbow completes after draining. Default: empty. */
  readonly lifecycleHook?: string;
  /** How long to wait for draining before completing that hook anyway; at most 7200. Default: `300`. */
  readonly drainDeadlineSeconds?: number;
  /** How long AWS's reads are taken to lag its writes; at most 30. Default: `3`. */
  readonly settleSeconds?: number;
  /** The account's quota of inbound rules in a security group. Default: `60`. */
  readonly quotaRulesPerGroup?: number;
  /** The account's quota of routes in a route table. Default: `500`. */
  readonly quotaRoutesPerTable?: number;
  /** The account's quota of listeners on a Classic load balancer. Default: `100`. */
  readonly quotaClassicListeners?: number;
  /** The account's quota of instances on a Classic load balancer. Default: `1000`. */
  readonly quotaClassicInstances?: number;
  /** The account's quota of targets on a Network Load Balancer. An instance counts once for each target group. Default: `3000`. */
  readonly quotaNetworkTargets?: number;
  /** The account's quota of such targets in one zone, and in all zones together when cross-zone balancing is on. Default: `500`. */
  readonly quotaNetworkTargetsPerZone?: number;
  /** The account's quota of targets in one target group. Default: `1000`. */
  readonly quotaTargetsPerGroup?: number;
  /** The account's quota of rules on an Application Load Balancer. Default: `100`. */
  readonly quotaApplicationRules?: number;
  /** The account's quota of certificates on one, besides each listener's default. Default: `25`. */
  readonly quotaApplicationCertificates?: number;
  /** The account's quota of targets on one. An instance counts once for each target group. Default: `1000`. */
  readonly quotaApplicationTargets?: number;
  /** A guardrail: the Services and Ingresses that may be internet-facing, as `namespace/name` with `*` as a wildcard, or `none`. Default: `*`. */
  readonly publicServices?: readonly string[];
  /** A guardrail: CIDRs that must hold an internet-facing Service's clients, or `none`. Empty allows any. Default: empty. */
  readonly allowedSourceRanges?: readonly string[];
  /** A guardrail: the ids, ARNs and buckets that a Service may name, with `*` as a wildcard, or `none`. Empty allows any. Default: empty. */
  readonly allowedResources?: readonly string[];
  /** A guardrail: the groups that each namespace's Ingresses may join, as `namespace/group` with `*` as a wildcard, or `none`. Default: `*`. */
  readonly ingressGroups?: readonly string[];
  /** A guardrail: the hosts that each namespace's Ingresses may serve, as `namespace/host` with `*` as a wildcard, or `none`. Default: `*`. */
  readonly ingressHosts?: readonly string[];
  /** A guardrail: the ports of a node that a Service may reach, such as `30000-32767`. Empty allows any. Default: empty. */
  readonly nodePortRange?: string;
  /** A guardrail: whether an instance of the control plane, by its tag or its Node's role label, may be a Service's target. Default: `true`. */
  readonly controlPlaneTargets?: boolean;
  /** A guardrail: how many load balancers the Services and Ingresses may have. Empty sets no limit. Default: empty. */
  readonly maxLoadBalancers?: number;
  /** A guardrail: the Services, bindings and Ingresses whose load balancers are deleted or emptied only after `elbow approve`. Default: empty. */
  readonly protectedServices?: readonly string[];
  /** What the functions were built for: `x86_64` or `arm64`. A bundle allows only its own. Default: `x86_64`. */
  readonly architecture?: "x86_64" | "arm64";
  /** Batches that each function handles at once; 2 to 1000. ELB allows about ten calls a second. Default: `2`. */
  readonly maximumConcurrency?: number;
  /** With 1 to 20, events gather that long into batches of up to 100. With 0, up to 10 go at once, but Ingresses gather for a second. Default: `0`. */
  readonly batchWindowSeconds?: number;
  /** Minutes between sweeps; 2 to 1440. Above 10, a dead stack is noticed later. Default: `10`. */
  readonly sweepMinutes?: number;
  /** How long the relay may go unheard before its alarm fires; at least 60. It sends a heartbeat every 50. Default: `120`. */
  readonly relaySilenceAlarmSeconds?: number;
  /** An SNS topic that is told when an alarm fires or clears. Default: empty. */
  readonly alarmTopicArn?: string;
  /** How long the functions' logs are kept: one of the periods that CloudWatch Logs offers. Default: `30`. */
  readonly logRetentionDays?: number;
  /** A managed policy to set as the permissions boundary of every role. It must allow all that the roles do. Default: empty. */
  readonly permissionsBoundaryArn?: string;
  /** Turn on the table's deletion protection, so that it survives deleting the stack. Default: `false`. */
  readonly protectTable?: boolean;
  /** Comma-separated names of roles to which the stack attaches the relay's policy. Default: empty. */
  readonly attachRelayPolicyTo?: readonly string[];
  /** Comma-separated roles that the relay runs as; up to 300 characters. If set, the status queue refuses other readers. Default: empty. */
  readonly relayRoleArns?: readonly string[];
  /** Comma-separated roles and users that may read every queue; up to 300 characters. If set, the dead-letter queue refuses other readers. Default: empty. */
  readonly operatorArns?: readonly string[];
}

/** For these, an empty array allows nothing. It must reach the stack as `none`. */
export const ALLOW_LISTS = ["publicServices", "allowedSourceRanges", "allowedResources", "ingressGroups", "ingressHosts"];
