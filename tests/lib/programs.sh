# shellcheck shell=bash
# Finds the programs that the tests need, and installs those that are missing.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/ebbtide
mysql_version=${EBBTIDE_TEST_MYSQL_VERSION:-9.6}
mysql_prefix=$cache/mysql-server-$mysql_version
minio_prefix=$cache/minio-server
duckdb_prefix=$cache/duckdb-cli
helm_prefix=$cache/kubernetes-helm
postgres_version=${EBBTIDE_TEST_POSTGRES_VERSION:-}
postgres_prefix=$cache/postgresql-$postgres_version
# Root runs PostgreSQL as another user, who cannot enter root's home.
((EUID != 0)) || postgres_prefix=/var/cache/ebbtide/postgresql-$postgres_version
# A release of Debian, such as trixie, whose MariaDB stands in for this machine's.
mariadb_suite=${EBBTIDE_TEST_MARIADB_SUITE:-}
mariadb_prefix=${mariadb_suite:+${postgres_prefix%/*}/mariadb-$mariadb_suite}
PATH=$PATH:/usr/sbin

postgres_bin() {
    if [[ $postgres_version ]]; then
        echo "$postgres_prefix/bin"
    else
        printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -n 1
    fi
}

# Takes pairs of the form PROGRAM:PACKAGE or /FILE:PACKAGE.
install_from_debian() {
    local pair missing=() sudo=()
    for pair; do
        [[ $pair == /* && -e ${pair%:*} ]] || command -v "${pair%:*}" >/dev/null || missing+=("${pair##*:}")
    done
    ((${#missing[@]})) || return 0
    ((EUID == 0)) || sudo=(sudo)
    echo "Installing ${missing[*]}" >&2
    "${sudo[@]}" apt-get update -qq >&2
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq -y --no-install-recommends "${missing[@]}" >&2
}

# Takes a prefix, a program in it and its package. Without micromamba the program stays missing.
install_from_conda() {
    [[ ! -x $1/bin/$2 ]] || return 0
    if command -v micromamba >/dev/null; then
        echo "Installing $3 in $1" >&2
        micromamba create -q -y -p "$1" --override-channels -c conda-forge "$3" >&2
    elif [[ ${CI:-} ]]; then
        die "$3 is missing, and micromamba is needed to install it"
    fi
}

# Unpacks the suite's MariaDB with all that it depends on, and has it run on that suite's C library.
install_mariadb_suite() {
    [[ ! -f $mariadb_prefix/installed ]] || return 0
    echo "Installing the MariaDB of Debian $mariadb_suite in $mariadb_prefix" >&2
    local apt=$mariadb_prefix/apt mirror package program loader
    rm -rf "$mariadb_prefix"
    mkdir -p "$apt"/{lists,archives}/partial
    # shellcheck disable=SC2016
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $mariadb_suite main" >"$apt/sources"
    touch "$apt/status"
    local options=(-qq -y -o "Dir::Etc::SourceList=$apt/sources" -o Dir::Etc::SourceParts=- -o "Dir::Cache=$apt"
        -o "Dir::State::Lists=$apt/lists" -o "Dir::State::Status=$apt/status" -o Debug::NoLocking=1)
    apt-get "${options[@]}" update >&2
    apt-get "${options[@]}" install --download-only --no-install-recommends mariadb-server-core >&2
    (cd "$apt/archives" && apt-get "${options[@]}" download mariadb-server mariadb-client-core >&2)
    for package in "$apt"/archives/*.deb; do dpkg-deb -x "$package" "$mariadb_prefix"; done
    loader=("$mariadb_prefix"/usr/lib/*/ld-linux*)
    for program in "$mariadb_prefix"/usr/{sbin/mariadbd,bin/my_print_defaults,bin/resolveip}; do
        mv "$program" "$program.real"
        printf '#!/bin/sh\nexec %q --library-path %q %q "$@"\n' "${loader[0]}" "${loader[0]%/*}" "$program.real" >"$program"
        chmod +x "$program"
    done
    rm -rf "$apt"
    touch "$mariadb_prefix/installed"
}

install_programs() {
    [[ ! $mariadb_suite ]] || install_mariadb_suite
    if [[ $postgres_version ]]; then
        install_from_conda "$postgres_prefix" postgres "postgresql=$postgres_version"
        [[ -x $postgres_prefix/bin/postgres ]] || die "PostgreSQL $postgres_version needs micromamba"
    fi
    install_from_debian "$(postgres_bin)/initdb:postgresql" pgbouncer:pgbouncer \
        mariadbd:mariadb-server mariadb:mariadb-client sqlite3:sqlite3 promtool:prometheus \
        systemd-analyze:systemd jq:jq openssl:openssl curl:curl shellcheck:shellcheck \
        /usr/lib/galera/libgalera_smm.so:galera-4 /usr/share/doc/libpam-wrapper:libpam-wrapper rsync:rsync
    install_from_conda "$mysql_prefix" mysqld "mysql-server=$mysql_version"
    install_from_conda "$minio_prefix" minio minio-server
    install_from_conda "$duckdb_prefix" duckdb duckdb-cli
    install_from_conda "$helm_prefix" helm kubernetes-helm
    install_from_debian bwrap:bubblewrap yq:yq /etc/ssl/certs/ca-certificates.crt:ca-certificates
    if [[ ! $postgres_version ]]; then
        local major
        major=$(basename "$(dirname "$(postgres_bin)")")
        install_from_debian "/usr/share/postgresql/$major/extension/pg_repack.control:postgresql-$major-repack"
    fi
}
