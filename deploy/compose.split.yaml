# Three controllers and three brokers. From the host the brokers are 127.0.0.1:9092, :9094 and :9096.
name: minikafka-split

x-controller: &controller
  image: minikafka
  pull_policy: never
  healthcheck: &healthcheck
    test: [CMD, minikafka, ready, -b, "127.0.0.1:9093"]
    interval: 2s
    start_period: 30s

x-broker: &broker
  <<: *controller
  healthcheck: { <<: *healthcheck, test: [CMD, minikafka, ready] }
  stop_grace_period: 1m

x-settings: &settings
  MINIKAFKA_CONTROLLER_QUORUM_VOTERS: 11@controller1:9093,12@controller2:9093,13@controller3:9093
  MINIKAFKA_LISTENERS: INSIDE://:19092,HOST://:9092,CONTROLLER://:9093

services:
  controller1:
    <<: *controller
    pull_policy: missing
    build: { context: .., dockerfile: deploy/Dockerfile }
    environment: { <<: *settings, MINIKAFKA_NODE_ID: 11, MINIKAFKA_PROCESS_ROLES: controller }
    volumes: ["controller1:/data"]
  controller2:
    <<: *controller
    environment: { <<: *settings, MINIKAFKA_NODE_ID: 12, MINIKAFKA_PROCESS_ROLES: controller }
    volumes: ["controller2:/data"]
  controller3:
    <<: *controller
    environment: { <<: *settings, MINIKAFKA_NODE_ID: 13, MINIKAFKA_PROCESS_ROLES: controller }
    volumes: ["controller3:/data"]
  broker1:
    <<: *broker
    environment:
      <<: *settings
      MINIKAFKA_NODE_ID: 1
      MINIKAFKA_PROCESS_ROLES: broker
      MINIKAFKA_ADVERTISED_LISTENERS: INSIDE://broker1:19092,HOST://127.0.0.1:9092
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["broker1:/data"]
  broker2:
    <<: *broker
    environment:
      <<: *settings
      MINIKAFKA_NODE_ID: 2
      MINIKAFKA_PROCESS_ROLES: broker
      MINIKAFKA_ADVERTISED_LISTENERS: INSIDE://broker2:19092,HOST://127.0.0.1:9094
    ports: ["127.0.0.1:9094:9092"]
    volumes: ["broker2:/data"]
  broker3:
    <<: *broker
    environment:
      <<: *settings
      MINIKAFKA_NODE_ID: 3
      MINIKAFKA_PROCESS_ROLES: broker
      MINIKAFKA_ADVERTISED_LISTENERS: INSIDE://broker3:19092,HOST://127.0.0.1:9096
    ports: ["127.0.0.1:9096:9092"]
    volumes: ["broker3:/data"]

volumes: { controller1: {}, controller2: {}, controller3: {}, broker1: {}, broker2: {}, broker3: {} }
