#!/usr/bin/env bash
# Installs what is missing, and runs the benchmarks. Arguments name sections: see docs/benchmarks.md.
set -euo pipefail
cd "$(dirname "$0")"
. scripts/install.sh

need redis-server redis-server
need wrk wrk
install_missing
cargo run --release --manifest-path benches/Cargo.toml -- "$@"
