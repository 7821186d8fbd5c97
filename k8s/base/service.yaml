apiVersion: v1
kind: Service
metadata:
  name: athena-analytics
  labels:
    app.kubernetes.io/name: athena-analytics
spec:
  selector:
    app.kubernetes.io/name: athena-analytics
    app.kubernetes.io/component: service
  ports:
    - name: http
      port: 8080
      targetPort: http
