apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "minikafka.name" . }}
  labels: {{- include "minikafka.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "minikafka.selector" . | nindent 6 }}
