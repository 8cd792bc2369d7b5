# One replica on a GPU, learning images from Kafka.
settings:
  encoder:
    kind: image
  kafka:
    bootstrap_servers: [kafka:9092]
replicas:
  gpus: 1
  resources:
    requests: {cpu: 4, memory: 8Gi}
    limits: {memory: 8Gi}
runtimeClassName: nvidia
