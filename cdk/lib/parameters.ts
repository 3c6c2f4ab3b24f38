import { type CfnParameter, Fn, Token, Tokenization } from "aws-cdk-lib";

/** The stack's parameters: `fooBar` is `FooBar`. One that is left out has the template's default. */
export interface ElbowParameters {
  /** The NAME in the cluster's `kubernetes.io/cluster/NAME` tags. */
  readonly clusterName: string;
  /** The cluster's VPC. */
  readonly vpcId: string;
  /** Ranges that hold every Node's pod CIDRs, or `"none"` if pods need no VPC routes. */
  readonly podCidrs: readonly string[] | "none";
  /**
   * Use `observe` while another controller is at work. It only reports what `enforce` would change,
   * and has no permission to change it.
   */
  readonly mode: "enforce" | "observe";
  /**
   * Give each new Network Load Balancer a security group, which is all that the nodes then admit.
   * With `false`, node ports are open to its clients' addresses.
   *
   * @default true
   */
  readonly nlbSecurityGroups?: boolean;
  /** A `spec.loadBalancerClass` to serve, besides Services that have none. */
  readonly loadBalancerClass?: string;
  /** Also serve the AWS Load Balancer Controller's Services, whose targets may be pods. */
  readonly externalServices?: boolean;
  /** That controller's `--cluster-name`, if it is not `clusterName`. */
  readonly externalClusterName?: string;
  /** Which new Network Load Balancers get that controller's shared backend security group. */
  readonly sharedBackendGroup?: "external" | "all" | "none";
  /**
   * Whether new resources also get the `KubernetesCluster` tag. With `"auto"`, they do if the
   * cluster's instances have it.
   *
   * @default "auto"
   */
  readonly legacyClusterTag?: boolean | "auto";
  /** Never change the nodes' security groups. */
  readonly disableSecurityGroupIngress?: boolean;
  /** The id of one existing security group for all Classic load balancers, in place of one each. */
  readonly elbSecurityGroup?: string;
  /** Check each Service's own node port, or one port that all share (kube-proxy's). */
  readonly healthProbeMode?: "ServiceNodePort" | "Shared";
  /** The port checked when `healthProbeMode` is `Shared`. */
  readonly sharedHealthProbePort?: number;
  /** The path checked when `healthProbeMode` is `Shared`. */
  readonly sharedHealthProbePath?: string;
  /** Route tables for pod routes, in place of all that have the cluster's tag. */
  readonly routeTableIds?: readonly string[];
  /** The old controller's `--cluster-name`, which it hashed into security group names. */
  readonly upstreamClusterName?: string;
  /** The name of the Auto Scaling terminate hook that elbow completes after draining. */
  readonly lifecycleHook?: string;
  /** How long to wait for draining before completing the hook anyway. */
  readonly drainDeadlineSeconds?: number;
  /** How long after changing a load balancer elbow waits before reading it again. */
  readonly settleSeconds?: number;
  /** The account's quota of inbound rules per security group. */
  readonly quotaRulesPerGroup?: number;
  /** The account's quota of routes per route table. */
  readonly quotaRoutesPerTable?: number;
  /** The account's quota of listeners per Classic load balancer. */
  readonly quotaClassicListeners?: number;
  /** The account's quota of instances per Classic load balancer. */
  readonly quotaClassicInstances?: number;
  /** The account's quota of targets per Network Load Balancer. */
  readonly quotaNetworkTargets?: number;
  /** The account's quota of targets per zone of a Network Load Balancer. */
  readonly quotaNetworkTargetsPerZone?: number;
  /** The account's quota of targets per target group. */
  readonly quotaTargetsPerGroup?: number;
  /** Services that may be internet-facing, as `namespace/name` with `*`. An empty list allows none. */
  readonly publicServices?: readonly string[];
  /** Ranges that must hold the clients of an internet-facing Service. An empty list allows none. */
  readonly allowedSourceRanges?: readonly string[];
  /** Ids, ARNs and buckets that a Service may name, with `*`. An empty list allows none. */
  readonly allowedResources?: readonly string[];
  /** The ports of a node that a Service's load balancer may reach, such as `30000-32767`. */
  readonly nodePortRange?: string;
  /** Whether an instance that is tagged as control plane may be the target of a Service. */
  readonly controlPlaneTargets?: boolean;
  /** How many load balancers the Services may have. */
  readonly maxLoadBalancers?: number;
  /** Services whose load balancers are deleted or emptied only after `elbow approve`. */
  readonly protectedServices?: readonly string[];
  /** The bundle decides this. If it is given, a bundle built for the other one is refused. */
  readonly architecture?: "x86_64" | "arm64";
  /** Batches that each function handles at once. ELB allows about ten calls a second. */
  readonly maximumConcurrency?: number;
  /** How long events gather into a batch of up to 100. With 0, up to 10 go at once. */
  readonly batchWindowSeconds?: number;
  /** Minutes between sweeps, which repair drift and feed the alarms. */
  readonly sweepMinutes?: number;
  /** How long the relay may go unheard before its alarm fires. */
  readonly relaySilenceAlarmSeconds?: number;
  /** An SNS topic to notify of alarms. */
  readonly alarmTopicArn?: string;
  /** How long the functions' logs are kept: one of the periods that CloudWatch Logs offers. */
  readonly logRetentionDays?: number;
  /** A managed policy to set as the permissions boundary of every role. */
  readonly permissionsBoundaryArn?: string;
  /** Turn on the table's deletion protection, so that it survives deleting the stack. */
  readonly protectTable?: boolean;
  /** The roles that the relay runs as. With any, the status queue refuses other readers. */
  readonly relayRoleArns?: readonly string[];
  /** Roles and users that may read every queue. With any, the dead-letter queue refuses others. */
  readonly operatorArns?: readonly string[];
}

