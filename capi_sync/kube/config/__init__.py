"""How to reach and trust one API server: kubeconfig, credentials, TLS and proxies."""
