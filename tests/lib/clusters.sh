# shellcheck shell=bash disable=SC2154
# Galera and Group Replication. The node in $dir joins the one in $first, or else begins a cluster.

galera_settings() {
    local own peers=''
    own=$(free_port)
    echo "$own" >"$dir/galera-port"
    [[ ! ${first:-} ]] || peers=127.0.0.1:$(<"$first/galera-port")
    cat <<END
wsrep_on=ON
wsrep_provider=/usr/lib/galera/libgalera_smm.so
wsrep_cluster_address=gcomm://$peers
wsrep_node_address=127.0.0.1:$own
wsrep_sst_receive_address=127.0.0.1:$(free_port)
innodb_autoinc_lock_mode=2
wsrep_provider_options="gmcast.listen_addr=tcp://127.0.0.1:$own;ist.recv_addr=127.0.0.1:$(free_port);gcache.size=32M"
END
}

# With this stack the members talk through their ordinary ports, which are on loopback.
group_settings() {
    cat <<END
plugin_load_add=group_replication.so
report_host=127.0.0.1
group_replication_group_name=ebb71de0-0000-4000-8000-000000000001
group_replication_start_on_boot=OFF
group_replication_communication_stack=MYSQL
group_replication_recovery_get_public_key=ON
group_replication_recovery_use_ssl=ON
group_replication_ssl_mode=REQUIRED
group_replication_member_expel_timeout=0
END
}

group_join() {
    local begins=ON seed=$port deadline=$((SECONDS + 120))
    [[ ! ${first:-} ]] || begins=OFF seed=$(<"$first/port")
    as_root "SET GLOBAL group_replication_local_address = '127.0.0.1:$port',
            GLOBAL group_replication_group_seeds = '127.0.0.1:$seed',
            GLOBAL group_replication_bootstrap_group = $begins;
        START GROUP_REPLICATION USER = 'admin', PASSWORD = '$password';
        SET GLOBAL group_replication_bootstrap_group = OFF"
    until as_root 'SELECT member_state FROM performance_schema.replication_group_members
            WHERE member_id = @@server_uuid' | grep -q ONLINE; do
        ((SECONDS < deadline)) || die "$dir did not join its group: $(tail "$dir/log")"
        sleep 0.1
    done
}
