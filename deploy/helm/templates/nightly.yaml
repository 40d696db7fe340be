{{- if .Values.nightly.enabled }}
apiVersion: batch/v1
kind: CronJob
metadata:
  name: {{ include "preflight.name" . }}-nightly
  labels: {{- include "preflight.labels" . | nindent 4 }}
spec:
  schedule: {{ quote .Values.nightly.schedule }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      # A retry must not turn a failed night into a pass.
      backoffLimit: 0
      template:
        spec:
          restartPolicy: Never
          {{- if eq .Values.persistence.accessMode "ReadWriteOnce" }}
          affinity:
            podAffinity:
              requiredDuringSchedulingIgnoredDuringExecution:
                - topologyKey: kubernetes.io/hostname
                  labelSelector:
                    matchLabels: {{- include "preflight.watcherLabels" . | nindent 22 }}
          {{- end }}
          {{- include "preflight.pod" . | nindent 10 }}
            - { name: data, persistentVolumeClaim: { claimName: {{ include "preflight.name" . | quote }} } }
          containers:
            - {{- include "preflight.container" . | nindent 14 }}
              args:
                - nightly
                - --evidence-dir=/data/evidence
                - --html=/data/report.html
                {{- with .Values.notifyEnv }}
                - --notify-env={{ . }}
                {{- end }}
{{- end }}
