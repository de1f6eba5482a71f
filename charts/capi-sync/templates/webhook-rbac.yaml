{{- if .Values.webhook.enabled }}
{{- include "capi-sync.grant" (dict "root" . "name" "capi-sync-webhook" "rules" "rules.webhook" "cluster" true) }}
{{- include "capi-sync.grantWhereServed" (dict "root" . "name" "capi-sync-webhook-policies" "rules" "rules.policyReader") }}
{{- if not .Values.webhook.certManager.enabled }}
{{- include "capi-sync.grant" (dict "root" . "name" "capi-sync-certificate" "rules" "rules.caBundle" "cluster" true) }}
{{- include "capi-sync.grant" (dict "root" . "name" "capi-sync-certificate" "rules" "rules.certificate") }}
{{- end }}
{{- end }}
