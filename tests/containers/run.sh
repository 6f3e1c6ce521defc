#!/usr/bin/env bash
# Builds the images in a Docker engine of its own, and starts them through Testcontainers and through compose.
# Run it as root, in network and mount namespaces of its own:  run.sh STATIC_BINARY
set -euo pipefail
binary=$(realpath "$1")
cd "$(dirname "$0")/../.."
built=target/containers
image=minikafka-testcontainers:7.6.0

engine=$(mktemp -d)
export DOCKER_HOST=unix://$engine/socket DOCKER_CONFIG=$engine/client
# Otherwise the modules pull images of their own: to clean up, to check the engine and to find its address.
export TESTCONTAINERS_RYUK_DISABLED=true TESTCONTAINERS_CHECKS_DISABLE=true TESTCONTAINERS_HOST_OVERRIDE=127.0.0.1
ip link set lo up
dockerd --host "$DOCKER_HOST" --pidfile "$engine/pid" --data-root "$engine/data" --exec-root "$engine/exec" \
  >$built/engine.log 2>&1 &
daemon=$!
trap 'kill $daemon; wait $daemon; rm -rf "$engine"' EXIT
timeout 30 sh -c 'until docker info >/dev/null 2>&1; do sleep 0.2; done'

docker import $built/debian.tar debian:bookworm-slim
deploy/build-image.sh "$binary"
docker build --quiet --tag $image deploy/testcontainers

target/python/bin/python tests/containers/exchange.py $image
java -cp "$built:$built/*:target/kafka-4/*" Exchange $image
$built/exchange $image

compose() { $built/compose/bin/docker-compose --progress quiet --file deploy/compose.yaml "$@"; }
client() { timeout 60 "$binary" --brokers 127.0.0.1:9092,127.0.0.1:9094,127.0.0.1:9096 "$@"; }
compose up --detach --no-build --wait
client topic create numbers --partitions 1
for node in 1 2 3; do
  compose kill node$node
  echo $node | client produce numbers
  compose up --detach --no-build --wait
done
test "$(client consume numbers --exit | xargs)" = "1 2 3"
compose down
echo "compose: ok"
