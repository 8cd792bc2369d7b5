"""The image's health check. It imports nothing of everlearn, so that it is quick."""

import os
import sys
from http.client import HTTPConnection

connection = HTTPConnection("127.0.0.1", int(os.environ.get("EVERLEARN_HTTP__PORT", 8080)))
try:
    connection.request("GET", "/healthz")
    response = connection.getresponse()
except OSError as error:
    sys.exit(f"everlearn does not answer: {error}")
print(response.read().decode())
sys.exit(response.status != 200)
