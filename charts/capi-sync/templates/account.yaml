{{- if or .Values.manager.enabled .Values.webhook.enabled }}
apiVersion: v1
kind: ServiceAccount
{{ include "capi-sync.metadata" (dict "root" . "name" "capi-sync") }}
{{- end }}
