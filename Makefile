# Go and make are all that build, demo and test need. Other tools come from PATH, or are built from Go modules.

VERSION ?= $(shell git describe --tags --always 2>/dev/null || echo dev)
# What a release is called, and where its image is pushed. By default these are the chart's own.
RELEASE ?= $(shell awk '$$1 == "appVersion:" {print $$2}' config/chart/Chart.yaml)
IMAGE_REPOSITORY ?= spillway
IMAGE ?= $(IMAGE_REPOSITORY):$(RELEASE)
PACKAGE := bin/package
GORELEASER_FLAGS ?= --snapshot
ARCHES ?= amd64 arm64
SOAK ?= 10m
BENCH ?= .
COUNT ?= 5
PODS ?= 3000
RUN ?= .
SCENES ?= 1000
FROM ?= 300
# Property tests draw the same cases each time. With 0 they draw new ones.
export RAPID_SEED ?= 20261225
BUILDAH ?= buildah

# The last release: the tests upgrade from it, and check that its flags, values and metrics are kept.
RELEASED := 9a3d530

MODULE := github.com/spillway-k8s/spillway
KUBE_VERSION := $(shell awk '$$1 == "k8s.io/kubernetes" {print $$2}' go.mod)
KUBE_MINOR := $(word 2,$(subst ., ,$(KUBE_VERSION)))
# Unstamped, Kubernetes' components call themselves v0.0.0.
KUBE_LDFLAGS := -s -w $(addprefix -X k8s.io/component-base/version.,gitVersion=$(KUBE_VERSION) gitMajor=1 gitMinor=$(KUBE_MINOR))
LDFLAGS := $(KUBE_LDFLAGS) -X $(MODULE)/internal/version.Version=$(VERSION)

CONTROL_PLANE := $(addprefix bin/sandbox/,etcd kube-apiserver kube-controller-manager kube-scheduler)
HELM := $(or $(shell command -v helm),bin/tools/helm)
KUBECTL := $(or $(shell command -v kubectl),bin/tools/kubectl)
GOLANGCI_LINT := $(or $(shell command -v golangci-lint),bin/tools/golangci-lint)
ACTIONLINT := $(or $(shell command -v actionlint),bin/tools/actionlint)
GOLANGCI_LINT_VERSION := 2.12.2
RENDERED := internal/testing/sandbox/rendered.yaml
# Helm versions differ in blank lines only.
render = $(HELM) template spillway config/chart --namespace spillway-system --kube-version $(KUBE_VERSION) \
	--no-hooks --set scheduler.enabled=true | sed '/^ *$$/d'

RACE = $(if $(filter 1,$(shell go env CGO_ENABLED)),-race)
# Compiling Kubernetes again, for the race detector, would add minutes to every cold run.
LINK_KUBERNETES = $(sort $(patsubst %.test,%,$(shell go list -test -f '{{if not .ForTest}}{{$$p := .ImportPath}}{{range .Deps}}{{if eq . "k8s.io/kubernetes/pkg/features"}}{{$$p}}{{end}}{{end}}{{end}}' ./...)))
LINK_NO_KUBERNETES = $(filter-out $(LINK_KUBERNETES),$(shell go list ./...))
END_TO_END := $(MODULE)/test
SCENE := $(MODULE)/internal/testing/sim/scene
# A module of its own, for the reason in its go.mod.
WEEK := bench/week

SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.DELETE_ON_ERROR:
.PHONY: help build control-plane announce demo sandbox tutorial test test-sandbox test-scenes test-simulated test-units simulate simulate-savings test-autoscaler test-rollouts test-monitoring test-node test-release package release lint lint-chart released-commit render bench bench-sandbox replay soak deflake vulncheck image clean FORCE

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  make %-14s %s\n", $$1, $$2}' Makefile

build: bin/spillway bin/spillway-scheduler ## Build bin/spillway and bin/spillway-scheduler
	@ln -sf spillway bin/kubectl-spillway

# Go knows best whether these are up to date.
bin/spillway bin/spillway-scheduler: FORCE
	@$(if $(wildcard $@),:,echo "Building $(@F)")
	@go build -ldflags '$(LDFLAGS)' -o $@ ./cmd/$(@F)

control-plane: $(if $(KUBEBUILDER_ASSETS),,$(CONTROL_PLANE)) ## Build the sandbox's control plane, unless KUBEBUILDER_ASSETS names one
	@:

