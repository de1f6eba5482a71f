{{- if .Values.manager.enabled }}
{{- $settings := .Values.settings }}
{{- include "capi-sync.grantWhereServed" (dict "root" . "name" "capi-sync-fleet" "rules" "rules.fleet") }}
{{- include "capi-sync.grant" (dict "root" . "name" "capi-sync" "rules" "rules.manager" "cluster" true) }}
{{- include "capi-sync.grant" (dict "root" . "name" "capi-sync" "rules" "rules.system") }}
{{- if $settings.infrastructure }}
{{- include "capi-sync.grantWhereServed" (dict "root" . "name" "capi-sync-infrastructure" "rules" "rules.infrastructure") }}
{{- end }}
{{- if get $settings "local-cluster" }}
{{- include "capi-sync.grant" (dict "root" . "name" "capi-sync-local" "rules" "rules.local" "cluster" true) }}
{{- if $settings.gc }}
{{- include "capi-sync.grantCollector" (dict "root" . "name" "capi-sync-local-gc") }}
{{- end }}
{{- end }}
{{- end }}
