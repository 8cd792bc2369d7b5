{{- if .Values.monitoring.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "everlearn.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "everlearn.labels" . | nindent 4 }}
    {{- with .Values.monitoring.serviceMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels:
      {{- include "everlearn.selector" . | nindent 6 }}
      app.kubernetes.io/component: pods
  endpoints:
    - port: http
      interval: {{ .Values.monitoring.serviceMonitor.interval }}
      {{- if .Values.auth.modelTokens }}
      # Once a model has a token, its metrics are not for everyone.
      authorization:
        credentials: {name: {{ include "everlearn.tokenSecret" . | quote }}, key: {{ .Values.auth.key | quote }}}
      {{- end }}
      relabelings:
        - action: replace
          targetLabel: job
          replacement: {{ include "everlearn.job" . }}
        - action: replace
          targetLabel: instance
          sourceLabels: [__meta_kubernetes_pod_name]
        - action: replace
          targetLabel: everlearn_role
          sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_component]
{{- end }}
