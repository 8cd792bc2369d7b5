# A first look on one machine: everlearn, Apache Kafka, Prometheus and Grafana. See docs/deploy.md.
name: everlearn

services:
  everlearn:
    build: {context: ., target: cpu}
    environment:
      EVERLEARN_HTTP__TOKEN: ${EVERLEARN_HTTP__TOKEN:?choose a token and export it}
      EVERLEARN_KAFKA__BOOTSTRAP_SERVERS: ${KAFKA_SERVERS:-kafka:19092}
      EVERLEARN_KAFKA__REPLICA: everlearn-0
      # For a cluster and topics of your own. Each is passed on if your shell has it.
      EVERLEARN_KAFKA__EXAMPLES_TOPIC:
      EVERLEARN_KAFKA__REQUESTS_TOPIC:
      EVERLEARN_KAFKA__PREDICTIONS_TOPIC:
      EVERLEARN_KAFKA__DEAD_LETTER_TOPIC:
      EVERLEARN_KAFKA__FEEDBACK_TOPIC:
      EVERLEARN_KAFKA__REPLY_TOPICS:
      EVERLEARN_KAFKA__FORMAT:
      EVERLEARN_KAFKA__ENRICH_INTO:
      EVERLEARN_KAFKA__PASS_HEADERS:
      EVERLEARN_KAFKA__SECURITY_PROTOCOL:
      EVERLEARN_KAFKA__SASL_MECHANISM:
      EVERLEARN_KAFKA__SASL_USERNAME:
      EVERLEARN_KAFKA__SASL_PASSWORD:
      EVERLEARN_KAFKA__OAUTH_TOKEN_URL:
      EVERLEARN_KAFKA__OAUTH_CLIENT_ID:
      EVERLEARN_KAFKA__OAUTH_CLIENT_SECRET:
      EVERLEARN_KAFKA__OAUTH_SCOPE:
      EVERLEARN_KAFKA__OAUTH_EXTENSIONS:
      EVERLEARN_KAFKA__SCHEMA_REGISTRY_URL:
      EVERLEARN_KAFKA__SCHEMA_REGISTRY_USERNAME:
      EVERLEARN_KAFKA__SCHEMA_REGISTRY_PASSWORD:
      EVERLEARN_KAFKA__SCHEMA_REGISTRY_TOKEN:
      EVERLEARN_FIELDS__ID:
      EVERLEARN_FIELDS__TEXT:
      EVERLEARN_FIELDS__LABEL:
      EVERLEARN_FIELDS__SUBJECT:
    ports: ["127.0.0.1:8080:8080"]
    volumes:
      - everlearn:/data
      - ./daemon/demo/tickets.csv:/tickets.csv:ro
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    stop_grace_period: 90s
    restart: unless-stopped
    depends_on:
      kafka: {condition: service_healthy}

  kafka:
    image: apache/kafka:4.1.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      # One listener for the other containers, and one for clients on this machine.
      KAFKA_LISTENERS: INSIDE://:19092,OUTSIDE://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,OUTSIDE://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_NUM_PARTITIONS: 4
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    restart: unless-stopped
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 15s
      timeout: 15s
      start_period: 2m

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - prometheus:/prometheus
      - ./docker/prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ./helm/files/alerts.yaml:/etc/prometheus/alerts.yaml:ro
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.1
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/everlearn.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./docker/grafana/datasource.yaml:/etc/grafana/provisioning/datasources/everlearn.yaml:ro
      - ./docker/grafana/dashboards.yaml:/etc/grafana/provisioning/dashboards/everlearn.yaml:ro
      - ./helm/files/dashboard.json:/etc/grafana/dashboards/everlearn.json:ro
    restart: unless-stopped

volumes:
  everlearn:
  kafka:
  prometheus:
