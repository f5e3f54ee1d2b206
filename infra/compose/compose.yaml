# Draftline on one host. Run ./make-env first; docs/running/deploying.md has the rest.
name: draftline

x-service: &service
  restart: unless-stopped
  security_opt: [no-new-privileges:true]
  cap_drop: [ALL]
  logging:
    driver: local # it rotates

x-control-plane: &control-plane
  <<: *service
  image: draftline/control-plane:0.1.0
  pull_policy: never # `migrate` builds it
  init: true
  read_only: true
  tmpfs: [/tmp]
  env_file: [.env]
  environment:
    DATABASE_URL: postgresql://draftline:${POSTGRES_PASSWORD:?run ./make-env}@postgres/draftline
    REDIS_URL: redis://redis:6379/0
    DRAFTLINE_PUBLIC_URL: https://${DOMAIN:?run ./make-env}
    DRAFTLINE_ALLOWED_HOSTS: gateway ${PRIVATE_ADDRESS:-127.0.0.1}
    DRAFTLINE_FILES_URL: ${DRAFTLINE_FILES_URL:-file:///files}
    DRAFTLINE_TRUSTED_PROXIES: &caddy-address 172.29.83.2
  depends_on:
    migrate: {condition: service_completed_successfully}
    redis: {condition: service_healthy}

# Batches' files pass through /tmp, and can be gigabytes. So it is a volume of the container's own, and not memory.
x-with-files: &with-files
  <<: *control-plane
  tmpfs: []
  volumes: [files:/files, /tmp]

services:
  postgres:
    <<: *service
    image: postgres:17.6-bookworm
    user: postgres
    shm_size: 256mb
    command: [postgres, -c, max_connections=200]
    environment:
      POSTGRES_USER: draftline
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes: [postgres:/var/lib/postgresql/data]
    networks: [stores]
    healthcheck:
      # Over TCP, on which the server that makes a new database does not listen.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=draftline]
      interval: 5s
      start_period: 1m

  redis:
    <<: *service
    image: redis:8.2.2-bookworm
    user: redis
    command: [redis-server, --save, ""] # it holds nothing that needs keeping
    networks: [stores]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 5s

  migrate:
    <<: *control-plane
    build: {context: ../.., dockerfile: infra/Dockerfile, target: control-plane}
    restart: "no"
    command: [migrate]
    networks: [stores]
    depends_on:
      postgres: {condition: service_healthy}

  gateway:
    <<: *with-files
    command: [serve, --host=0.0.0.0, --port=8000, "--processes=${GATEWAY_PROCESSES:-2}", --grace-seconds=60]
    stop_grace_period: 90s
    ports: ["${PRIVATE_ADDRESS:-127.0.0.1}:8000:8000"]
    networks: [edge, stores, workers]
    healthcheck:
      test: [CMD, python3, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8000/readyz')"]
      interval: 10s
      start_period: 1m

  jobs:
    <<: *with-files
    command: [jobs, --schedule]
    networks: [stores, workers] # it probes workers that were added by address, and calls Stripe and the mail server

  tuner:
    <<: *control-plane
    profiles: [tuning]
    image: draftline/cpu-worker:0.1.0
    command: [jobs, --queue=tuning, --data-dir=/cache/tuner]
    volumes: [tuner:/cache]
    networks: [stores, hub]

  caddy:
    <<: *service
    image: caddy:2.11.2
    cap_add: [NET_BIND_SERVICE]
    environment:
      DOMAIN: ${DOMAIN}
    ports: ["80:80", "443:443"]
    volumes: [./Caddyfile:/etc/caddy/Caddyfile:ro, certificates:/data]
    networks:
      edge: {ipv4_address: *caddy-address}

  cpu-worker:
    extends: {file: workers.yaml, service: worker}
    image: draftline/cpu-worker:0.1.0
    build: {context: ../.., dockerfile: infra/Dockerfile, target: cpu-worker}
    command:
      - worker
      - --host=0.0.0.0
      - --port=8001
      - --join=http://gateway:8000
      - --advertise=http://cpu-worker:8001
      - --drain-seconds=300
      - --ready-file=/tmp/ready
    environment:
      DRAFTLINE_JOIN_TOKEN: ${CPU_JOIN_TOKEN:?run ./make-env}
    networks: [workers]
    depends_on:
      gateway: {condition: service_healthy}

  gpu-worker:
    extends: {file: workers.yaml, service: gpu-worker}
    profiles: [gpu]
    command:
      - worker
      - --engine=vllm
      - --preset=${GPU_PRESET:-qwen3.8-27b-fp8}
      - --host=0.0.0.0
      - --port=8001
      - --join=http://gateway:8000
      - --advertise=http://gpu-worker:8001
      - --drain-seconds=300
      - --ready-file=/tmp/ready
    networks: [workers]
    depends_on:
      gateway: {condition: service_healthy}

networks:
  edge:
    ipam:
      config:
        - {subnet: 172.29.83.0/24, ip_range: 172.29.83.128/25, gateway: 172.29.83.1} # no other gets Caddy's address
  hub: # the tuner's way out, for its target
  stores:
    internal: true
  workers:

volumes:
  cache:
  certificates:
  files:
  postgres:
  tuner:
