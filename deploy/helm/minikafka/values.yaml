# Build deploy/Dockerfile, and push the image where your nodes can pull it.
image:
  repository: minikafka
  tag: latest
  pullPolicy: IfNotPresent
  pullSecrets: []

# Every pod is a broker, and its node id is the number in its name. Drain the highest ones before you lower this.
replicas: 3
# The first pods, which vote. After the first start, change it together with `minikafka quorum add` or `remove`.
voters: 3

storage:
  size: 20Gi
  # Empty for the cluster's default.
  className: ""

resources:
  requests: { cpu: 250m, memory: 256Mi }
  limits: { memory: 2Gi }

# `required` keeps every pod on a machine of its own; `preferred` lets a small test cluster put several on one.
spreading: required
nodeSelector: {}
tolerations: []
podAnnotations: {}
clusterDomain: cluster.local

tls:
  # A secret with node.pem (the key, then the chain) and ca.pem. docs/operations.md has the names to certify.
  secretName: ""
passwords:
  # A secret with cluster-secret and admin-password. It turns logins and ACLs on.
  secretName: ""

bucket:
  # Such as s3://bucket/prod. It keeps the history and a backup: see docs/bucket.md.
  url: ""
  endpoint: ""
  region: ""
  # A secret whose keys become variables, such as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
  secretName: ""
  # Ask for the credentials of the machine, or of serviceAccountName.
  instanceRole: false
serviceAccountName: ""

console:
  # on, read-only or off
  mode: "on"
  # Names under which browsers reach it, beside those of the service and the pods.
  allowedHosts: []

# Any others from docs/settings.md, such as `log.retention.hours: 24`.
settings: {}
