{{- /* `helm upgrade --reuse-values` from a release without podMonitor gives it no value. */ -}}
{{- $monitor := .Values.podMonitor | default dict -}}
{{- if $monitor.enabled -}}
{{- if eq .Values.listen.address "127.0.0.1" -}}
{{- fail "podMonitor.enabled needs listen.address to be 0.0.0.0 or \"::\": Prometheus cannot reach the node's 127.0.0.1" -}}
{{- end -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "elbow-relay.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  # Prometheus may select by any label, so these win over the chart's own.
  labels:
    {{- mergeOverwrite (include "elbow-relay.labels" . | fromYaml) ($monitor.labels | default dict) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "elbow-relay.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: http
      path: /metrics
      {{- with $monitor.interval }}
      interval: {{ . }}
      {{- end }}
{{- end }}
