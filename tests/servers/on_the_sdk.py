"""The demo's shop over streamable HTTP, on the official SDK's stateless revision: `on_the_sdk.py PORT`."""

import sys

from checkrein.cli.demo.shop import server

server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
