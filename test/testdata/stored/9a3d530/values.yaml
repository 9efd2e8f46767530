audit: {enabled: false}
config:
  burst:
    mode: enforce
    grace: 0s
    waitForRoom: 20s
    schedulerName: ""
    defaultLimit: pods=20,cpu=40,memory=100Gi
    moveBack: true
    moveBackAfter: 1s
    moveBackSurge: true
    scaleUp: {mode: enforce, after: 1s, limit: cpu=100}
    failureTimeout: 1s
    teamLabel: example.com/team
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
        startTimeout: 7m0s
        price: cpu=0.04,memory=0.005
        rounding: cpu=1,memory=1Gi
        labels: [example.com/billed=true]
        annotations: [example.com/subnet=burst]
  priority: {mode: warn, threshold: 100, exemptNamespaces: [kube-system, monitoring], grantsWhenDown: false}
  guards: {replicaSets: warn, clusterRoles: warn, secrets: enforce}
