apiVersion: v1
kind: Namespace
metadata:
  name: team-xINDEX
  uid: 0b7c41d2-93ae-4f60-8d15-6a2c0xINDEX
  creationTimestamp: "2026-01-05T09:00:00Z"
  labels: {kubernetes.io/metadata.name: team-xINDEX, spillway.dev/burst: enabled}
spec: {finalizers: [kubernetes]}
status: {phase: Active}
