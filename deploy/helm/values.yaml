image:
  # No image is published. Build the repository's Dockerfile, push it, and name it here.
  repository: preflight
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The text of preflight.toml. Pass it with --set-file config=preflight.toml.
config: ""
# Files that the config names, such as cases, by file name. They lie beside it.
files: {}

# A Secret of yours, whose keys become environment variables: API keys, and the two below.
secretName: ""
# The key that holds a webhook's URL, for the watcher and the nightly run.
notifyEnv: ""
# The key that holds the token which callers of the watcher must send.
tokenEnv: ""

watch:
  # The default is every tier.
  tiers: []
  every: 30s
  # Turn this off for a release that watches canary pods, which come and go.
  scrape: true

nightly:
  enabled: true
  schedule: "30 3 * * *"

persistence:
  size: 5Gi
  storageClassName: ""
  # With ReadWriteOnce, the nightly run goes on the watcher's node.
  accessMode: ReadWriteOnce

resources:
  requests: { cpu: 100m, memory: 256Mi }
  limits: { memory: 1Gi }
nodeSelector: {}
tolerations: []
