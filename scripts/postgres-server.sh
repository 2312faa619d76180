#!/usr/bin/env bash
# A private PostgreSQL on loopback, for tests and benchmarks.
#
#   install                     installs PostgreSQL unless it is there
#   create [SETTING=VALUE…]     starts a new server, and prints its folder. There, the files
#                               `tcp` and `socket` hold its addresses, and `log` its log
#   standby FOLDER              starts a streaming standby of that server, and prints its folder
#   pgbouncer FOLDER MODE       starts PgBouncer in that pool mode before that server, and prints its folder
#   start FOLDER
#   stop FOLDER fast|immediate  `immediate` is a crash: the next start replays the log
#   remove FOLDER
source "$(dirname "$0")/lib.sh"

# Debian keeps the server's programs off the PATH.
newest=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -1)
PATH=$PATH:$newest:/usr/sbin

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

# On a real disk, where another user can reach it.
new_folder() {
    folder=$(mktemp -d /var/tmp/ledger-postgres.XXXXXX)
    echo "$1" >"$folder/password"
    [ "$(id -u)" != 0 ] || chown -R nobody "$folder"
}

# on_free_port STARTER: starts what is in $folder, notes its addresses, and prints the folder.
on_free_port() {
    local port
    for _ in 1 2 3 4 5; do
        # Below the ports that the kernel hands out, so that it is still free after a restart.
        port=$((20000 + RANDOM % 12000))
        echo $port >"$folder/port"
        "$1" "$folder" 2>/dev/null || continue
        echo "postgres://ledger:$(cat "$folder/password")@127.0.0.1:$port/postgres" >"$folder/tcp"
        echo "postgres://ledger@${folder//\//%2F}:$port/postgres" >"$folder/socket"
        echo "$folder"
        return
    done
    cat "$folder/log" >&2
    rm -rf "$folder"
    exit 1
}

create() {
    new_folder "$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')"
    as_owner initdb -D "$folder/data" -U ledger --pwfile "$folder/password" --auth-local trust \
        --auth-host scram-sha-256 --encoding UTF8 --no-locale --no-sync >/dev/null
    printf '%s\n' "listen_addresses='127.0.0.1'" "unix_socket_directories='$folder'" "$@" >>"$folder/data/postgresql.conf"
    on_free_port start
}

standby() {
    new_folder "$(cat "$1/password")"
    as_owner pg_basebackup -d "$(cat "$1/socket")" -D "$folder/data" --write-recovery-conf --checkpoint fast --no-sync
    echo "unix_socket_directories='$folder'" >>"$folder/data/postgresql.conf"
    on_free_port start
}

start_pgbouncer() {
    cat >"$1/pgbouncer.ini" <<END
[databases]
* = host=$behind port=$(cat "$behind/port")
[pgbouncer]
pool_mode = $mode
listen_addr = 127.0.0.1
listen_port = $(cat "$1/port")
unix_socket_dir = $1
auth_type = scram-sha-256
auth_file = $1/users
logfile = $1/log
pidfile = $1/pgbouncer.pid
; Few sessions, handed out in turn, so that a client seldom gets the same one twice.
default_pool_size = 8
server_round_robin = 1
max_client_conn = 300
END
    : >"$1/log"
    [ "$(id -u)" != 0 ] || chown nobody "$1/log"
    as_owner pgbouncer --daemon --quiet "$1/pgbouncer.ini"
    timeout 60 sh -c 'until grep -q "process up\|FATAL" "$0"; do sleep 0.05; done' "$1/log"
    ! grep -q FATAL "$1/log" || return 1
    grep -q "listening on 127.0.0.1" "$1/log" || { kill "$(cat "$1/pgbouncer.pid")"; return 1; }
}

pooler() {
    behind=$1 mode=$2
    new_folder "$(cat "$1/password")"
    echo "\"ledger\" \"$(cat "$1/password")\"" >"$folder/users"
    on_free_port start_pgbouncer
}

case ${1:-} in
    install) command -v initdb >/dev/null || apt_install postgresql ;;
    create) create "${@:2}" ;;
    standby) standby "$2" ;;
    pgbouncer) pooler "$2" "$3" ;;
    start) start "$2" ;;
    stop) stop "$2" "$3" ;;
    remove)
        [ -f "$2/socket" ] || { echo "$2 is not a server's folder" >&2; exit 2; }
        [ ! -f "$2/data/postmaster.pid" ] || stop "$2" immediate
        [ ! -f "$2/pgbouncer.pid" ] || kill -KILL "$(cat "$2/pgbouncer.pid")"
        rm -rf "$2"
        ;;
    *) sed -n '2,11s/^# \?//p' "scripts/postgres-server.sh" >&2; exit 2 ;;
esac
