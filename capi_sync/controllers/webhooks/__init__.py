"""capi-sync's admission handlers. Their configurations are in the top-level `webhooks` folder."""
