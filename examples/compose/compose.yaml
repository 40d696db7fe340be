# A serve, its watcher and Prometheus: docker compose up --build
# The status page is at http://localhost:9477, and the alerts at http://localhost:9090/alerts.
services:
  vllm:
    image: vllm/vllm-openai
    command: [ibm-granite/granite-4.0-350m, --enable-auto-tool-choice, --tool-call-parser=hermes]
    ipc: host
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: 1, capabilities: [gpu] }]
  preflight:
    build: ../..
    command: [watch, --config=/config/preflight.toml, --evidence-dir=/data/evidence, "--listen=0.0.0.0:9477"]
    ports: ["127.0.0.1:9477:9477"]
    volumes: ["./preflight.toml:/config/preflight.toml:ro", "evidence:/data"]
    restart: unless-stopped
  prometheus:
    image: prom/prometheus
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../watch-alerts.yml:/etc/watch-alerts.yml:ro
volumes:
  evidence:
