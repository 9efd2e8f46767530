apiVersion: v2
name: spillway
description: Keeps real nodes full, spills only the overflow to virtual nodes, and guards pod priority
type: application
version: 0.1.0
appVersion: v0.1.0
# Webhook match conditions are stable from 1.30.
kubeVersion: ">=1.30.0-0"