/** To the stack an empty value means no limit, which is the opposite of an empty list of these. */
const ALLOW_LISTS = ["publicServices", "allowedSourceRanges", "allowedResources"];

/** These have no default, because any would harm some cluster. */
const CHOICES = {
  PodCidrs:
    'podCidrs is missing or empty: list the ranges that hold every Node\'s pod CIDRs, or write podCidrs: "none" to turn routes off',
  Mode: 'mode is missing: write mode: "enforce", or mode: "observe" while another controller is at work',
};

/** The parameters that are set, by CloudFormation's names and as its strings. */
export function stackParameters(parameters: ElbowParameters): Record<string, string> {
  const entries: [string, ElbowParameters[keyof ElbowParameters]][] = Object.entries(parameters);
  return Object.fromEntries(
    entries.flatMap(([prop, value]) => {
      if (value === undefined) {
        return [];
      }
      const text = asText(value) || (ALLOW_LISTS.includes(prop) ? "none" : "");
      return [[prop.charAt(0).toUpperCase() + prop.slice(1), text]];
    }),
  );
}

/** What to do about each choice that was left open. The types stop neither JavaScript nor `[]`. */
export function omissions(parameters: Record<string, string>): string[] {
  return Object.entries(CHOICES).flatMap(([name, advice]) => (parameters[name] ? [] : [advice]));
}

function asText(value: string | number | boolean | readonly string[]): string {
  switch (typeof value) {
    case "object":
      // Fn.join gives a token, which `violation` could not check.
      return Token.isUnresolved(value) ? Fn.join(",", [...value]) : value.join(",");
    case "number":
      return Tokenization.stringifyNumber(value);
    default:
      return String(value);
  }
}

/** What CloudFormation would hold against `value` at deployment, if it can be known already. */
export function violation(parameter: CfnParameter, value: string): string | undefined {
  const { allowedValues, allowedPattern, constraintDescription, minValue, maxValue } = parameter;
  if (Token.isUnresolved(value)) {
    return undefined;
  }
  if (allowedValues && !allowedValues.map(String).includes(value)) {
    return `must be one of: ${allowedValues.join(", ")}`;
  }
  if (allowedPattern && !new RegExp(`^(?:${allowedPattern})$`).test(value)) {
    return constraintDescription ?? `must match ${allowedPattern}`;
  }
  if (parameter.maxLength !== undefined && value.length > parameter.maxLength) {
    return `must have at most ${parameter.maxLength} characters`;
  }
  if (parameter.type === "Number" && !Number.isInteger(Number(value))) {
    return "must be a whole number";
  }
  if (minValue !== undefined && Number(value) < minValue) {
    return `must be at least ${minValue}`;
  }
  if (maxValue !== undefined && Number(value) > maxValue) {
    return `must be at most ${maxValue}`;
  }
  return undefined;
}
