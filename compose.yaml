# Real servers for `make test-arangodb`, which docs/arangodb.md describes. They keep no data.
name: athena-analytics

x-server: &server
  environment:
    ARANGO_ROOT_PASSWORD: contract
  # A single server then demands WITH, as a cluster does.
  command: [arangod, --query.require-with=true]
  healthcheck:
    test:
      - CMD
      - arangosh
      - --server.password=contract
      - --javascript.execute-string=db._version()
    interval: 3s
    timeout: 10s
    retries: 40

services:
  arangodb-3.11:
    <<: *server
    image: arangodb:3.11
    ports: ["127.0.0.1:8511:8529"]
  arangodb-3.12:
    <<: *server
    image: arangodb:3.12
    ports: ["127.0.0.1:8512:8529"]
