apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ include "everlearn.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "everlearn.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas.count }}
  serviceName: {{ include "everlearn.name" . }}-pods
  # One replica's catching up must not hold back the others' start. Upgrades still go one by one.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "everlearn.selector" . | nindent 6 }}
      app.kubernetes.io/component: replica
  template: {{- include "everlearn.pod" (dict "root" . "role" "replica") | nindent 4 }}
  # These cannot change in an upgrade, so they carry no version label.
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.replicas.storage.className }}
        storageClassName: {{ . | quote }}
        {{- end }}
        resources:
          requests:
            storage: {{ .Values.replicas.storage.size | quote }}
