#!/usr/bin/env bash
# Runs a command with POSTGRES_URL set to a new, temporary server from Debian's package.
set -euo pipefail

servers=(/usr/lib/postgresql/*/bin/pg_ctl)
pg_ctl=${servers[-1]}
if [[ ! -x $pg_ctl ]]; then
    echo "No PostgreSQL server was found. Run: apt-get install postgresql" >&2
    exit 1
fi

folder=$(mktemp -d)
owner=()
if ((EUID == 0)); then # PostgreSQL refuses to run as root
    chown postgres "$folder"
    owner=(runuser -u postgres --)
fi
control() { (cd "$folder" && "${owner[@]}" "$pg_ctl" --silent --pgdata data "$@"); }
trap 'control stop --mode immediate || true; rm -rf "$folder"' EXIT

control initdb -o "--auth=trust --username=test --encoding=UTF8"
control start --log server.log -o "-c listen_addresses= -k $folder" # a private socket, and no port
POSTGRES_URL="postgresql://test@/postgres?host=$folder" "$@"
