# The base, the MCP server, and the route that enriches Athena's search. Add Athena's JWT secret or
# keys to the Secret.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
  - deployment.yaml
  - service.yaml
  - networkpolicy.yaml
  - httproute.yaml
configMapGenerator:
  - name: athena-analytics
    behavior: merge
    literals:
      # Athena's own Service. The Gateway's address would send each search back here.
      - ATHENA_ANALYTICS_ATHENA_URL=http://athena:8080
images:
  - name: athena-analytics
    newTag: 0.2.0
