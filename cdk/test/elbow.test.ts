import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { App, CfnParameter, Stack } from "aws-cdk-lib";
import { Template } from "aws-cdk-lib/assertions";
import { Role, ServicePrincipal } from "aws-cdk-lib/aws-iam";
import { Elbow, type ElbowParameters, type ElbowProps } from "../lib";
import { bundle, newDirectory, source } from "./bundle";

const required: ElbowProps = {
  bundle,
  clusterName: "prod",
  vpcId: "vpc-0abc",
  podCidrs: ["100.96.0.0/11"],
  mode: "enforce",
};
const architecture = source.Parameters.Architecture.Default;
const propFor = (name: string) => name.charAt(0).toLowerCase() + name.slice(1);

const newStack = () => new Stack(new App({ outdir: newDirectory() }), "Parent");

function build(props: Partial<ElbowProps> = {}, stack = newStack()) {
  return { stack, elbow: new Elbow(stack, "Elbow", { ...required, ...props }) };
}

function only(stack: Stack, type: string) {
  const found = Object.entries(Template.fromStack(stack).findResources(type));
  assert.equal(found.length, 1);
  const [id, resource] = found[0]!;
  return { id, properties: resource.Properties };
}

const passed = (stack: Stack) => only(stack, "AWS::CloudFormation::Stack").properties.Parameters;
const nested = (elbow: Elbow) => Template.fromStack(Stack.of(elbow.template)).toJSON();

// The compiler holds this to the interface, and the next test holds it to the template.
const everything: Required<ElbowParameters> = {
  clusterName: "prod",
  vpcId: "vpc-0abc",
  podCidrs: ["100.96.0.0/11", "fd00::/56"],
  mode: "observe",
  nlbSecurityGroups: true,
  loadBalancerClass: "example.com/elbow",
  externalServices: true,
  externalByDefault: true,
  externalClusterName: "prod-eks",
  sharedBackendGroup: "all",
  targetGroupBindings: true,
  ingresses: true,
  legacyClusterTag: false,
  disableSecurityGroupIngress: true,
  elbSecurityGroup: "sg-0abc",
  healthProbeMode: "Shared",
  sharedHealthProbePort: 10257,
  sharedHealthProbePath: "/livez",
  routeTableIds: [],
  upstreamClusterName: "old",
  lifecycleHook: "drain",
  drainDeadlineSeconds: 120,
  settleSeconds: 0,
  quotaRulesPerGroup: 100,
  quotaRoutesPerTable: 1000,
  quotaClassicListeners: 50,
  quotaClassicInstances: 2000,
  quotaNetworkTargets: 4000,
  quotaNetworkTargetsPerZone: 600,
  quotaTargetsPerGroup: 2000,
  quotaApplicationRules: 200,
  quotaApplicationCertificates: 50,
  quotaApplicationTargets: 2000,
  publicServices: ["ingress/*", "shop/web"],
  allowedSourceRanges: ["192.0.2.0/24", "::/0"],
  allowedResources: ["arn:aws:acm:us-east-1:123456789012:certificate/*", "sg-0abc"],
  ingressGroups: ["shop/edge", "*/internal"],
  ingressHosts: ["shop/*.example.com", "blog/blog.example.com"],
  nodePortRange: "30000-32767",
  controlPlaneTargets: false,
  maxLoadBalancers: 0,
  protectedServices: ["*"],
  architecture,
  maximumConcurrency: 4,
  batchWindowSeconds: 5,
  sweepMinutes: 30,
  relaySilenceAlarmSeconds: 900,
  alarmTopicArn: "arn:aws:sns:us-east-1:123456789012:alarms",
  logRetentionDays: 90,
  permissionsBoundaryArn: "arn:aws:iam::123456789012:policy/boundary",
  protectTable: true,
  attachRelayPolicyTo: ["masters.prod", "relay"],
  relayRoleArns: ["arn:aws:iam::123456789012:role/masters.prod"],
  operatorArns: ["arn:aws:iam::123456789012:role/admin", "arn:aws:iam::123456789012:user/ops-*"],
};

