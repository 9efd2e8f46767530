# Settings under which the audit of cluster.yaml is clean:
#   spillway audit --snapshot config/samples/cluster.yaml --config config/samples/settings.yaml
burst:
  defaultLimit: pods=20,cpu=40
  targets:
  - name: overflow
    preset: generic
    limit: pods=100
priority:
  threshold: 0
  exemptNamespaces: [kube-system, network]
