apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: athena-analytics-scrape
  labels:
    app.kubernetes.io/name: athena-analytics
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: athena-analytics
      app.kubernetes.io/component: service
  policyTypes: [Ingress]
  ingress:
    - from:
        # Prometheus, in whichever namespace it runs.
        - namespaceSelector: {}
          podSelector:
            matchLabels:
              app.kubernetes.io/name: prometheus
      ports:
        - port: http
          protocol: TCP
