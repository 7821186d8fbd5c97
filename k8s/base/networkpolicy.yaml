# Egress is left open, since only you know where the database and DNS are.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: athena-analytics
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
        # The CronJob's pod has this label. Give it to any other pod that calls the API.
        - podSelector:
            matchLabels:
              athena-analytics/client: "true"
      ports:
        - port: http
          protocol: TCP
