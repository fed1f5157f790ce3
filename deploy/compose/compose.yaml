# A node with each role in its own container, and an Orthanc to try it with.
# Run ./make-secrets once, then `docker compose up --build -d`. See docs/deploying.md.

x-dermnode: &dermnode
  build:
    context: ../..
    dockerfile: deploy/Dockerfile
  environment:
    DERMNODE_CONFIG: /etc/dermnode/dermnode.toml
  volumes:
    - data:/var/lib/dermnode
    - ./dermnode.toml:/etc/dermnode/dermnode.toml:ro
  secrets: [database-url, broker-url]
  depends_on:
    postgres: {condition: service_healthy}
    redis: {condition: service_started}
  restart: unless-stopped
  stop_grace_period: 60s  # longer than timing.shutdown_s
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  receiver:
    <<: *dermnode
    command: [serve, --role, receiver]
    ports: ["127.0.0.1:11112:11112"]

  worker:
    <<: *dermnode
    command: [serve, --role, worker]
    deploy: {replicas: 2}

  delivery:
    <<: *dermnode
    command: [serve, --role, delivery]

  sweeper:
    <<: *dermnode
    command: [serve, --role, sweeper]

  console:
    <<: *dermnode
    command: [serve, --role, console]
    ports: ["127.0.0.1:11180:11180"]
    secrets: [database-url, broker-url, console.pem, console-key.pem]
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - >-
          import http.client, ssl;
          web = http.client.HTTPSConnection('127.0.0.1', 11180, context=ssl._create_unverified_context());
          web.request('GET', '/readyz');
          raise SystemExit(web.getresponse().status != 200)
      start_period: 60s

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: dermnode
      POSTGRES_DB: dermnode
      POSTGRES_PASSWORD_FILE: /run/secrets/postgres-password
    volumes: ["database:/var/lib/postgresql/data"]
    secrets: [postgres-password]
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, dermnode]
      interval: 2s
      retries: 60
    restart: unless-stopped

  redis:  # no persistence: pending work is in PostgreSQL
    image: redis:7
    command: [redis-server, /run/secrets/redis.conf, --bind, 0.0.0.0, --port, "6379", --save, ""]
    secrets: [redis.conf]
    restart: unless-stopped

  orthanc:
    image: jodogne/orthanc:1.12.8
    entrypoint: [Orthanc]
    command: [/trial]
    volumes:
      - pacs:/var/lib/orthanc/db
      - ./orthanc.json:/trial/orthanc.json:ro
      - ./orthanc.lua:/trial/orthanc.lua:ro
      - ./secrets/orthanc-users.json:/trial/users.json:ro
    ports: ["127.0.0.1:8042:8042", "127.0.0.1:4242:4242"]
    restart: unless-stopped

networks:
  default:
    ipam:
      config: [{subnet: 172.29.111.0/24}]  # dermnode.toml allows Orthanc from here

volumes:
  data:
  database:
  pacs:

secrets:
  database-url: {file: secrets/database-url}
  broker-url: {file: secrets/broker-url}
  console.pem: {file: secrets/console.pem}
  console-key.pem: {file: secrets/console-key.pem}
  postgres-password: {file: secrets/postgres-password}
  redis.conf: {file: secrets/redis.conf}
