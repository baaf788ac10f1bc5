# A whole site on one machine: Orthanc forwards studies to the node, and OHIF shows its results.
# Every port is published on loopback alone. docs/deploy.md has the steps.

x-confined: &confined
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  read_only: true
  tmpfs: [/tmp]

x-breastcad: &breastcad
  <<: *confined
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  init: true
  stop_grace_period: 30s
  environment:
    BREASTCAD_CONFIG: /etc/breastcad/breastcad.toml
    PGPASSWORD: ${POSTGRES_PASSWORD:?set it in deploy/.env}
    TZ: ${TZ:-UTC}
  volumes:
    - ./compose/breastcad.toml:/etc/breastcad/breastcad.toml:ro
    - studies:/var/lib/breastcad
  depends_on:
    postgres:
      condition: service_healthy

services:
  node:
    <<: *breastcad
    command: serve --role listener --role sender --role web
    ports: ["127.0.0.1:8080:8080"]
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request; urllib.request.urlopen("http://127.0.0.1:8080/healthz")
      start_period: 30s

  # docker compose up --detach --scale worker=4
  worker:
    <<: *breastcad
    command: serve --role worker

  postgres:
    build: compose/postgres
    restart: unless-stopped
    environment:
      POSTGRES_USER: breastcad
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in deploy/.env}
    volumes:
      - postgres18:/var/lib/postgresql
      - postgres:/var/lib/postgresql-15:ro  # imported on the first start, if it holds a cluster
    healthcheck:
      test: pg_isready --host 127.0.0.1 --username breastcad
      interval: 5s
      retries: 12
      start_period: 10m

  orthanc:
    <<: *confined
    build: compose/orthanc
    environment:
      ORTHANC_PASSWORD: ${ORTHANC_PASSWORD:?set it in deploy/.env}
    ports: ["127.0.0.1:4242:4242", "127.0.0.1:8042:8042"]
    volumes: ["orthanc:/var/lib/orthanc/storage"]

  ohif:
    <<: *confined
    build: compose/viewer
    ports: ["127.0.0.1:3000:3000"]
    depends_on: [orthanc]

networks:
  default:
    ipam:
      config:
        - subnet: 172.30.112.0/24  # as in allowed_senders

volumes:
  studies:
  postgres:
  postgres18:
  orthanc:
