name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    # Compiling aws-sdk-ec2 takes 9 GB. A private repository's standard runner has less.
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/toolchain
      - uses: actions/cache@v5
        with:
          path: |
            ~/.cargo/registry
            ~/.cache/elbow/target
          key: debug-${{ hashFiles('Cargo.toml', 'Cargo.lock') }}
          restore-keys: debug-
      - run: .ci/run
