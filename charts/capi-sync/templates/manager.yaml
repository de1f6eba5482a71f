{{- if .Values.manager.enabled }}
{{- $manager := dict "root" . "command" "run" "replicas" .Values.manager.replicas "resources" .Values.manager.resources }}
{{- include "capi-sync.deployment" (merge (dict "name" "capi-sync" "component" "manager" "args" (list "--leader-elect") "webhooks" .Values.webhook.enabled) $manager) }}
{{- range .Values.shards }}
{{- $shard := merge (dict "name" (print "capi-sync-shard-" .name) "component" (print "shard-" .name) "args" (list (print "--shard=" .name)) "without" "local-cluster") $manager }}
{{- include "capi-sync.deployment" (set $shard "resources" (.resources | default $manager.resources)) }}
{{- end }}
{{- end }}
