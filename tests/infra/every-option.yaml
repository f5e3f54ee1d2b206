# On top of the chart's example, this takes each branch of the templates that the example does not.
env: {DRAFTLINE_LOG_LEVEL: warning}
images: {tag: "7", pullSecrets: [registry]}
files: {url: "s3://draftline/files", region: eu-west-1, endpoint: "https://s3.example.com"}
controlPlane:
  serviceAccountName: default
  nodeSelector: {role: control}
  tolerations: [{key: control, operator: Exists}]
gateway: {processes: 2}
tuner:
  replicas: 1
  runtimeClassName: nvidia
  resources:
    limits: {nvidia.com/gpu: 1}
keda: {authenticationRef: prometheus, authModes: bearer, selector: 'job="draftline"'}
monitoring:
  labels: {release: prometheus}

pools:
  canary:
    preset: qwen3.8-27b
    presetsConfigMap: presets
    args: ["--", "--max-model-len=131072"]
    env: {VLLM_LOGGING_LEVEL: DEBUG}
    joinTokenKey: second-canary-token
    gpusPerWorker: 2
    weight: 0
    runtimeClassName: nvidia
    nodeSelector: {gpu: h200}
    cache: {existingClaim: weights}
    resources:
      limits: {memory: 128Gi}
  cpu:
    engine: torch
    fallback: true
    weight: 1000000
    args: [--max-concurrency=4]
    cache: {storageClass: fast, accessMode: ReadWriteOnce, size: 5Gi}

models:
  qwen3.8-27b:
    pools: [qwen, canary]
    contextLength: 131072
