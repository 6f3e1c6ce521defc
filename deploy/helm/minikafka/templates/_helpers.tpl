{{/* Short enough for the label in which a StatefulSet's pods carry it with a hash. */}}
{{- define "minikafka.name" -}}
{{- ternary .Release.Name (printf "%s-minikafka" .Release.Name) (contains "minikafka" .Release.Name) | trunc 50 | trimSuffix "-" -}}
{{- end -}}

{{- define "minikafka.selector" -}}
app.kubernetes.io/name: minikafka
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "minikafka.labels" -}}
{{ include "minikafka.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* What follows a pod's name in its address. */}}
{{- define "minikafka.domain" -}}
{{ include "minikafka.name" . }}-nodes.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end -}}

{{- define "minikafka.protocol" -}}
{{ if .Values.passwords.secretName }}SASL_{{ end }}{{ if .Values.tls.secretName }}SSL{{ else }}PLAINTEXT{{ end }}
{{- end -}}

{{/* Helm reads every number as a float, and would print a large one with an exponent. */}}
{{- define "minikafka.value" -}}
{{ if and (kindIs "float64" .) (eq . (floor .)) }}{{ int64 . }}{{ else }}{{ . }}{{ end }}
{{- end -}}

{{/* YAML reads a bare on or off as a boolean. */}}
{{- define "minikafka.consoleMode" -}}
{{ if kindIs "bool" .Values.console.mode }}{{ ternary "on" "off" .Values.console.mode }}{{ else }}{{ .Values.console.mode }}{{ end }}
{{- end -}}
