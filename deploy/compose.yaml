# Three nodes with both roles. From the host they are 127.0.0.1:9092, :9094 and :9096; inside, node1:19092 and so on.
# Each logs the address of its console, such as http://127.0.0.1:9092/console.
# `--profile extra` adds a fourth broker on :9098.
name: minikafka

x-node: &node
  image: minikafka
  healthcheck:
    test: [CMD, minikafka, ready]
    interval: 2s
    start_period: 30s
  stop_grace_period: 1m

x-settings: &settings
  MINIKAFKA_CONTROLLER_QUORUM_VOTERS: 1@node1:9093,2@node2:9093,3@node3:9093
  MINIKAFKA_LISTENERS: INSIDE://:19092,HOST://:9092,CONTROLLER://:9093

services:
  node1:
    <<: *node
    build: { context: .., dockerfile: deploy/Dockerfile }
    environment:
      <<: *settings
      MINIKAFKA_NODE_ID: 1
      MINIKAFKA_ADVERTISED_LISTENERS: INSIDE://node1:19092,HOST://127.0.0.1:9092
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["node1:/data"]
  node2:
    <<: *node
    pull_policy: never
    environment:
      <<: *settings
      MINIKAFKA_NODE_ID: 2
      MINIKAFKA_ADVERTISED_LISTENERS: INSIDE://node2:19092,HOST://127.0.0.1:9094
    ports: ["127.0.0.1:9094:9092"]
    volumes: ["node2:/data"]
  node3:
    <<: *node
    pull_policy: never
    environment:
      <<: *settings
      MINIKAFKA_NODE_ID: 3
      MINIKAFKA_ADVERTISED_LISTENERS: INSIDE://node3:19092,HOST://127.0.0.1:9096
    ports: ["127.0.0.1:9096:9092"]
    volumes: ["node3:/data"]
  node4:
    <<: *node
    pull_policy: never
    profiles: [extra]
    environment:
      MINIKAFKA_NODE_ID: 4
      MINIKAFKA_PROCESS_ROLES: broker
      MINIKAFKA_CONTROLLER_QUORUM_BOOTSTRAP_SERVERS: node1:9093,node2:9093,node3:9093
      MINIKAFKA_LISTENERS: INSIDE://:19092,HOST://:9092
      MINIKAFKA_ADVERTISED_LISTENERS: INSIDE://node4:19092,HOST://127.0.0.1:9098
    ports: ["127.0.0.1:9098:9092"]
    volumes: ["node4:/data"]

volumes: { node1: {}, node2: {}, node3: {}, node4: {} }
