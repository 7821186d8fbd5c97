apiVersion: v1
kind: Service
metadata:
  name: athena-analytics-engine
  labels:
    app.kubernetes.io/name: athena-analytics-engine
spec:
  selector:
    app.kubernetes.io/name: athena-analytics
    app.kubernetes.io/component: engine
  ports:
    - name: http
      port: 6688
      targetPort: http
