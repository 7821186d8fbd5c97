# Admits the Gateway's proxies. Set the namespace in which they run.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: athena-analytics-agents
  labels:
    app.kubernetes.io/name: athena-analytics
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: athena-analytics
    matchExpressions:
      - key: app.kubernetes.io/component
        operator: In
        values: [service, mcp]
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: gateway
        - podSelector:
            matchLabels:
              athena-analytics/client: "true"
      ports:
        - port: http
          protocol: TCP
