# shellcheck shell=bash disable=SC2154
# MySQL and MariaDB. Each function works on the server in $dir.

mysql_release() { "$mysql_prefix/bin/mysqld" --version; }
mariadb_release() { "$mariadb_prefix/usr/sbin/mariadbd" --version; }

admin_account() {
    echo "CREATE USER admin@'%' IDENTIFIED BY '$password';"
    echo "GRANT ALL ON *.* TO admin@'%' WITH GRANT OPTION;"
}

mysql_initialise() {
    admin_account >"$dir/init.sql"
    "$mysql_prefix/bin/mysqld" --no-defaults --initialize-insecure --user="$(id -un)" \
        --datadir="$dir/data" --init-file="$dir/init.sql" --skip-log-bin \
        --innodb-redo-log-capacity=32M --innodb-doublewrite=OFF
    # Each copy makes a server_uuid of its own.
    rm "$dir/data/auto.cnf"
}

mariadb_initialise() {
    local options=(--no-defaults --datadir="$dir/data" --innodb-log-file-size=32M)
    options+=(--basedir="$mariadb_prefix/usr")
    "$mariadb_prefix/usr/bin/mariadb-install-db" "${options[@]}" --skip-test-db --skip-name-resolve \
        --auth-root-authentication-method=normal
    { echo 'FLUSH PRIVILEGES;' && admin_account; } |
        "$mariadb_prefix/usr/sbin/mariadbd" "${options[@]}" --user="$(id -un)" --bootstrap
}

shared_settings() {
    cat <<END
[mysqld]
user=$(id -un)
datadir=$dir/data
tmpdir=$dir
socket=$dir/socket
pid_file=$dir/server.pid
secure_file_priv=$dir
bind_address=127.0.0.1
skip_name_resolve=ON
default_time_zone=+00:00
character_set_server=utf8mb4
max_connections=300
max_allowed_packet=64M
server_id=$((RANDOM * 32768 + RANDOM + 1))
log_bin=binlog
relay_log=relay
binlog_format=ROW
END
    if [[ $durable ]]; then
        printf '%s\n' innodb_buffer_pool_size=4G sync_binlog=1 innodb_flush_log_at_trx_commit=1
    else
        printf '%s\n' innodb_buffer_pool_size=128M sync_binlog=0 innodb_flush_log_at_trx_commit=2 \
            innodb_doublewrite=OFF innodb_use_native_aio=OFF innodb_flush_method=nosync
    fi
    [[ ! $tls ]] || printf '%s\n' "ssl_ca=$dir/ca.pem" "ssl_cert=$dir/server.pem" "ssl_key=$dir/server.key"
}

mysql_settings() {
    shared_settings
    echo mysqlx=OFF
    if [[ $durable ]]; then
        echo innodb_redo_log_capacity=1G
    else
        # The defaults size these tables for far more statements and threads than a test has.
        printf '%s\n' innodb_redo_log_capacity=32M performance_schema_digests_size=100 \
            performance_schema_events_statements_history_long_size=100 performance_schema_error_size=0
    fi
    [[ ! $gtid ]] || printf '%s\n' gtid_mode=ON enforce_gtid_consistency=ON
    [[ $gtid ]] || echo gtid_mode=OFF
    [[ ! $group ]] || group_settings
}

mariadb_settings() {
    shared_settings
    [[ ! $mariadb_prefix ]] || echo "basedir=$mariadb_prefix/usr"
    if [[ $durable ]]; then echo innodb_log_file_size=1G; else echo innodb_log_file_size=32M; fi
    [[ ! $galera ]] || galera_settings
}

mysql_launch() { launch "$mysql_prefix/bin/mysqld" --defaults-file="$dir/settings" --port="$port"; }
mariadb_launch() {
    local wrapper=()
    [[ ! -d $dir/pam ]] ||
        wrapper=(env LD_PRELOAD=libpam_wrapper.so PAM_WRAPPER=1 "PAM_WRAPPER_SERVICE_DIR=$dir/pam")
    # A node gets its data through an rsync daemon, which will not write as root.
    if [[ -f $dir/galera-port ]] && ((EUID == 0)); then
        chown -R mysql: "$dir"
        wrapper=(setpriv --reuid=mysql --regid=mysql --clear-groups)
    fi
    launch "${wrapper[@]}" "$mariadb_prefix/usr/sbin/mariadbd" --defaults-file="$dir/settings" --port="$port"
}

# A PAM service of the server's own, which knows `token` by the administrator's password.
pam_configure() {
    local step module=(/usr/lib/*/pam_wrapper/pam_matrix.so)
    mkdir "$dir/pam"
    echo "token:$password:mysql" >"$dir/passwords"
    for step in auth account; do
        echo "$step required ${module[0]} passdb=$dir/passwords"
    done >"$dir/pam/mysql"
}

as_root() { mariadb --no-defaults --socket="$dir/socket" --user=root --execute "$1"; }

mysql_ready() { [[ -S $dir/socket ]] && as_root 'DO 1' 2>/dev/null; }
mariadb_ready() { mysql_ready; }

mysql_client() {
    MYSQL_PWD=$password exec mariadb --no-defaults --batch --skip-column-names \
        --host=127.0.0.1 --port="$port" --user=admin "$@"
}
mariadb_client() { mysql_client "$@"; }

# A replica replays its primary's log from the start, so it has all that was made before it.
mysql_follow() {
    local position="SOURCE_LOG_FILE = 'binlog.000001', SOURCE_LOG_POS = 4"
    [[ ! $gtid ]] || position='SOURCE_AUTO_POSITION = 1'
    as_root "CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = $(<"$1/port"),
        SOURCE_USER = 'admin', SOURCE_PASSWORD = '$password', GET_SOURCE_PUBLIC_KEY = 1,
        SOURCE_CONNECT_RETRY = 1, $position; START REPLICA"
}

mariadb_follow() {
    local position="MASTER_LOG_FILE = 'binlog.000001', MASTER_LOG_POS = 4, MASTER_USE_GTID = no"
    [[ ! $gtid ]] || position='MASTER_USE_GTID = slave_pos'
    as_root "CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = $(<"$1/port"),
        MASTER_USER = 'admin', MASTER_PASSWORD = '$password', MASTER_CONNECT_RETRY = 1, $position;
        START SLAVE"
}
