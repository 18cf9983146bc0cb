apiVersion: 1
providers:
  - name: transom
    options: {path: /etc/grafana/dashboards}
