# `docker compose up`, then open http://localhost:3000. See docs/compose.md.
name: trustfed-demo

x-confined: &confined
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: json-file
    options: {max-size: 10m, max-file: "3"}

x-trustfed: &trustfed
  <<: *confined
  image: trustfed:cpu
  pull_policy: never
  init: true
  stop_grace_period: 60s
  read_only: true
  tmpfs: [/tmp]

x-after-setup: &after-setup
  setup: {condition: service_completed_successfully}

x-offline: &offline
  HF_HUB_OFFLINE: "1"
  HF_HUB_DISABLE_PROGRESS_BARS: "1"

x-agent: &agent
  <<: *trustfed
  command: [agent]
  environment:
    TRUSTFED_SERVER: server:50051
    TRUSTFED_TOKEN_FILE: /state/join-token
    TRUSTFED_DATA: /state/train.jsonl
    TRUSTFED_THREADS: "1"
    <<: *offline
  depends_on: *after-setup
  networks: [federation]
  healthcheck: {disable: true}
  restart: on-failure:3
  mem_limit: 850m

x-drill: &drill
  <<: *agent
  command: [trustfed, drill, --attack, "${TRUSTFED_ATTACK:-label-flip}"]

services:
  # Downloads the model, and gives each agent its rows and a join token in a volume of its own.
  setup:
    <<: *trustfed
    command: [python, -m, trustfed_lab.compose]
    environment:
      TRUSTFED_ROUNDS:
    healthcheck: {disable: true}
    mem_limit: 1g
    volumes:
      - models:/models
      - config:/config
      - server:/state
      - agent-0:/agents/agent-0
      - agent-1:/agents/agent-1
      - agent-2:/agents/agent-2
      - agent-3:/agents/agent-3
      - agent-4:/agents/agent-4
      - agent-5:/agents/agent-5
      - agent-6:/agents/agent-6

  server:
    <<: *trustfed
    build: {context: ., dockerfile: deploy/Dockerfile}
    # Metrics listen only on the network that has this alias, so that an attacker can't watch its own trust.
    command: [trustfed, server, --config, /config/federation.toml, --metrics, "trustfed-metrics:9464"]
    environment: *offline
    depends_on: *after-setup
    networks:
      default: {aliases: [trustfed-metrics]}
      federation:
    ports: ["${TRUSTFED_BIND:-127.0.0.1}:50051:50051"]
    volumes: ["server:/state", "config:/config:ro", "models:/models:ro"]
    restart: on-failure:3
    # With room for a command such as `trustfed export`, which loads the model again.
    mem_limit: 1500m

  agent-0: {<<: *agent, volumes: ["agent-0:/state", "models:/models:ro"]}
  agent-1: {<<: *agent, volumes: ["agent-1:/state", "models:/models:ro"]}
  agent-2: {<<: *agent, volumes: ["agent-2:/state", "models:/models:ro"]}
  agent-3: {<<: *agent, volumes: ["agent-3:/state", "models:/models:ro"]}
  agent-4: {<<: *agent, volumes: ["agent-4:/state", "models:/models:ro"]}
  agent-5: {<<: *drill, volumes: ["agent-5:/state", "models:/models:ro"]}
  agent-6: {<<: *drill, volumes: ["agent-6:/state", "models:/models:ro"]}

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./deploy/prometheus:/etc/prometheus:ro,z", "prometheus:/prometheus"]
    restart: on-failure:3
    mem_limit: 256m

  grafana:
    <<: *confined
    image: grafana/grafana:12.2.1
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/trustfed.json
      # Grafana calls nobody.
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./deploy/grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro,z
      - ./deploy/grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro,z
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro,z
    restart: on-failure:3
    mem_limit: 400m

networks:
  # From here an agent reaches the server, and neither the monitoring nor the internet.
  federation: {internal: true}

volumes:
  models:
  config:
  server:
  prometheus:
  agent-0:
  agent-1:
  agent-2:
  agent-3:
  agent-4:
  agent-5:
  agent-6:
