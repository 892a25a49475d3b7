# Adds PostgreSQL and a second coordinator to compose.yaml, to try a failover. It needs new volumes.
#
#   export POSTGRES_PASSWORD=$(openssl rand -hex 32)
#   docker compose -f deploy/compose.yaml -f deploy/compose.standby.yaml up --build
#   docker compose -f deploy/compose.yaml -f deploy/compose.standby.yaml kill coordinator
#
# From the host, set SHUFFLEBOX_URL=http://127.0.0.1:7070,http://127.0.0.1:7072.
x-on-postgres: &on-postgres
  environment:
    SHUFFLEBOX_JOURNAL: postgres://postgres@database/postgres?sslmode=disable
    PGPASSWORD: ${POSTGRES_PASSWORD:?set it to a long random text}
  depends_on:
    database:
      condition: service_healthy

services:
  database:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it to a long random text}
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=postgres]
      interval: 2s

  coordinator:
    <<: *on-postgres
    command: [coordinator, --data-dir=/data, "--listen=0.0.0.0:7070", --insecure, "--advertise=http://coordinator:7070"]

  second-coordinator:
    <<: *on-postgres
    extends: {file: compose.yaml, service: coordinator}
    command: [coordinator, --data-dir=/data, "--listen=0.0.0.0:7070", --insecure, "--advertise=http://second-coordinator:7070"]
    ports: !override ["127.0.0.1:7072:7070"]

  worker:
    environment:
      SHUFFLEBOX_URL: http://coordinator:7070,http://second-coordinator:7070

volumes:
  database:
