# A third of the nodes are spot, and all are full. With no floor, every pod on the others needs a new node.
burst:
  stableReplicas: 0
  pools:
  - {name: spot, preset: spot, price: "cpu=0.012,memory=0.0016"}
  - {name: on-demand, price: "cpu=0.034,memory=0.0045"}
