# Retoma and its three servers on one machine. See docs/deploy.md.
name: retoma

x-logging: &logging
  driver: json-file
  options: {max-size: 20m, max-file: "5"}

x-settings: &settings
  RETOMA_DATABASE_URL: postgresql://retoma:${POSTGRES_PASSWORD:?run ./new-secrets.sh}@postgres:5432/retoma?sslmode=disable
  RETOMA_KAFKA: kafka:9092
  # The network between the containers does not leave this machine.
  RETOMA_KAFKA_TLS: "false"
  RETOMA_KAFKA_MECHANISM: PLAIN
  RETOMA_KAFKA_USERNAME: retoma
  RETOMA_KAFKA_PASSWORD: ${KAFKA_PASSWORD:?run ./new-secrets.sh}

x-image: &image
  image: ${RETOMA_IMAGE:-retoma}
  # It is built here. A registry's image of the same name would be someone else's.
  pull_policy: never
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: *logging

x-service: &service
  <<: *image
  restart: unless-stopped
  env_file:
    - {path: settings.env, required: false}
  depends_on:
    migrate: {condition: service_completed_successfully}
    # Named here too, so that they stop after the services, which need them to finish their steps.
    kafka: {condition: service_healthy}
    postgres: {condition: service_healthy}
    mosquitto: {condition: service_healthy}
  stop_grace_period: 100s
  healthcheck:
    test:
      - CMD
      - python
      - -Sc
      - |
        from http.client import HTTPConnection
        service = HTTPConnection("127.0.0.1:8080", timeout=4)
        service.request("GET", "/readyz")
        raise SystemExit(service.getresponse().status != 200)
    interval: 10s
    timeout: 5s
    start_period: 60s

services:
  reception:
    <<: *service
    command: [run, reception, --port, "8080"]
    environment:
      <<: *settings
      RETOMA_API_KEY: ${RETOMA_API_KEY:?run ./new-secrets.sh}
    ports: ["127.0.0.1:${RETOMA_PORT:-8080}:8080"]

  processor:
    <<: *service
    command: [run, processor, --port, "8080"]
    environment: *settings
    # The longest step's time-out, and 50 s.
    stop_grace_period: 200s

  contingency:
    <<: *service
    command: [run, contingency, --port, "8080"]
    environment: *settings

  pendency:
    <<: *service
    command: [run, pendency, --port, "8080"]
    environment:
      <<: *settings
      RETOMA_MQTT_URL: mqtt://retoma:${MQTT_PASSWORD:?run ./new-secrets.sh}@mosquitto:1883

  migrate:
    <<: *image
    command: [migrate]
    environment: *settings
    env_file:
      - {path: settings.env, required: false}
    depends_on:
      kafka: {condition: service_healthy}
      postgres: {condition: service_healthy}

  # For gateways: docker compose run --rm accounts add ID --broker URL
  accounts:
    <<: *image
    profiles: [tools]
    user: "1883:1883"
    entrypoint:
      - sh
      - -c
      - exec retoma gateway "$$@" --passwords /mosquitto/data/passwords --acl /mosquitto/data/acl
      - accounts
    command: [--help]
    volumes: ["mosquitto:/mosquitto/data"]
    depends_on:
      mosquitto: {condition: service_healthy}

  kafka:
    image: apache/kafka:4.4.0
    restart: unless-stopped
    logging: *logging
    environment:
      CLUSTER_ID: UmV0b21hIGluIERvY2tlcg
      KAFKA_HEAP_OPTS: -Xmx512m
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      # Only CLIENTS, which needs the password, can be reached from outside this container.
      KAFKA_LISTENERS: CLIENTS://0.0.0.0:9092,CONTROLLER://127.0.0.1:9093,LOCAL://127.0.0.1:9094
      KAFKA_ADVERTISED_LISTENERS: CLIENTS://kafka:9092,LOCAL://127.0.0.1:9094
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: CLIENTS:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT,LOCAL:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: LOCAL
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      KAFKA_SASL_ENABLED_MECHANISMS: PLAIN
      KAFKA_LISTENER_NAME_CLIENTS_PLAIN_SASL_JAAS_CONFIG: >-
        org.apache.kafka.common.security.plain.PlainLoginModule required
        user_retoma="${KAFKA_PASSWORD:?run ./new-secrets.sh}";
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_MESSAGE_MAX_BYTES: "4194304"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: "1"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
      KAFKA_LOG_CLEANER_DEDUPE_BUFFER_SIZE: "8388608"
    volumes: ["kafka:/var/lib/kafka/data"]
    stop_grace_period: 60s
    healthcheck:
      # Kafka's own tools would start a Java runtime for each check.
      test: [CMD, bash, -c, "</dev/tcp/127.0.0.1/9092"]
      interval: 5s
      timeout: 5s
      start_period: 120s

  postgres:
    image: postgres:17-bookworm
    restart: unless-stopped
    logging: *logging
    command: [postgres, --max_connections=200, --shared_buffers=512MB, --max_wal_size=4GB, --checkpoint_timeout=15min]
    environment:
      POSTGRES_USER: retoma
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run ./new-secrets.sh}
      POSTGRES_INITDB_ARGS: --encoding=UTF8 --locale=C
    volumes: ["postgres:/var/lib/postgresql/data"]
    shm_size: 256m
    stop_grace_period: 60s
    healthcheck:
      # Over TCP: at its first start, the image runs a passing server on the Unix socket alone.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=retoma]
      interval: 5s
      timeout: 5s
      start_period: 120s

  mosquitto:
    image: eclipse-mosquitto:2.0.22
    restart: unless-stopped
    logging: *logging
    user: "1883:1883"
    environment:
      MQTT_PASSWORD: ${MQTT_PASSWORD:?run ./new-secrets.sh}
    # Sets Retoma's own account, and keeps those of the gateways.
    command:
      - sh
      - -ec
      - |
        umask 077
        cd /mosquitto/data
        touch passwords
        mosquitto_passwd -b passwords retoma "$$MQTT_PASSWORD"
        [ -s acl ] || printf '%s\n' 'user retoma' \
          'topic write retoma/gateways/+/commands' \
          'topic read retoma/gateways/+/acks' \
          'topic read retoma/gateways/+/status' \
          'topic read $$SYS/#' >acl
        exec mosquitto -c /mosquitto/config/mosquitto.conf
    volumes:
      - ./mosquitto.conf:/mosquitto/config/mosquitto.conf:ro
      - mosquitto:/mosquitto/data
    ports: ["127.0.0.1:${MQTT_PORT:-1883}:1884"]
    healthcheck:
      test: [CMD, nc, -z, 127.0.0.1, "1883"]
      interval: 10s
      timeout: 5s
      start_period: 30s

volumes:
  kafka:
  postgres:
  mosquitto:
