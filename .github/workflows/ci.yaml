name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          # The checks against the last release need its commit.
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-go@v5
        with:
          go-version-file: go.mod
      - name: Allow the network namespace that Karpenter runs in
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - name: Refresh the package lists, for Prometheus
        run: sudo apt-get update
      - name: Build the Helm that the chart is tested with
        run: make bin/tools/helm && echo "$PWD/bin/tools" >>"$GITHUB_PATH"
      - run: .ci/run
