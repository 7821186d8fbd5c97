# Fill in a copy and apply that, or use `kubectl create secret` as docs/operations.md shows.
# With an empty key the service refuses to start.
apiVersion: v1
kind: Secret
metadata:
  name: athena-analytics
stringData:
  ATHENA_ANALYTICS_API_KEY: ""
  # A second key that can only read, but reads every user. It must differ from the first.
  # ATHENA_ANALYTICS_READ_KEY: ""
  # Athena's own credentials, with which each agent reaches only its user or tenant.
  # ATHENA_ANALYTICS_JWT_SECRET: ""
  # ATHENA_ANALYTICS_TENANT_KEYS: ""
  ARANGODB_USER: athena_analytics
  ARANGODB_PASSWORD: ""