bin/sandbox/etcd: go.mod
	@echo "Building etcd from Go modules (about 1 minute on two cores, once)"
	@go build -ldflags '-s -w' -o $@ go.etcd.io/etcd/server/v3

bin/sandbox/kube-%: go.mod
	@echo "Building $(@F) $(KUBE_VERSION) from Go modules (Kubernetes' three programs take about 8 minutes on two cores, once)"
	@go build -ldflags '$(KUBE_LDFLAGS)' -o $@ k8s.io/kubernetes/cmd/$(@F)

bin/tools/kubectl: go.mod
	@go build -ldflags '$(KUBE_LDFLAGS)' -o $@ k8s.io/kubernetes/cmd/kubectl

bin/tools/helm: tools/go.mod
	@echo "Building Helm from Go modules, as none is on PATH (about 1 minute on two cores, once)"
	@go -C tools build -ldflags '-s -w' -o ../$@ helm.sh/helm/v4/cmd/helm

# These are installed by version: each works only with the dependencies that it was released with.
bin/tools/golangci-lint:
	GOBIN=$(CURDIR)/$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(GOLANGCI_LINT_VERSION)

bin/tools/actionlint:
	GOBIN=$(CURDIR)/$(@D) go install github.com/rhysd/actionlint/cmd/actionlint@v1.7.12

bin/tools/govulncheck:
	GOBIN=$(CURDIR)/$(@D) go install golang.org/x/vuln/cmd/govulncheck@v1.11.0

bin/demo: FORCE
	@$(if $(wildcard $@),:,echo "Building the program that runs the sandbox")
	@go build -o $@ ./internal/testing/demo

announce:
	@echo "Building Spillway and a Kubernetes control plane from Go modules."
	@echo "The first time takes about 10 minutes on two cores; after that, seconds."

demo: announce control-plane build bin/demo ## Watch Spillway work, on a control plane built from Go modules
	@bin/demo

sandbox: announce control-plane build bin/demo ## Run a cluster with Spillway until Ctrl-C, and print its kubeconfig
	@bin/demo -sandbox

tutorial: announce control-plane build bin/demo $(HELM) $(KUBECTL) ## Run the tutorial's cluster, which has spot nodes and no Spillway, until Ctrl-C
	@bin/demo -tutorial

# Go's test cache cannot see the binaries and the chart that the end-to-end tests use. "make lint" runs vet.
GO_TEST := go test -count=1 -p=1 -vet=off -timeout=30m
# Packages are compiled on all cores, and then tested one at a time.
compile-tests = go list -export -test -deps $(1) >/dev/null
ONLY_LOGS := grep --line-buffered -Ev '^ *(=== |--- PASS)'

# The simulator needs only CPU, and the sandbox mostly waits, so they run side by side.
test: control-plane build bin/demo $(HELM) $(KUBECTL) ## Run the unit tests, and those on the simulator and the sandbox
	@$(call compile-tests,$(LINK_KUBERNETES))
	@$(MAKE) --no-print-directory --jobs=2 --keep-going test-sandbox test-scenes test-units test-simulated

test-sandbox:
	@$(GO_TEST) -parallel=4 -skip '^TestSim' $(END_TO_END)

# On one thread, a play is cheaper and varies less.
test-scenes:
	@nice -n 19 $(GO_TEST) -cpu=1 -parallel=1 -v $(SCENE) -recurring | $(ONLY_LOGS)

test-simulated:
	@$(GO_TEST) -cpu=1 -parallel=1 -run '^TestSim' $(END_TO_END)
	@cd $(WEEK) && $(GO_TEST) -cpu=1 -parallel=1 .

test-units:
	@$(if $(RACE),:,echo "NOT RUN: the race detector needs a C compiler")
	@$(GO_TEST) $(filter-out $(END_TO_END) $(SCENE),$(LINK_KUBERNETES))
	@$(call compile-tests,$(RACE) $(LINK_NO_KUBERNETES))
	@$(GO_TEST) $(RACE) $(LINK_NO_KUBERNETES)

# A play can vary, so one seed gets five.
simulate: ## Play more random scenes (SCENES=1000, FROM=300), or one again (SEED=n)
	@go test -vet=off -timeout=0 -v -run '^TestRandomScenes$$' $(SCENE) -shrink \
		$(if $(SEED),-count=5 -failfast -cpu=1 -seed=$(SEED) -scenes=1,-count=1 -seed=$(FROM) -scenes=$(SCENES)) | $(ONLY_LOGS)

