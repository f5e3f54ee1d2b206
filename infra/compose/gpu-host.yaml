# A GPU worker on another host, which joins over the private network. docs/running/deploying.md says what its .env holds.
name: draftline-gpu

services:
  gpu-worker:
    extends: {file: workers.yaml, service: gpu-worker}
    command:
      - worker
      - --engine=vllm
      - --preset=${GPU_PRESET:?name a preset}
      - --host=0.0.0.0
      - --port=8001
      - --join=http://${GATEWAY_ADDRESS:?give the gateway host's private address}:8000
      - --advertise=http://${PRIVATE_ADDRESS:?give this host's private address}:8001
      - --drain-seconds=300
      - --ready-file=/tmp/ready
    # On that address alone: whoever reaches a worker is not metered.
    ports: ["${PRIVATE_ADDRESS}:8001:8001"]

volumes:
  cache:
