# The name of each pod. A node must reach the others before it is ready.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "minikafka.name" . }}-nodes
  labels: {{- include "minikafka.labels" . | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "minikafka.selector" . | nindent 4 }}
  ports:
    - { name: client, port: 9092 }
    - { name: controller, port: 9093 }
---
# The address that clients start from.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "minikafka.name" . }}
  labels: {{- include "minikafka.labels" . | nindent 4 }}
spec:
  selector: {{- include "minikafka.selector" . | nindent 4 }}
  ports:
    - { name: client, port: 9092 }
