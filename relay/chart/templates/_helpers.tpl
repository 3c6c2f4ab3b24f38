{{/* The name of every object, and of the relay's Lease. */}}
{{- define "elbow-relay.name" -}}
{{- if contains .Chart.Name .Release.Name -}}
{{ .Release.Name }}
{{- else -}}
{{ printf "%s-%s" .Release.Name .Chart.Name | trunc 63 | trimSuffix "-" }}
{{- end -}}
{{- end }}

{{/* It has no default: `enforce` would fight another controller, and `observe` would stop a live relay. */}}
{{- define "elbow-relay.mode" -}}
{{ required "mode is required: pass --set mode=enforce or --set mode=observe, as the stack's Mode is. An installed release that never set it is enforcing" .Values.mode }}
{{- end }}

{{- define "elbow-relay.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "elbow-relay.labels" -}}
{{ include "elbow-relay.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | replace "+" "_" | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "elbow-relay.clusterMetadata" -}}
name: {{ include "elbow-relay.name" . }}
labels: {{- include "elbow-relay.labels" . | nindent 2 }}
{{- end }}

{{- define "elbow-relay.metadata" -}}
{{ include "elbow-relay.clusterMetadata" . }}
namespace: {{ .Release.Namespace | quote }}
{{- end }}

{{- define "elbow-relay.subjects" -}}
- kind: ServiceAccount
  name: {{ include "elbow-relay.name" . }}
  namespace: {{ .Release.Namespace | quote }}
{{- end }}

{{- define "elbow-relay.image" -}}
{{- if .Values.image.digest -}}
{{ .Values.image.repository }}@{{ .Values.image.digest }}
{{- else -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end -}}
{{- end }}

{{- define "elbow-relay.listen" -}}
{{ eq .address "::" | ternary "[::]" .address }}:{{ .port }}
{{- end }}

{{/* Unless told otherwise the kubelet probes the node's address, which a loopback listener does not answer. */}}
{{- define "elbow-relay.probeTarget" -}}
port: http
{{- if eq .address "127.0.0.1" }}
host: 127.0.0.1
{{- end }}
{{- end }}
