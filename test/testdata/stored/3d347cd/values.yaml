audit: {enabled: false}
config:
  burst:
    mode: enforce
    grace: 0s
    schedulerName: ""
    defaultLimit: pods=20,cpu=40,memory=100Gi
    moveBack: true
    moveBackAfter: 1s
    failureTimeout: 1s
    targets:
      - {name: sandbox, preset: generic}
      - name: unused
        preset: azure-aci
        nodeSelector: provider=unused
        tolerations: [{key: provider, operator: Equal, value: unused, effect: NoSchedule}]
        limit: pods=7
        allow: [hostPath]
        deny: [csi]
        maxCPU: 3500m
        maxMemory: 12Gi
        maxContainers: 5
        maxVolumes: 6
        labels: [example.com/billed=true]
        annotations: [example.com/subnet=burst]
  priority: {mode: warn, threshold: 100, exemptNamespaces: [kube-system, monitoring]}
  guards: {replicaSets: warn, clusterRoles: warn, secrets: enforce}
