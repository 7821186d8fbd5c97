apiVersion: apps/v1
kind: Deployment
metadata:
  name: athena-analytics-mcp
  labels:
    app.kubernetes.io/name: athena-analytics
spec:
  replicas: 1
  revisionHistoryLimit: 3
  selector:
    matchLabels:
      app.kubernetes.io/name: athena-analytics
      app.kubernetes.io/component: mcp
  template:
    metadata:
      labels:
        app.kubernetes.io/name: athena-analytics
        app.kubernetes.io/component: mcp
    spec:
      automountServiceAccountToken: false
      # They would be named ATHENA_ANALYTICS_*, like the settings.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: mcp
          image: athena-analytics
          args: [mcp, --http, --host, 0.0.0.0, --port, "8081"]
          ports:
            - name: http
              containerPort: 8081
          envFrom:
            - configMapRef:
                name: athena-analytics
            - secretRef:
                name: athena-analytics
          resources:
            requests:
              cpu: 250m
              ephemeral-storage: 6Gi
              memory: 1Gi
            limits:
              cpu: "2"
              memory: 1Gi
          startupProbe:
            httpGet:
              path: /health
              port: http
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 30
          livenessProbe:
            httpGet:
              path: /health
              port: http
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet:
              path: /health
              port: http
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 3
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: tmp
              mountPath: /tmp
      volumes:
        - name: tmp
          emptyDir:
            # For 10 million edges in one scope: see "Sizing" in docs/operations.md.
            sizeLimit: 6Gi
