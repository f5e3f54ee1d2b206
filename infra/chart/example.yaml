host: llm.example.com
trustedProxies: [10.244.0.0/16]

ingress:
  className: nginx

keda:
  prometheusUrl: http://prometheus-operated.monitoring:9090

pools:
  qwen:
    preset: qwen3.8-27b-fp8
    minWorkers: 1
    maxWorkers: 8
    workerConcurrency: 16
    gpuHourCost: "2.50"
  small:
    preset: qwen3.5-4b
    maxWorkers: 2
    workerConcurrency: 8
    gpuHourCost: "0.80"

models:
  qwen3.8-27b:
    pools: [qwen]
    contextLength: 262144
    inputPrice: "0.30"
    cachedInputPrice: "0.06"
    outputPrice: "2.40"
  qwen3.5-4b:
    pools: [small]
    contextLength: 65536
    inputPrice: "0.04"
    outputPrice: "0.20"
