# Three masters, three replicas, three sentinels and the proxy. See docs/docker.md.
#
#   docker compose up --detach
#   redis-cli -p 7100
#   open http://127.0.0.1:17201/ for the dashboard
#
# Each member publishes a port for clients and, 10000 above it, one for the operator's commands,
# metrics and probes.
# PORT_PREFIX, a digit from 2 to 9, moves them all: with 8, the proxy is on 8100.
# REQUIREPASS gives the default user a password.

x-container: &container
  image: ${IMAGE:-skerry:local}
  pull_policy: never
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # Members look up only each other. With no resolver beyond Docker's own, the name of a stopped
  # container fails at once.
  dns: 127.0.0.1
  dns_search: .
  logging:
    driver: json-file
    options: {max-size: 10m, max-file: "3"}

x-secret: &secret "secret:/secret:ro"

x-settings: &settings
  SKERRY_CLUSTER_SECRET_FILE: /secret/cluster-secret
  SKERRY_REQUIREPASS: ${REQUIREPASS:-}
  # To a container, even the host is another machine. Ports are published only on its loopback.
  SKERRY_PROTECTED_MODE: "no"

x-member: &member
  <<: *container
  restart: unless-stopped

x-health: &health
  interval: 10s
  timeout: 10s
  retries: 3
  start_period: 1m

x-node: &node
  <<: *member
  command:
    - node
    - --bind=*
    - --cluster-enabled=yes
    - --sentinels=sentinel-1:26379,sentinel-2:26379,sentinel-3:26379
  depends_on:
    secret: {condition: service_completed_successfully}
  # Time to hand over, and to save a snapshot.
  stop_grace_period: 1m
  healthcheck:
    <<: *health
    test: skerry check --member --cluster "$$SKERRY_ANNOUNCE_HOST:6379"

x-sentinel: &sentinel
  <<: *member
  command:
    - sentinel
    - --bind=*
    - --sentinels=sentinel-1:26379,sentinel-2:26379,sentinel-3:26379
  # So that they stop first, and do not take the end of the whole cluster for a failure.
  depends_on: [node-1, node-2, node-3, node-4, node-5, node-6]
  healthcheck:
    <<: *health
    test: skerry check --member --cluster "$$SKERRY_ANNOUNCE_HOST:26379"

