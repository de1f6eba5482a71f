{{- /* What the schema cannot say. */ -}}
{{- $values := .Values }}
{{- $names := list }}
{{- range $values.shards }}
{{- if has .name $names }}{{ fail (printf "shards: %s is listed twice" .name) }}{{ end }}
{{- $names = append $names .name }}
{{- end }}
{{- if and (or $values.shards $values.prune.enabled) (not $values.manager.enabled) }}
{{- fail "shards and prune need manager.enabled. To stop the manager, set manager.replicas to 0" }}
{{- end }}
{{- if and $values.prune.enabled (ne $values.prune.mode "stale") (int $values.manager.replicas) }}
{{- fail "a running manager would undo prune. Set manager.replicas to 0, and wait for its Pods to go" }}
{{- end }}
{{- if and (get $values.settings "dry-run") $values.manager.enabled $values.webhook.enabled (not $values.webhook.certManager.enabled) }}
{{- fail "a dry run cannot store certificates. Turn webhook.enabled off, or webhook.certManager.enabled on" }}
{{- end }}
{{- if and (get $values.settings "local-cluster") (ne ($values.settings.namespace | default .Release.Namespace) .Release.Namespace) }}
{{- fail "settings.local-cluster takes its policies from the release's namespace, which settings.namespace leaves out" }}
{{- end }}
