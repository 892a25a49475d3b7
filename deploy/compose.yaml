# A cluster on one machine. Its traffic stays on Compose's own network, so it has no TLS.
#
#   export SHUFFLEBOX_ADMIN_TOKEN=$(openssl rand -hex 32) SHUFFLEBOX_JOIN_TOKEN=$(openssl rand -hex 32)
#   docker compose -f deploy/compose.yaml up --build --scale worker=3
name: shufflebox

x-service: &service
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  coordinator:
    <<: *service
    command: [coordinator, --data-dir=/data, "--listen=0.0.0.0:7070", --insecure]
    environment:
      SHUFFLEBOX_ADMIN_TOKEN: ${SHUFFLEBOX_ADMIN_TOKEN:?set it to a long random text}
      SHUFFLEBOX_JOIN_TOKEN: ${SHUFFLEBOX_JOIN_TOKEN:?set it to another}
      # If it is empty, the key is made on the volume, beside the journal.
      SHUFFLEBOX_STORE_KEY: ${SHUFFLEBOX_STORE_KEY:-}
    ports: ["127.0.0.1:7070:7070"]
    volumes: ["coordinator:/data"]
    healthcheck:
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:7070/healthz"]
      interval: 5s

  worker:
    <<: *service
    # Each copy tells the others its own address.
    entrypoint: [sh, -c, 'exec shufflebox "$$@" --advertise="http://$$(hostname):7071"', sh]
    command: [worker, --data-dir=/data, "--listen=0.0.0.0:7071", --insecure, --cores=2, --total-memory=2GiB]
    environment:
      SHUFFLEBOX_URL: http://coordinator:7070
      SHUFFLEBOX_JOIN_TOKEN: ${SHUFFLEBOX_JOIN_TOKEN:?set it to another}
    volumes: [/data]
    depends_on:
      coordinator:
        condition: service_healthy
    # SIGTERM drains a worker.
    stop_grace_period: 10m
    scale: 2

volumes:
  coordinator:
