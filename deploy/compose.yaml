# PostgreSQL, a server and a worker on one machine. README.md has the steps.
name: muster

x-config: &config
  type: bind
  source: ${MUSTER_CONFIG_DIR:?name the folder that holds muster.toml}
  target: /etc/muster
  read_only: true

x-telemetry: &telemetry
  MUSTER_LOG_FORMAT: ${MUSTER_LOG_FORMAT:-text}
  OTEL_EXPORTER_OTLP_ENDPOINT: ${OTEL_EXPORTER_OTLP_ENDPOINT:-}
  OTEL_EXPORTER_OTLP_PROTOCOL: ${OTEL_EXPORTER_OTLP_PROTOCOL:-}
  OTEL_EXPORTER_OTLP_HEADERS: ${OTEL_EXPORTER_OTLP_HEADERS:-}

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: muster
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes: [postgres:/var/lib/postgresql/data]
    networks: [database]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=muster]
      interval: 2s
      retries: 30

  server:
    build: {context: .., dockerfile: deploy/Dockerfile, target: server}
    restart: unless-stopped
    depends_on:
      postgres: {condition: service_healthy}
    # The variables that the config's [secrets] name.
    env_file: [{path: secrets.env, required: false}]
    environment:
      <<: *telemetry
      MUSTER_CONFIG: /etc/muster/muster.toml
      MUSTER_DATABASE_URL: postgres://muster:${POSTGRES_PASSWORD}@postgres/muster
      MUSTER_PUBLIC_URL: ${MUSTER_PUBLIC_URL:-http://127.0.0.1:50051}
      # The port is published on loopback alone. Other machines must come through a proxy that has TLS.
      MUSTER_BEHIND_PROXY: "true"
      MUSTER_METRICS_LISTEN: 0.0.0.0:9464
    ports: ["127.0.0.1:50051:50051", "127.0.0.1:9464:9464"]
    volumes: [*config, server:/var/lib/muster]
    networks: [database, default]
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: [no-new-privileges=true]

  worker:
    build: {context: .., dockerfile: deploy/Dockerfile, target: worker}
    restart: unless-stopped
    depends_on: [server]
    environment:
      <<: *telemetry
      MUSTER_CONFIG: /etc/muster/muster.toml
      MUSTER_SERVER: server:50051
      MUSTER_TOKEN: ${MUSTER_WORKER_TOKEN:-}
    volumes: [*config, worker:/var/lib/muster]
    stop_grace_period: 30s
    pids_limit: 16384
    cap_drop: [ALL]
    # bubblewrap makes namespaces, and mounts a /proc of its own.
    security_opt: [no-new-privileges=true, seccomp=unconfined, apparmor=unconfined, systempaths=unconfined]

networks:
  database: {internal: true}

volumes:
  postgres:
  server:
  worker:
