import { existsSync } from "node:fs";
import { join } from "node:path";
import { NestedStack, Token } from "aws-cdk-lib";
import { type CfnManagedPolicy, Grant, type IGrantable } from "aws-cdk-lib/aws-iam";
import { Asset } from "aws-cdk-lib/aws-s3-assets";
import { CfnFunction } from "aws-cdk-lib/aws-sam";
import { CfnInclude } from "aws-cdk-lib/cloudformation-include";
import { Construct } from "constructs";
import { omissions, stackParameters, violation } from "./parameters";
import type { ElbowParameters } from "./properties";

export interface ElbowProps extends ElbowParameters {
  /** The directory that `make dist` writes, or an unpacked release. */
  readonly bundle: string;
}

interface AllowStatement {
  readonly Action: string | string[];
  readonly Resource: unknown;
  readonly Condition?: Record<string, Record<string, unknown>>;
}

/**
 * Load balancers and pod routes for one Kubernetes cluster.
 *
 * The bundle's template becomes a nested stack, and so keeps the parameters and outputs from which
 * `elbow --stack NAME` takes its settings.
 */
export class Elbow extends Construct {
  /** The nested stack's name, for `elbow --stack`. */
  readonly stackName: string;
  /** The chart's `eventBusName`. */
  readonly eventBusName: string;
  /** The chart's `statusQueueUrl`. */
  readonly statusQueueUrl: string;
  /** What `grantRelay` grants, as a managed policy for a role that is made elsewhere. */
  readonly relayPolicyArn: string;
  /** For the cluster's roles: it denies changing load balancers, rules and routes. */
  readonly clusterDenyPolicyArn: string;
  /** For the `elbow` commands that change nothing. */
  readonly cliReadPolicyArn: string;
  /** For the `elbow` commands that write, together with `cliReadPolicyArn`. */
  readonly cliWritePolicyArn: string;
  readonly tableName: string;
  readonly logGroupName: string;
  readonly deadLetterQueueUrl: string;
  readonly serviceChangedQueueUrl: string;
  readonly ingressChangedQueueUrl: string;
  readonly instanceLaunchedQueueUrl: string;
  /** Only with `externalServices`, `targetGroupBindings` or `ingresses`: otherwise, a stack that uses this fails to deploy. */
  readonly podQueueUrl: string;
  readonly routeNeededQueueUrl: string;
  readonly apiLoadBalancerQueueUrl: string;
  readonly sweepQueueUrl: string;
  /** The template's resources, for changes that no parameter offers. */
  readonly template: CfnInclude;

  constructor(scope: Construct, id: string, props: ElbowProps) {
    super(scope, id);
    const { bundle, ...given } = props;
    const templateFile = join(bundle, "template.yaml");
    if (![templateFile, join(bundle, "SHA256SUMS")].every(existsSync)) {
      throw new Error(`${bundle} is not an elbow bundle: run \`make dist\`, or unpack a release`);
    }

    const parameters = stackParameters(given);
    const stack = new NestedStack(this, "Stack", { parameters });
    this.template = new CfnInclude(stack, "Template", { templateFile });
    this.checkParameters(parameters);
    this.uploadCode(bundle);

    const output = (name: string): string =>
      Token.asString(stack.nestedStackResource?.getAtt(`Outputs.${name}`));
    this.stackName = stack.stackName;
    this.eventBusName = output("EventBusName");
    this.statusQueueUrl = output("StatusQueueUrl");
    this.relayPolicyArn = output("RelayPolicyArn");
    this.clusterDenyPolicyArn = output("ClusterDenyPolicyArn");
    this.cliReadPolicyArn = output("CliReadPolicyArn");
    this.cliWritePolicyArn = output("CliWritePolicyArn");
    this.tableName = output("TableName");
    this.logGroupName = output("LogGroupName");
    this.deadLetterQueueUrl = output("DeadLetterQueueUrl");
    this.serviceChangedQueueUrl = output("ServiceChangedQueueUrl");
    this.ingressChangedQueueUrl = output("IngressChangedQueueUrl");
    this.instanceLaunchedQueueUrl = output("InstanceLaunchedQueueUrl");
    this.podQueueUrl = output("PodQueueUrl");
    this.routeNeededQueueUrl = output("RouteNeededQueueUrl");
    this.apiLoadBalancerQueueUrl = output("ApiLoadBalancerQueueUrl");
    this.sweepQueueUrl = output("SweepQueueUrl");
  }

  /** Lets `grantee` publish the cluster's events and read their results, and nothing else. */
  grantRelay(grantee: IGrantable): Grant {
    // The statements are copied, because CDK cannot attach a managed policy to an imported role.
    const policy = this.template.getResource("RelayPolicy") as CfnManagedPolicy;
    const statements: AllowStatement[] = policy.policyDocument.Statement;
    return statements
      .map(({ Action, Resource, Condition }) =>
        Grant.addToPrincipal({
          grantee,
          actions: [Action].flat(),
          resourceArns: [Token.asString(Resource)],
          conditions: Condition,
        }),
      )
      .reduce((all, grant) => all.combine(grant));
  }

  private checkParameters(parameters: Record<string, string>): void {
    const errors = Object.entries(parameters).flatMap(([name, value]) => {
      const reason = violation(this.template.getParameter(name), value);
      return reason ? [`${name} is "${value}", but ${reason}`] : [];
    });
    this.node.addValidation({ validate: () => [...omissions(parameters), ...errors] });
  }

  private uploadCode(bundle: string): void {
    for (const resource of this.template.node.children) {
      if (resource instanceof CfnFunction && typeof resource.codeUri === "string") {
        const code = new Asset(resource, "Code", { path: join(bundle, resource.codeUri) });
        resource.codeUri = { bucket: code.s3BucketName, key: code.s3ObjectKey };
      }
    }
  }
}
