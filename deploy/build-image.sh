#!/bin/sh
# Builds the image `minikafka` from a static binary, without a registry.
#   build-image.sh BINARY
set -eu

context=$(mktemp -d)
trap 'rm -rf "$context"' EXIT
mkdir "$context/data"
cp "$1" "$context/minikafka"
: >"$context/ca-certificates.crt"
for bundle in /etc/ssl/cert.pem /etc/pki/tls/certs/ca-bundle.crt /etc/ssl/certs/ca-certificates.crt; do
  [ ! -e $bundle ] || cat $bundle >"$context/ca-certificates.crt"
done
cp "$(dirname "$0")/Dockerfile.prebuilt" "$context/Dockerfile"
docker build --quiet --tag minikafka "$context"
