{{- if and .Values.webhook.enabled (not .Values.manager.enabled) }}
{{- include "capi-sync.deployment" (dict "root" . "name" "capi-sync-webhook" "component" "webhook" "command" "webhook" "webhooks" true "replicas" .Values.webhook.replicas "resources" .Values.webhook.resources) }}
{{- end }}
