# A configuration for spillway-scheduler, as a second scheduler. See docs/scheduler.md.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
# Outside a pod, add clientConnection.kubeconfig.
leaderElection:
  leaderElect: true
  resourceName: spillway-scheduler
  resourceNamespace: spillway-system
profiles:
  - schedulerName: spillway-scheduler
    plugins:
      multiPoint:
        enabled: [{name: Spillway}]
      # Spillway must speak before DefaultPreemption, and multiPoint would put it last.
      postFilter:
        enabled: [{name: DynamicResources}, {name: Spillway}]
      podGroupPostFilter:
        enabled: [{name: Spillway}]
      # With scoreSpread, Spillway gives this plugin's scores without visiting every pod.
      preScore:
        disabled: [{name: PodTopologySpread}]
      score:
        disabled: [{name: PodTopologySpread}]
        enabled: [{name: Spillway, weight: 2}]
    pluginConfig:
      - name: Spillway
        args:
          # Spillway's own namespace, whose pods need no grant.
          namespace: spillway-system
          scoreSpread: true
          # These two are the settings file's. Keep them the same as the webhook's.
          burst:
            mode: enforce
            targets: []
          priority:
            mode: enforce
            threshold: 0
            exemptNamespaces: [kube-system]
