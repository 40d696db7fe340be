apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "preflight.name" . }}
  labels: {{- include "preflight.labels" . | nindent 4 }}
data:
  preflight.toml: {{ required "pass the config with --set-file config=preflight.toml" .Values.config | toJson }}
  {{- range $name, $text := .Values.files }}
  {{ quote $name }}: {{ toJson $text }}
  {{- end }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "preflight.name" . }}
  labels: {{- include "preflight.labels" . | nindent 4 }}
  annotations:
    # It holds the baselines and the history.
    helm.sh/resource-policy: keep
spec:
  accessModes: [{{ .Values.persistence.accessMode }}]
  {{- with .Values.persistence.storageClassName }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: { storage: {{ quote .Values.persistence.size }} }
