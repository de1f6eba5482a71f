{{- if or .Values.manager.enabled .Values.webhook.enabled }}
{{ include "capi-sync.account" (dict "root" . "name" "capi-sync") }}
{{- include "capi-sync.grantMetrics" (dict "root" . "account" "capi-sync") }}
{{- end }}
