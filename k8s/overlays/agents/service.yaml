apiVersion: v1
kind: Service
metadata:
  name: athena-analytics-mcp
  labels:
    app.kubernetes.io/name: athena-analytics
spec:
  selector:
    app.kubernetes.io/name: athena-analytics
    app.kubernetes.io/component: mcp
  ports:
    - name: http
      port: 8081
      targetPort: http
