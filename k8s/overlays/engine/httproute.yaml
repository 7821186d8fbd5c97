# The same routing as proxy/nginx.conf. Set the Gateway, which terminates TLS, the host, and the name
# of ArangoDB's Service, which must be in this namespace. This makes ArangoDB reachable at that host.
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: athena-analytics-engine
  labels:
    app.kubernetes.io/name: athena-analytics
spec:
  parentRefs:
    - name: gateway
      namespace: gateway
      sectionName: https
  hostnames: [graph.example.com]
  # The Gateway API has no limit on a body's size. If your controller has one, raise it for
  # ArangoDB's bulk writes.
  rules:
    - matches:
        - path: {type: PathPrefix, value: /gral}
        - path: {type: PathPrefix, value: /gen-ai}
        - path: {type: PathPrefix, value: /_platform}
        - path: {type: PathPrefix, value: /graph-analytics}
      timeouts:
        request: 1h
      backendRefs:
        - name: athena-analytics-engine
          port: 6688
    - matches:
        - path: {type: PathPrefix, value: /}
      timeouts:
        request: 1h
      backendRefs:
        - name: arangodb
          port: 8529
