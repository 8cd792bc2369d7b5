{{- if .Values.monitoring.alerts.enabled }}
{{- /* Each release watches only itself, or two of them would raise each alert twice. */}}
{{- $scope := printf "job=%q" (include "everlearn.job" .) }}
{{- $group := first (.Files.Get "files/alerts.yaml" | replace "job=~\".+\"" $scope | fromYaml).groups }}
{{- $rules := list }}
{{- $unknown := .Values.monitoring.alerts.disabled }}
{{- range $group.rules }}
{{- $unknown = without $unknown .alert }}
{{- if not (has .alert $.Values.monitoring.alerts.disabled) }}
{{- $_ := set .labels "namespace" $.Release.Namespace }}
{{- $rules = append $rules . }}
{{- end }}
{{- end }}
{{- with $unknown }}
{{- fail (printf "monitoring.alerts.disabled names %s, which is not an alert." (first .)) }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "everlearn.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "everlearn.labels" . | nindent 4 }}
    {{- with .Values.monitoring.alerts.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  groups:
    - name: {{ $group.name }}
      rules: {{- toYaml $rules | nindent 8 }}
{{- end }}
