# Teaches Argo CD the health of policies and budgets:
#   kubectl -n argocd patch configmap argocd-cm --patch-file argocd-health.yaml
data:
  resource.customizations.health.capi-sync.io_NodeLabelPolicy: &health |
    local status = obj.status or {}
    local generation = obj.metadata.generation
    for _, condition in ipairs(status.conditions or {}) do
      if condition.type == "Ready" and condition.observedGeneration == generation then
        local message = condition.reason .. ": " .. (condition.message or "")
        -- A sync waits for Progressing and Suspended, and would keep out a revert or an approval.
        if condition.status == "True" or condition.reason == "Progressing" then
          return {status = "Healthy", message = message}
        end
        return {status = "Degraded", message = message}
      end
    end
    return {status = "Progressing", message = "capi-sync has not reported on this generation"}
  resource.customizations.health.capi-sync.io_NodeChangeBudget: *health
