{{- if (.Values.finetune).enabled }}
# With no schedule it runs only when asked: kubectl create job NAME --from=cronjob/THIS.
apiVersion: batch/v1
kind: CronJob
metadata:
  {{- /* Its name may have 52 characters. A long one keeps its end, which tells releases apart. */}}
  name: {{ include "everlearn.name" . | trunc -43 | trimAll "-" }}-finetune
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "everlearn.labels" . | nindent 4 }}
spec:
  schedule: {{ .Values.finetune.schedule | default "@yearly" | quote }}
  suspend: {{ not .Values.finetune.schedule }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 1
      template: {{- include "everlearn.pod" (dict "root" . "role" "finetune") | nindent 8 }}
{{- end }}
