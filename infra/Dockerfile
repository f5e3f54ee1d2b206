# Three images, built from the repository's root: docker build --file infra/Dockerfile --target TARGET .
#   control-plane   migrate, serve, jobs and admin; no torch and no CUDA
#   cpu-worker      the torch engine
#   gpu-worker      vLLM's own image, with the launcher beside it
# All run as 2000:0, the user that vLLM's image is prepared for, so one cache volume suits either worker.

ARG PYTHON_IMAGE=python:3.11.14-slim-bookworm
ARG VLLM_IMAGE=vllm/vllm-openai:v0.36.0


FROM ${PYTHON_IMAGE} AS wheel
WORKDIR /source
COPY requirements requirements
RUN pip install --no-cache-dir --constraint requirements/dev.txt hatchling
COPY . .
RUN pip wheel --no-deps --no-build-isolation --wheel-dir /wheel .


FROM ${PYTHON_IMAGE} AS base
RUN useradd --uid 2000 --gid 0 --create-home draftline && python -m venv /opt/draftline
# All that lasts is in PostgreSQL or at DRAFTLINE_FILES_URL, so the data folder is scratch space.
ENV PATH=/opt/draftline/bin:$PATH PYTHONUNBUFFERED=1 DRAFTLINE_ENV=production DRAFTLINE_DATA_DIR=/tmp/draftline
COPY requirements/control-plane.txt /opt/draftline/
RUN pip install --no-cache-dir --no-deps --requirement /opt/draftline/control-plane.txt
ENTRYPOINT ["draftline"]


FROM base AS cpu-worker
# The engine builds its kernels for the CPU that it finds.
RUN apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev && rm -r /var/lib/apt/lists/*
# PyPI's torch for Linux brings gigabytes of CUDA libraries. Name the index of its CPU builds to do without them.
ARG TORCH_INDEX=
COPY requirements/run.txt /opt/draftline/
RUN pip install --no-cache-dir ${TORCH_INDEX:+--no-deps --index-url "$TORCH_INDEX"} "$(grep '^torch==' /opt/draftline/run.txt)" \
    && pip install --no-cache-dir --no-deps --requirement /opt/draftline/run.txt \
    && install --directory --owner 2000 --group 0 --mode 775 /cache
RUN --mount=from=wheel,source=/wheel,target=/wheel pip install --no-cache-dir --no-deps /wheel/*.whl
ENV XDG_CACHE_HOME=/cache HF_HOME=/cache/huggingface
USER 2000:0
EXPOSE 8001
CMD ["worker", "--host", "0.0.0.0", "--port", "8001"]


FROM ${VLLM_IMAGE} AS gpu-worker
# Fetch FlashInfer's kernels, so that no container has to compile them. `vllm download-kernels` would need a GPU.
RUN python3 -m flashinfer download-kernels && command -v ninja
# An environment of its own, off the PATH, leaves vLLM's packages as its makers pinned them.
COPY requirements/control-plane.txt /tmp/
RUN uv venv --python "$(command -v python3)" /opt/draftline \
    && uv pip install --python /opt/draftline --no-cache --no-deps --requirement /tmp/control-plane.txt \
    && ln -s /opt/draftline/bin/draftline /usr/local/bin/draftline \
    && install --directory --owner 2000 --group 0 --mode 775 /cache
RUN --mount=from=wheel,source=/wheel,target=/wheel uv pip install --python /opt/draftline --no-cache --no-deps /wheel/*.whl
# Compiled kernels are kept beside the weights, as they too take minutes to make again.
ENV HOME=/home/vllm XDG_CACHE_HOME=/cache HF_HOME=/cache/huggingface VLLM_CACHE_ROOT=/cache/vllm \
    TRITON_CACHE_DIR=/cache/triton FLASHINFER_WORKSPACE_BASE=/cache/flashinfer \
    PYTHONUNBUFFERED=1 DRAFTLINE_ENV=production DRAFTLINE_DATA_DIR=/tmp/draftline
USER 2000:0
WORKDIR /home/vllm
EXPOSE 8001
ENTRYPOINT ["draftline"]
CMD ["worker", "--list-presets"]


FROM base AS control-plane
# For names in any script on statements.
RUN apt-get update && apt-get install --yes --no-install-recommends fonts-noto-core fonts-noto-cjk && rm -r /var/lib/apt/lists/*
# A new volume that is mounted here takes this owner.
RUN install --directory --owner 2000 --group 0 --mode 700 /files
RUN --mount=from=wheel,source=/wheel,target=/wheel pip install --no-cache-dir --no-deps /wheel/*.whl
USER 2000:0
EXPOSE 8000
CMD ["serve", "--host", "0.0.0.0", "--port", "8000"]
