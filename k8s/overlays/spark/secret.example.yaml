# The job and the workers reach the staging bucket with these variables. Fill in a copy and apply
# that. Leave out AWS_ENDPOINT_URL for Amazon's own S3.
apiVersion: v1
kind: Secret
metadata:
  name: athena-analytics-staging
stringData:
  AWS_ACCESS_KEY_ID: ""
  AWS_SECRET_ACCESS_KEY: ""
  AWS_REGION: ""
  AWS_ENDPOINT_URL: ""
