# Workloads to try against cluster.yaml:
#   spillway explain -f config/samples/shop.yaml --snapshot config/samples/cluster.yaml

# More replicas than the real nodes hold.
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop}
spec:
  replicas: 30
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      nodeSelector: {kubernetes.io/os: linux}
      containers:
      - name: nginx
        image: nginx
        resources:
          requests: {cpu: 400m, memory: 100Mi}
---
# It has limits only, which become its requests, and a volume that the virtual node lacks.
apiVersion: batch/v1
kind: Job
metadata: {name: reindex, namespace: shop}
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
      - name: reindex
        image: reindex
        resources:
          limits: {cpu: 2, memory: 1Gi}
      volumes:
      - name: scratch
        hostPath: {path: /mnt/scratch}
---
# It asks for a priority that its namespace was not granted.
apiVersion: v1
kind: Pod
metadata: {name: urgent, namespace: shop}
spec:
  priorityClassName: system-node-critical
  containers:
  - name: urgent
    image: urgent
    resources:
      requests: {cpu: 3.3}
