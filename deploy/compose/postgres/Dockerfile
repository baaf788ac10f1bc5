FROM postgres:18-trixie
# Only a server of the old version can read the old cluster.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends postgresql-15 \
    && rm -r /var/lib/apt/lists
COPY upgrade.sh /usr/local/bin/
ENTRYPOINT ["sh", "-ec", "gosu postgres bash /usr/local/bin/upgrade.sh /usr/lib/postgresql/15/bin /var/lib/postgresql-15; exec docker-entrypoint.sh \"$@\"", "sh"]
CMD ["postgres"]
