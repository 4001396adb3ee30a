"""The load generator.

`measure` makes every request's bytes once and shares them among `worker` processes. In each, a
`driver` decides when to send, and `rest` or `rpc` sends without looking inside the replies.
"""
