apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "preflight.name" . }}
  labels: {{- include "preflight.labels" . | nindent 4 }}
spec:
  # Only one watcher can use an evidence folder.
  replicas: 1
  strategy: { type: Recreate }
  selector:
    matchLabels: {{- include "preflight.watcherLabels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "preflight.watcherLabels" . | nindent 8 }}
      annotations:
        checksum/config: {{ list .Values.config .Values.files | toJson | sha256sum | quote }}
        prometheus.io/scrape: {{ quote .Values.watch.scrape }}
        prometheus.io/port: "9477"
    spec:
      {{- include "preflight.pod" . | nindent 6 }}
        - { name: data, persistentVolumeClaim: { claimName: {{ include "preflight.name" . | quote }} } }
      containers:
        - {{- include "preflight.container" . | nindent 10 }}
          args:
            - watch
            - --listen=0.0.0.0:9477
            - --evidence-dir=/data/evidence
            - --every={{ .Values.watch.every }}
            {{- range .Values.watch.tiers }}
            - --tier={{ . }}
            {{- end }}
            {{- with .Values.notifyEnv }}
            - --notify-env={{ . }}
            {{- end }}
            {{- with .Values.tokenEnv }}
            - --token-env={{ . }}
            {{- end }}
          ports:
            - { name: http, containerPort: 9477 }
          readinessProbe:
            tcpSocket: { port: http }
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
            periodSeconds: 30
            failureThreshold: 4
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "preflight.name" . }}
  labels: {{- include "preflight.labels" . | nindent 4 }}
spec:
  selector: {{- include "preflight.watcherLabels" . | nindent 4 }}
  ports:
    - { name: http, port: 9477, targetPort: http }
