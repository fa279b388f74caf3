#!/usr/bin/env bash
# Installs the servers that the tests start, if any is missing, and runs the tests.
# Arguments go to `cargo test`.
set -euo pipefail
cd "$(dirname "$0")"
. scripts/install.sh

need redis-server redis-server
need '/usr/lib/postgresql/*/bin/initdb' postgresql
need mariadbd mariadb-server
need nginx nginx
need chromium chromium
need chromedriver chromium-driver
install_missing
cargo test --workspace --no-fail-fast "$@"
