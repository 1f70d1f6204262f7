# The text of muster.toml: --set-file config=muster.toml
config: ""

# text or json.
logFormat: json
# Where servers and workers send traces, such as http://collector:4318. Other OTEL_ variables go in `env`.
otlpEndpoint: ""

server:
  # Built from deploy/Dockerfile, with --target server.
  image: ""
  replicas: 2
  # A Secret with `key`, `database-url` and the variables that the config's [secrets] name.
  secret: muster
  # A kubernetes.io/tls Secret whose certificate also names the Service. Workers trust its ca.crt.
  tlsSecret: ""
  # In place of that: state that a mesh or proxy encrypts all traffic to the pods, that of workers included.
  behindProxy: false
  publicUrl: ""
  # Serves /metrics on the pods, with no TLS and no token, and annotates them for Prometheus. 0: none.
  metricsPort: 0
  # More variables, such as MUSTER_KEEP_RUNS.
  env: {}
  resources:
    requests: {cpu: 250m, memory: 256Mi}
    limits: {memory: 2Gi}

worker:
  # Built with --target worker, and your toolchains.
  image: ""
  replicas: 2
  # A Secret with `token`. Workers start once it exists.
  secret: muster-worker
  # How long a turn may take to finish when its pod is told to stop.
  drainSeconds: 600
  env: {}
  nodeSelector: {}
  tolerations: []
  resources:
    requests: {cpu: "1", memory: 2Gi}
    limits: {memory: 16Gi, ephemeral-storage: 50Gi}

imagePullSecrets: []
