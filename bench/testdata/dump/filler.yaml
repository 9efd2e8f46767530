# One replica fits on each node of the dump.
apiVersion: apps/v1
kind: Deployment
metadata: {name: filler, namespace: team-x000000}
spec:
  replicas: 6000
  template:
    spec:
      containers:
      - {name: filler, image: filler, resources: {requests: {cpu: 1}}}
