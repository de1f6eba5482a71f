"""The admission server: typed handlers behind TLS, and the certificates for it."""
