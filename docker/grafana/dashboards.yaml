apiVersion: 1
providers:
  - name: everlearn
    type: file
    options: {path: /etc/grafana/dashboards}
