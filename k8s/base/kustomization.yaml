apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
# secret.example.yaml is left out on purpose: applying this must never reset the real Secret.
resources:
  - deployment.yaml
  - service.yaml
  - networkpolicy.yaml
  - cronjob.yaml
configMapGenerator:
  # Any setting may go here. A change rolls the Deployment.
  - name: athena-analytics
    literals:
      - ARANGODB_URL=http://arangodb:8529
      - ARANGODB_DATABASE=athena_ltm
      - ATHENA_ANALYTICS_DEADLINE=14400
images:
  - name: athena-analytics
    newTag: 0.2.0
