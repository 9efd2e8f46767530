# Go and make are all that build, demo and test need. Other tools come from PATH, or are built from tools/.

VERSION ?= $(shell git describe --tags --always 2>/dev/null || echo dev)
IMAGE ?= spillway:$(VERSION)
ARCHES ?= amd64 arm64
SOAK ?= 10m
BENCH ?= .
COUNT ?= 5
RUN ?= .

MODULE := github.com/spillway-k8s/spillway
KUBE_VERSION := $(shell awk '$$1 == "k8s.io/kubernetes" {print $$2}' go.mod)
KUBE_MINOR := $(word 2,$(subst ., ,$(KUBE_VERSION)))
# Unstamped, Kubernetes' components call themselves v0.0.0.
KUBE_LDFLAGS := -s -w $(addprefix -X k8s.io/component-base/version.,gitVersion=$(KUBE_VERSION) gitMajor=1 gitMinor=$(KUBE_MINOR))
LDFLAGS := $(KUBE_LDFLAGS) -X $(MODULE)/internal/version.Version=$(VERSION)

CONTROL_PLANE := $(addprefix bin/sandbox/,etcd kube-apiserver kube-controller-manager kube-scheduler)
HELM := $(or $(shell command -v helm),bin/tools/helm)
GOLANGCI_LINT := $(or $(shell command -v golangci-lint),bin/tools/golangci-lint)
RENDERED := internal/sandbox/rendered.yaml
# Helm versions differ in blank lines only.
RENDER := $(HELM) template spillway config/chart --namespace spillway-system --kube-version $(KUBE_VERSION) \
	--no-hooks --set scheduler.enabled=true | sed '/^ *$$/d'

SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.DELETE_ON_ERROR:
.PHONY: help build control-plane helm demo sandbox test lint lint-chart render bench replay soak deflake vulncheck image clean FORCE

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  make %-14s %s\n", $$1, $$2}' Makefile

build: bin/spillway bin/spillway-scheduler ## Build bin/spillway and bin/spillway-scheduler

# Go knows best whether these are up to date.
bin/spillway bin/spillway-scheduler: FORCE
	@go build -ldflags '$(LDFLAGS)' -o $@ ./cmd/$(@F)

control-plane: $(if $(KUBEBUILDER_ASSETS),,$(CONTROL_PLANE)) ## Build the sandbox's control plane, unless KUBEBUILDER_ASSETS names one
	@:

bin/sandbox/etcd: go.mod
	@echo "Building etcd from Go modules (about 1 minute on two cores, once)"
	@go build -ldflags '-s -w' -o $@ go.etcd.io/etcd/server/v3

bin/sandbox/kube-%: go.mod
	@echo "Building $(@F) $(KUBE_VERSION) from Go modules (Kubernetes takes about 8 minutes in all on two cores, once)"
	@go build -ldflags '$(KUBE_LDFLAGS)' -o $@ k8s.io/kubernetes/cmd/$(@F)

helm: $(HELM)
	@:

render: $(HELM) ## Refresh the rendering of the chart that the sandbox installs
	$(RENDER) > $(RENDERED).new
	mv $(RENDERED).new $(RENDERED)

clean: ## Remove everything built
	rm -rf bin
