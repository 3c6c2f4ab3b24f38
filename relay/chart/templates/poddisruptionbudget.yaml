apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "elbow-relay.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "elbow-relay.selector" . | nindent 6 }}
