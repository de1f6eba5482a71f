{{- if .Values.manager.enabled }}
{{- $settings := .Values.settings }}
{{- include "capi-sync.grant" (dict "root" . "name" "capi-sync-fleet" "rules" "rules.fleet" "cluster" (not $settings.namespace) "namespace" $settings.namespace) }}
{{- include "capi-sync.grant" (dict "root" . "name" "capi-sync" "rules" "rules.manager" "cluster" true) }}
{{- include "capi-sync.grant" (dict "root" . "name" "capi-sync" "rules" "rules.system") }}
{{- if $settings.infrastructure }}
{{- include "capi-sync.grant" (dict "root" . "name" "capi-sync-infrastructure" "rules" "rules.infrastructure" "cluster" (not $settings.namespace) "namespace" $settings.namespace) }}
{{- end }}
{{- if get $settings "local-cluster" }}
{{- include "capi-sync.grant" (dict "root" . "name" "capi-sync-local" "rules" "rules.local" "cluster" true) }}
{{- if $settings.gc }}
{{- include "capi-sync.grantCollector" (dict "root" . "name" "capi-sync-local-gc") }}
{{- end }}
{{- end }}
{{- end }}
