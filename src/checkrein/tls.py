"""The one TLS context of the process: loading the trusted certificates takes longer than a request."""

import functools

import httpx2

tls_context = functools.cache(httpx2.create_ssl_context)
