// elbow in observe mode, for a cluster whose relay runs as the nodes' existing role:
//
//   npx cdk deploy -c bundle=../dist -c clusterName=NAME -c vpcId=VPC -c podCidrs=CIDRS \
//     -c relayRoleName=ROLE
//
// CIDRS are separated by commas, and `none` turns routes off.
import { App, CfnOutput, Stack } from "aws-cdk-lib";
import { Role } from "aws-cdk-lib/aws-iam";
import { Elbow } from "../lib";

const app = new App();
const stack = new Stack(app, "elbow");

function setting(name: string): string {
  const value: unknown = app.node.tryGetContext(name);
  if (typeof value !== "string") {
    throw new Error(`pass -c ${name}=...`);
  }
  return value;
}

const podCidrs = setting("podCidrs");
const elbow = new Elbow(stack, "Elbow", {
  bundle: setting("bundle"),
  clusterName: setting("clusterName"),
  vpcId: setting("vpcId"),
  podCidrs: podCidrs === "none" ? "none" : podCidrs.split(","),
  mode: "observe",
});
elbow.grantRelay(Role.fromRoleName(stack, "RelayRole", setting("relayRoleName")));

new CfnOutput(stack, "ElbowStackName", { value: elbow.stackName });
new CfnOutput(stack, "EventBusName", { value: elbow.eventBusName });
new CfnOutput(stack, "StatusQueueUrl", { value: elbow.statusQueueUrl });
