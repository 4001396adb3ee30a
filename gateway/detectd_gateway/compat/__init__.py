"""Other servers' APIs, so that the tools which speak them work unchanged."""
