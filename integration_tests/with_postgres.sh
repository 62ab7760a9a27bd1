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

password=$(python3 -c 'import secrets; print(secrets.token_hex())')
port=$(python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
(umask 022 && echo "$password" >"$folder/password") # only the folder's owner can enter it

control initdb -o "--auth=password --username=test --pwfile=password --encoding=UTF8"
control start --log server.log -o "-h 127.0.0.1 -p $port -k $folder"
POSTGRES_URL="postgresql://test:$password@127.0.0.1:$port/postgres" "$@"
