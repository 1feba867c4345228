# shellcheck shell=bash disable=SC2154
# PostgreSQL and PgBouncer. Each function works on the server in $dir.

as_postgres=()
((EUID != 0)) || as_postgres=(setpriv --reuid=postgres --regid=postgres --clear-groups)

give_to_postgres() {
    ((EUID != 0)) || chown -R postgres: "$dir"
}

postgres_release() { "$(postgres_bin)/postgres" --version; }

postgres_initialise() {
    echo "$password" >"$dir/password"
    give_to_postgres
    "${as_postgres[@]}" "$(postgres_bin)/initdb" -D "$dir/data" -U admin --pwfile "$dir/password" \
        -A scram-sha-256 -E UTF8 --locale C.UTF-8 --no-sync
    echo "include '../settings'" >>"$dir/data/postgresql.conf"
}

postgres_settings() {
    cat <<END
listen_addresses=127.0.0.1
unix_socket_directories=$dir
timezone=UTC
max_connections=200
max_prepared_transactions=4
wal_keep_size=512MB
END
    if [[ $durable ]]; then
        printf '%s\n' shared_buffers=2GB max_wal_size=8GB maintenance_work_mem=512MB
    else
        printf '%s\n' shared_buffers=64MB fsync=off full_page_writes=off wal_init_zero=off jit=off
    fi
    [[ ! $tls ]] || printf '%s\n' ssl=on "ssl_cert_file=$dir/server.pem" "ssl_key_file=$dir/server.key" \
        "ssl_ca_file=$dir/ca.pem"
}

postgres_clone() {
    PGPASSWORD=$password "$(postgres_bin)/pg_basebackup" -h 127.0.0.1 -p "$(<"$1/port")" -U admin \
        -D "$dir/data" --checkpoint fast --no-sync --no-manifest --write-recovery-conf
}

postgres_launch() {
    give_to_postgres
    launch "${as_postgres[@]}" "$(postgres_bin)/postgres" -D "$dir/data" -p "$port"
}

postgres_ready() { "$(postgres_bin)/pg_isready" -q -h "$dir" -p "$port" -U admin -d postgres; }

postgres_client() {
    PGPASSWORD=$password exec "$(postgres_bin)/psql" -XqAt -v ON_ERROR_STOP=1 \
        -h 127.0.0.1 -p "$port" -U admin -d postgres "$@"
}

pgbouncer_configure() {
    echo "\"admin\" \"$password\"" >"$dir/users"
    cat >"$dir/settings.in" <<END
[databases]
* = host=127.0.0.1 port=$(<"$1/port")
[pgbouncer]
listen_addr = 127.0.0.1
unix_socket_dir = $dir
auth_type = scram-sha-256
auth_file = $dir/users
pool_mode = $2
END
}

pgbouncer_launch() {
    cat "$dir/settings.in" - <<<"listen_port = $port" >"$dir/settings"
    give_to_postgres
    launch "${as_postgres[@]}" pgbouncer "$dir/settings"
}

pgbouncer_ready() { grep -q 'process up' "$dir/log"; }
