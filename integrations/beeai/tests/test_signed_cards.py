"""Cards signed by a2a-sdk 0.3, which only the environment of an older BeeAI has."""

import jwt
import pytest
from a2a.utils.signing import create_agent_card_signer
from cryptography.hazmat.primitives.asymmetric import ec
from scripting import OLDER_BEEAI, card_of

from checkrein_beeai import LocalProber, Target


@pytest.mark.skipif(not OLDER_BEEAI, reason="needs a2a-sdk 0.3")
@pytest.mark.parametrize(("edit", "failed"), [({}, ()), ({"description": "Edited."}, ("agent_card_signed",))])
async def test_the_older_sdks_signature_holds_until_the_card_is_edited(edit, failed, remotes):
    agent, key = remotes.a2a(versions=["0.3"]), ec.generate_private_key(ec.SECP256R1())
    schemes = {"bearer": {"type": "http", "scheme": "bearer"}}
    card = card_of(agent, description="Prüft €.", protocolVersion="0.3.0", securitySchemes=schemes)
    create_agent_card_signer(key, {"kid": "one", "alg": "ES256"})(card)
    agent.set(tamper=card.model_dump(mode="json", exclude_none=True) | edit)
    public = jwt.get_algorithm_by_name("ES256").to_jwk(key.public_key(), as_dict=True)
    observation = await LocalProber().observe(Target(agent.url, "a2a", trusted_keys=[public]))
    assert (observation.failed, observation.unknowns) == (failed, ("payment_claim_holds", "independent_evidence"))
