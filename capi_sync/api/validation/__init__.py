"""The checks of each kind, as the API server and admission would make them."""
