apiVersion: v2
name: minikafka
description: A Kafka-style event log in one binary
type: application
version: 0.3.0
appVersion: "0.3.0"
kubeVersion: ">=1.27.0-0"
