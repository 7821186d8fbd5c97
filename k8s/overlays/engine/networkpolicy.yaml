# Egress is left open, since only you know where the database and DNS are.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: athena-analytics-engine
  labels:
    app.kubernetes.io/name: athena-analytics
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: athena-analytics
      app.kubernetes.io/component: engine
  policyTypes: [Ingress]
  ingress:
    - from:
        # Set this to the namespace of your Gateway's pods.
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: gateway
        # Give this label to any pod that calls the engine directly.
        - podSelector:
            matchLabels:
              athena-analytics/client: "true"
      ports:
        - port: http
          protocol: TCP