test("there is one prop for each parameter, of its type", () => {
  const props = Object.entries(everything).map(([prop, value]) => [prop, typeof value === "number"]);
  const parameters = Object.entries<any>(source.Parameters).map(([name, parameter]) => [
    propFor(name),
    parameter.Type === "Number" || /whole number/.test(parameter.ConstraintDescription),
  ]);
  assert.deepEqual(Object.fromEntries(props), Object.fromEntries(parameters));
});

test("every prop reaches its parameter", () => {
  const expected = Object.keys(source.Parameters).map((name) => [
    name,
    String(everything[propFor(name) as keyof ElbowParameters]),
  ]);
  assert.deepEqual(passed(build(everything).stack), Object.fromEntries(expected));
});

test("an empty list of what is allowed allows nothing", () => {
  const lists = ["PublicServices", "AllowedSourceRanges", "AllowedResources", "IngressGroups", "IngressHosts"];
  const parameters = passed(build(Object.fromEntries(lists.map((name) => [propFor(name), []]))).stack);
  for (const name of lists) {
    assert.equal(parameters[name], "none", name);
  }
});

test("only the parameters without a default are passed unasked", () => {
  const needed = Object.keys(source.Parameters).filter((n) => !("Default" in source.Parameters[n]));
  assert.deepEqual(Object.keys(passed(build({ legacyClusterTag: undefined }).stack)), needed);
});

test("mode and podCidrs cannot be left out", () => {
  const { mode, podCidrs, ...rest } = required;
  const [withoutMode, withoutCidrs] = [newStack(), newStack()];
  // @ts-expect-error
  new Elbow(withoutMode, "Elbow", { ...rest, podCidrs });
  // @ts-expect-error
  new Elbow(withoutCidrs, "Elbow", { ...rest, mode });
  assert.throws(() => Template.fromStack(withoutMode), /mode is missing: write mode: "enforce"/);
  assert.throws(() => Template.fromStack(withoutCidrs), /podCidrs is missing or empty/);
});

test("routes are turned off by the word none, and not by an empty list", () => {
  assert.equal(passed(build({ podCidrs: "none" }).stack).PodCidrs, "none");
  for (const podCidrs of [[], [""]]) {
    const { stack } = build({ podCidrs });
    assert.throws(() => Template.fromStack(stack), /write podCidrs: "none" to turn routes off/);
  }
});

test("unasked, Network Load Balancers have groups and kops' tag follows the instances", () => {
  const { stack, elbow } = build();
  const { NlbSecurityGroups, LegacyClusterTag } = nested(elbow).Parameters;
  assert.deepEqual([NlbSecurityGroups.Default, LegacyClusterTag.Default], ["true", "auto"]);
  assert.ok(!("NlbSecurityGroups" in passed(stack) || "LegacyClusterTag" in passed(stack)));
});

test("legacyClusterTag is auto, true or false", () => {
  for (const legacyClusterTag of ["auto", true, false] as const) {
    assert.equal(passed(build({ legacyClusterTag }).stack).LegacyClusterTag, `${legacyClusterTag}`);
  }
});

test("props may be known only at deployment", () => {
  const stack = newStack();
  const parameter = (id: string, type: string) => new CfnParameter(stack, id, { type });
  build(
    {
      vpcId: parameter("Vpc", "String").valueAsString,
      podCidrs: parameter("Cidrs", "CommaDelimitedList").valueAsList,
      sweepMinutes: parameter("Minutes", "Number").valueAsNumber,
    },
    stack,
  );
  assert.deepEqual(passed(stack), {
    ClusterName: "prod",
    VpcId: { Ref: "Vpc" },
    PodCidrs: { "Fn::Join": [",", { Ref: "Cidrs" }] },
    Mode: "enforce",
    SweepMinutes: { Ref: "Minutes" },
  });
});