simulate-savings: ## Compare the forecasts of spillway savings with where random scenes settle (SCENES=1000, FROM=300)
	@go test -vet=off -timeout=0 -count=1 -cpu=1 -v -run '^TestSavingsPredictsRandomScenes$$' $(SCENE) \
		-seed=$(FROM) -savings-scenes=$(SCENES) | $(ONLY_LOGS)

bin/tools/karpenter: tools/karpenter/go.mod
	@echo "Building Karpenter from Go modules (about 2 minutes on two cores, once)"
	@go -C $(<D) build -ldflags '-s -w' -o $(CURDIR)/$@ sigs.k8s.io/karpenter/kwok

# Runs a test where there is only loopback.
ISOLATED := -exec 'unshare --map-root-user --net sh -c "ip link set lo up && exec $$0 $$@"'

# Karpenter listens on every interface.
test-autoscaler: control-plane build $(HELM) bin/tools/karpenter ## Run the autoscaler's stories with the real Karpenter (needs Linux, unshare and ip)
	@go -C tools/karpenter mod download sigs.k8s.io/karpenter
	go test -count=1 -vet=off -timeout=20m -parallel=6 -v -run '^Test(WithANodeAutoscaler|PoolsWithKarpenter|DrainsByKarpenter)$$/$(RUN)' $(ISOLATED) ./test -karpenter $(TEST_FLAGS)

bin/tools/rollouts: tools/rollouts/go.mod
	@echo "Building Argo Rollouts from Go modules (about 5 minutes on two cores, once)"
	@go -C $(<D) build -ldflags '-s -w' -o $(CURDIR)/$@ github.com/argoproj/argo-rollouts/cmd/rollouts-controller

# So does Argo Rollouts.
test-rollouts: control-plane build $(HELM) bin/tools/rollouts ## Move pods beside the real Argo Rollouts (needs Linux, unshare and ip)
	@go -C tools/rollouts mod download github.com/argoproj/argo-rollouts
	go test -count=1 -vet=off -v -run '^TestWithArgoRollouts$$' $(ISOLATED) ./test -rollouts

bin/guest/root.img: test/guest/build.sh
	mkdir -p $(@D) && $< $(@D)

test-node: control-plane $(HELM) bin/guest/root.img bin/released/src/go.mod ## Run the image and the chart under a real kubelet, in a QEMU guest (see docs/development.md)
	MAKE='$(MAKE)' BUILDAH='$(BUILDAH)' test/guest/images.sh bin/guest
	go test -count=1 -vet=off -timeout=90m -v -run '^TestUnderAKubelet$$/$(RUN)' $(ISOLATED) ./test -guest=$(CURDIR)/bin/guest

test-monitoring: control-plane build $(HELM) ## Check the dashboard and the alerts with a real Prometheus (needs prometheus and promtool on PATH)
	promtool test rules test/testdata/alerts_test.yaml
	go test -count=1 -vet=off -v -run '^TestPrometheusScrapesTheSandbox$$' ./test -prometheus

bin/race/spillway: FORCE
	@go build -race -ldflags '$(LDFLAGS)' -o $@ ./cmd/spillway

released-commit:
	@git cat-file -e '$(RELEASED)^{commit}' || { echo "This checkout lacks the released commit $(RELEASED)" >&2; exit 1; }

bin/released/src/go.mod: Makefile | released-commit
	@rm -rf $(@D) && mkdir -p $(@D) && git archive $(RELEASED) | tar -xm -C $(@D)

bin/released/spillway: bin/released/src/go.mod
	@go -C $(<D) build -ldflags '-s -w' -o ../spillway ./cmd/spillway

lint: lint-chart $(GOLANGCI_LINT) $(ACTIONLINT) ## Check the Go code, go.mod, the chart and the workflows
	$(ACTIONLINT)
	go mod tidy -diff
	go vet ./...
	$(GOLANGCI_LINT) run ./...
	cd $(WEEK) && go mod tidy -diff && go vet . && $(abspath $(GOLANGCI_LINT)) run .

lint-chart: $(HELM) ## Check the chart, and that its committed rendering is fresh
	$(HELM) lint --strict config/chart
	$(render) | diff -u $(RENDERED) - || { echo "The rendering is stale: run make render" >&2; exit 1; }

