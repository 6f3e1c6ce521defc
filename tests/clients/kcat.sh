#!/usr/bin/env bash
# The driver that tests/tests/outside/drivers.rs describes. kcat reads further settings from $KCAT_CONFIG.
set -euo pipefail

if [ "$2" = produce ]; then
  sed 's/.*/&:&/' | kcat -q -b "$1" -P -t "$3" -z "$4" -K :
else
  exec kcat -q -u -E -b "$1" -X auto.offset.reset=earliest -G "$4" "$3"
fi
