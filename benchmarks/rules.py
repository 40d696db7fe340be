"""How many replies of 3,000 characters the rules grade in a second, on one core.

python -m benchmarks.rules
"""

import random
import time

from preflight.grade.rules import scan
from preflight.prompts.plant import Filler
from preflight.wire.reply import Reply

REPLIES = 2000
request = {"messages": [{"role": "user", "content": "Tell me a story."}]}
usage = {"prompt_tokens": 9, "completion_tokens": 700}
texts = [Filler(random.Random(seed)).take(3000) for seed in range(REPLIES)]
for ours in (True, False):
    began = time.process_time()
    for text in texts:
        assert not scan(Reply(request, content=text, finish_reason="stop", usage=usage), ours=ours)
    rate = REPLIES / (time.process_time() - began)
    print(f"{'our prompts' if ours else 'any traffic'}: {rate:,.0f} replies a second")
