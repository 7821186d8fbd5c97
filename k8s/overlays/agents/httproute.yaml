# Sends SearchMemory and MCP to this project, and all else to Athena. Set the Gateway, the host, and
# the name and port of Athena's Service. Replace Athena's own route for this host by this one.
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: athena-analytics-agents
  labels:
    app.kubernetes.io/name: athena-analytics
spec:
  parentRefs:
    - name: gateway
      namespace: gateway
  hostnames: [memory.example.com]
  # Support for regular expressions, and their precedence over a prefix, depend on the controller.
  rules:
    - matches:
        - method: POST
          path:
            type: RegularExpression
            value: ^/api/v1/sessions/[^/]+/context/search$
      backendRefs:
        - name: athena-analytics
          port: 8080
    - matches:
        - path:
            type: Exact
            value: /mcp
      backendRefs:
        - name: athena-analytics-mcp
          port: 8081
    - backendRefs:
        - name: athena
          port: 8080
