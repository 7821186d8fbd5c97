FROM python:3.15-slim-trixie

# --build-arg SPARK=1 adds the Spark back end, which cannot start under a user without a name.
ARG SPARK=
RUN if [ -n "$SPARK" ]; then \
        apt-get update \
        && apt-get install --yes --no-install-recommends default-jre-headless procps \
        && useradd --uid 10001 --no-create-home --home-dir /tmp athena \
        && rm -rf /var/lib/apt/lists/*; \
    fi

# Kernels that were compiled for the build machine's processor would be compiled anew on any other.
# Name the oldest processor among your nodes, such as x86-64-v3, to let them use more of it.
ARG CPU=generic
ENV NUMBA_CPU_NAME=$CPU NUMBA_CPU_FEATURES="" PATH=/opt/athena/bin:$PATH

# The build downloads the embedding model to this directory, so that a pod needs no network for it.
ENV HF_HUB_CACHE=/opt/athena/models

COPY . /src
RUN python -m venv /opt/athena \
    && pip install --no-cache-dir --constraint /src/constraints.txt "/src[hdfs,mcp${SPARK:+,spark}]" \
    && python /src/docker/download_model.py \
    && python /src/docker/warm_up.py \
    && rm -rf /src

# The compiled kernels are read from the installation. Any that the build missed are kept here.
ENV NUMBA_CACHE_DIR=/tmp/kernels
USER 10001:10001
WORKDIR /tmp
EXPOSE 8080 8081
ENTRYPOINT ["athena-analytics"]
CMD ["serve", "--host", "0.0.0.0"]