test("the nested stack is the bundle's template, with each function's zip uploaded", () => {
  const { stack, elbow } = build();
  const actual = nested(elbow);
  const functions = Object.keys(source.Resources).filter(
    (id) => source.Resources[id].Type === "AWS::Serverless::Function",
  );
  assert.equal(functions.length, 6);
  for (const id of functions) {
    const zip = source.Resources[id].Properties.CodeUri;
    const staged = join(App.of(stack)!.outdir, `asset.${actual.Resources[id].Properties.CodeUri.Key}`);
    assert.deepEqual(readFileSync(staged), readFileSync(join(bundle, zip)));
    actual.Resources[id].Properties.CodeUri = zip;
  }
  assert.deepEqual(actual, source);
});

test("there is one property for each output", () => {
  const { stack, elbow } = build();
  const { id } = only(stack, "AWS::CloudFormation::Stack");
  const properties = Object.entries(elbow)
    .filter(([name, value]) => typeof value === "string" && name !== "stackName")
    .map(([name, value]) => [name, stack.resolve(value)]);
  const outputs = Object.keys(source.Outputs).map((name) => [
    propFor(name),
    { "Fn::GetAtt": [id, `Outputs.${name}`] },
  ]);
  assert.deepEqual(Object.fromEntries(properties), Object.fromEntries(outputs));
});

for (const [kind, makeRole] of Object.entries({
  "a new": (stack: Stack) =>
    new Role(stack, "Relay", { assumedBy: new ServicePrincipal("ec2.amazonaws.com") }),
  "an imported": (stack: Stack) => Role.fromRoleName(stack, "Relay", "nodes"),
})) {
  test(`grantRelay gives ${kind} role the relay's policy and no more`, () => {
    const { stack, elbow } = build();
    const role = makeRole(stack);
    assert.ok(elbow.grantRelay(role).success);

    const { Roles, PolicyDocument } = only(stack, "AWS::IAM::Policy").properties;
    const { Outputs } = nested(elbow);
    for (const statement of PolicyDocument.Statement) {
      const output = statement.Resource["Fn::GetAtt"][1].replace("Outputs.", "");
      statement.Resource = Outputs[output].Value;
    }
    assert.deepEqual(Roles, [stack.resolve(role.roleName)]);
    assert.deepEqual(PolicyDocument, source.Resources.RelayPolicy.Properties.PolicyDocument);
  });
}

test("one stack can serve two clusters", () => {
  const { stack } = build();
  new Elbow(stack, "Staging", { ...required, clusterName: "staging" });
  Template.fromStack(stack).resourceCountIs("AWS::CloudFormation::Stack", 2);
});

test("values that CloudFormation would refuse are refused together at synthesis", () => {
  const { stack } = build({
    vpcId: "my-vpc-0abc",
    architecture: architecture === "arm64" ? "x86_64" : "arm64",
    maximumConcurrency: 1,
    sharedHealthProbePort: 70000,
    settleSeconds: 0.5,
    sweepMinutes: 1441,
    batchWindowSeconds: 0.5,
    podCidrs: ["fd00::/56", "10.244.0/16"],
    operatorArns: [`arn:aws:iam::123456789012:role/${"r".repeat(300)}`],
  });
  const reasons = [
    'VpcId is "my-vpc-0abc", but must be the id of the cluster',
    'PodCidrs is "fd00::/56,10.244.0/16", but must be none, or CIDRs',
    `but must be one of: ${architecture}`,
    'MaximumConcurrency is "1", but must be at least 2',
    'SharedHealthProbePort is "70000", but must be a whole number from 1 to 65535',
    'SettleSeconds is "0.5", but must be a whole number from 0 to 30',
    'SweepMinutes is "1441", but must be at most 1440',
    'BatchWindowSeconds is "0.5", but must be a whole number',
    "but must have at most 300 characters",
  ];
  assert.throws(() => Template.fromStack(stack), new RegExp(reasons.join(".*"), "s"));
});

test("a directory that is no bundle is refused", () => {
  assert.throws(() => build({ bundle: newDirectory() }), /is not an elbow bundle: run `make dist`/);
});