render: $(HELM) ## Refresh the rendering of the chart that the sandbox installs
	rendering=$$($(render)) && printf '%s\n' "$$rendering" > $(RENDERED)

bench: ## Run the benchmarks beside their peers, and print the ratios (BENCH=regexp, BENCH_FLAGS=...)
	go test -run '^$$' -bench '$(BENCH)' -timeout=0 -p=1 $(BENCH_FLAGS) ./bench ./internal/controller | go run ./bench/report

bench-sandbox: control-plane bin/spillway ## Measure real replicas beside many held, spilled or granted pods (PODS=3000)
	go test -run '^$$' -bench '$(BENCH)' -benchtime=1x -timeout=0 ./test -held=$(PODS)

replay: $(if $(DAY)$(TRACE),control-plane build $(HELM)) ## Play a simulated week on pools; on the sandbox, DAY=1 plays a day of churn and TRACE=dir a trace (REPLAY_FLAGS=...)
ifeq ($(DAY)$(TRACE),)
	GOMEMLIMIT=6GiB go -C $(WEEK) test -count=1 -vet=off -timeout=0 -v -run '^TestWeek$$' . -days=7 $(REPLAY_FLAGS) | $(ONLY_LOGS)
else
	go run ./bench/replay $(if $(TRACE),--trace '$(TRACE)',--day --chart bin/day.svg) $(REPLAY_FLAGS)
endif

soak: control-plane bin/spillway ## Churn pods and nodes, then check for leaks (SOAK=10m)
	go test -count=1 -timeout=0 -v -run '^TestSoak$$' ./test -soak=$(SOAK)

deflake: control-plane build $(HELM) ## Repeat tests in random order until one fails (RUN=regexp, COUNT=5)
	go test -count=$(COUNT) -p=1 -timeout=0 -shuffle=on -failfast -run '$(RUN)' ./...

vulncheck: bin/tools/govulncheck ## Look for known vulnerabilities in what the two binaries call
	$< ./cmd/...

# Static, since the image holds no C library.
bin/image/%: FORCE
	CGO_ENABLED=0 GOOS=linux GOARCH=$* go build -trimpath -ldflags '$(LDFLAGS)' -o $@/ ./cmd/...

image: $(addprefix bin/image/,$(ARCHES)) ## Build the image with buildah (IMAGE=name:tag, ARCHES="amd64 arm64")
	if $(BUILDAH) manifest exists $(IMAGE); then $(BUILDAH) manifest rm $(IMAGE); fi
	for arch in $(ARCHES); do \
		$(BUILDAH) build --isolation chroot --platform linux/$$arch --build-arg TARGETARCH=$$arch --build-arg VERSION=$(VERSION) \
			--manifest $(IMAGE) --file Containerfile bin/image; \
	done

# install.yaml has no hook, since only Helm could wait for one.
package: $(HELM) ## Package the chart, and render install.yaml, into bin/package (RELEASE=v1.2.3, IMAGE_REPOSITORY=name)
	rm -rf $(PACKAGE) && mkdir -p $(PACKAGE) && cp -R config/chart $(PACKAGE)/chart
	sed 's|^  repository: .*|  repository: $(IMAGE_REPOSITORY)|' config/chart/values.yaml > $(PACKAGE)/chart/values.yaml
	$(HELM) package $(PACKAGE)/chart --destination $(PACKAGE) --version $(RELEASE:v%=%) --app-version $(RELEASE)
	{ printf 'apiVersion: v1\nkind: Namespace\nmetadata:\n  name: spillway-system\n'; \
		$(HELM) template spillway $(PACKAGE)/spillway-*.tgz --namespace spillway-system --kube-version $(KUBE_VERSION) --no-hooks; } > $(PACKAGE)/install.yaml

release: package ## Build a release into bin/dist, and publish nothing (needs goreleaser)
	RELEASE=$(RELEASE) LDFLAGS='$(LDFLAGS)' goreleaser release --clean $(GORELEASER_FLAGS)

test-release: release control-plane ## Check such a release from outside the checkout
	go test -count=1 -vet=off -v -run '^TestRelease(Archives|Manifests)$$' ./test -dist=$(CURDIR)/bin/dist

clean: ## Remove everything built
	rm -rf bin
