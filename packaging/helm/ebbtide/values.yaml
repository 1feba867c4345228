image:
  # Build packaging/container/Containerfile, push it to your registry, and name it here.
  repository: ebbtide
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# `agent` runs each policy on its own `schedule`. `cronjob` runs them all on `cronjob.schedule`.
mode: agent

# The policy file: --set-file config=ebbtide.toml. It goes into a ConfigMap, so keep secrets out of it.
config: ""
# More files beside it, by name, for `include`.
files: {}

# Existing Secrets. Each key of each becomes the file /run/secrets/SECRET/KEY.
secrets: []
# As in a container's spec, for example for a bucket's AWS_* variables.
env: []
envFrom: []

# A volume at /var/lib/ebbtide/data, for archive = "/var/lib/ebbtide/data/archive". A bucket needs none.
persistence:
  enabled: false
  existingClaim: ""
  size: 50Gi
  storageClass: ""
  accessMode: ReadWriteOnce

agent:
  replicas: 1
  # Each run in progress can take up to 256 MiB, so raise this together with the memory limit.
  maxRuns: 2
  port: 9477

cronjob:
  schedule: "0 2 * * *"
  timeZone: Etc/UTC
  # After `ebbtide run`, such as ["--for", "4h", "old-orders"].
  args: []

resources:
  requests:
    cpu: 100m
    memory: 256Mi
  limits:
    memory: 768Mi

# These two need the Prometheus Operator, and `mode: agent`.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  # --set-file prometheusRule.rules=config/alerts.yml
  rules: ""
  labels: {}

serviceAccount:
  # For example, to give the pod a cloud role for its bucket.
  annotations: {}

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile:
    type: RuntimeDefault
securityContext:
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities:
    drop: [ALL]

# A run that is told to stop finishes its transaction and brings the archive up to date.
terminationGracePeriodSeconds: 300
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
extraVolumes: []
extraVolumeMounts: []
