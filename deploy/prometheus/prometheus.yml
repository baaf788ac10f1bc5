# The least that Prometheus needs to watch one node.
rule_files: [alerts.yml]

scrape_configs:
  - job_name: breastcad
    scrape_interval: 30s
    static_configs:
      - targets: ["127.0.0.1:8080"]
