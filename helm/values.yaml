image:
  repository: transom   # build the Dockerfile and push it to your registry
  tag: ""               # default: the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: []       # names of Secrets

replicas: 2             # workers beyond the number of input partitions get no work
logFormat: json

# Required: the `pipelines` section of a Transom config, best given as text:
#   pipelines: |
#     revenue: ...
# A map works too, but Helm sorts its keys (the order of `derive` and `aggregates` matters)
# and reads keys such as `n` and `y` as booleans unless they are quoted.
pipelines: null

# The other sections of the config. The chart sets `http` and `state.dir` itself.
# These go into a ConfigMap: write ${NAME} for a secret and list NAME under secretEnv.
kafka: {}               # bootstrap_servers is required
schema_registry: {}
functions: {}
state:
  memory: 256MiB

files: {}               # name: text. Placed beside the config, for `input.schema`
env: {}                 # NAME: value
secretEnv: {}           # NAME: {secret: kafka-user, key: password}
secretMounts: []        # names of Secrets, each mounted at /etc/transom-secrets/<name>/
token: {}               # {secret: transom, key: token} becomes http.token. Wheel queries need it

# The store is a cache. A claim only spares a new pod the restore from Kafka.
persistence:
  enabled: false
  size: 10Gi            # without a claim, the limit of the pod's scratch volume
  storageClass: ""      # default: the cluster's

resources:
  requests: {cpu: "1", memory: 1Gi}
  limits: {memory: 1Gi}
terminationGracePeriodSeconds: 120

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
serviceAccountName: ""
podLabels: {}
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
topologySpreadConstraints: []

disruptionBudget:
  enabled: false
  maxUnavailable: 1

serviceMonitor:         # needs the Prometheus Operator
  enabled: false
  interval: 30s
  labels: {}

prometheusRule:         # files/alerts.yml, for this release's workers as the ServiceMonitor labels them
  enabled: false
  labels: {}

networkPolicy:
  enabled: false
  from: []              # NetworkPolicy peers that may reach the HTTP port, besides the workers
  egress: []            # NetworkPolicy rules for Kafka and the registry; empty leaves egress open

autoscaling:            # on lag; needs KEDA, the ServiceMonitor and Prometheus
  enabled: false
  prometheusUrl: ""
  minReplicas: 1
  maxReplicas: 4
  lagPerReplica: 500000
