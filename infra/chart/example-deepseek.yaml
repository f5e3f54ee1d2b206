# A pool for the preset deepseek-v4.1-flash, which poolDefaults is too small for. Give it after your own values.
pools:
  deepseek:
    preset: deepseek-v4.1-flash
    minWorkers: 1 # no caller waits out an hour's load
    maxWorkers: 2
    workerConcurrency: 128
    gpusPerWorker: 4 # H200s
    gpuHourCost: "3.50"
    loadSeconds: 5400 # the preset allows vLLM 3,600 s, and the rest is for a first download
    sharedMemory: 32Gi
    cache:
      size: 800Gi # 511 GB of weights, and compiled kernels
    resources:
      requests: {cpu: "16", memory: 256Gi} # up to 200 GB of Engram tables, the shared memory, and vLLM itself

models:
  deepseek-v4.1-flash:
    pools: [deepseek]
    contextLength: 1048576
    inputPrice: "0.30"
    cachedInputPrice: "0.06"
    outputPrice: "1.20"
