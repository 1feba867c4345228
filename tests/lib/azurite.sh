# shellcheck shell=bash
# shellcheck disable=SC2154
# Azurite, Microsoft's emulator of Azure Storage. The first test that needs it starts it.

# Later releases need a newer Node.js than Debian 12 has.
azurite_version=3.35.0
azurite_prefix=$cache/azurite-$azurite_version

azurite_install() {
    install_from_debian node:nodejs npm:npm
    [[ ! -x $azurite_prefix/node_modules/.bin/azurite-blob ]] || return 0
    echo "Installing Azurite in $azurite_prefix" >&2
    mkdir -p "$azurite_prefix"
    npm install --silent --no-audit --no-fund --ignore-scripts --prefix "$azurite_prefix" \
        "azurite@$azurite_version" >&2
}

azurite_launch() {
    azurite_install
    AZURITE_ACCOUNTS="admin:$(printf %s "$password" | base64)" \
        launch "$azurite_prefix/node_modules/.bin/azurite-blob" --blobHost 127.0.0.1 \
        --blobPort "$port" --inMemoryPersistence --disableTelemetry --skipApiVersionCheck --silent
}

azurite_ready() {
    grep -q 'successfully listens' "$dir/log"
}
