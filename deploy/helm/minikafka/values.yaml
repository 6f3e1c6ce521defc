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

# Controllers in pods of their own, with the ids from 1000; `voters` then has no effect. Choose this before the first start.
controllers:
  replicas: 0
  storage: { size: 2Gi, className: "" }
  resources:
    requests: { cpu: 100m, memory: 128Mi }
    limits: { memory: 1Gi }

storage:
  # Of each pod. Kubernetes does not let this change for a StatefulSet that exists.
  volumes: 1
  size: 20Gi
  # Empty for the cluster's default.
  className: ""

resources:
  requests: { cpu: 250m, memory: 256Mi }
  limits: { memory: 2Gi }

# `required` keeps every pod on a machine of its own; `preferred` lets a small test cluster put several on one.
spreading: required
# Takes broker.rack from the pod's label topology.kubernetes.io/zone, which Kubernetes 1.35 copies from the machine.
rackFromZone: false
nodeSelector: {}
tolerations: []
podAnnotations: {}
clusterDomain: cluster.local

tls:
  # A secret with node.pem (the key, then the chain) and ca.pem. docs/deployment.md has the names to certify.
  secretName: ""
  # none, requested or required
  clientAuth: none
passwords:
  # A secret with cluster-secret and admin-password. It turns logins and ACLs on.
  secretName: ""

# For clients outside Kubernetes, each broker gets a load balancer, and calls itself POD.DOMAIN:9094 there.
external:
  domain: ""
  annotations: {}
  sourceRanges: []
  # Without passwords or client certificates, the chart otherwise refuses.
  allowAnonymous: false
  # And so it does without TLS.
  allowPlaintext: false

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

# As in a pod's spec.
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
