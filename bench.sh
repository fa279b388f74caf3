#!/usr/bin/env bash
# Installs what is missing, and runs the benchmarks. Arguments name sections: see docs/benchmarks.md.
set -euo pipefail
cd "$(dirname "$0")"
. scripts/install.sh

need redis-server redis-server
need wrk wrk
need nginx nginx
need /usr/lib/nginx/modules/ngx_http_lua_module.so libnginx-mod-http-lua
need /usr/share/lua/5.1/nginx/redis.lua lua-nginx-redis
install_missing
cargo build --release -p ratelimit-gateway
cargo run --release --manifest-path benches/Cargo.toml -- "$@"
