# docs/running/deploying.md is the manual, and example.yaml a whole installation.

# Required: the site's host name. It is served over https only.
host: ""
# Required: the addresses or networks of the ingress controller's pods.
trustedProxies: []

# A Secret that you make. The chart holds no secret of its own.
secret:
  name: draftline
  # Passed to the control plane where the Secret has them.
  optionalKeys:
    - DRAFTLINE_SMTP_URL
    - DRAFTLINE_STRIPE_SECRET_KEY
    - DRAFTLINE_STRIPE_WEBHOOK_SECRET
    - AWS_ACCESS_KEY_ID
    - AWS_SECRET_ACCESS_KEY
    - OTEL_EXPORTER_OTLP_HEADERS

# Where batches' files are kept. With no url, batches are off.
files:
  url: "" # s3://BUCKET or s3://BUCKET/PREFIX
  region: ""
  endpoint: "" # of an S3 server other than Amazon's, as in https://s3.example.com

# More settings for the control plane, as in DRAFTLINE_LOG_LEVEL: warning.
env: {}

images:
  controlPlane: draftline/control-plane
  cpuWorker: draftline/cpu-worker
  gpuWorker: draftline/gpu-worker
  tag: "" # the chart's appVersion
  pullSecrets: []

# Where the gateway, the jobs and the migration run.
controlPlane:
  serviceAccountName: "" # one of yours, whose cloud role reaches the bucket in place of keys
  nodeSelector: {}
  tolerations: []

gateway:
  minReplicas: 2
  maxReplicas: 10
  targetCpuPercent: 60
  processes: 1 # each uses up to one core and 35 database connections
  noticeSeconds: 10 # for the ingress to hear that a pod is stopping
  graceSeconds: 300 # for its streams to finish
  resources:
    requests: {cpu: "1", memory: 512Mi, ephemeral-storage: 2Gi} # for each process, uploads can take 2Gi of /tmp
    limits: {memory: 2Gi}

jobs:
  replicas: 1 # beside the one that also keeps the schedule
  resources:
    requests: {cpu: 100m, memory: 256Mi, ephemeral-storage: 3Gi} # a batch's results are put together in /tmp
    limits: {memory: 1Gi}

# Runs the jobs that tune drafters, one at a time in each pod. With none, such a job waits.
tuner:
  replicas: 0
  resources: # for a GPU, add nvidia.com/gpu to its limits
    requests: {cpu: "2", memory: 6Gi, ephemeral-storage: 20Gi}
  runtimeClassName: ""
  nodeSelector: {}
  tolerations: []

# Whether the migration job also declares the pools and models below. Only what has changed here since the last
# upgrade is declared again. The database keeps the last values.
declare: true

# By name. Each takes what it leaves out from poolDefaults.
pools: {}

# These suit the Qwen presets. example-deepseek.yaml has what DeepSeek's needs.
poolDefaults:
  engine: vllm # or torch, for the CPU worker
  preset: ""
  servedModel: "" # the model's name on the workers, and the only one that the pool admits; by default the preset's
  kind: "" # embedding or rerank, for a model that does not generate
  # imageTokens: 4098 # a new pool learns it. Set it for one that served before it could see, or to 0 for no images
  presetsConfigMap: "" # holds presets of your own, one key a file
  args: [] # more options for `draftline worker`; those after "--" go to vLLM
  env: {}
  joinTokenKey: "" # in the Secret; by default join-token-POOL
  minWorkers: 0
  maxWorkers: 1
  targetLoadPercent: 70
  workerConcurrency: 8 # until a worker says
  gpusPerWorker: 1 # as in the preset
  gpuHourCost: "0" # USD, in quotes
  weight: 100
  fallback: false
  loadSeconds: 1800 # to fetch the weights, load them and compile
  drainSeconds: 300
  rollOutAtOnce: 1 # workers that a roll-out or a node's drain may stop together
  sharedMemory: 8Gi # counts towards a memory limit
  cache:
    existingClaim: ""
    size: 200Gi
    storageClass: ""
    accessMode: ReadWriteMany # ReadWriteOnce keeps all of the pool's workers on one node
  resources:
    requests: {cpu: "4", memory: 32Gi}
  runtimeClassName: ""
  nodeSelector: {}
  affinity: {}
  tolerations: []

# By name: pools, contextLength, and inputPrice, outputPrice and cachedInputPrice in USD for a million tokens.
# A model that embeds or reranks has no outputPrice. discountPercent, for batches and flex, is 50 unless given.
models: {}

keda:
  enabled: true # without it, each pool runs its maxWorkers
  prometheusUrl: "" # required
  authenticationRef: "" # a TriggerAuthentication for that Prometheus
  authModes: "" # as in bearer
  selector: "" # labels that pick out this installation's series; by default its namespace
  # The pool's own maximum is already in the metric. This is only a backstop, so that staff can raise that one.
  replicaLimit: 100
  # A request waits 50 s for an empty pool and a model loads for minutes, so a worker must outlast the wish for it.
  cooldownSeconds: 900 # on top of loadSeconds, before the last worker stops
  scaleDownSeconds: 900 # before any other does

ingress:
  enabled: true
  className: ""
  tlsSecret: draftline-tls
  # For both NGINX controllers. An answer that is not streamed sends nothing until it is whole, and the limit on
  # bodies is just above the gateway's for a file, so that clients get its error. Bodies are not buffered, so that a
  # stranger's is refused before it reaches any disk. A stored response's id is its key, and is in some paths, so those
  # are not logged. For F5's controller, see to those two yourself: `proxy_request_buffering` and `access-log-off`.
  annotations:
    nginx.ingress.kubernetes.io/enable-access-log: "false"
    nginx.ingress.kubernetes.io/proxy-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-read-timeout: "3600"
    nginx.ingress.kubernetes.io/proxy-body-size: 201m
    nginx.ingress.kubernetes.io/proxy-request-buffering: "off"
    nginx.org/proxy-buffering: "False"
    nginx.org/proxy-read-timeout: 3600s
    nginx.org/client-max-body-size: 201m

networkPolicy:
  enabled: true

monitoring:
  enabled: true # a ServiceMonitor and a PrometheusRule, which need the Prometheus Operator
  labels: {} # by which your Prometheus selects them
  dashboard: true # a ConfigMap for Grafana's sidecar
