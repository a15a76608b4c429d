# One image for the server and the agents. From the repository's root:
#   docker build -f deploy/Dockerfile -t trustfed:cpu .
#   docker build -f deploy/Dockerfile -t trustfed:cuda --build-arg DEVICE=cuda .
ARG BASE_IMAGE=python:3.14.8-slim-bookworm
ARG DEVICE=cpu

FROM ${BASE_IMAGE} AS venv
ENV PATH=/opt/venv/bin:$PATH PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
RUN python3 -m venv /opt/venv
WORKDIR /source
COPY constraints.txt ./

# PyTorch's default build brings the CUDA libraries with it, so only the CPU build needs a step of its own.
FROM venv AS torch-cuda

FROM venv AS torch-cpu
ARG TORCH_CPU_INDEX=https://download.pytorch.org/whl/cpu
RUN pip install -c constraints.txt --no-deps --index-url "$TORCH_CPU_INDEX" torch

FROM torch-${DEVICE} AS dependencies
COPY pyproject.toml ./
RUN python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" \
        > requirements.txt \
    && pip install -c constraints.txt -r requirements.txt

FROM venv AS package
RUN pip install -c constraints.txt hatchling
COPY . .
RUN pip install --no-deps --no-build-isolation --root /package .

FROM ${BASE_IMAGE}
# A new volume takes its owner from the folder that it is mounted on. /agents is for the compose file's set-up step.
RUN useradd --uid 10001 --user-group --home-dir /tmp --no-create-home trustfed \
    && install -d -o trustfed -g trustfed -m 700 /state /models /config $(seq -f /agents/agent-%g 0 6)
COPY --from=dependencies /opt/venv /opt/venv
COPY --from=package /package/opt/venv /opt/venv
# On a GPU, PyTorch would otherwise compile some kernels with Triton, which needs a C compiler.
ENV TORCH_DISABLE_NATIVE_JIT=1
ENV PATH=/opt/venv/bin:$PATH HF_HOME=/models HF_HUB_DISABLE_TELEMETRY=1 PYTHONUNBUFFERED=1
ENV TRUSTFED_SERVER_STATE=/state TRUSTFED_STATE=/state
USER 10001:10001
EXPOSE 50051 9464
# This is the server's check. An agent opens no port and exits when it can't go on, so run one with --no-healthcheck.
HEALTHCHECK --interval=15s --timeout=10s --start-period=10m CMD ["trustfed", "status", "--check"]
CMD ["trustfed", "server", "--config", "/config/federation.toml"]
