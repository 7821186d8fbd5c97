# The direct overlay, with a standalone Spark cluster for nights that do not fit the job's pod.
# The image must be built with --build-arg SPARK=1. To use a cluster that you have already, leave
# out master.yaml and workers.yaml, and change the master's URL.
# Name your own bucket below, and make the Secret that secret.example.yaml describes.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../direct
  - master.yaml
  - workers.yaml
  - networkpolicy.yaml
patches:
  - path: cronjob.yaml
configMapGenerator:
  - name: athena-analytics
    behavior: merge
    literals:
      - ATHENA_ANALYTICS_BACKEND=local,spark
      - ATHENA_ANALYTICS_SPARK_MASTER=spark://athena-analytics-spark:7077
      - ATHENA_ANALYTICS_SPARK_STAGING=s3://BUCKET/staging
      - 'ATHENA_ANALYTICS_SPARK_CONF={"spark.driver.memory": "512m"}'
images:
  - name: athena-analytics
    newTag: 0.2.0-spark
