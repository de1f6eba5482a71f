{{- if and .Values.webhook.enabled .Values.webhook.certManager.enabled }}
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "capi-sync.metadata" (dict "root" . "name" "capi-sync") }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "capi-sync.metadata" (dict "root" . "name" "capi-sync-webhook") }}
spec:
  secretName: capi-sync-webhook-tls
  dnsNames: [capi-sync-webhook.{{ .Release.Namespace }}.svc]
  issuerRef: {kind: Issuer, name: capi-sync}
{{- end }}
