# The image of every node of a Ray cluster: docker build --tag REGISTRY/bmcount:0.1.0 .
# Ray requires the same Python on all nodes, to the patch version. PyTorch's wheels bring their own CUDA libraries.
FROM python:3.14-slim

# Triton and torch.compile need a C and a C++ compiler. KubeRay's health probes call wget.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ wget \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml README.md /source/
COPY analysis /source/analysis
COPY configs /source/configs
COPY study /source/study
COPY trainable /source/trainable
# Set this to the rayVersion of configs/cluster/rayjob.yaml.
ARG RAY_VERSION=2.61.0
RUN pip install --no-cache-dir /source "ray[default,tune]==${RAY_VERSION}"

RUN useradd --create-home --uid 1000 bmcount && install --directory --owner bmcount /cache
USER 1000
WORKDIR /home/bmcount
# Mount a disk at /cache: it holds the decoded images, the backbone's weights and the compiled kernels.
ENV BMCOUNT_CACHE=/cache/bmcount \
    HF_HOME=/cache/huggingface \
    NUMBA_CACHE_DIR=/cache/numba \
    TORCHINDUCTOR_CACHE_DIR=/cache/inductor \
    RAY_USAGE_STATS_ENABLED=0
CMD ["bmcount", "--help"]
