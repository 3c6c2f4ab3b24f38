import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { after } from "node:test";
import { parse, type Tags, type YAMLSeq } from "yaml";

/** scripts/lint-packaging assembles one from stand-in binaries. */
export const bundle = resolve(process.env.ELBOW_BUNDLE ?? "../dist");

const longForm = (name: string, value: unknown) => ({
  [["Ref", "Condition"].includes(name) ? name : `Fn::${name}`]: value,
});

const customTags: Tags = "And Condition Equals GetAtt If Join Not Or Ref Select Split Sub"
  .split(" ")
  .flatMap((name) => [
    { tag: `!${name}`, resolve: (text: string) => longForm(name, text) },
    {
      tag: `!${name}`,
      collection: "seq" as const,
      resolve: (list: unknown) => longForm(name, (list as YAMLSeq).toJSON()),
    },
  ]);

/** The bundle's template, read without CDK. */
export const source = parse(readFileSync(join(bundle, "template.yaml"), "utf8"), { customTags });

const scratch = mkdtempSync(join(tmpdir(), "elbow-cdk-"));
after(() => rmSync(scratch, { recursive: true }));

export const newDirectory = () => mkdtempSync(join(scratch, "out-"));
