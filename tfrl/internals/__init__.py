"""Every use of another library's private API.

Each use is behind a probe, and has a fallback on public APIs. Setting the environment variable
`TFRL_NO_INTERNALS` turns all of them off.
"""
