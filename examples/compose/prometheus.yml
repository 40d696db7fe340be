global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [../watch-alerts.yml]
scrape_configs:
  - job_name: preflight
    static_configs:
      - targets: ["preflight:9477"]
