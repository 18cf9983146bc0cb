apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "transom.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "transom.labels" . | nindent 4 }}
data: {{- include "transom.files" . | nindent 2 }}
