# Laid over compose.yaml by `make up BUCKET=1`: a volume that all nodes share stands in for the bucket.
# To lose everything else: `make down`, `docker volume rm minikafka_node1 minikafka_node2 minikafka_node3`, and
# `make up BUCKET=1` again. Then `minikafka cluster restore --execute` brings it all back.
x-bucket: &bucket
  environment:
    MINIKAFKA_REMOTE_STORAGE_URL: file:///bucket
    MINIKAFKA_LOG_LOCAL_RETENTION_MS: 60000
  volumes: ["bucket:/bucket"]

services: { node1: *bucket, node2: *bucket, node3: *bucket, node4: *bucket }

volumes: { bucket: {} }
