# Settings with two pools, to try against spot-cluster.yaml. The prices are made up.
burst:
  pools:
  - {name: spot, preset: spot, price: cpu=0.012}
  - {name: on-demand, price: cpu=0.034}
  stableReplicas: 2
