#!/usr/bin/env bash
# Streams a file through three real nodes, kills the leader halfway, and compares what comes back.
#   deploy/demo.sh BINARY [FILE]
set -euo pipefail

minikafka=$1
work=$(mktemp -d)
port=${DEMO_PORT:-$((20000 + RANDOM % 1000 * 10))}
pids=()

clean_up() {
  exec 2>/dev/null
  jobs -p | xargs kill -KILL || true
  wait || true
  rm -rf "$work"
}
trap clean_up EXIT
trap 'exit 130' INT TERM

say() { printf '\n== %s\n' "$*"; }

start_node() {
  local clients=$((port + 2 * $1))
  "$minikafka" node --set "node.id=$1" --set "log.dirs=$work/node-$1" \
    --set "listeners=PLAINTEXT://127.0.0.1:$clients,CONTROLLER://127.0.0.1:$((clients + 1))" \
    --set "controller.quorum.voters=1@127.0.0.1:$((port + 3)),2@127.0.0.1:$((port + 5)),3@127.0.0.1:$((port + 7))" \
    2>>"$work/node-$1.log" &
  pids[$1]=$!
}

await_health() {
  local deadline=$((SECONDS + 30))
  until "$minikafka" cluster status >"$work/status" 2>&1; do
    if ((SECONDS > deadline)); then
      tail "$work/status" "$work"/node-*.log >&2
      exit 1
    fi
    sleep 0.1
  done
  cat "$work/status"
}

leader() { "$minikafka" topic describe demo --json | sed 's/.*"leader":\([0-9]*\).*/\1/'; }

file=${2:-}
if [ -z "$file" ]; then
  file=$work/lines.txt
  awk 'BEGIN { for (n = 1; n <= 1000000; n++) printf "%099d\n", n }' >"$file"
fi
[ -f "$file" ] || { echo "error: $file is not a file" >&2; exit 1; }
bytes=$(($(wc -c <"$file")))
export MINIKAFKA_BROKERS=127.0.0.1:$((port + 2)),127.0.0.1:$((port + 4)),127.0.0.1:$((port + 6))

say "starting three nodes"
for id in 1 2 3; do start_node "$id"; done
"$minikafka" topic create demo -r 3 -c max.message.bytes=67108864 --timeout 30s 2>/dev/null || true
await_health
echo "idle, node 1 holds $(($(ps -o rss= -p "${pids[1]}") / 1024)) MB"

victim=$(leader)
say "streaming $bytes bytes with acks=all, and killing the leader, node $victim, halfway"
disown "${pids[victim]}"
{
  head -c $((bytes / 2 + 1)) "$file"
  kill -KILL "${pids[victim]}"
  tail -c +$((bytes / 2 + 2)) "$file"
} | "$minikafka" produce demo --stats
"$minikafka" cluster events | sed -n '/topic demo was created/,$p' | tail -n +2
echo "node $(leader) took over"

say "restarting node $victim"
start_node "$victim"
await_health

say "reading it back"
TIMEFORMAT='read in %2R s'
time "$minikafka" consume demo -e >"$work/back"
# Every record is printed as a line, so a file without a final newline gains one.
[ -z "$(tail -c 1 "$file" | tr '\0' 0)" ] || extra='\n'
{ cat "$file"; printf '%b' "${extra:-}"; } | cmp - "$work/back"
echo "all $bytes bytes came back identical"
