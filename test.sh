#!/usr/bin/env bash
# Installs the servers that the tests start, if any is missing, and runs the tests.
# Arguments go to `cargo test`.
set -euo pipefail
cd "$(dirname "$0")"
. scripts/install.sh

need redis-server redis-server
install_missing
cargo test --workspace --no-fail-fast "$@"
