# Two replicas behind nginx, which share stored responses in Valkey. See README.md.
name: streamfsm

x-replica: &replica
  build:
    context: ../..
    dockerfile: examples/service/Dockerfile
  command: [--config, /etc/streamfsm/streamfsm.toml, --token-env, STREAMFSM_TOKEN, --shutdown-grace, "600"]
  environment:
    STREAMFSM_STORE: valkey://valkey:6379
    STREAMFSM_TOKEN: ${STREAMFSM_TOKEN:?choose a long random token for the clients}
    DEEPSEEK_API_KEY: ${DEEPSEEK_API_KEY:?give the provider's key}
  volumes:
    - ./config:/etc/streamfsm:ro # the folder, so that a file which an editor replaces is still seen
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]
  init: true
  stop_grace_period: 610s # longer than --shutdown-grace, so every stream gets its last event
  restart: unless-stopped
  depends_on:
    valkey: { condition: service_healthy }

services:
  replica-a: *replica
  replica-b: *replica

  valkey:
    image: valkey/valkey:8-alpine
    command: [valkey-server, --appendonly, "yes"]
    volumes: [responses:/data]
    healthcheck:
      test: [CMD, valkey-cli, ping]
      interval: 5s
    restart: unless-stopped

  nginx:
    image: nginx:stable-alpine
    ports: ["127.0.0.1:8787:8080"] # plain HTTP: add TLS before opening it to a network
    volumes:
      - ./nginx.conf:/etc/nginx/conf.d/default.conf:ro
    restart: unless-stopped
    depends_on: # nginx looks the names up once, so it restarts when a replica is made anew
      replica-a: { condition: service_healthy, restart: true }
      replica-b: { condition: service_healthy, restart: true }

volumes:
  responses:
