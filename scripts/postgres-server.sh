#!/usr/bin/env bash
# A private PostgreSQL on loopback, for tests and benchmarks.
#
#   install                     installs PostgreSQL unless it is there
#   create [SETTING=VALUE…]     starts a new server, and prints its folder. There, the files
#                               `tcp` and `socket` hold its addresses, and `log` its log
#   start FOLDER
#   stop FOLDER fast|immediate  `immediate` is a crash: the next start replays the log
#   remove FOLDER
source "$(dirname "$0")/lib.sh"

# Debian keeps the server's programs off the PATH.
newest=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -1)
PATH=$PATH:$newest

# PostgreSQL refuses to run as root.
as_owner() {
    if [ "$(id -u)" = 0 ]; then
        (cd / && setpriv --reuid nobody --regid "$(id -g nobody)" --clear-groups "$@")
    else
        "$@"
    fi
}

start() {
    as_owner pg_ctl start --silent --wait --timeout 120 -D "$1/data" -l "$1/log" -o "-p $(cat "$1/port")" >/dev/null
}

stop() {
    as_owner pg_ctl stop --silent --wait --timeout 120 -D "$1/data" -m "$2"
}

create() {
    # On a real disk, where another user can reach it.
    local folder password port
    folder=$(mktemp -d /var/tmp/ledger-postgres.XXXXXX)
    password=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
    echo "$password" >"$folder/password"
    [ "$(id -u)" != 0 ] || chown -R nobody "$folder"
    as_owner initdb -D "$folder/data" -U ledger --pwfile "$folder/password" --auth-local trust \
        --auth-host scram-sha-256 --encoding UTF8 --no-locale --no-sync >/dev/null
    printf '%s\n' "listen_addresses='127.0.0.1'" "unix_socket_directories='$folder'" "$@" >>"$folder/data/postgresql.conf"
    for _ in 1 2 3 4 5; do
        # Below the ports that the kernel hands out, so that it is still free after a restart.
        port=$((20000 + RANDOM % 12000))
        echo $port >"$folder/port"
        start "$folder" 2>/dev/null || continue
        echo "postgres://ledger:$password@127.0.0.1:$port/postgres" >"$folder/tcp"
        echo "postgres://ledger@${folder//\//%2F}:$port/postgres" >"$folder/socket"
        echo "$folder"
        return
    done
    cat "$folder/log" >&2
    rm -rf "$folder"
    exit 1
}

case ${1:-} in
    install) command -v initdb >/dev/null || apt_install postgresql ;;
    create) create "${@:2}" ;;
    start) start "$2" ;;
    stop) stop "$2" "$3" ;;
    remove)
        [ -f "$2/socket" ] || { echo "$2 is not a server's folder" >&2; exit 2; }
        [ ! -f "$2/data/postmaster.pid" ] || stop "$2" immediate
        rm -rf "$2"
        ;;
    *) sed -n '2,9s/^# \?//p' "scripts/postgres-server.sh" >&2; exit 2 ;;
esac
