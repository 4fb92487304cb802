"""Runs an agent under a memory cap for each line of JSON settings on stdin, and prints how it ended."""

import json
import resource
import sys

from checkrein import Agent, ProviderError

CAP = 2**30

resource.setrlimit(resource.RLIMIT_AS, (CAP, CAP))
for line in sys.stdin:
    try:
        ending = Agent(**json.loads(line)).run_sync("Go.").status
    except ProviderError as error:
        ending = str(error)
    print(json.dumps(ending), flush=True)
