# `helm test` gates every tier once.
apiVersion: v1
kind: Pod
metadata:
  name: {{ include "preflight.name" . }}-test
  labels: {{- include "preflight.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: test
spec:
  restartPolicy: Never
  {{- include "preflight.pod" . | nindent 2 }}
    - { name: data, emptyDir: {} }
  containers:
    - {{- include "preflight.container" . | nindent 6 }}
      args: [run, --all, --evidence-dir=/data/evidence]
