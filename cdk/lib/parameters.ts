import { type CfnParameter, Fn, Token, Tokenization } from "aws-cdk-lib";
import { ALLOW_LISTS, type ElbowParameters } from "./properties";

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
