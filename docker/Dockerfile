# Three images, all built from the repository's root:
#
#   docker build -f docker/Dockerfile --target service -t gemmtune/service:0.2.0 .
#   docker build -f docker/Dockerfile --target rocm -t gemmtune/rocm:0.2.0 --build-arg ROCM_IMAGE=your/app .
#   docker build -f docker/Dockerfile --target cuda -t gemmtune/cuda:0.2.0 --build-arg CUDA_IMAGE=your/app .
#
# A result holds for one build of the GPU library, so a worker's base must be your application's image.
# It needs Python with pip, installed where any user can read it. Before 3.11, a second Python is added.
ARG PYTHON_IMAGE=python:3.12-slim
ARG ROCM_IMAGE=rocm/pytorch:rocm7.1.1_ubuntu24.04_py3.12_pytorch_release_2.9.1
ARG CUDA_IMAGE=pytorch/pytorch:2.9.1-cuda12.8-cudnn9-runtime

FROM ${PYTHON_IMAGE} AS wheel
COPY . /source
RUN python3 -m pip wheel --no-cache-dir --no-deps --wheel-dir /dist /source
COPY docker/install.sh /dist/

FROM ${PYTHON_IMAGE} AS service
RUN --mount=from=wheel,source=/dist,target=/dist sh /dist/install.sh postgres
USER 10001:10001
WORKDIR /home/gemmtune
ENV GEMMTUNE_HOST=0.0.0.0 GEMMTUNE_NO_WORKER=1
EXPOSE 8000
HEALTHCHECK --interval=10s --start-period=20s \
    CMD ["python3", "-c", "import urllib.request as web; web.urlopen('http://127.0.0.1:8000/readyz', timeout=5)"]
ENTRYPOINT ["gemmtune"]
CMD ["serve"]

FROM ${ROCM_IMAGE} AS rocm
USER 0
RUN --mount=from=wheel,source=/dist,target=/dist sh /dist/install.sh rocm
USER 10001:10001
WORKDIR /home/gemmtune
ENTRYPOINT ["gemmtune"]
CMD ["worker"]

FROM ${CUDA_IMAGE} AS cuda
USER 0
RUN --mount=from=wheel,source=/dist,target=/dist sh /dist/install.sh cuda
USER 10001:10001
WORKDIR /home/gemmtune
ENTRYPOINT ["gemmtune"]
CMD ["worker"]
