# Apart from CI, because its answer changes when the code does not.
name: Advisories

on:
  pull_request:
    paths: [Cargo.lock, deny.toml]
  schedule:
    - cron: "17 6 * * 1"
  workflow_call:

permissions:
  contents: read

jobs:
  advisories:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/toolchain
      - run: scripts/tools packaging
      - run: ~/.cache/elbow/tools/packaging/bin/cargo-deny --locked check advisories
