version: "2"

linters:
  default: standard
  enable: [bodyclose, depguard, errorlint, forbidigo, gocritic, lll, misspell, nolintlint, revive, unconvert]
  settings:
    # Imports run one way, as docs/architecture.md lists them. Each layer names what it may import of ours.
    depguard:
      rules:
        leaves:
          list-mode: lax
          files:
            - "${base-path}/internal/timing/**"
            - "${base-path}/internal/deadline/**"
            - "${base-path}/internal/turns/**"
            - "${base-path}/internal/names/**"
            - "${base-path}/internal/events/**"
            - "${base-path}/internal/quantity/**"
            - "${base-path}/internal/jsonpatch/**"
            - "${base-path}/internal/metrics/**"
            - "${base-path}/internal/version/**"
            - "!$test"
          deny: &ours [{pkg: github.com/spillway-k8s/spillway/, desc: it is not in a lower layer}]
          allow:
        blocker:
          list-mode: lax
          files:
            - "${base-path}/internal/blocker/**"
            - "!$test"
          deny: *ours
          allow:
            - github.com/spillway-k8s/spillway/internal/events
            - github.com/spillway-k8s/spillway/internal/names
        hold:
          list-mode: lax
          files:
            - "${base-path}/internal/hold/**"
            - "!$test"
          deny: *ours
          allow:
            - github.com/spillway-k8s/spillway/internal/deadline
            - github.com/spillway-k8s/spillway/internal/names
        engine-and-providers:
          list-mode: lax
          files:
            - "${base-path}/internal/fit/**"
            - "${base-path}/internal/tier/provider/**"
            - "!$test"
          deny: *ours
          allow:
            - github.com/spillway-k8s/spillway/internal/hold
            - github.com/spillway-k8s/spillway/internal/quantity
        workload-and-settings:
          list-mode: lax
          files:
            - "${base-path}/internal/workload/**"
            - "${base-path}/config/**"
            - "!$test"
          deny: *ours
          allow:
            - github.com/spillway-k8s/spillway/internal/blocker
            - github.com/spillway-k8s/spillway/internal/fit
            - github.com/spillway-k8s/spillway/internal/jsonpatch
            - github.com/spillway-k8s/spillway/internal/names
            - github.com/spillway-k8s/spillway/internal/quantity
            - github.com/spillway-k8s/spillway/internal/tier/provider
            - github.com/spillway-k8s/spillway/internal/timing
        tiers-and-holds:
          list-mode: lax
          files:
            - "${base-path}/internal/tier/*.go"
            - "${base-path}/internal/room/**"
            - "${base-path}/internal/ledger/**"
            - "!$test"
          deny: *ours
          allow:
            - github.com/spillway-k8s/spillway/config
            - github.com/spillway-k8s/spillway/internal/fit
            - github.com/spillway-k8s/spillway/internal/hold
            - github.com/spillway-k8s/spillway/internal/names
            - github.com/spillway-k8s/spillway/internal/quantity
            - github.com/spillway-k8s/spillway/internal/tier/provider
            - github.com/spillway-k8s/spillway/internal/timing
            - github.com/spillway-k8s/spillway/internal/workload
        decisions:
          list-mode: lax
          files:
            - "${base-path}/internal/policy/**"
            - "${base-path}/internal/guards/**"
            - "!$test"
          deny: *ours
          allow:
            - github.com/spillway-k8s/spillway/config
            - github.com/spillway-k8s/spillway/internal/blocker
            - github.com/spillway-k8s/spillway/internal/fit
            - github.com/spillway-k8s/spillway/internal/guards
            - github.com/spillway-k8s/spillway/internal/hold
            - github.com/spillway-k8s/spillway/internal/jsonpatch
            - github.com/spillway-k8s/spillway/internal/ledger
            - github.com/spillway-k8s/spillway/internal/names
            - github.com/spillway-k8s/spillway/internal/quantity
            - github.com/spillway-k8s/spillway/internal/room
            - github.com/spillway-k8s/spillway/internal/tier
            - github.com/spillway-k8s/spillway/internal/tier/provider
            - github.com/spillway-k8s/spillway/internal/timing
            - github.com/spillway-k8s/spillway/internal/turns
            - github.com/spillway-k8s/spillway/internal/workload
        facts:
          list-mode: lax
          files:
            - "${base-path}/internal/cluster/**"
            - "${base-path}/capacity/**"
            - "!$test"
          deny: *ours
          allow:
            - github.com/spillway-k8s/spillway/config
            - github.com/spillway-k8s/spillway/internal/blocker
            - github.com/spillway-k8s/spillway/internal/cluster
            - github.com/spillway-k8s/spillway/internal/fit
            - github.com/spillway-k8s/spillway/internal/hold
            - github.com/spillway-k8s/spillway/internal/ledger
            - github.com/spillway-k8s/spillway/internal/names
            - github.com/spillway-k8s/spillway/internal/policy
            - github.com/spillway-k8s/spillway/internal/quantity
            - github.com/spillway-k8s/spillway/internal/room
            - github.com/spillway-k8s/spillway/internal/tier
            - github.com/spillway-k8s/spillway/internal/tier/provider
            - github.com/spillway-k8s/spillway/internal/timing
            - github.com/spillway-k8s/spillway/internal/workload
        actors:
          list-mode: lax
          files:
            - "${base-path}/admission/**"
            - "${base-path}/internal/controller/**"
            - "${base-path}/scheduler/**"
            - "!$test"
          deny: *ours
          allow:
            - github.com/spillway-k8s/spillway/config
            - github.com/spillway-k8s/spillway/internal/blocker
            - github.com/spillway-k8s/spillway/internal/cluster
            - github.com/spillway-k8s/spillway/internal/deadline
            - github.com/spillway-k8s/spillway/internal/events
            - github.com/spillway-k8s/spillway/internal/fit
            - github.com/spillway-k8s/spillway/internal/guards
            - github.com/spillway-k8s/spillway/internal/jsonpatch
            - github.com/spillway-k8s/spillway/internal/ledger
            - github.com/spillway-k8s/spillway/internal/metrics
            - github.com/spillway-k8s/spillway/internal/names
            - github.com/spillway-k8s/spillway/internal/policy
            - github.com/spillway-k8s/spillway/internal/quantity
            - github.com/spillway-k8s/spillway/internal/tier
            - github.com/spillway-k8s/spillway/internal/tier/provider
            - github.com/spillway-k8s/spillway/internal/timing
            - github.com/spillway-k8s/spillway/internal/turns
            - github.com/spillway-k8s/spillway/internal/version
            - github.com/spillway-k8s/spillway/internal/workload
        serve:
          list-mode: lax
          files:
            - "${base-path}/internal/serve/**"
            - "!$test"
          deny: *ours
          allow:
            - github.com/spillway-k8s/spillway/admission
            - github.com/spillway-k8s/spillway/config
            - github.com/spillway-k8s/spillway/internal/blocker
            - github.com/spillway-k8s/spillway/internal/cluster
            - github.com/spillway-k8s/spillway/internal/controller
            - github.com/spillway-k8s/spillway/internal/jsonpatch
            - github.com/spillway-k8s/spillway/internal/ledger
            - github.com/spillway-k8s/spillway/internal/metrics
            - github.com/spillway-k8s/spillway/internal/names
            - github.com/spillway-k8s/spillway/internal/policy
            - github.com/spillway-k8s/spillway/internal/quantity
            - github.com/spillway-k8s/spillway/internal/serve
            - github.com/spillway-k8s/spillway/internal/timing
            - github.com/spillway-k8s/spillway/internal/turns
            - github.com/spillway-k8s/spillway/internal/version
            - github.com/spillway-k8s/spillway/internal/workload
        policy-and-guards:
          files: ["${base-path}/internal/policy/**"]
          deny: [{pkg: github.com/spillway-k8s/spillway/internal/guards, desc: it is in the same layer}]
        pure-policy:
          files: ["${base-path}/internal/policy/**", "!$test"]
          deny:
            - {pkg: k8s.io/client-go, desc: policy has no client}
            - {pkg: context, desc: policy makes no call}
            - {pkg: sync, desc: policy has no lock}
            - {pkg: k8s.io/utils/clock, desc: policy is given the time}
        small-binary:
          files: ["${base-path}/{admission,capacity,config,cmd/spillway,internal}/**", "!${base-path}/internal/testing/**", "!$test"]
          deny: [{pkg: k8s.io/kubernetes, desc: cmd/spillway does not link Kubernetes itself}]
    forbidigo:
      forbid: [{pattern: '^time\.(Now|Since|Until|Sleep|After|AfterFunc|Tick)$', msg: this package is given the time}]
    lll:
      line-length: 120
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    rules:
      - linters: [forbidigo]
        path-except: ^internal/(policy|fit|room|ledger|tier|workload|hold|blocker)/
      - linters: [forbidigo]
        path: _test\.go$

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
