"""Talking to one API server: credentials, requests, watches, apply and errors."""
