# Laid over compose.yaml by `make up SECURE=1`: TLS, passwords and ACLs on every listener.
name: minikafka-secure

x-secure: &secure
  environment:
    MINIKAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:SASL_SSL,HOST:SASL_SSL,CONTROLLER:SASL_SSL
    MINIKAFKA_SSL_KEYSTORE_LOCATION: /secrets/node.pem
    MINIKAFKA_SSL_TRUSTSTORE_LOCATION: /secrets/ca.pem
    MINIKAFKA_CLUSTER_SECRET_LOCATION: /secrets/cluster-secret
    MINIKAFKA_FIRST_ADMIN_PASSWORD_LOCATION: /secrets/admin-password
    MINIKAFKA_AUTHORIZER_CLASS_NAME: StandardAuthorizer
    # For the health check.
    MINIKAFKA_CA: /secrets/ca.pem
  volumes: ["./secrets/node:/secrets:ro"]

services: { node1: *secure, node2: *secure, node3: *secure, node4: *secure }
