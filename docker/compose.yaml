# The service with PostgreSQL, and on request a worker for this machine's GPUs. See docs/operating.md.
name: gemmtune

x-worker: &worker
  restart: unless-stopped
  init: true
  stop_grace_period: 30s
  depends_on:
    - service
  environment:
    GEMMTUNE_SERVER: http://service:8000
    GEMMTUNE_TOKEN: ${WORKER_TOKEN:-}

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: gemmtune
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?put POSTGRES_PASSWORD in docker/.env}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, which the image opens only once it has created the database.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=gemmtune]
      interval: 2s
      retries: 30

  service:
    image: gemmtune/service:0.2.0
    build:
      context: ..
      dockerfile: docker/Dockerfile
      target: service
    restart: unless-stopped
    stop_grace_period: 30s
    depends_on:
      postgres:
        condition: service_healthy
    environment:
      GEMMTUNE_DB: postgresql://gemmtune@postgres/gemmtune
      PGPASSWORD: ${POSTGRES_PASSWORD}
    ports:
      - ${PUBLISH:-127.0.0.1:8000}:8000
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]

  rocm:
    <<: *worker
    profiles: [rocm]
    image: gemmtune/rocm:0.2.0
    build:
      context: ..
      dockerfile: docker/Dockerfile
      target: rocm
      args: [ROCM_IMAGE]
    devices: [/dev/kfd, /dev/dri]
    # The host's group that owns the GPUs: stat -c %g /dev/kfd
    group_add: [video, "${RENDER_GID:-110}"]

  cuda:
    <<: *worker
    profiles: [cuda]
    image: gemmtune/cuda:0.2.0
    build:
      context: ..
      dockerfile: docker/Dockerfile
      target: cuda
      args: [CUDA_IMAGE]
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu]}

volumes:
  postgres:
