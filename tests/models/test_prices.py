import random
from datetime import UTC, datetime

import genai_prices
import pytest
from genai_prices.data_snapshot import get_snapshot

from checkrein import Usage
from checkrein.models.prices import listed_pricing
from checkrein.models.providers import PROVIDERS


@pytest.mark.parametrize("price_list", sorted({row.price_list for row in PROVIDERS if row.price_list}))
def test_a_cost_is_what_the_price_list_makes_it(price_list):
    rng, now, compared = random.Random(7), datetime.now(UTC), 0
    for model in get_snapshot().find_provider(None, price_list, None).models:
        if not (pricing := listed_pricing(model.id, price_list, None)):
            continue
        for _ in range(4):
            fresh, out, read, written = (rng.choice([0, rng.randrange(500), rng.randrange(400_000)]) for _ in range(4))
            counts = genai_prices.Usage(
                input_tokens=fresh + read + written,
                output_tokens=out,
                cache_read_tokens=read,
                cache_write_tokens=written,
            )
            listed = genai_prices.calc_price(counts, model.id, provider_id=price_list, genai_request_timestamp=now)
            cost = pricing.cost_at(Usage(fresh + read + written, out, read, written), now)
            assert cost == pytest.approx(float(listed.total_price), rel=1e-9), model.id
            compared += 1
    assert compared