services:
  # Makes the cluster's secret on the first start, and exits.
  secret:
    <<: *container
    # All services run the image that this one builds.
    build:
      context: .
      dockerfile: deploy/Dockerfile
      # Taken from the environment, if they are set there.
      args: [BUILD_IMAGE, RUNTIME_IMAGE]
    command: secret /secret/cluster-secret
    volumes: ["secret:/secret"]

  node-1:
    <<: *node
    environment:
      <<: *settings
      SKERRY_ANNOUNCE_HOST: node-1
      SKERRY_EXTERNAL_ADDRESS: 127.0.0.1:${PORT_PREFIX:-7}101
    ports:
      - 127.0.0.1:${PORT_PREFIX:-7}101:${PORT_PREFIX:-7}101
      - 127.0.0.1:1${PORT_PREFIX:-7}101:16379
    volumes: ["node-1:/data", *secret]

  node-2:
    <<: *node
    environment:
      <<: *settings
      SKERRY_ANNOUNCE_HOST: node-2
      SKERRY_EXTERNAL_ADDRESS: 127.0.0.1:${PORT_PREFIX:-7}102
    ports:
      - 127.0.0.1:${PORT_PREFIX:-7}102:${PORT_PREFIX:-7}102
      - 127.0.0.1:1${PORT_PREFIX:-7}102:16379
    volumes: ["node-2:/data", *secret]

  node-3:
    <<: *node
    environment:
      <<: *settings
      SKERRY_ANNOUNCE_HOST: node-3
      SKERRY_EXTERNAL_ADDRESS: 127.0.0.1:${PORT_PREFIX:-7}103
    ports:
      - 127.0.0.1:${PORT_PREFIX:-7}103:${PORT_PREFIX:-7}103
      - 127.0.0.1:1${PORT_PREFIX:-7}103:16379
    volumes: ["node-3:/data", *secret]

  node-4:
    <<: *node
    environment:
      <<: *settings
      SKERRY_ANNOUNCE_HOST: node-4
      SKERRY_EXTERNAL_ADDRESS: 127.0.0.1:${PORT_PREFIX:-7}104
    ports:
      - 127.0.0.1:${PORT_PREFIX:-7}104:${PORT_PREFIX:-7}104
      - 127.0.0.1:1${PORT_PREFIX:-7}104:16379
    volumes: ["node-4:/data", *secret]

  node-5:
    <<: *node
    environment:
      <<: *settings
      SKERRY_ANNOUNCE_HOST: node-5
      SKERRY_EXTERNAL_ADDRESS: 127.0.0.1:${PORT_PREFIX:-7}105
    ports:
      - 127.0.0.1:${PORT_PREFIX:-7}105:${PORT_PREFIX:-7}105
      - 127.0.0.1:1${PORT_PREFIX:-7}105:16379
    volumes: ["node-5:/data", *secret]

  node-6:
    <<: *node
    environment:
      <<: *settings
      SKERRY_ANNOUNCE_HOST: node-6
      SKERRY_EXTERNAL_ADDRESS: 127.0.0.1:${PORT_PREFIX:-7}106
    ports:
      - 127.0.0.1:${PORT_PREFIX:-7}106:${PORT_PREFIX:-7}106
      - 127.0.0.1:1${PORT_PREFIX:-7}106:16379
    volumes: ["node-6:/data", *secret]

  sentinel-1:
    <<: *sentinel
    environment:
      <<: *settings
      SKERRY_ANNOUNCE_HOST: sentinel-1
      SKERRY_EXTERNAL_ADDRESS: 127.0.0.1:${PORT_PREFIX:-7}201
    ports:
      - 127.0.0.1:${PORT_PREFIX:-7}201:${PORT_PREFIX:-7}201
      - 127.0.0.1:1${PORT_PREFIX:-7}201:36379
    volumes: ["sentinel-1:/data", *secret]

  sentinel-2:
    <<: *sentinel
    environment:
      <<: *settings
      SKERRY_ANNOUNCE_HOST: sentinel-2
      SKERRY_EXTERNAL_ADDRESS: 127.0.0.1:${PORT_PREFIX:-7}202
    ports:
      - 127.0.0.1:${PORT_PREFIX:-7}202:${PORT_PREFIX:-7}202
      - 127.0.0.1:1${PORT_PREFIX:-7}202:36379
    volumes: ["sentinel-2:/data", *secret]

  sentinel-3:
    <<: *sentinel
    environment:
      <<: *settings
      SKERRY_ANNOUNCE_HOST: sentinel-3
      SKERRY_EXTERNAL_ADDRESS: 127.0.0.1:${PORT_PREFIX:-7}203
    ports:
      - 127.0.0.1:${PORT_PREFIX:-7}203:${PORT_PREFIX:-7}203
      - 127.0.0.1:1${PORT_PREFIX:-7}203:36379
    volumes: ["sentinel-3:/data", *secret]

  proxy:
    <<: *member
    command:
      - proxy
      - --bind=*
      - --cluster=sentinel-1:26379,sentinel-2:26379,sentinel-3:26379
    depends_on: [sentinel-1, sentinel-2, sentinel-3]
    environment: *settings
    volumes: [*secret]
    ports:
      - 127.0.0.1:${PORT_PREFIX:-7}100:7100
      - 127.0.0.1:1${PORT_PREFIX:-7}100:17100
    healthcheck:
      <<: *health
      test: skerry check --member --cluster proxy:7100

  # Forms the shards on the first start, and exits.
  init:
    <<: *container
    command: init --cluster=proxy:7100 --shards=3 --replicas=1 --if-needed
    depends_on: [proxy]
    environment: *settings
    volumes: [*secret]
    restart: on-failure

volumes:
  secret:
  node-1:
  node-2:
  node-3:
  node-4:
  node-5:
  node-6:
  sentinel-1:
  sentinel-2:
  sentinel-3:
