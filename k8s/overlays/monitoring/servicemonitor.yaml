apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: athena-analytics
  labels:
    app.kubernetes.io/name: athena-analytics
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: athena-analytics
  endpoints:
    - port: http
      path: /metrics
      interval: 30s
