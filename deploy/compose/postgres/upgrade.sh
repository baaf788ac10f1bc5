#!/bin/bash
# Usage: upgrade.sh OLD_BIN_DIRECTORY OLD_DATA_DIRECTORY
#
# Import an older Postgres cluster into $PGDATA, with the binaries on PATH, as the superuser
# $POSTGRES_USER. It does nothing if there is no old cluster, or if $PGDATA already holds one.
# The old directory is only read, and $PGDATA appears only when the import is complete.
#
# A dump and restore, unlike pg_upgrade, rebuilds the indexes for the new image's collation rules.
set -euo pipefail
old_bin=$1 old_data=$2

if [ -s "$PGDATA/PG_VERSION" ]; then
    exit 0
fi
old_files=$(ls -A "$old_data")  # fails if the directory is unreadable
if [ -z "$old_files" ]; then
    exit 0
fi
old_version=$(cat "$old_data/PG_VERSION")
echo "Importing the Postgres $old_version cluster in $old_data into $PGDATA"

staging=$PGDATA.import
sockets=$(mktemp -d)
start_server() {  # BIN_DIRECTORY DATA_DIRECTORY PORT
    "$1/pg_ctl" start --silent --timeout 3600 --pgdata "$2" \
        --options "-h '' -k $sockets -p $3 -c hba_file=$sockets/pg_hba.conf"
}
clean_up() {
    "$old_bin/pg_ctl" stop --silent --mode immediate --pgdata "$staging/old" 2>/dev/null || true
    pg_ctl stop --silent --mode immediate --pgdata "$staging/new" 2>/dev/null || true
    rm -rf "$staging" "$sockets"
}
trap clean_up EXIT
rm -rf "$staging"
mkdir -p "$staging"
echo "local all all trust" > "$sockets/pg_hba.conf"
export PGHOST=$sockets PGUSER=$POSTGRES_USER

# The old server runs on a copy, because it writes to its directory, also to recover from a crash.
cp -R "$old_data" "$staging/old"
chmod -R u+w,go= "$staging/old"
rm -f "$staging/old/postmaster.pid"
start_server "$old_bin" "$staging/old" 5415

initdb --username "$PGUSER" --encoding UTF8 --auth trust --no-instructions "$staging/new"
cp "$staging/old/pg_hba.conf" "$staging/new/"
start_server "$(dirname "$(command -v initdb)")" "$staging/new" 5418

# initdb has created the superuser; the dump's ALTER ROLE restores its password.
pg_dumpall --port 5415 \
    | sed "/^CREATE ROLE $PGUSER;\$/d" \
    | psql --port 5418 --dbname postgres --no-psqlrc --quiet --set ON_ERROR_STOP=1 >/dev/null
vacuumdb --port 5418 --all --analyze-only --quiet

pg_ctl stop --silent --timeout 3600 --pgdata "$staging/new"
mv --no-target-directory "$staging/new" "$PGDATA"
echo "The import is complete"
