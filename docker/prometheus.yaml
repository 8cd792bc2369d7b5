global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yaml]

scrape_configs:
  - job_name: everlearn
    static_configs:
      - targets: ["everlearn:8080"]
        labels: {everlearn_role: replica}
