{{- define "transom.config" -}}
{{- $_ := required "Set kafka.bootstrap_servers to your brokers." .Values.kafka.bootstrap_servers -}}
{{- if not .Values.pipelines -}}
{{- fail "Set pipelines to the `pipelines` section of a Transom config, e.g. --set-file pipelines=FILE." -}}
{{- end -}}
{{- $pipelines := .Values.pipelines -}}
{{- if not (kindIs "string" $pipelines) -}}
{{- $pipelines = toYaml $pipelines -}}
{{- if regexMatch `(?m)^\s*"(true|false)":` $pipelines -}}
{{- fail "Helm read a key in pipelines (n, y, on, off, yes or no) as a boolean. Quote the key, or give pipelines as text: `pipelines: |`." -}}
{{- end -}}
{{- end -}}
{{- range $section := list "kafka" "schema_registry" "functions" -}}
{{- with get $.Values $section -}}
{{ $section }}: {{- toYaml . | nindent 2 }}
{{ end -}}
{{- end -}}
state:
  dir: /var/lib/transom/state
  memory: {{ .Values.state.memory | quote }}
http:
  host: 0.0.0.0
  port: 9464
  advertise: http://${POD_NAME}.{{ include "transom.headless" . }}.{{ .Release.Namespace }}.svc:9464
  {{- if .Values.token }}
  token: ${TRANSOM_TOKEN}
  {{- end }}
pipelines: {{- $pipelines | nindent 2 }}
{{- end -}}

{{- define "transom.files" -}}
{{- /* With spaces at the ends of lines, the ConfigMap would hold one long quoted line. */ -}}
{{- $config := regexReplaceAll "(?m)^ +$" (include "transom.config" .) "" -}}
{{- toYaml (merge (dict "transom.yaml" $config) .Values.files) -}}
{{- end -}}
