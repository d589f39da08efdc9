"""Times each operator's command, beside its counterparts in redis-cli and valkey-cli.

In bench/, run `python3 -m comparison.operator`.
"""
