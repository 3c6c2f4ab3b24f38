import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { Template } from "aws-cdk-lib/assertions";
import { bundle, newDirectory } from "./bundle";

test("the example app synthesises", () => {
  const outdir = newDirectory();
  const context = {
    bundle,
    clusterName: "prod",
    vpcId: "vpc-0abc",
    podCidrs: "100.96.0.0/11",
    relayRoleName: "nodes",
  };
  execFileSync(process.execPath, [join(__dirname, "../example/app.js")], {
    env: { ...process.env, CDK_OUTDIR: outdir, CDK_CONTEXT_JSON: JSON.stringify(context) },
  });

  const template = Template.fromString(readFileSync(join(outdir, "elbow.template.json"), "utf8"));
  template.hasResourceProperties("AWS::CloudFormation::Stack", {
    Parameters: { ClusterName: "prod", VpcId: "vpc-0abc", PodCidrs: "100.96.0.0/11", Mode: "observe" },
  });
  template.hasResourceProperties("AWS::IAM::Policy", { Roles: ["nodes"] });
  assert.deepEqual(Object.keys(template.findOutputs("*")), [
    "ElbowStackName",
    "EventBusName",
    "StatusQueueUrl",
  ]);
});
