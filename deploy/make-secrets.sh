#!/usr/bin/env bash
# Makes a private authority, a certificate for the nodes, the cluster secret and the first password.
#   deploy/make-secrets.sh DIRECTORY [SUBJECT_ALT_NAMES]
set -euo pipefail

mkdir -p "$1"
# Only the outer directory is private, since the containers read node/ as another user.
chmod 700 "$1"
cd "$1"
[ ! -e ca.key ] || exit 0
mkdir -m 755 node
key=(-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365)

openssl req -x509 "${key[@]}" -subj /CN=minikafka-ca -keyout ca.key -out node/ca.pem 2>/dev/null
openssl req -x509 "${key[@]}" -subj /O=minikafka/CN=node -CA node/ca.pem -CAkey ca.key -keyout node.key -out node.crt \
  -addext basicConstraints=CA:FALSE \
  -addext "subjectAltName=${2:-DNS:node1,DNS:node2,DNS:node3,DNS:node4,DNS:localhost,IP:127.0.0.1}" 2>/dev/null
cat node.key node.crt >node/node.pem
openssl rand -hex 32 >node/cluster-secret
openssl rand -hex 16 >node/admin-password
chmod 644 node/*

cat >admin.properties <<END
security.protocol=SASL_SSL
sasl.mechanism=SCRAM-SHA-512
sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required username="admin" password="$(cat node/admin-password)";
ssl.truststore.type=PEM
ssl.truststore.location=$PWD/node/ca.pem
END
