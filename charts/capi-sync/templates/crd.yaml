{{- /* Not in crds/, which Helm never upgrades. Kept, since deleting them deletes every policy and budget. */ -}}
{{- if and .Values.crd.enabled (or .Values.manager.enabled .Values.webhook.enabled) }}
{{ .Files.Get "files/crd.yaml" | replace "\nmetadata:\n" "\nmetadata:\n  annotations:\n    helm.sh/resource-policy: keep\n" }}
{{- end }}
