{{- define "preflight.name" -}}
{{ .Release.Name | trunc 44 | trimSuffix "-" }}
{{- end }}

{{- define "preflight.labels" -}}
app.kubernetes.io/name: preflight
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "preflight.watcherLabels" -}}
{{ include "preflight.labels" . }}
app.kubernetes.io/component: watch
{{- end }}

{{/* What all pods share. It ends inside the list of volumes, which still needs `data`. */}}
{{- define "preflight.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  fsGroup: 65532
  # Otherwise each mount would let the group read files that hold users' prompts.
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: { type: RuntimeDefault }
imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
volumes:
  - { name: config, configMap: { name: {{ include "preflight.name" . | quote }} } }
  - { name: tmp, emptyDir: {} }
{{- end }}

{{/* What all containers share. */}}
{{- define "preflight.container" -}}
name: preflight
image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
imagePullPolicy: {{ .Values.image.pullPolicy }}
env:
  - { name: PREFLIGHT_CONFIG, value: /config/preflight.toml }
{{- with .Values.secretName }}
envFrom:
  - secretRef: { name: {{ quote . }} }
{{- end }}
resources: {{ toJson .Values.resources }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
volumeMounts:
  - { name: config, mountPath: /config }
  - { name: data, mountPath: /data }
  - { name: tmp, mountPath: /tmp }
{{- end }}
